use ErrorCode::*;

use super::*;
use crate::coordinator::state_machine::MAX_WRITE_BYTES;

#[test]
fn each_newcomer_puts_the_first_generation_off_by_the_initial_delay() {
    let mut rig = Rig::with(|config| config.initial_delay_ms = 3000);
    let mut first = rig.join(newcomer("b"));
    rig.pass(2000);
    let second = rig.join(newcomer("a"));
    rig.pass(2999);
    assert!(waits(&mut first));
    rig.pass(1);
    let (first, second) = (answer(first).unwrap(), answer(second).unwrap());
    assert_eq!((first.generation, &*first.leader, first.members.len()), (1, "b", 2));
    assert_eq!((second.generation, &*second.leader, second.members.len()), (1, "b", 0));

    let third = rig.join(newcomer("c"));
    drop((rig.join(again("a")), rig.join(again("b"))));
    assert_eq!(answer(third).unwrap().generation, 2, "a later rebalance has no delay");
}

#[test]
fn the_initial_delay_ends_with_the_rebalance_time_out() {
    let mut rig = Rig::with(|config| config.initial_delay_ms = REBALANCE_MS - 1);
    let first = rig.join(newcomer("a"));
    rig.pass(REBALANCE_MS - 2);
    drop(rig.join(newcomer("b")));
    rig.pass(2);
    assert_eq!(answer(first).unwrap().members.len(), 2);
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
    let joined = answer(rig.join(again("b"))).unwrap();
    assert_eq!((joined.generation, &*joined.leader), (generation + 1, "b"));
}

#[test]
fn a_member_that_lives_but_does_not_join_is_dropped_at_the_rebalance_time_out() {
    let mut rig = Rig::new();
    rig.form(&["a"]);
    let mut joining = rig.join(newcomer("b"));
    rig.pass_with_heartbeats(REBALANCE_MS - 1, &["a"]);
    assert!(waits(&mut joining), "and its session does not end while it waits");
    rig.pass(1);
    assert_eq!(answer(joining).unwrap().leader, "b");
    assert_eq!(rig.members(), ["b"]);
}

#[test]
fn a_leader_that_never_syncs_does_not_hang_the_group_whether_dead_or_alive() {
    for (heartbeats, patience_ms) in [(&[][..], SESSION_MS), (&["a"], REBALANCE_MS)] {
        let mut rig = Rig::new();
        rig.form(&["a"]);
        drop((rig.join(newcomer("b")), rig.join(again("a"))));
        let mut syncing = rig.sync("b", 2);
        rig.pass_with_heartbeats(patience_ms - 1, heartbeats);
        assert!(waits(&mut syncing));
        rig.pass(1);
        assert_eq!(answer(syncing), Err(RebalanceInProgress));
        assert_eq!(answer(rig.join(again("b"))).unwrap().leader, "b");
        assert_eq!(answer(rig.sync("b", 3)).unwrap().assignment, "b@3");
    }
}

#[test]
fn a_follower_that_never_asks_for_its_assignment_loses_it() {
    let mut rig = Rig::new();
    rig.form(&["a"]);
    drop((rig.join(newcomer("b")), rig.join(again("a")), rig.sync("a", 2)));
    rig.pass_with_heartbeats(REBALANCE_MS, &["a", "b"]);
    assert_eq!((rig.state(), rig.members()), ("PreparingRebalance", vec!["a".into()]));
}

#[test]
fn an_invitation_holds_a_rebalance_up_only_for_its_session() {
    let mut rig = Rig::new();
    let invite = |rig: &mut Rig| answer(rig.join(Join { needs_invitation: true, ..newcomer("x") })).err();
    assert_eq!(invite(&mut rig), Some(JoinError::Invited("x".into())));
    rig.pass(SESSION_MS);
    assert_eq!((rig.state(), rig.log.len()), ("Dead", 0));

    rig.form(&["a"]);
    invite(&mut rig);
    let mut joining = rig.join(again("a"));
    assert!(waits(&mut joining));
    rig.pass(SESSION_MS);
    assert_eq!(answer(joining).unwrap().members.len(), 1);
    assert_eq!(refusal(rig.join(again("x"))), UnknownMemberId);
}

#[test]
fn a_follower_that_asks_again_starts_a_rebalance_only_if_it_has_changed() {
    let mut rig = Rig::new();
    let generation = rig.form(&["a", "b"]);
    assert_eq!(answer(rig.join(again("b"))).unwrap().generation, generation);
    assert!(waits(&mut rig.join(Join { protocols: protocols(&["range", "sticky"]), ..again("b") })));
}

#[test]
fn the_protocol_is_the_favourite_among_those_that_all_have() {
    let mut rig = Rig::with(|config| config.initial_delay_ms = 1);
    let mut join = |id, names: &[&str]| rig.join(Join { protocols: protocols(names), ..newcomer(id) });
    let first = join("a", &["x", "y", "z"]);
    drop((join("b", &["x", "z", "y"]), join("c", &["z", "y"])));
    assert_eq!(refusal(join("d", &["x"])), InconsistentGroupProtocol);
    assert_eq!(refusal(join("d", &[])), InconsistentGroupProtocol);
    rig.pass(1);
    assert_eq!(answer(first).unwrap().protocol, "z");
}

