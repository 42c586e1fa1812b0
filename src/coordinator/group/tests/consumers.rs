//! Consumer groups (KIP-848), one rule at a time.

use super::*;

const CONSUMER_SESSION_MS: u64 = 45_000;

/// A rig with the topic `t` of four partitions.
fn rig_with(adjust: impl FnOnce(&mut GroupConfig)) -> Rig {
    let mut rig = Rig::with(adjust);
    rig.grow_topic("t", 4);
    rig
}

impl Rig {
    /// Returns the member's epoch and partitions.
    #[track_caller]
    fn enter(&mut self, id: &str) -> (i32, Partitions) {
        let response = self.consumer_heartbeat(first_heartbeat(id, &["t"])).unwrap();
        (response.epoch, response.assignment.unwrap())
    }

    #[track_caller]
    fn report(&mut self, id: &str, epoch: i32, owned: Option<&Partitions>) -> (i32, Option<Partitions>) {
        let request = ConsumerHeartbeat { owned: owned.cloned(), ..plain_heartbeat(id, epoch) };
        let response = self.consumer_heartbeat(request).unwrap();
        (response.epoch, response.assignment)
    }

    #[track_caller]
    fn refusal_of(&mut self, request: ConsumerHeartbeat) -> String {
        self.consumer_heartbeat(request).unwrap_err().name()
    }

    /// `a` has been told to keep half of `t`, and `b` waits. Returns all the partitions, and that half.
    fn start_handover(&mut self) -> (Partitions, Partitions) {
        let (epoch, all) = self.enter("a");
        assert_eq!((epoch, all.len(), self.state()), (1, 4, "Stable"));
        assert_eq!(self.enter("b"), (2, Partitions::new()));
        let (epoch, kept) = self.report("a", 1, None);
        assert_eq!((epoch, kept.as_ref().map(Partitions::len), self.state()), (1, Some(2), "Reconciling"));
        (all, kept.unwrap())
    }

    fn commit_partition(&mut self, id: &str, epoch: i32, index: i32) -> Result<(), ErrorCode> {
        let mut commit = OffsetCommit { member: member_ref(id), generation: epoch, ..self.offset_of("t", 1) };
        commit.offsets[0].0.1 = index;
        self.commit(GROUP, commit)
    }

    fn names_of(&self, partitions: &Partitions) -> BTreeSet<TopicName> {
        partitions.iter().map(|it| self.image.topic_by_id(it.topic).unwrap().name.clone()).collect()
    }

    fn kind(&self) -> &'static str {
        self.groups.by_id[GROUP].members.type_name()
    }
}

#[test]
fn a_partition_moves_only_once_its_owner_has_given_it_up() {
    let mut rig = rig_with(|_| {});
    let (all, kept) = rig.start_handover();
    for owned in [Some(&all), None] {
        assert_eq!(rig.report("a", 1, owned), (1, Some(kept.clone())));
        assert_eq!(rig.report("b", 2, None), (2, None));
    }
    let mut rig = rig.reloaded();
    assert_eq!(rig.report("b", 2, None), (2, None));
    assert_eq!(rig.report("a", 1, Some(&kept)).0, 2);
    assert_eq!(rig.report("b", 2, None), (2, Some(&all - &kept)));
    assert_eq!(rig.state(), "Stable");
}

#[test]
fn heartbeats_of_a_stable_group_write_nothing_even_after_a_load() {
    let mut rig = rig_with(|_| {});
    let (_, all) = rig.enter("a");
    let written = rig.log.len();
    for mut rig in [rig.reloaded(), rig] {
        assert_eq!(rig.report("a", 1, Some(&all)), (1, None));
        rig.grow_topic("unrelated", 3);
        assert_eq!(rig.report("a", 1, None), (1, None));
        assert_eq!(rig.log.len(), written);
    }
}

