//! Tests of topic requests and replica placement.

use proptest::prelude::*;

use super::*;

fn spread(partitions: usize, replicas: usize) -> ReplicaAssignment {
    ReplicaAssignment::Automatic { partitions, replicas }
}

fn placed(cluster: &Cluster) -> Vec<Vec<NodeId>> {
    cluster.image.topics().flat_map(|topic| &topic.partitions).map(|it| it.replicas.clone()).collect()
}

#[test]
fn a_bad_request_gets_kafkas_code() {
    let mut cluster = Cluster::of(3);
    let id = topic_id(1);
    cluster.request(create_request("a.b", id, spread(2, 3), &[])).unwrap();
    cluster.silence(&[3]);
    let create = |name, placement| create_request(name, topic_id(2), placement, &[]);
    let lists = |lists: &[&[i32]]| lists.iter().map(|list| nodes(list)).collect();
    let grow = |count, given| ControllerRequest::CreatePartitions { id, count, given, validate_only: false };
    let configure = |expected, overrides| ControllerRequest::ConfigureTopic {
        id,
        expected: settings(expected),
        settings: settings(overrides),
    };
    for (request, code) in [
        (create("a.b", spread(1, 1)), ErrorCode::TopicAlreadyExists),
        (create("a_b", spread(1, 1)), ErrorCode::InvalidTopicException),
        (create("t", spread(0, 1)), ErrorCode::InvalidPartitions),
        (create("t", spread(usize::MAX, 1)), ErrorCode::PolicyViolation),
        (create("t", spread(1, 0)), ErrorCode::InvalidReplicationFactor),
        (create("t", spread(1, 4)), ErrorCode::InvalidReplicationFactor),
        (create("t", ReplicaAssignment::Manual(vec![])), ErrorCode::InvalidPartitions),
        (
            create("t", ReplicaAssignment::Manual(lists(&[&[1], &[1, 2]]))),
            ErrorCode::InvalidReplicaAssignment,
        ),
        (create("t", ReplicaAssignment::Manual(lists(&[&[3]]))), ErrorCode::InvalidReplicaAssignment),
        (create("t", ReplicaAssignment::Manual(lists(&[&[1, 9]]))), ErrorCode::InvalidReplicaAssignment),
        (create_request("t", topic_id(2), spread(1, 1), &[("no", "1")]), ErrorCode::InvalidConfig),
        (grow(2, None), ErrorCode::InvalidPartitions),
        (grow(usize::MAX, None), ErrorCode::PolicyViolation),
        (grow(4, Some(lists(&[&[1, 2, 3]]))), ErrorCode::InvalidReplicaAssignment),
        (grow(3, Some(lists(&[&[1]]))), ErrorCode::InvalidReplicaAssignment),
        (configure(&[WRITE], &[MIN_2]), ErrorCode::InvalidUpdateVersion),
        (configure(&[], &[("retention.ms", "x")]), ErrorCode::InvalidConfig),
        (configure(&[], &[("log.storage", "true")]), ErrorCode::InvalidConfig),
        (ControllerRequest::DeleteTopic { id: topic_id(2) }, ErrorCode::UnknownTopicOrPartition),
    ] {
        assert_eq!(cluster.request(request.clone()), Err(code), "{request:?}");
    }
}

#[test]
fn a_repeated_request_succeeds_and_a_dry_run_changes_nothing() {
    let (mut cluster, id) = (Cluster::of(1), topic_id(1));
    let create = create_request("t", id, spread(1, 1), &[]);
    let configure =
        ControllerRequest::ConfigureTopic { id, expected: settings(&[]), settings: settings(&[WRITE]) };
    let dry_run = ControllerRequest::CreatePartitions { id, count: 5, given: None, validate_only: true };
    let delete = ControllerRequest::DeleteTopic { id };
    let version = cluster.image.version();
    for request in [&create, &create, &configure, &configure, &dry_run, &delete, &delete, &create] {
        assert_eq!(cluster.request(request.clone()), Ok(ControllerResponse::Done));
    }
    assert_eq!((cluster.image.version() - version, cluster.image.partition_count()), (3, 0));
}

#[test]
fn a_fenced_broker_gets_replicas_only_when_needed_and_starts_out_of_sync() {
    let mut cluster = Cluster::of(3);
    cluster.silence(&[1]);
    cluster.request(create_request("two", topic_id(1), spread(4, 2), &[])).unwrap();
    assert!(!placed(&cluster).concat().contains(&NodeId(1)));
    cluster.request(create_request("three", topic_id(2), spread(1, 3), &[])).unwrap();
    assert_eq!(cluster.roles(PartitionKey { topic: topic_id(2), index: 0 }), "leader 2, isr 2 3");
}

#[test]
fn a_dead_leaders_partitions_go_to_all_survivors_alike() {
    let mut cluster = Cluster::of(3);
    cluster.request(create_request("t", topic_id(1), spread(30, 3), &[])).unwrap();
    cluster.silence(&[1]);
    let partitions = &cluster.image.topic("t").unwrap().partitions;
    assert_eq!(partitions.iter().filter(|state| state.leader == Some(NodeId(2))).count(), 15);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn replicas_take_different_racks_and_spread_evenly(
        racks in 1..4i32, per_rack in 1..4i32, factor in 1..4i32, partitions in 1..30usize, one_topic: bool,
    ) {
        let (mut cluster, count) = (Cluster::of(0), racks * per_rack);
        for node in 1..=count {
            cluster.start(node, |process| process.rack = Some((node % racks).to_string())).unwrap();
        }
        let factor = factor.min(count) as usize;
        let (topics, each) = if one_topic { (1, partitions) } else { (partitions, 1) };
        for number in 1..=topics {
            cluster.request(create_request(&format!("t{number}"), topic_id(number as u128), spread(each, factor), &[])).unwrap();
        }
        let placed = placed(&cluster);
        for replicas in &placed {
            let used: BTreeSet<_> = replicas.iter().map(|node| node.0 % racks).collect();
            prop_assert_eq!((replicas.len(), used.len()), (factor, factor.min(racks as usize)));
        }
        let gap = |nodes: Vec<NodeId>| {
            let counts = (1..=count).map(|node| nodes.iter().filter(|each| each.0 == node).count());
            counts.clone().max().unwrap() - counts.min().unwrap()
        };
        prop_assert!(gap(placed.iter().map(|replicas| replicas[0]).collect()) <= 1);
        prop_assert!(gap(placed.concat()) <= 2, "{placed:?}");
    }
}