#[test]
fn a_restarted_static_member_keeps_its_assignment_and_fences_its_old_self_for_good() {
    let mut rig = Rig::new();
    let generation = rig.form(&["a/1", "b/1"]);
    let joined = answer(rig.join(newcomer("a/2"))).unwrap();
    assert_eq!((joined.generation, &*joined.leader, joined.skip_assignment), (generation, "a/2", true));
    for mut rig in [rig.reloaded(), rig] {
        assert_eq!(answer(rig.sync("a/2", generation)).unwrap().assignment, format!("a/1@{generation}"));
        assert_eq!(rig.heartbeat("a/1", generation), Err(FencedInstanceId));
        assert_eq!(refusal(rig.join(again("a/1"))), FencedInstanceId);
        assert_eq!(rig.heartbeat("b/1", generation), Ok(()));
    }
}

#[test]
fn an_old_client_that_restarts_as_a_static_leader_is_not_told_that_it_leads() {
    let mut rig = Rig::new();
    rig.form(&["a/1"]);
    let joined = answer(rig.join(Join { can_skip_assignment: false, ..newcomer("a/2") })).unwrap();
    assert_eq!((&*joined.leader, joined.members.len(), joined.skip_assignment), ("a/1", 0, false));
}

#[test]
fn a_static_member_that_misses_a_rebalance_keeps_its_place() {
    let mut rig = Rig::new();
    rig.form(&["a/1"]);
    let joining = rig.join(newcomer("b"));
    rig.pass_with_heartbeats(REBALANCE_MS, &["a/1"]);
    let joined = answer(joining).unwrap();
    assert_eq!((&*joined.leader, joined.members.len()), ("b", 2));
}

#[test]
fn a_full_group_refuses_a_newcomer_and_stays_stable() {
    let mut rig = Rig::with(|config| config.max_size = 2);
    let generation = rig.form(&["a/1", "b"]);
    assert_eq!(refusal(rig.join(newcomer("c"))), GroupMaxSizeReached);
    assert_eq!(answer(rig.join(newcomer("a/2"))).unwrap().generation, generation);
    assert_eq!(rig.heartbeat("b", generation), Ok(()));
}

#[test]
fn an_absent_static_member_counts_towards_the_size() {
    let mut rig = Rig::with(|config| config.max_size = 2);
    rig.form(&["a/1", "b"]);
    rig.leave("b").unwrap();
    assert!(waits(&mut rig.join(newcomer("c"))));
    assert_eq!(refusal(rig.join(newcomer("d"))), GroupMaxSizeReached);
}

#[test]
fn a_group_shrinks_to_a_lowered_limit_at_its_next_rebalance() {
    let mut rig = Rig::new();
    rig.form(&["a", "b", "c"]);
    rig.groups.config.max_size = 2;
    assert_eq!(refusal(rig.join(again("a"))), GroupMaxSizeReached);
    drop(rig.join(again("b")));
    assert_eq!(answer(rig.join(again("c"))).unwrap().leader, "b");
}

#[test]
fn what_does_not_fit_a_record_is_refused() {
    let (mut rig, huge) = (Rig::new(), Bytes::from(vec![0; MAX_WRITE_BYTES]));
    let join = Join { protocols: vec![("range".into(), huge.clone())], ..newcomer("a") };
    assert_eq!((refusal(rig.join(join)), rig.state()), (GroupMaxSizeReached, "Dead"));
    drop(rig.join(newcomer("a")));
    let assignments = vec![("a".into(), huge)];
    let request = SyncRequest { member: named("a"), generation: 1, assignments, ..Default::default() };
    assert_eq!(answer(rig.sync_with(request)), Err(MessageTooLarge));
    assert_eq!((rig.state(), rig.log.len()), ("PreparingRebalance", 0));
}

#[test]
fn a_new_coordinator_gives_each_member_a_whole_session() {
    let mut rig = Rig::new();
    let generation = rig.form(&["a", "b"]);
    rig.pass(SESSION_MS - 1);
    let mut rig = rig.reloaded();
    rig.pass(SESSION_MS - 1);
    assert_eq!(answer(rig.sync("b", generation)).unwrap().assignment, format!("b@{generation}"));
    rig.pass(1);
    assert_eq!(rig.members(), ["b"]);
}

#[test]
fn a_member_that_never_syncs_has_the_rebalance_time_out_even_if_its_session_is_longer() {
    let mut rig = Rig::new();
    let request = Join { rebalance_timeout_ms: SESSION_MS as i32 / 2, ..newcomer("a") };
    let joining = rig.join(request);
    while rig.state() != "CompletingRebalance" {
        rig.pass(1);
    }
    answer(joining).unwrap();
    rig.pass_with_heartbeats(SESSION_MS / 2 - 1, &["a"]);
    assert_eq!(rig.members().len(), 1);
    rig.pass(1);
    assert!(rig.members().is_empty());
}