#[test]
fn a_member_that_missed_a_response_goes_on_unless_it_claims_anothers_partition() {
    let mut rig = rig_with(|_| {});
    let (all, kept) = rig.start_handover();
    rig.report("a", 1, Some(&kept));
    assert_eq!(rig.report("a", 1, Some(&kept)), (2, Some(kept.clone())));
    for (epoch, owned) in [(1, Some(all)), (1, None), (3, Some(kept))] {
        let request = ConsumerHeartbeat { owned, ..plain_heartbeat("a", epoch) };
        assert_eq!(rig.refusal_of(request), "FENCED_MEMBER_EPOCH");
    }
    assert_eq!(rig.refusal_of(plain_heartbeat("stranger", 2)), "UNKNOWN_MEMBER_ID");
}

#[test]
fn a_member_that_is_silent_or_does_not_revoke_is_removed() {
    let mut rig = rig_with(|_| {});
    let (all, _) = rig.start_handover();
    for _ in 0..3 {
        assert_eq!(rig.members(), ["a", "b"]);
        rig.report("a", 1, Some(&all));
        rig.report("b", 2, None);
        rig.pass(REBALANCE_MS / 3);
    }
    assert_eq!(rig.report("b", 2, None), (3, Some(all)));
    rig.pass(CONSUMER_SESSION_MS - 1);
    assert_eq!(rig.members(), ["b"]);
    rig.pass(1);
    assert_eq!((rig.members().len(), rig.reloaded().members().len()), (0, 0));
}

#[test]
fn each_revocation_has_the_whole_timeout() {
    let mut rig = rig_with(|_| {});
    let (_, kept) = rig.start_handover();
    rig.pass(REBALANCE_MS - 1);
    ["c", "d"].into_iter().for_each(|id| _ = rig.enter(id));
    assert_eq!(rig.report("a", 1, None).1.unwrap().len(), 1);
    rig.report("a", 1, Some(&kept));
    assert!(!rig.report("b", 2, None).1.unwrap().is_empty());
    rig.pass(REBALANCE_MS - 1);
    assert_eq!(rig.members().len(), 4);
}

#[test]
fn members_stay_while_nothing_can_be_stored() {
    let mut rig = rig_with(|_| {});
    let ((_, kept), written) = (rig.start_handover(), rig.log.len());
    let confirmation = ConsumerHeartbeat { owned: Some(kept), ..plain_heartbeat("a", 1) };
    for _ in 0..10 {
        let requests = [&confirmation, &plain_heartbeat("b", 2), &plain_heartbeat("b", 1)];
        let responses =
            requests.map(|it| rig.step(|groups, step| groups.keep_consumer_alive(GROUP, it, step)));
        assert_eq!(responses.map(|it| it.map(|it| it.epoch)), [None, Some(2), None]);
        rig.pass(REBALANCE_MS / 2);
    }
    assert_eq!((rig.members().len(), rig.log.len()), (2, written));
}

#[test]
fn a_member_that_has_started_over_cannot_commit_what_it_read_before() {
    let mut rig = rig_with(|_| {});
    let (_, kept) = rig.start_handover();
    rig.report("a", 1, Some(&kept));
    assert_eq!(rig.enter("a"), (2, kept.clone()));
    assert_eq!(
        rig.reloaded().commit_partition("a", 1, kept.first().unwrap().index),
        Err(ErrorCode::StaleMemberEpoch)
    );
}

#[test]
fn a_failed_classic_join_does_not_shorten_the_retention_of_an_empty_groups_offsets() {
    let mut rig = rig_with(|config| config.retention_ms = 20_000);
    rig.enter("a");
    rig.commit_partition("a", 1, 0).unwrap();
    rig.pass(30_000);
    rig.report("a", -1, None);
    refusal(rig.join(JoinRequest { protocols: Vec::new(), ..new_member("old") }));
    for mut rig in [rig.reloaded(), rig] {
        rig.pass(19_000);
        assert_eq!(rig.committed("t"), Some(1));
        rig.pass(3000);
        assert_eq!(rig.committed("t"), None);
    }
}

