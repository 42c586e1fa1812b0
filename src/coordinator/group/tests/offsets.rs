//! Committing, fencing and expiring offsets.

use ErrorCode::*;

use super::*;

pub(super) fn commit_in_transaction(rig: &mut Rig, producer: i64, offset: i64) {
    let commit = OffsetCommit { transaction: Some((ProducerId(producer), 0)), ..rig.offset_of("t", offset) };
    rig.commit(GROUP, commit).unwrap();
}

#[test]
fn an_offset_commit_fenced_by_generation_or_member_id_changes_nothing() {
    let mut rig = Rig::new();
    let generation = rig.form(&["a/1", "b"]);
    drop(rig.join(new_member("a/2")));
    rig.commit_as("b", generation, 5).unwrap();
    let written = rig.log.len();
    for (member, generation, code) in [
        ("b", generation - 1, IllegalGeneration),
        ("b", generation + 1, IllegalGeneration),
        ("b", -1, IllegalGeneration),
        ("stranger", generation, UnknownMemberId),
        ("", -1, UnknownMemberId),
        ("a/1", generation, FencedInstanceId),
    ] {
        assert_eq!(rig.commit_as(member, generation, 6), Err(code), "{member} in {generation}");
    }
    assert_eq!((rig.committed("t"), rig.log.len()), (Some(5), written));
}

#[test]
fn a_member_may_commit_before_it_rejoins_but_not_before_it_has_its_new_assignment() {
    let mut rig = Rig::new();
    assert_eq!((rig.commit_as("a", 1, 4), rig.state()), (Err(IllegalGeneration), "Dead"));
    rig.form(&["a"]);
    drop(rig.join(new_member("b")));
    assert_eq!(rig.commit_as("a", 1, 5), Ok(()));
    drop(rig.join(rejoin("a")));
    assert_eq!(rig.commit_as("a", 2, 6), Err(RebalanceInProgress));
    assert_eq!(rig.committed("t"), Some(5));
}

#[test]
fn groups_beyond_the_limit_are_refused_until_one_is_deleted() {
    let mut rig = Rig::with(|config| config.max_groups = 1);
    rig.commit("first", rig.offset_of("t", 1)).unwrap();
    assert_eq!(rig.commit_as("", -1, 1), Err(PolicyViolation));
    assert_eq!(refusal(rig.join(new_member("a"))), PolicyViolation);
    assert_eq!(rig.commit("first", rig.offset_of("t", 2)), Ok(()));
    rig.step(|groups, step| groups.delete("first", step)).unwrap();
    assert_eq!(rig.commit_as("", -1, 1), Ok(()));
}

#[test]
fn a_commit_that_is_too_large_is_refused_whole() {
    let mut rig = Rig::new();
    let mut commit = rig.offset_of("t", 1);
    commit.offsets[0].1.metadata = "m".repeat(4096);
    commit.offsets = vec![commit.offsets[0].clone(); 2000];
    assert_eq!(rig.commit(GROUP, commit), Err(InvalidCommitOffsetSize));
    assert_eq!((rig.state(), rig.log.len()), ("Dead", 0));
}

#[test]
fn without_members_each_offset_expires_by_its_own_age_in_every_group() {
    let mut rig = Rig::new();
    // This is more groups than one step of the sweep visits.
    for group in 0..500 {
        rig.commit(&group.to_string(), rig.offset_of("t", 1)).unwrap();
    }
    rig.commit(GROUP, rig.offset_of("old", 1)).unwrap();
    rig.pass(RETENTION_MS - 1);
    rig.commit(GROUP, rig.offset_of("new", 2)).unwrap();
    assert_eq!(rig.committed("old"), Some(1));
    rig.pass(1);
    for rig in [rig.reloaded(), rig] {
        assert_eq!(
            (rig.committed("old"), rig.committed("new"), rig.groups.list().count()),
            (None, Some(2), 1)
        );
    }
}

#[test]
fn an_offset_lasts_while_its_topic_is_read_and_for_the_retention_after_the_last_member() {
    let mut rig = Rig::new();
    ["t", "unread"].into_iter().for_each(|topic| rig.commit(GROUP, rig.offset_of(topic, 1)).unwrap());
    rig.form(&["a"]);
    rig.pass_with_heartbeats(2 * RETENTION_MS, &["a"]);
    assert_eq!((rig.committed("t"), rig.committed("unread")), (Some(1), None));
    rig.leave("a").unwrap();
    rig.pass(RETENTION_MS / 2);
    let mut rig = rig.reloaded();
    rig.pass(RETENTION_MS / 2 - 1);
    assert_eq!(rig.committed("t"), Some(1));
    rig.pass(1);
    assert_eq!((rig.state(), rig.reloaded().state()), ("Dead", "Dead"));
}

