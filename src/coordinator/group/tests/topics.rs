//! The offsets of topics that are deleted or recreated.

use super::offsets::commit_in_transaction;
use super::*;

fn with_topic() -> Rig {
    let mut rig = Rig::new();
    rig.create_topic("t");
    rig
}

/// The offset of `t`, on which every way of reading must agree.
fn visible_offset(rig: &Rig) -> Option<i64> {
    let committed = rig.committed("t");
    assert_eq!(rig.groups.partitions_with_offsets(GROUP).count(), usize::from(committed.is_some()));
    let reported = rig.groups.report(usize::MAX).0.into_iter().flat_map(|group| group.offsets);
    assert!(reported.map(|(_, partitions)| partitions[0].1).eq(committed));
    committed
}

/// As the first release, or Kafka 3, would have written it.
fn without_ids(rig: &Rig) -> Rig {
    let mut log = rig.log.clone();
    for logged in &mut log {
        if let Logged::Record { topic_id, .. } = logged {
            *topic_id = None;
        }
    }
    rig.loaded_from(log)
}

#[test]
fn a_topic_that_is_recreated_while_no_coordinator_runs_has_no_offsets() {
    for (is_transactional, has_retention) in [(false, false), (false, true), (true, false)] {
        let mut rig = with_topic();
        let mut commit = rig.offset_of("t", 5);
        commit.transaction = is_transactional.then_some((ProducerId(7), 0));
        commit.offsets[0].1.expire_ms = has_retention.then_some(i64::MAX);
        rig.commit(GROUP, commit).unwrap();
        rig.create_topic("t");
        let (written, mut rig) = (rig.log.len(), rig.reloaded());
        assert_eq!(rig.log.len(), written, "a load must work on a full disk");
        rig.end_transaction(7, true);
        assert_eq!(visible_offset(&rig), None);
        rig.pass(CHECK_MS);
        assert_eq!((rig.state(), rig.reloaded().state()), ("Dead", "Dead"));
    }
}

#[test]
fn a_running_coordinator_removes_a_deleted_topics_offsets_at_once_in_every_group() {
    let mut rig = with_topic();
    for group in 0..500 {
        rig.commit(&group.to_string(), rig.offset_of("t", 1)).unwrap();
    }
    rig.delete_topic("t");
    rig.step(|_, _| ());
    rig.pass(0);
    assert_eq!(rig.reloaded().groups.list().count(), 0);
}

#[test]
fn removing_an_old_offset_spares_an_open_transactions_offset_for_the_new_topic() {
    for (is_commit, expected) in [(true, Some(1)), (false, None)] {
        let mut rig = with_topic();
        rig.commit_as("", -1, 5).unwrap();
        rig.create_topic("t");
        commit_in_transaction(&mut rig, 7, 1);
        rig.pass(CHECK_MS);
        rig.end_transaction(7, is_commit);
        assert_eq!([visible_offset(&rig), visible_offset(&rig.reloaded())], [expected; 2]);
    }
}

#[test]
fn a_commit_for_a_topic_that_the_coordinator_does_not_know_is_told_to_retry() {
    let mut rig = with_topic();
    let late = rig.offset_of("t", 5);
    rig.create_topic("t");
    rig.commit_as("", -1, 1).unwrap();
    assert_eq!(rig.commit(GROUP, late), Err(ErrorCode::CoordinatorLoadInProgress));
    assert_eq!(visible_offset(&rig), Some(1));
}

#[test]
fn an_id_that_is_merely_unknown_removes_nothing() {
    let mut rig = with_topic();
    rig.commit_as("", -1, 5).unwrap();
    let current = std::mem::take(&mut rig.image);
    let mut rig = rig.reloaded();
    rig.pass(CHECK_MS);
    rig.image = current;
    assert_eq!(visible_offset(&rig.reloaded()), Some(5));
}

#[test]
fn an_offset_without_an_id_is_kept_and_bound_to_the_topic_of_its_name() {
    let mut rig = with_topic();
    rig.commit_as("", -1, 5).unwrap();
    let mut rig = without_ids(&rig);
    assert_eq!(visible_offset(&rig), Some(5));
    rig.pass(3 * CHECK_MS);
    assert_eq!((visible_offset(&rig.reloaded()), rig.log.len()), (Some(5), 2));
    rig.create_topic("t");
    assert_eq!(visible_offset(&rig.reloaded()), None);
}

#[test]
fn storing_a_topic_id_does_not_supersede_the_offset_of_an_open_transaction() {
    let mut rig = with_topic();
    rig.commit_as("", -1, 5).unwrap();
    commit_in_transaction(&mut rig, 7, 6);
    let mut rig = without_ids(&rig);
    rig.pass(CHECK_MS);
    rig.end_transaction(7, true);
    assert_eq!([visible_offset(&rig), visible_offset(&rig.reloaded())], [Some(6); 2]);
}

#[test]
fn an_offset_without_an_id_or_a_topic_waits_for_an_import_but_not_for_a_new_topic() {
    let mut rig = Rig::new();
    rig.commit_as("", -1, 5).unwrap();
    let mut rig = rig.reloaded();
    rig.pass(CHECK_MS);
    rig.create_topic("t");
    assert_eq!(visible_offset(&rig.reloaded()), Some(5), "an import happens while no coordinator runs");
    rig.step(|_, _| ());
    assert_eq!(visible_offset(&rig), None);
    rig.pass(0);
    assert_eq!(visible_offset(&rig.reloaded()), None);
}

#[test]
fn the_id_that_kafka_stores_in_the_value_binds_too() {
    let mut rig = with_topic();
    rig.commit_as("", -1, 5).unwrap();
    let Logged::Record { value, topic_id, .. } = &mut rig.log[0] else { unreachable!() };
    let (high, low) = topic_id.take().unwrap().0.as_u64_pair();
    let id = FieldWriter::default().int64(high as i64).int64(low as i64);
    let fields = FieldWriter::versioned(4).flexible().int64(9).int32(-1).text("").int64(rig.wall_ms);
    *value = Some(fields.tags(Some((0, id))).finish());
    assert_eq!(visible_offset(&rig.reloaded()), Some(9));
    rig.create_topic("t");
    assert_eq!(visible_offset(&rig.reloaded()), None);
}
