//! Tests of partition reassignment.

use super::*;

#[test]
fn a_drained_node_hands_over_once_the_target_is_in_sync_and_is_then_forgotten() {
    let mut cluster = Cluster::of(3);
    let key = cluster.partition(&[3, 2], &[]);
    cluster.reassign(key, Some(&[1, 2])).unwrap();
    cluster.advance_ms(100);
    assert_eq!(
        (&cluster.state(key).replicas, &*cluster.roles(key)),
        (&nodes(&[1, 2, 3]), "leader 3, isr 3 2")
    );
    cluster.set_isr(key, &[1, 2, 3]).unwrap();
    cluster.advance_ms(100);
    assert_eq!((&cluster.state(key).replicas, &*cluster.roles(key)), (&nodes(&[1, 2]), "leader 1, isr 1 2"));
    assert_eq!(cluster.state(key).reassignment, None);
    cluster.silence(&[2, 3]);
    assert_eq!((cluster.broker(2), cluster.broker(3)), (Some(BrokerState::Fenced), None));
}

#[test]
fn raising_the_replication_factor_raises_the_minimum_isr_only_once_it_completes() {
    let mut cluster = Cluster::of(3);
    let key = cluster.partition(&[1], &[MIN_2]);
    let config = cluster.controller.config.topic_defaults.resolve(&settings(&[MIN_2])).unwrap();
    cluster.reassign(key, Some(&[1, 2, 3])).unwrap();
    assert_eq!(cluster.state(key).min_isr(&config), 1);
    cluster.set_isr(key, &[1, 2, 3]).unwrap();
    cluster.advance_ms(100);
    assert_eq!(cluster.state(key).min_isr(&config), 2);
}

#[test]
fn a_reassignment_can_be_redirected_or_cancelled_unless_that_drops_the_only_copy() {
    let mut cluster = Cluster::of(3);
    let key = cluster.partition(&[1], &[]);
    assert_eq!(cluster.reassign(key, None), Err(ErrorCode::NoReassignmentInProgress));
    for bad in [&[][..], &[2, 2], &[9]] {
        assert_eq!(cluster.reassign(key, Some(bad)), Err(ErrorCode::InvalidReplicaAssignment));
    }
    cluster.reassign(key, Some(&[2])).unwrap();
    cluster.reassign(key, Some(&[3])).unwrap();
    assert_eq!(cluster.state(key).replicas, nodes(&[3, 1]));
    cluster.set_isr(key, &[1, 3]).unwrap();
    cluster.restart(1);
    assert_eq!(cluster.reassign(key, None), Err(ErrorCode::InvalidReplicaAssignment));
    cluster.set_isr(key, &[1, 3]).unwrap();
    cluster.reassign(key, None).unwrap();
    assert_eq!((&cluster.state(key).replicas, &*cluster.roles(key)), (&nodes(&[1]), "leader 1, isr 1"));
}

#[test]
fn internal_topics_gain_up_to_three_replicas_as_the_cluster_grows() {
    let mut cluster = Cluster::of(1);
    let (user, key) = (cluster.partition(&[1], &[]), PartitionKey { topic: topic_id(99), index: 0 });
    let placement = ReplicaAssignment::Automatic { partitions: 1, replicas: 1 };
    cluster.request(create_request("__consumer_offsets", key.topic, placement, &[])).unwrap();
    for (node, replicas) in [(2, &[1, 2][..]), (3, &[1, 2, 3]), (4, &[1, 2, 3])] {
        cluster.restart(node);
        cluster.advance_ms(100);
        cluster.set_isr(key, replicas).unwrap();
        cluster.advance_ms(100);
        assert_eq!(
            (&cluster.state(key).replicas, &cluster.state(key).reassignment),
            (&nodes(replicas), &None)
        );
    }
    assert_eq!(cluster.state(user).replicas, nodes(&[1]));
}

#[test]
fn the_reassignment_rate_is_stored_and_cannot_be_zero() {
    let mut cluster = Cluster::of(1);
    cluster.request(ControllerRequest::SetMoveRate(Some(5))).unwrap();
    assert_eq!(cluster.request(ControllerRequest::SetMoveRate(Some(0))), Err(ErrorCode::InvalidRequest));
    assert_eq!(Image::decode(&cluster.image.encode()).unwrap().move_bytes_per_second(), Some(5));
}
