//! Tests of leader election, ISR changes and eligible leader replicas.

use super::*;

#[test]
fn replicas_that_leave_an_isr_below_its_minimum_stay_eligible_until_it_is_met_again() {
    let mut cluster = Cluster::of(3);
    let key = cluster.partition(&[1, 2, 3], &[MIN_2]);
    for node in [3, 2, 1] {
        cluster.silence(&[node]);
    }
    cluster.restart(3);
    assert_eq!(cluster.roles(key), "eligible 1 2");
    cluster.reboot(2);
    cluster.outwait_comparison();
    assert_eq!(cluster.roles(key), "leader 2, isr 2, eligible 1");
    cluster.set_isr(key, &[2, 3]).unwrap();
    assert_eq!(cluster.roles(key), "leader 2, isr 2 3");
}

#[test]
fn a_lower_minimum_ends_eligibility_at_once() {
    let mut cluster = Cluster::of(3);
    let key = cluster.partition(&[1, 2, 3], &[MIN_2]);
    cluster.set_isr(key, &[1]).unwrap();
    assert_eq!(cluster.roles(key), "leader 1, isr 1, eligible 2 3");
    cluster.configure(key, &[("min.insync.replicas", "1")]);
    assert_eq!(cluster.roles(key), "leader 1, isr 1");
}

#[test]
fn a_reboot_costs_eligibility_only_with_unsynced_writes_and_no_clean_stop() {
    for (overrides, stopped_cleanly, roles) in [
        (&[MIN_2][..], false, "leader 2, isr 2, eligible 1"),
        (&[MIN_2, WRITE], true, "leader 2, isr 2, eligible 1"),
        (&[MIN_2, WRITE], false, "eligible 1, last known 2"),
    ] {
        let mut cluster = Cluster::of(2);
        let key = cluster.partition(&[1, 2], overrides);
        cluster.silence(&[1, 2]);
        cluster.start(2, |process| (process.boot, process.stopped_cleanly) = (7, stopped_cleanly)).unwrap();
        cluster.report(2, key, 0, 5);
        cluster.outwait_comparison();
        assert_eq!(cluster.roles(key), roles);
    }
}

#[test]
fn a_reboot_costs_a_log_storage_nothing_on_a_node_that_does_not_sync_by_default() {
    let mut cluster = Cluster::of(2);
    cluster.start(2, |process| process.defaults.syncs = false).unwrap();
    let plain = cluster.partition(&[1, 2], &[MIN_2]);
    let storage = cluster.partition(&[1, 2], &[MIN_2, ("log.storage", "true")]);
    cluster.silence(&[1, 2]);
    cluster.reboot(2);
    cluster.outwait_comparison();
    assert_eq!(cluster.roles(plain), "eligible 1, last known 2");
    assert_eq!(cluster.roles(storage), "leader 2, isr 2, eligible 1");
}

#[test]
fn when_no_replica_is_eligible_the_longest_log_leads_once_all_have_reported() {
    let mut cluster = Cluster::of(3);
    let key = cluster.partition(&[3, 2, 1], &[MIN_2, WRITE]);
    (1..=3).for_each(|node| cluster.reboot(node));
    cluster.configure(key, &[MIN_2, WRITE, ("unclean.leader.election.enable", "true")]);
    cluster.report(3, key, 1, 900);
    cluster.report(2, key, 2, 99);
    cluster.reboot(2);
    cluster.report(1, key, 2, 50);
    assert_eq!(cluster.roles(key), "last known 1 2 3");
    cluster.report(2, key, 2, 40);
    assert_eq!(cluster.roles(key), "leader 1, isr 1, last known 2 3");
}

#[test]
fn a_wiped_replica_is_never_elected_automatically_while_another_may_have_records() {
    let mut cluster = Cluster::of(2);
    let (key, sole) = (cluster.partition(&[1, 2], &[]), cluster.partition(&[1], &[]));
    cluster.set_isr(key, &[1]).unwrap();
    cluster.wipe(1);
    assert_eq!([cluster.roles(key), cluster.roles(sole)], ["", ""]);
    cluster.elect(key, true).unwrap();
    assert_eq!(cluster.roles(key), "leader 2, isr 2");
}

#[test]
fn a_wiped_only_copy_stays_offline_until_it_is_given_up_and_its_offsets_are_then_not_used_again() {
    let mut cluster = Cluster::of(2);
    let sole = cluster.partition(&[1], &[]);
    cluster.wipe(1);
    cluster.advance_ms(SESSION_MS);
    assert!(cluster.state(sole).is_lost());
    cluster.elect(sole, true).unwrap();
    assert_eq!(cluster.roles(sole), "leader 1, isr 1");
    assert_eq!(cluster.state(sole).unclean_election_epoch, Some(cluster.state(sole).leader_epoch));
}

