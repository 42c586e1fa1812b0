//! Rebalances, sessions and static members.

use ErrorCode::*;

use super::*;
use crate::coordinator::state_machine::MAX_WRITE_BYTES;

#[test]
fn each_new_member_postpones_the_first_generation_by_the_initial_delay() {
    let mut rig = Rig::with(|config| config.initial_delay_ms = 3000);
    let mut first = rig.join(new_member("b"));
    rig.pass(2000);
    let second = rig.join(new_member("a"));
    rig.pass(2999);
    assert!(waits(&mut first));
    rig.pass(1);
    let (first, second) = (response(first).unwrap(), response(second).unwrap());
    assert_eq!((first.generation, &*first.leader, first.members.len()), (1, "b", 2));
    assert_eq!((second.generation, &*second.leader, second.members.len()), (1, "b", 0));

    let third = rig.join(new_member("c"));
    drop((rig.join(rejoin("a")), rig.join(rejoin("b"))));
    assert_eq!(response(third).unwrap().generation, 2, "a later rebalance has no delay");
}

#[test]
fn the_initial_delay_ends_with_the_rebalance_timeout() {
    let mut rig = Rig::with(|config| config.initial_delay_ms = REBALANCE_MS - 1);
    let first = rig.join(new_member("a"));
    rig.pass(REBALANCE_MS - 2);
    drop(rig.join(new_member("b")));
    rig.pass(2);
    assert_eq!(response(first).unwrap().members.len(), 2);
}

#[test]
fn a_silent_member_is_dropped_when_its_session_ends() {
    let mut rig = Rig::new();
    let generation = rig.form(&["a", "b"]);
    rig.pass_with_heartbeats(SESSION_MS - 1, &["b"]);
    assert_eq!(rig.heartbeat("b", generation), Ok(()));
    rig.pass(1);
    assert_eq!(rig.heartbeat("b", generation), Err(RebalanceInProgress));
    assert_eq!(rig.heartbeat("a", generation), Err(UnknownMemberId));
    let joined = response(rig.join(rejoin("b"))).unwrap();
    assert_eq!((joined.generation, &*joined.leader), (generation + 1, "b"));
}

#[test]
fn a_member_that_heartbeats_but_does_not_join_is_dropped_at_the_rebalance_timeout() {
    let mut rig = Rig::new();
    rig.form(&["a"]);
    let mut joining = rig.join(new_member("b"));
    rig.pass_with_heartbeats(REBALANCE_MS - 1, &["a"]);
    assert!(waits(&mut joining), "and its session does not end while it waits");
    rig.pass(1);
    assert_eq!(response(joining).unwrap().leader, "b");
    assert_eq!(rig.members(), ["b"]);
}

#[test]
fn a_leader_that_never_syncs_does_not_hang_the_group_whether_dead_or_alive() {
    for (heartbeats, timeout_ms) in [(&[][..], SESSION_MS), (&["a"], REBALANCE_MS)] {
        let mut rig = Rig::new();
        rig.form(&["a"]);
        drop((rig.join(new_member("b")), rig.join(rejoin("a"))));
        let mut syncing = rig.sync("b", 2);
        rig.pass_with_heartbeats(timeout_ms - 1, heartbeats);
        assert!(waits(&mut syncing));
        rig.pass(1);
        assert_eq!(response(syncing), Err(RebalanceInProgress));
        assert_eq!(response(rig.join(rejoin("b"))).unwrap().leader, "b");
        assert_eq!(response(rig.sync("b", 3)).unwrap().assignment, "b@3");
    }
}

#[test]
fn a_follower_that_never_asks_for_its_assignment_loses_it() {
    let mut rig = Rig::new();
    rig.form(&["a"]);
    drop((rig.join(new_member("b")), rig.join(rejoin("a")), rig.sync("a", 2)));
    rig.pass_with_heartbeats(REBALANCE_MS, &["a", "b"]);
    assert_eq!((rig.state(), rig.members()), ("PreparingRebalance", vec!["a".into()]));
}

#[test]
fn a_pending_member_delays_a_rebalance_only_for_its_session_timeout() {
    let mut rig = Rig::new();
    let join_without_id = |rig: &mut Rig| {
        response(rig.join(JoinRequest { requires_known_member_id: true, ..new_member("x") })).err()
    };
    assert_eq!(join_without_id(&mut rig), Some(JoinError::MemberIdRequired("x".into())));
    rig.pass(SESSION_MS);
    assert_eq!((rig.state(), rig.log.len()), ("Dead", 0));

    rig.form(&["a"]);
    join_without_id(&mut rig);
    let mut joining = rig.join(rejoin("a"));
    assert!(waits(&mut joining));
    rig.pass(SESSION_MS);
    assert_eq!(response(joining).unwrap().members.len(), 1);
    assert_eq!(refusal(rig.join(rejoin("x"))), UnknownMemberId);
}

#[test]
fn a_follower_that_asks_again_starts_a_rebalance_only_if_it_has_changed() {
    let mut rig = Rig::new();
    let generation = rig.form(&["a", "b"]);
    assert_eq!(response(rig.join(rejoin("b"))).unwrap().generation, generation);
    assert!(waits(&mut rig.join(JoinRequest { protocols: protocols(&["range", "sticky"]), ..rejoin("b") })));
}

