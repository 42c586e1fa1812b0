//! Tests of the feature level during a rolling upgrade.

use super::*;

fn level(cluster: &Cluster) -> i16 {
    cluster.image.feature_level().0
}

fn upgrade(cluster: &mut Cluster, node: i32) {
    cluster.old.remove(&node);
    cluster.restart(node);
}

#[test]
fn the_level_rises_by_itself_once_the_last_node_is_upgraded() {
    let mut cluster = Cluster::with_old(3, &[1, 2, 3]);
    for node in [1, 2] {
        upgrade(&mut cluster, node);
        cluster.advance_ms(SESSION_MS);
        assert_eq!(level(&cluster), 1);
    }
    // A new controller has to hear from everyone again.
    cluster.fail_over();
    upgrade(&mut cluster, 3);
    assert_eq!(level(&cluster), 1);
    cluster.advance_ms(100);
    assert_eq!(level(&cluster), 2);
}

#[test]
fn a_node_that_is_down_or_has_gone_back_holds_the_level_back() {
    let mut cluster = Cluster::with_old(3, &[1, 2, 3]);
    cluster.partition(&[1, 2, 3], &[]);
    upgrade(&mut cluster, 1);
    upgrade(&mut cluster, 2);
    cluster.silence(&[2]);
    upgrade(&mut cluster, 3);
    cluster.advance_ms(SESSION_MS);
    assert_eq!(level(&cluster), 1);

    cluster.old.insert(2);
    cluster.restart(2);
    cluster.advance_ms(SESSION_MS);
    assert_eq!(level(&cluster), 1);
}

#[test]
fn a_voter_that_has_yet_to_register_holds_the_level_back() {
    let mut cluster = Cluster::with_old(1, &[1]);
    cluster.image.apply(&MetadataCommand::SetVoters(nodes(&[1, 2]))).unwrap();
    upgrade(&mut cluster, 1);
    assert_eq!(level(&cluster), 1);
    cluster.restart(2);
    assert_eq!(level(&cluster), 2);
}

#[test]
fn nodes_that_register_at_the_same_time_raise_the_level_without_a_heartbeat() {
    let mut cluster = Cluster::with_old(1, &[1]);
    cluster.image.apply(&MetadataCommand::SetVoters(nodes(&[1, 2]))).unwrap();
    // Only to get node 2's process, whose registration is then still waiting while node 1's arrives.
    let before = cluster.image.clone();
    cluster.restart(2);
    let registered = std::mem::replace(&mut cluster.image, before).broker(NodeId(2)).cloned().unwrap();
    upgrade(&mut cluster, 1);
    assert_eq!(level(&cluster), 1);
    cluster.image.apply(&MetadataCommand::SetBroker(registered)).unwrap();
    cluster.restart(1);
    assert_eq!(level(&cluster), 2);
}

#[test]
fn a_node_that_cannot_run_at_the_clusters_level_is_refused() {
    let mut cluster = Cluster::of(2);
    cluster.old.insert(3);
    assert_eq!(cluster.start(3, |_| {}), Err(ErrorCode::UnsupportedVersion));
    assert_eq!(cluster.broker(3), None);
}

#[test]
fn nothing_newer_is_decided_while_an_old_node_remains() {
    let mut cluster = Cluster::with_old(2, &[1]);
    cluster.partition(&[2], &[]);
    let degraded = ControllerRequest::DegradedHeartbeat {
        node: NodeId(2),
        incarnation: cluster.processes[&2].incarnation,
    };
    assert!(degraded.required_level() > cluster.image.feature_level());
    assert_eq!(cluster.request(degraded), Err(ErrorCode::InvalidRequest));
}

#[test]
fn a_total_loss_is_given_up_only_once_every_node_can_skip_its_offsets() {
    let mut cluster = Cluster::with_old(2, &[1]);
    let asked = cluster.partition(&[2], &[]);
    let unasked = cluster.partition(&[2], &[("unclean.leader.election.enable", "true")]);
    cluster.wipe(2);
    assert_eq!(cluster.elect(asked, true), Err(ErrorCode::InvalidRequest));
    assert_eq!(cluster.state(unasked).leader, None);
    upgrade(&mut cluster, 1);
    cluster.advance_ms(100);
    cluster.elect(asked, true).unwrap();
    for key in [asked, unasked] {
        assert_eq!(cluster.roles(key), "leader 2, isr 2");
        assert!(cluster.state(key).unclean_election_epoch.is_some());
    }
}

#[test]
fn requests_of_the_first_level_keep_their_wire_encoding() {
    let encoded = |request| postcard::to_stdvec(&request).unwrap();
    assert_eq!(encoded(ControllerRequest::Heartbeat { node: NodeId(3), incarnation: 5 }), [1, 6, 5]);
    assert_eq!(encoded(ControllerRequest::ChangePolicy(Vec::new())), [16, 0]);
}