#[test]
fn a_degraded_node_keeps_only_what_no_other_can_take_and_comes_back() {
    let mut cluster = Cluster::of(3);
    let [led, followed, sole] =
        [&[1, 2, 3][..], &[2, 1, 3], &[1]].map(|nodes| cluster.partition(nodes, &[MIN_2]));
    cluster.degraded.insert(1);
    cluster.advance_ms(100);
    let roles = [led, followed, sole].map(|key| cluster.roles(key));
    assert_eq!(roles, ["leader 2, isr 2 3", "leader 2, isr 2 3", "leader 1, isr 1"]);
    assert_eq!(cluster.set_isr(led, &[1, 2, 3]), Err(ErrorCode::IneligibleReplica));
    cluster.degraded.clear();
    cluster.advance_ms(100);
    cluster.set_isr(led, &[1, 2, 3]).unwrap();
}

#[test]
fn a_degraded_replica_leads_as_a_last_resort_and_gives_way_to_an_eligible_one() {
    let mut cluster = Cluster::of(2);
    let key = cluster.partition(&[1, 2], &[MIN_2]);
    cluster.degraded.insert(1);
    cluster.advance_ms(100);
    assert_eq!(cluster.roles(key), "leader 2, isr 2, eligible 1");
    cluster.silence(&[2]);
    assert_eq!(cluster.roles(key), "leader 1, isr 1, eligible 2");
    cluster.restart(2);
    cluster.report(2, key, 0, 5);
    assert_eq!(cluster.roles(key), "leader 2, isr 2, eligible 1");
}

#[test]
fn an_unclean_election_happens_only_when_switched_on() {
    let mut cluster = Cluster::of(2);
    let key = cluster.partition(&[1, 2], &[]);
    cluster.set_isr(key, &[1]).unwrap();
    assert_eq!(cluster.elect(key, true), Err(ErrorCode::ElectionNotNeeded));
    cluster.silence(&[1, 2]);
    assert_eq!(cluster.elect(key, true), Err(ErrorCode::EligibleLeadersNotAvailable));
    cluster.restart(2);
    assert_eq!(cluster.roles(key), "eligible 1");
    cluster.configure(key, &[("unclean.leader.election.enable", "true")]);
    assert_eq!(cluster.roles(key), "leader 2, isr 2");
}

#[test]
fn an_unclean_election_prefers_an_original_replica_to_an_adding_one() {
    let mut cluster = Cluster::of(3);
    let key = cluster.partition(&[1, 2], &[]);
    cluster.set_isr(key, &[1]).unwrap();
    cluster.reassign(key, Some(&[3, 2, 1])).unwrap();
    cluster.restart(2);
    cluster.silence(&[1]);
    cluster.elect(key, true).unwrap();
    assert_eq!(cluster.roles(key), "leader 2, isr 2");
}

#[test]
fn a_damaged_replica_leaves_the_isr_and_the_last_one_stays_last_known() {
    let mut cluster = Cluster::of(2);
    let key = cluster.partition(&[1, 2], &[MIN_2]);
    cluster.damage(1, key).unwrap();
    assert_eq!(cluster.roles(key), "leader 2, isr 2");
    let in_flight = cluster.isr_request(key, &[2, 1], |_| {});
    cluster.damage(1, key).unwrap();
    assert_eq!(cluster.request_one(in_flight), Err(ErrorCode::FencedLeaderEpoch));
    cluster.damage(2, key).unwrap();
    cluster.damage(2, key).unwrap();
    cluster.restart(2);
    assert_eq!(cluster.roles(key), "last known 2");
    cluster.report(2, key, 0, 5);
    assert_eq!(cluster.roles(key), "leader 2, isr 2");
}

#[test]
fn a_replica_that_is_known_to_be_behind_does_not_take_over_from_a_wiped_one() {
    let mut cluster = Cluster::of(2);
    let key = cluster.partition(&[1, 2], &[("durability", "write")]);
    cluster.silence(&[1, 2]);
    cluster.reboot(1);
    cluster.reboot(2);
    cluster.report(1, key, 0, 5);
    cluster.report(2, key, 0, 4);
    let (leader, behind) = (cluster.state(key).leader, cluster.state(key).last_known_behind.clone());
    assert_eq!((leader, behind), (Some(NodeId(1)), vec![NodeId(2)]));
    cluster.wipe(1);
    cluster.report(2, key, 0, 4);
    assert!(cluster.state(key).is_lost(), "{}", cluster.roles(key));
}