#[test]
fn a_static_member_keeps_its_partitions_through_a_restart() {
    let mut rig = rig_with(|_| {});
    let (_, all) = rig.enter("a/1");
    assert_eq!(rig.refusal_of(first_heartbeat("a/2", &["t"])), "UNRELEASED_INSTANCE_ID");
    rig.report("a/1", STATIC_LEAVE_EPOCH, None);
    let mut rig = rig.reloaded();
    assert_eq!(rig.enter("a/2"), (1, all));
    assert_eq!(rig.refusal_of(plain_heartbeat("a/1", 1)), "FENCED_INSTANCE_ID");
    assert_eq!(rig.reloaded().members(), ["a/2"]);

    rig.report("a/2", STATIC_LEAVE_EPOCH, None);
    rig.pass(CONSUMER_SESSION_MS);
    assert_eq!(rig.members().len(), 0);
}

#[test]
fn an_older_epoch_commits_only_the_partitions_that_the_member_has_had_since() {
    let mut rig = rig_with(|_| {});
    let (all, kept) = rig.start_handover();
    let (stays, moves) = (kept.first().unwrap().index, (&all - &kept).first().unwrap().index);
    assert_eq!(rig.commit_partition("a", 1, moves), Ok(()));
    rig.report("a", 1, Some(&kept));
    rig.report("b", 2, None);
    for mut rig in [rig.reloaded(), rig] {
        assert_eq!(rig.commit_partition("a", 1, stays), Ok(()));
        assert_eq!(rig.commit_partition("a", 1, moves), Err(ErrorCode::StaleMemberEpoch));
        assert_eq!(rig.commit_partition("b", 1, moves), Err(ErrorCode::StaleMemberEpoch));
        assert_eq!(rig.commit_partition("a", 3, stays), Err(ErrorCode::StaleMemberEpoch));
        assert_eq!(rig.commit_partition("", -1, stays), Err(ErrorCode::UnknownMemberId));
        assert_eq!(rig.groups.fence_offset_fetch(GROUP, "a", 1), Err(ErrorCode::StaleMemberEpoch));

        let transaction = Some((ProducerId(7), 0));
        let mut commit =
            OffsetCommit { member: member_ref("a"), generation: 1, transaction, ..rig.offset_of("t", 1) };
        commit.offsets[0].0.1 = moves;
        assert_eq!(rig.commit(GROUP, commit), Err(ErrorCode::IllegalGeneration));
    }
}

#[test]
fn a_pattern_follows_the_topics_that_its_member_may_see() {
    let mut rig = rig_with(|_| {});
    ["t.open", "t.secret", "other"].into_iter().for_each(|name| rig.create_topic(name));
    let viewer = TopicViewer::limited_to(|_, name| !name.contains("secret"));
    let join = ConsumerHeartbeat {
        pattern: Some(r"t\..*".into()),
        viewer: viewer.clone(),
        ..first_heartbeat("a", &[])
    };
    let assigned = rig.consumer_heartbeat(join).unwrap().assignment.unwrap();
    assert_eq!(rig.names_of(&assigned), topic_names(&["t.open"]));

    ["t.new", "t.secret2"].into_iter().for_each(|name| rig.create_topic(name));
    for mut rig in [rig.reloaded(), rig] {
        let response =
            rig.consumer_heartbeat(ConsumerHeartbeat { viewer: viewer.clone(), ..plain_heartbeat("a", 1) });
        assert_eq!(rig.names_of(&response.unwrap().assignment.unwrap()), topic_names(&["t.new", "t.open"]));
    }
}

#[test]
fn a_topic_that_is_created_again_is_assigned_under_its_new_id() {
    let mut rig = rig_with(|_| {});
    rig.enter("a");
    rig.create_topic("t");
    assert_eq!(rig.report("a", 1, None), (1, Some(Partitions::new())));
    let (epoch, assigned) = rig.report("a", 1, Some(&Partitions::new()));
    assert_eq!((epoch, rig.names_of(&assigned.unwrap())), (2, topic_names(&["t"])));
}