#[test]
fn the_protocol_is_the_favourite_among_those_that_all_have() {
    let mut rig = Rig::with(|config| config.initial_delay_ms = 1);
    let mut join =
        |id, names: &[&str]| rig.join(JoinRequest { protocols: protocols(names), ..new_member(id) });
    let first = join("a", &["x", "y", "z"]);
    drop((join("b", &["x", "z", "y"]), join("c", &["z", "y"])));
    assert_eq!(refusal(join("d", &["x"])), InconsistentGroupProtocol);
    assert_eq!(refusal(join("d", &[])), InconsistentGroupProtocol);
    rig.pass(1);
    assert_eq!(response(first).unwrap().protocol, "z");
}

#[test]
fn a_restarted_static_member_keeps_its_assignment_and_fences_its_old_self_for_good() {
    let mut rig = Rig::new();
    let generation = rig.form(&["a/1", "b/1"]);
    let joined = response(rig.join(new_member("a/2"))).unwrap();
    assert_eq!((joined.generation, &*joined.leader, joined.skip_assignment), (generation, "a/2", true));
    for mut rig in [rig.reloaded(), rig] {
        assert_eq!(response(rig.sync("a/2", generation)).unwrap().assignment, format!("a/1@{generation}"));
        assert_eq!(rig.heartbeat("a/1", generation), Err(FencedInstanceId));
        assert_eq!(refusal(rig.join(rejoin("a/1"))), FencedInstanceId);
        assert_eq!(rig.heartbeat("b/1", generation), Ok(()));
    }
}

#[test]
fn an_old_client_that_restarts_as_a_static_leader_is_not_told_that_it_leads() {
    let mut rig = Rig::new();
    rig.form(&["a/1"]);
    let joined = response(rig.join(JoinRequest { can_skip_assignment: false, ..new_member("a/2") })).unwrap();
    assert_eq!((&*joined.leader, joined.members.len(), joined.skip_assignment), ("a/1", 0, false));
}

#[test]
fn a_static_member_that_misses_a_rebalance_keeps_its_place() {
    let mut rig = Rig::new();
    rig.form(&["a/1"]);
    let joining = rig.join(new_member("b"));
    rig.pass_with_heartbeats(REBALANCE_MS, &["a/1"]);
    let joined = response(joining).unwrap();
    assert_eq!((&*joined.leader, joined.members.len()), ("b", 2));
}

#[test]
fn a_full_group_refuses_a_newcomer_and_stays_stable() {
    let mut rig = Rig::with(|config| config.max_size = 2);
    let generation = rig.form(&["a/1", "b"]);
    assert_eq!(refusal(rig.join(new_member("c"))), GroupMaxSizeReached);
    assert_eq!(response(rig.join(new_member("a/2"))).unwrap().generation, generation);
    assert_eq!(rig.heartbeat("b", generation), Ok(()));
}

#[test]
fn an_absent_static_member_counts_towards_the_size() {
    let mut rig = Rig::with(|config| config.max_size = 2);
    rig.form(&["a/1", "b"]);
    rig.leave("b").unwrap();
    assert!(waits(&mut rig.join(new_member("c"))));
    assert_eq!(refusal(rig.join(new_member("d"))), GroupMaxSizeReached);
}

#[test]
fn a_group_shrinks_to_a_lowered_limit_at_its_next_rebalance() {
    let mut rig = Rig::new();
    rig.form(&["a", "b", "c"]);
    rig.groups.config.max_size = 2;
    assert_eq!(refusal(rig.join(rejoin("a"))), GroupMaxSizeReached);
    drop(rig.join(rejoin("b")));
    assert_eq!(response(rig.join(rejoin("c"))).unwrap().leader, "b");
}

#[test]
fn what_does_not_fit_a_record_is_refused() {
    let (mut rig, huge) = (Rig::new(), Bytes::from(vec![0; MAX_WRITE_BYTES]));
    let join = JoinRequest { protocols: vec![("range".into(), huge.clone())], ..new_member("a") };
    assert_eq!((refusal(rig.join(join)), rig.state()), (GroupMaxSizeReached, "Dead"));
    drop(rig.join(new_member("a")));
    let assignments = vec![("a".into(), huge)];
    let request = SyncRequest { member: member_ref("a"), generation: 1, assignments, ..Default::default() };
    assert_eq!(response(rig.sync_with(request)), Err(MessageTooLarge));
    assert_eq!((rig.state(), rig.log.len()), ("PreparingRebalance", 0));
}

#[test]
fn a_new_coordinator_gives_each_member_a_whole_session() {
    let mut rig = Rig::new();
    let generation = rig.form(&["a", "b"]);
    rig.pass(SESSION_MS - 1);
    let mut rig = rig.reloaded();
    rig.pass(SESSION_MS - 1);
    assert_eq!(response(rig.sync("b", generation)).unwrap().assignment, format!("b@{generation}"));
    rig.pass(1);
    assert_eq!(rig.members(), ["b"]);
}

#[test]
fn a_member_that_never_syncs_has_the_rebalance_timeout_even_if_its_session_is_longer() {
    let mut rig = Rig::new();
    let request = JoinRequest { rebalance_timeout_ms: SESSION_MS as i32 / 2, ..new_member("a") };
    let joining = rig.join(request);
    while rig.state() != "CompletingRebalance" {
        rig.pass(1);
    }
    response(joining).unwrap();
    rig.pass_with_heartbeats(SESSION_MS / 2 - 1, &["a"]);
    assert_eq!(rig.members().len(), 1);
    rig.pass(1);
    assert!(rig.members().is_empty());
}