#[test]
fn after_every_replica_has_restarted_the_longest_log_leads() {
    // Node 1 has lost the end of its log. Node 2 is not eligible, since it left an ISR that was large enough.
    for (reporting, leader) in [(&[1, 3][..], 3), (&[2, 1, 3], 3), (&[1, 2], 2), (&[1], 1)] {
        let mut cluster = Cluster::of(3);
        let key = cluster.partition(&[1, 2, 3], &[MIN_2]);
        [2, 3, 1].into_iter().for_each(|node| cluster.restart(node));
        for &node in reporting {
            assert_eq!(cluster.roles(key), "eligible 1 3");
            cluster.report(node, key, 0, if node == 1 { 60 } else { 70 });
        }
        assert_eq!(cluster.state(key).leader.is_some(), reporting.contains(&3));
        assert_eq!(cluster.elect(key, true), Err(ErrorCode::ElectionNotNeeded));
        cluster.outwait_comparison();
        assert_eq!(cluster.state(key).leader, Some(NodeId(leader)));
    }
}

#[test]
fn a_replica_that_is_not_eligible_wins_only_if_it_contains_the_eligible_ones_log() {
    for (end_of_first_epoch, leader) in [(4, 1), (5, 2)] {
        let mut cluster = Cluster::of(2);
        let key = cluster.partition(&[1, 2], &[]);
        cluster.restart(2);
        cluster.restart(1);
        cluster.report(1, key, 0, 5);
        let leader_epoch = cluster.state(key).leader_epoch;
        let ends = [(0, end_of_first_epoch), (1, 9)]
            .map(|(epoch, end)| (key, leader_epoch, Some(LeaderEpoch(epoch)), Offset(end)));
        let (node, incarnation) = (NodeId(2), cluster.processes[&2].incarnation);
        cluster.request(ControllerRequest::ReportLogEnds { node, incarnation, ends: ends.into() }).unwrap();
        assert_eq!(cluster.state(key).leader, Some(NodeId(leader)));
    }
}

#[test]
fn an_adding_replica_does_not_win_by_its_report() {
    let mut cluster = Cluster::of(2);
    let key = cluster.partition(&[1], &[]);
    cluster.reassign(key, Some(&[1, 2])).unwrap();
    cluster.restart(1);
    cluster.report(2, key, 0, 9);
    cluster.report(1, key, 0, 5);
    assert_eq!(cluster.state(key).leader, Some(NodeId(1)));
}

#[test]
fn a_stale_or_malformed_isr_change_is_refused_and_changes_nothing() {
    let mut cluster = Cluster::of(4);
    let key = cluster.partition(&[1, 2, 3], &[]);
    cluster.restart(2);
    cluster.silence(&[3]);
    let request = |isr: &[i32], modify: fn(&mut IsrChange)| cluster.isr_request(key, isr, modify);
    let before = cluster.image.clone();
    for (request, code) in [
        (request(&[1, 2], |it| it.leader_epoch.0 -= 1), ErrorCode::FencedLeaderEpoch),
        (request(&[1, 2], |it| it.partition_epoch -= 1), ErrorCode::InvalidUpdateVersion),
        (request(&[1, 2], |it| it.isr[1].1 -= 1), ErrorCode::IneligibleReplica),
        (request(&[1, 2], |it| it.key.index = -1), ErrorCode::UnknownTopicOrPartition),
        (request(&[1, 3], |_| {}), ErrorCode::IneligibleReplica),
        (request(&[1, 4], |_| {}), ErrorCode::InvalidRequest),
        (request(&[1, 1], |_| {}), ErrorCode::InvalidRequest),
        (request(&[2], |_| {}), ErrorCode::InvalidRequest),
        (
            ControllerRequest::AlterIsr { node: NodeId(1), broker_epoch: 0, changes: vec![] },
            ErrorCode::StaleBrokerEpoch,
        ),
    ] {
        assert_eq!(cluster.request_one(request.clone()), Err(code), "{request:?}");
        assert_eq!(cluster.image, before);
    }
}

