//! Share groups: their members, and the states that they store for the partitions' leaders.

use proptest::prelude::*;

use super::*;
use crate::coordinator::group::share::{ShareHeartbeat, ShareHeartbeatResponse, StatePages, StateVersion};
use crate::coordinator::share::{RecordCounts, ShareSummary, StateUpdate};
use crate::protocol::types::{LeaderEpoch, PartitionKey};

impl Rig {
    fn share_heartbeat(&mut self, member: &str, epoch: i32) -> Result<ShareHeartbeatResponse, ErrorCode> {
        let request = ShareHeartbeat {
            member_id: member.into(),
            epoch,
            rack_id: None,
            client_id: "c".into(),
            client_host: "/h".into(),
            topics: (epoch == JOIN_EPOCH).then(|| topic_names(&["t"])),
        };
        self.step(|groups, step| groups.share_heartbeat(GROUP, request, step)).map_err(|it| it.error_code())
    }

    fn assignments(&self) -> Vec<Partitions> {
        let members = self.groups.describe_share_group(GROUP).unwrap().members;
        members.into_iter().map(|member| member.assignment).collect()
    }

    fn key(&self) -> PartitionKey {
        PartitionKey { topic: self.image.topic("t").unwrap().id, index: 0 }
    }

    fn load(&mut self, leader_epoch: i32) -> Result<(StateVersion, Option<i64>, StatePages), ErrorCode> {
        let key = self.key();
        let loaded =
            self.step(|groups, step| groups.load_share_state(GROUP, key, LeaderEpoch(leader_epoch), step))?;
        let pages = self.groups.share_state_pages(GROUP, key, loaded.version, 0)?;
        Ok((loaded.version, loaded.summary.map(|it| it.start), pages))
    }

