//! Tests of registration, sessions, fencing, controlled shutdown and voters.

use super::*;

#[test]
fn a_silent_broker_is_fenced_after_its_session_and_a_heartbeat_brings_it_back() {
    let mut cluster = Cluster::of(3);
    let key = cluster.partition(&[1, 2, 3], &[]);
    cluster.down.insert(1);
    cluster.advance_ms(SESSION_MS - 100);
    assert_eq!(cluster.roles(key), "leader 1, isr 1 2 3");
    cluster.advance_ms(100);
    assert_eq!(cluster.roles(key), "leader 2, isr 2 3");
    assert_eq!(
        (cluster.broker(1), cluster.state(key).leader_epoch),
        (Some(BrokerState::Fenced), LeaderEpoch(1))
    );
    cluster.down.clear();
    cluster.advance_ms(100);
    assert_eq!((cluster.broker(1), &*cluster.roles(key)), (Some(BrokerState::Active), "leader 2, isr 2 3"));
}

#[test]
fn a_new_controller_gives_fresh_sessions_to_all_but_its_predecessor() {
    let mut cluster = Cluster::of(3);
    cluster.partition(&[1, 2, 3], &[]);
    let died = cluster.now;
    cluster.down.extend([1, 2]);
    cluster.advance_ms(SESSION_MS - 100);
    cluster.fail_over();
    cluster.controller.backdate_session(NodeId(1), died);
    cluster.advance_ms(100);
    assert_eq!(
        (cluster.broker(1), cluster.broker(2)),
        (Some(BrokerState::Fenced), Some(BrokerState::Active))
    );
}

#[test]
fn a_controller_that_was_paused_fences_nobody() {
    let mut cluster = Cluster::of(3);
    assert_eq!(cluster.controller.tick(&cluster.image, cluster.now + Duration::from_secs(60)), []);
}

#[test]
fn a_fencing_that_was_not_committed_is_proposed_again() {
    let mut cluster = Cluster::of(2);
    cluster.down.insert(1);
    cluster.advance_ms(SESSION_MS - 100);
    let now = cluster.now + Duration::from_millis(100);
    let first = cluster.controller.tick(&cluster.image, now);
    assert!(!first.is_empty());
    let heartbeat = |node| ControllerRequest::Heartbeat {
        node: NodeId(node),
        incarnation: cluster.processes[&node].incarnation,
    };
    assert_eq!([1, 2].map(|node| cluster.controller.is_fencing(&heartbeat(node))), [true, false]);
    assert_eq!(cluster.controller.tick(&cluster.image, now), first);
}

#[test]
fn a_cluster_of_one_rewrites_only_the_partitions_that_may_have_lost_records() {
    let mut cluster = Cluster::of(1);
    let (key, unsynced) = (cluster.partition(&[1], &[MIN_2]), cluster.partition(&[1], &[WRITE, MIN_2]));
    let before = cluster.image.topic_by_id(key.topic).unwrap().clone();
    cluster.silence(&[1]);
    cluster.reboot(1);
    cluster.stop(1).unwrap();
    cluster.restart(1);
    assert!(Arc::ptr_eq(&before, cluster.image.topic_by_id(key.topic).unwrap()));
    assert_eq!(
        (&*cluster.roles(unsynced), cluster.state(unsynced).leader_epoch),
        ("leader 1, isr 1", LeaderEpoch(1))
    );
}

#[test]
fn a_new_process_counts_as_the_loss_of_the_old_one() {
    let mut cluster = Cluster::of(2);
    let key = cluster.partition(&[1, 2], &[]);
    let old = cluster.processes[&1].incarnation;
    cluster.restart(1);
    assert_eq!(cluster.roles(key), "leader 2, isr 2");
    let late = ControllerRequest::Heartbeat { node: NodeId(1), incarnation: old };
    assert_eq!(cluster.request(late), Err(ErrorCode::StaleBrokerEpoch));
    cluster.restart(2);
    (1..=2).for_each(|node| cluster.report(node, key, 1, 5));
    assert_eq!((&*cluster.roles(key), cluster.state(key).leader_epoch), ("leader 2, isr 2", LeaderEpoch(3)));
    let version = cluster.image.version();
    cluster.request(ControllerRequest::Register(cluster.processes[&2].clone())).unwrap();
    assert_eq!(cluster.image.version(), version);
}

#[test]
fn another_disk_cannot_take_the_id_of_a_live_node() {
    let mut cluster = Cluster::of(2);
    assert_eq!(cluster.start(1, |process| process.disk = 9), Err(ErrorCode::DuplicateBrokerRegistration));
    cluster.silence(&[1]);
    assert_eq!(cluster.start(1, |process| process.disk = 9), Ok(ControllerResponse::Done));
}

#[test]
fn a_stopping_broker_hands_over_what_it_can_and_leads_the_rest_until_it_is_gone() {
    let mut cluster = Cluster::of(2);
    let keys = [&[1, 2][..], &[2, 1], &[1], &[1, 2]].map(|replicas| cluster.partition(replicas, &[]));
    cluster.set_isr(keys[3], &[1]).unwrap();
    cluster.stop(1).unwrap();
    cluster.advance_ms(100);
    let (handed, kept) = ("leader 2, isr 2", "leader 1, isr 1");
    assert_eq!(keys.map(|key| cluster.roles(key)), [handed, handed, kept, kept]);
    assert_eq!(cluster.set_isr(keys[0], &[2, 1]), Err(ErrorCode::IneligibleReplica));
    cluster.set_isr(keys[3], &[1, 2]).unwrap();
    cluster.silence(&[1]);
    assert_eq!(keys.map(|key| cluster.roles(key)), [handed, handed, "eligible 1", handed]);
}

#[test]
fn voters_must_be_running_brokers_and_keep_a_majority() {
    let mut cluster = Cluster::of(3);
    let (add, remove) =
        (|id| ControllerRequest::AddVoter(NodeId(id)), |id| ControllerRequest::RemoveVoter(NodeId(id)));
    assert_eq!(cluster.request(remove(1)), Err(ErrorCode::InvalidRequest));
    assert_eq!(cluster.request(remove(2)), Err(ErrorCode::VoterNotFound));
    assert_eq!(cluster.request(add(4)), Err(ErrorCode::BrokerIdNotRegistered));
    for node in [2, 3, 3] {
        cluster.request(add(node)).unwrap();
    }
    cluster.silence(&[3]);
    assert_eq!(cluster.request(remove(2)), Err(ErrorCode::InvalidRequest));
    assert_eq!(cluster.broker(3), Some(BrokerState::Fenced));
    cluster.request(remove(3)).unwrap();
    cluster.advance_ms(100);
    assert_eq!((cluster.image.voters(), cluster.broker(3)), (&[NodeId(1), NodeId(2)].into(), None));
}

#[test]
fn producer_ids_never_repeat_across_controllers() {
    let mut cluster = Cluster::of(1);
    assert_eq!(
        cluster.request(ControllerRequest::AllocateProducerIds),
        Ok(ControllerResponse::ProducerIds(0..1000))
    );
    cluster.fail_over();
    assert_eq!(
        cluster.request(ControllerRequest::AllocateProducerIds),
        Ok(ControllerResponse::ProducerIds(1000..2000))
    );
}