#[test]
fn the_preferred_leader_returns_by_itself_once_it_is_in_sync() {
    let mut cluster = Cluster::of(2);
    let (key, asked) = (cluster.partition(&[1, 2], &[]), cluster.partition(&[1, 2], &[]));
    assert_eq!(cluster.elect(asked, false), Err(ErrorCode::ElectionNotNeeded));
    cluster.restart(1);
    cluster.advance_ms(REBALANCE_MS);
    assert_eq!(cluster.elect(asked, false), Err(ErrorCode::PreferredLeaderNotAvailable));
    for key in [key, asked] {
        cluster.set_isr(key, &[1, 2]).unwrap();
    }
    cluster.elect(asked, false).unwrap();
    cluster.advance_ms(REBALANCE_MS - 100);
    assert_eq!([cluster.roles(key), cluster.roles(asked)], ["leader 2, isr 1 2", "leader 1, isr 1 2"]);
    cluster.advance_ms(100);
    assert_eq!(cluster.roles(key), "leader 1, isr 1 2");
}

#[test]
fn leadership_does_not_return_within_a_moment_of_leaving() {
    let mut cluster = Cluster::of(2);
    let key = cluster.partition(&[1, 2], &[]);
    cluster.advance_ms(REBALANCE_MS - 500);
    cluster.restart(1);
    cluster.set_isr(key, &[1, 2]).unwrap();
    cluster.advance_ms(2000);
    assert_eq!(cluster.roles(key), "leader 2, isr 1 2");
    cluster.advance_ms(2000);
    assert_eq!(cluster.roles(key), "leader 1, isr 1 2");
}

#[test]
fn eligibility_follows_the_leaders_own_minimum_through_a_rolling_change() {
    let mut cluster = Cluster::of(3);
    cluster.start(1, |process| process.defaults.min_insync_replicas = 2).unwrap();
    let (key, overrides) = (cluster.partition(&[1, 2, 3], &[]), cluster.partition(&[1, 2, 3], &[MIN_2]));
    for key in [key, overrides] {
        cluster.set_isr(key, &[1]).unwrap();
        assert_eq!(cluster.roles(key), "leader 1, isr 1, eligible 2 3");
    }
    cluster.silence(&[2, 3]);
    cluster.start(1, |process| process.defaults.min_insync_replicas = 1).unwrap();
    cluster.outwait_comparison();
    assert_eq!(cluster.roles(key), "leader 1, isr 1");
    assert_eq!(cluster.roles(overrides), "leader 1, isr 1, eligible 2 3");
}

#[test]
fn a_reboot_is_judged_by_the_durability_that_the_lost_process_had() {
    for (synced, roles) in [(true, "leader 2, isr 2, eligible 1"), (false, "eligible 1, last known 2")] {
        let mut cluster = Cluster::of(2);
        cluster.start(2, |process| process.defaults.syncs = synced).unwrap();
        let (key, internal) = (cluster.partition(&[1, 2], &[MIN_2]), topic_id(999));
        let placement = ReplicaAssignment::Manual(vec![nodes(&[1, 2])]);
        cluster.request(create_request("__consumer_offsets", internal, placement, &[MIN_2, WRITE])).unwrap();
        cluster.silence(&[1, 2]);
        cluster.start(2, |process| (process.boot, process.defaults.syncs) = (7, !synced)).unwrap();
        cluster.outwait_comparison();
        assert_eq!(cluster.roles(key), roles);
        assert_eq!(cluster.state(PartitionKey { topic: internal, index: 0 }).leader, Some(NodeId(2)));
    }
}

#[test]
fn an_election_by_the_longest_log_goes_on_without_any_one_damaged_replica() {
    for (damaged, leader) in [(1, 3), (2, 3), (3, 2)] {
        let mut cluster = Cluster::of(3);
        let key = cluster.partition(&[1, 2, 3], &[MIN_2, WRITE]);
        (1..=3).for_each(|node| cluster.reboot(node));
        (1..=3).filter(|node| *node != damaged).for_each(|node| cluster.report(node, key, 0, node.into()));
        assert_eq!(cluster.state(key).leader, None);
        cluster.damage(damaged, key).unwrap();
        assert_eq!(cluster.state(key).leader, Some(NodeId(leader)));
    }
}

#[test]
fn a_damaged_replica_that_may_alone_have_a_record_is_awaited_until_a_loss_is_allowed() {
    let mut cluster = Cluster::of(2);
    let key = cluster.partition(&[1, 2], &[WRITE]);
    // Between the two reboots, node 2 may acknowledge records alone.
    (1..=2).for_each(|node| cluster.reboot(node));
    cluster.report(1, key, 0, 5);
    cluster.damage(2, key).unwrap();
    assert_eq!(cluster.roles(key), "last known 1 2");
    cluster.configure(key, &[WRITE, ("unclean.leader.election.enable", "true")]);
    cluster.damage(2, key).unwrap();
    assert_eq!(cluster.roles(key), "leader 1, isr 1");
}