#[test]
fn a_full_group_or_coordinator_refuses_new_members_and_keeps_the_others() {
    let mut rig = rig_with(|config| (config.consumer.max_size, config.max_bytes) = (2, 20_000));
    rig.enter("a");
    rig.grow_topic("wide", 1000);
    assert_eq!(rig.refusal_of(first_heartbeat("b", &["wide"])), "POLICY_VIOLATION");
    rig.enter("b");
    assert_eq!(rig.refusal_of(first_heartbeat("c", &["t"])), "GROUP_MAX_SIZE_REACHED");
    rig.enter("b");
    assert_eq!(rig.members(), ["a", "b"]);
}

#[test]
fn a_classic_group_is_converted_and_converted_back_with_its_offsets() {
    let mut rig = rig_with(|_| {});
    let generation = response(rig.join(new_member("old"))).unwrap().generation;
    let all = (0..4).map(|index| (partition("t").0, index)).collect();
    let assignments = vec![("old".into(), consumer_protocol::encode_assignment(&all))];
    response(rig.sync_with(SyncRequest {
        member: member_ref("old"),
        generation,
        assignments,
        ..Default::default()
    }))
    .unwrap();

    assert_eq!(rig.enter("new"), (generation + 1, Partitions::new()));
    let mut rig = rig.reloaded();
    assert_eq!((rig.kind(), rig.commit_as("old", generation, 5)), ("consumer", Ok(())));
    assert_eq!(rig.heartbeat("old", generation), Err(ErrorCode::RebalanceInProgress));
    let generation = response(rig.join(rejoin("old"))).unwrap().generation;
    let assignment = response(rig.sync("old", generation)).unwrap().assignment;
    assert_eq!(consumer_protocol::decode_assignment(&assignment).unwrap().len(), 2);
    assert_eq!(rig.report("new", generation, None).1.unwrap().len(), 2);

    rig.report("new", -1, None);
    for mut rig in [rig.reloaded(), rig] {
        assert_eq!((rig.kind(), rig.committed("t")), ("classic", Some(5)));
        assert_eq!(rig.heartbeat("old", generation), Err(ErrorCode::RebalanceInProgress));
        assert_eq!(response(rig.join(rejoin("old"))).unwrap().leader, "old");
    }
}

#[test]
fn a_classic_group_that_cannot_be_converted_goes_on_undisturbed() {
    for may_upgrade in [false, true] {
        let mut rig = rig_with(|config| config.consumer.may_upgrade = may_upgrade);
        // Its assignments are not those of consumers.
        let generation = rig.form(&["old"]);
        let refusal = rig.consumer_heartbeat(first_heartbeat("new", &["t"])).unwrap_err();
        assert_eq!(refusal.to_string().contains("migration.policy"), !may_upgrade, "{refusal}");
        assert_eq!((&*refusal.name(), rig.heartbeat("old", generation)), ("GROUP_ID_NOT_FOUND", Ok(())));
    }
}

#[test]
fn a_load_after_any_record_of_a_change_gives_no_partition_to_two_members() {
    let mut rig = rig_with(|_| {});
    let (_, kept) = rig.start_handover();
    rig.report("a", 1, Some(&kept));
    rig.report("b", 2, None);
    rig.report("a", -1, None);
    rig.report("b", 2, None);
    for length in 0..=rig.log.len() {
        let mut rig = rig.loaded_from(rig.log[..length].to_vec());
        rig.enter("c");
        let members = rig.groups.describe_consumer_group(GROUP).unwrap().members;
        let assigned: Vec<_> = members.iter().flat_map(|it| &it.assigned).collect();
        assert_eq!(assigned.len(), BTreeSet::from_iter(&assigned).len(), "after {length} records");
        assert_eq!(members.iter().map(|it| it.target.len()).sum::<usize>(), 4, "after {length} records");
    }
}