    /// An empty page empties its slot.
    fn update(
        &mut self,
        version: StateVersion,
        start: i64,
        pages: &[(u32, &'static str)],
    ) -> Result<(), ErrorCode> {
        let (key, counts) = (self.key(), RecordCounts { available: 1, ..RecordCounts::default() });
        let update = StateUpdate {
            summary: ShareSummary { start, end: start + 1, counts, ..ShareSummary::default() },
            pages: pages
                .iter()
                .map(|&(slot, page)| (slot, (!page.is_empty()).then(|| page.into())))
                .collect(),
        };
        self.step(|groups, step| groups.update_share_state(GROUP, key, version, Some(update), step))
    }
}

/// One member, and a state that starts at 5 and has two pages.
fn with_state() -> (Rig, StateVersion) {
    let mut rig = Rig::new();
    rig.create_topic("t");
    rig.share_heartbeat("a", JOIN_EPOCH).unwrap();
    let version = rig.load(1).unwrap().0.next();
    rig.update(version, 5, &[(0, "first"), (1, "second")]).unwrap();
    (rig, version)
}

proptest! {
    #[test]
    fn every_member_and_every_partition_gets_an_even_share(members in 1..20_usize, partitions in 1..20_usize) {
        let mut rig = Rig::new();
        rig.grow_topic("t", partitions);
        (0..members).for_each(|id| _ = rig.share_heartbeat(&id.to_string(), JOIN_EPOCH).unwrap());
        let all = rig.assignments();
        let readers = |index| all.iter().flatten().filter(|key| key.index == index).count();
        let loads = [Vec::from_iter(all.iter().map(|it| it.len())), (0..partitions as i32).map(readers).collect()];
        for load in loads {
            let (least, most) = (load.iter().min().unwrap(), load.iter().max().unwrap());
            prop_assert!(*least >= 1 && most - least <= 1, "{load:?}");
        }
        prop_assert_eq!(rig.loaded_from(compacted(&rig.log)).assignments(), all);
    }
}

#[test]
fn a_member_learns_of_new_partitions_and_is_removed_when_it_falls_silent() {
    let (mut rig, _) = with_state();
    let epoch = rig.share_heartbeat("a", JOIN_EPOCH).unwrap().epoch;
    assert_eq!(rig.share_heartbeat("a", epoch).unwrap().assignment, None);
    rig.grow_topic("t", 3);
    assert_eq!(rig.share_heartbeat("a", epoch).unwrap().assignment.unwrap().len(), 3);
    rig = rig.reloaded();
    rig.pass(44_999);
    assert_eq!(rig.assignments().len(), 1);
    rig.pass(1);
    assert_eq!(rig.share_heartbeat("a", epoch), Err(ErrorCode::UnknownMemberId));
    rig.pass(2 * RETENTION_MS);
    assert_eq!(rig.reloaded().load(1).unwrap().1, Some(5));
}

#[test]
fn the_others_read_the_partitions_of_a_silent_member_long_before_it_is_removed() {
    let mut rig = Rig::new();
    rig.grow_topic("t", 4);
    let epochs = ["a", "b"].map(|id| rig.share_heartbeat(id, JOIN_EPOCH).unwrap().epoch);
    let mut epoch = epochs[0];
    let mut share_of_a = |rig: &mut Rig| {
        let response = rig.share_heartbeat("a", epoch).unwrap();
        epoch = response.epoch;
        response.assignment.map(|it| it.len())
    };
    for expected in [Some(2), None, Some(4), None] {
        assert_eq!(share_of_a(&mut rig), expected);
        rig.pass(5000);
    }
    assert_eq!(rig.share_heartbeat("b", epochs[1]).unwrap().assignment.unwrap().len(), 2);
    assert_eq!(share_of_a(&mut rig), Some(2));
}

#[test]
fn an_id_belongs_to_one_kind_of_group() {
    let (mut rig, _) = with_state();
    assert!(rig.commit_as("", -1, 1).is_err());
    assert!(response(rig.join(new_member("b"))).is_err());
    assert!(rig.consumer_heartbeat(first_heartbeat("b", &["t"])).is_err());
    let mut rig = Rig::new();
    rig.form(&["b"]);
    assert_eq!(rig.share_heartbeat("a", JOIN_EPOCH), Err(ErrorCode::GroupIdNotFound));
}

#[test]
fn an_update_counts_once_and_a_later_load_fences_its_writer() {
    let (mut rig, version) = with_state();
    assert_eq!(rig.update(version, 99, &[(0, "repeated")]), Ok(()));
    assert_eq!(rig.update(version.next().next(), 99, &[]), Err(ErrorCode::FencedStateEpoch));
    rig.update(version.next(), 6, &[(0, "")]).unwrap();
    for mut rig in [rig.reloaded(), rig.loaded_from(compacted(&rig.log)), rig] {
        let (_, start, pages) = rig.load(2).unwrap();
        assert_eq!((start, pages), (Some(6), vec![(1, "second".into())]));
        assert_eq!(rig.update(version.next().next(), 99, &[]), Err(ErrorCode::FencedStateEpoch));
        assert_eq!(rig.load(1).err(), Some(ErrorCode::FencedLeaderEpoch));
    }
}

#[test]
fn a_reset_or_a_deletion_that_a_failover_cuts_short_leaves_no_page() {
    for deletes in [false, true] {
        let (mut rig, version) = with_state();
        let starts = [(rig.key(), 2)];
        let change = |groups: &mut GroupCoordinator, step: &mut Step<'_>| match deletes {
            true => groups.delete(GROUP, step),
            false => groups.reset_share_offsets(GROUP, &starts, step).map_err(|it| it.error_code()),
        };
        assert_eq!(rig.step(change), Err(ErrorCode::NonEmptyGroup));
        rig.share_heartbeat("a", -1).unwrap();
        rig.step(change).unwrap();
        assert_eq!(rig.update(version.next(), 99, &[]), Err(ErrorCode::FencedStateEpoch));
        // The last two records remove the pages.
        for lost in 0..=2 {
            let mut rig = rig.loaded_from(rig.log[..rig.log.len() - lost].to_vec());
            rig.share_heartbeat("a", JOIN_EPOCH).unwrap();
            let (_, start, pages) = rig.reloaded().load(1).unwrap();
            assert_eq!((start, pages), ((!deletes).then_some(2), vec![]));
        }
    }
}

#[test]
fn the_states_of_a_deleted_topic_are_removed() {
    let (mut rig, _) = with_state();
    rig.create_topic("t");
    rig.step(|_, _| ());
    rig.pass(CHECK_MS);
    assert_eq!((rig.groups.share_state_bytes(), rig.reloaded().groups.share_state_bytes()), (0, 0));
    assert_eq!(rig.load(0).unwrap().1, None);
}

#[test]
fn a_partition_that_is_added_between_a_reset_and_the_first_worker_starts_at_its_beginning() {
    let mut rig = Rig::new();
    rig.grow_topic("t", 2);
    let first = rig.key();
    rig.step(|groups, step| groups.reset_share_offsets(GROUP, &[(first, 0)], step)).unwrap();
    rig.grow_topic("t", 3);
    for mut rig in [rig.loaded_from(compacted(&rig.log)), rig] {
        rig.share_heartbeat("a", JOIN_EPOCH).unwrap();
        let are_new = [1, 2].map(|index| {
            let key = PartitionKey { index, ..first };
            let loaded = rig.step(|groups, step| groups.load_share_state(GROUP, key, LeaderEpoch(0), step));
            loaded.unwrap().is_newer_than_subscription
        });
        assert_eq!(are_new, [false, true]);
    }
}