const YEAR_MS: i64 = 365 * 24 * 3_600_000;

#[test]
fn jumps_of_the_clock_move_no_offsets_expiry() {
    for (jump_ms, had_members) in [(-YEAR_MS, false), (YEAR_MS, false), (-YEAR_MS, true), (YEAR_MS, true)] {
        let mut rig = Rig::new();
        rig.commit(GROUP, rig.offset_of("before", 1)).unwrap();
        rig.wall_ms += jump_ms;
        rig.commit(GROUP, rig.offset_of("between", 1)).unwrap();
        if had_members {
            rig.form(&["a"]);
            rig.leave("a").unwrap();
        }
        rig.wall_ms -= 2 * jump_ms;
        rig.pass(RETENTION_MS - 1);
        assert_eq!([rig.committed("before"), rig.committed("between")], [Some(1); 2]);
        rig.pass(CHECK_MS);
        assert_eq!(rig.state(), "Dead");
    }
}

#[test]
fn an_offset_from_a_clock_that_was_ahead_ages_from_the_load() {
    let mut rig = Rig::new();
    rig.commit_as("", -1, 1).unwrap();
    rig.wall_ms -= YEAR_MS;
    let mut rig = rig.reloaded();
    rig.pass(RETENTION_MS);
    assert_eq!(rig.committed("t"), Some(1));
    rig.pass(CHECK_MS);
    assert_eq!(rig.committed("t"), None);
}

#[test]
fn members_whose_subscriptions_cannot_be_read_keep_every_offset() {
    let mut rig = Rig::new();
    rig.commit(GROUP, rig.offset_of("other", 1)).unwrap();
    drop((rig.join(JoinRequest { protocol_type: "connect".into(), ..new_member("a") }), rig.sync("a", 1)));
    rig.pass_with_heartbeats(2 * RETENTION_MS, &["a"]);
    let to_remove = BTreeSet::from([partition("other")]);
    assert_eq!(rig.step(|groups, step| groups.delete_offsets(GROUP, &to_remove, step)), Err(NonEmptyGroup));
    assert_eq!(rig.committed("other"), Some(1));
}

#[test]
fn a_retention_that_the_client_chose_survives_a_reload() {
    let mut rig = Rig::new();
    let mut commit = rig.offset_of("t", 1);
    commit.offsets[0].1.expire_ms = Some(rig.wall_ms + 2 * CHECK_MS as i64);
    rig.commit(GROUP, commit).unwrap();
    let mut rig = rig.reloaded();
    rig.pass(CHECK_MS);
    assert_eq!(rig.committed("t"), Some(1));
    rig.pass(CHECK_MS);
    assert_eq!(rig.committed("t"), None);
}

#[test]
fn a_transactional_offset_shows_only_once_it_is_committed_and_does_not_expire_meanwhile() {
    for (is_commit, expected) in [(true, 2), (false, 1)] {
        let mut rig = Rig::new();
        rig.commit_as("", -1, 1).unwrap();
        commit_in_transaction(&mut rig, 7, 2);
        rig.pass(2 * RETENTION_MS);
        for mut rig in [rig.reloaded(), rig] {
            assert_eq!(rig.committed("t"), Some(1));
            assert_eq!(rig.groups.committed_offset(GROUP, &partition("t"), true), Err(UnstableOffsetCommit));
            rig.end_transaction(7, is_commit);
            assert_eq!(
                rig.groups.committed_offset(GROUP, &partition("t"), true).unwrap().unwrap().offset,
                expected
            );
        }
    }
}

#[test]
fn the_offset_that_was_written_last_wins_whichever_transaction_ends_last() {
    let mut rig = Rig::new();
    commit_in_transaction(&mut rig, 7, 1);
    rig.commit_as("", -1, 2).unwrap();
    rig.end_transaction(7, true);
    assert_eq!(rig.committed("t"), Some(2));
    commit_in_transaction(&mut rig, 7, 3);
    commit_in_transaction(&mut rig, 8, 4);
    rig.end_transaction(8, true);
    rig.end_transaction(7, true);
    assert_eq!(rig.committed("t"), Some(4));
}
