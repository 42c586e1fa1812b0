//! Tests of the metadata image and of the stored formats.

use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;
use uuid::Uuid;

use super::image::REMEMBERED_DELETIONS;
use super::*;
use crate::protocol::types::{ErrorCode, FeatureLevel, LeaderEpoch, NodeId, ProducerId, TopicId, TopicName};

fn id(number: usize) -> TopicId {
    TopicId(Uuid::from_u128(number as u128))
}

fn replicas(partitions: usize) -> Vec<Vec<NodeId>> {
    vec![vec![NodeId(2), NodeId(1)]; partitions]
}

fn create(name: &str, number: usize, partitions: usize) -> MetadataCommand {
    let settings = [("retention.ms".into(), "5".into())].into();
    MetadataCommand::CreateTopic {
        name: TopicName::new(name).unwrap(),
        id: id(number),
        replicas: replicas(partitions),
        settings,
    }
}

fn format() -> MetadataCommand {
    MetadataCommand::Format { cluster_id: "c".into(), voters: vec![NodeId(2)] }
}

fn reserve(next: i64) -> MetadataCommand {
    MetadataCommand::ReserveProducerIds { next: ProducerId(next) }
}

fn state() -> PartitionState {
    PartitionState::new(vec![NodeId(1)], 7)
}

fn broker() -> MetadataCommand {
    MetadataCommand::SetBroker(Broker {
        listeners: Default::default(),
        defaults: Default::default(),
        id: NodeId(1),
        epoch: 2,
        incarnation: u128::MAX,
        disk: 3,
        boot: 4,
        client: crate::config::HostPort { host: "h".into(), port: 5 },
        peer: None,
        rack: None,
        state: BrokerState::Active,
    })
}

fn image(commands: &[MetadataCommand]) -> Image {
    let mut image = Image::default();
    commands.iter().for_each(|command| image.apply(command).unwrap());
    image
}

#[test]
fn a_published_image_never_changes_and_shares_untouched_topics() {
    let before = image(&[format(), reserve(1000), create("b", 1, 1), create("a", 2, 2)]);
    let mut after = before.clone();
    after.apply(&MetadataCommand::CreatePartitions { id: id(1), replicas: replicas(2) }).unwrap();
    let before = std::thread::spawn(|| before).join().unwrap();
    assert_eq!((before.partition_count(), after.partition_count()), (3, 5));
    assert_eq!(before.topic("b").unwrap().partitions.len(), 1);
    assert_eq!(after.topic("b").unwrap().partitions[2].leader, Some(NodeId(2)));
    assert!(Arc::ptr_eq(before.topic("a").unwrap(), after.topic("a").unwrap()));
    assert_eq!((after.cluster_id(), after.voters()), (Some("c"), &[NodeId(2)].into()));
    assert_eq!(after.next_producer_id(), ProducerId(1000));
}

#[test]
fn a_refused_command_has_kafkas_code_and_changes_nothing() {
    let before = image(&[
        format(),
        reserve(10),
        create("a.b", 1, 1),
        create("gone", 2, 1),
        MetadataCommand::DeleteTopic { id: id(2) },
    ]);
    let add = |nodes: &[i32]| MetadataCommand::CreatePartitions {
        id: id(1),
        replicas: vec![vec![NodeId(1)], nodes.iter().copied().map(NodeId).collect()],
    };
    for (command, code) in [
        (create("a.b", 3, 1), ErrorCode::TopicAlreadyExists),
        (create("a_b", 3, 1), ErrorCode::InvalidTopicException),
        (create("new", 3, 0), ErrorCode::InvalidPartitions),
        (create("new", 0, 1), ErrorCode::UnknownServerError),
        (create("new", 1, 1), ErrorCode::UnknownServerError),
        (create("new", 2, 1), ErrorCode::UnknownServerError),
        (add(&[]), ErrorCode::InvalidReplicaAssignment),
        (add(&[1, 1]), ErrorCode::InvalidReplicaAssignment),
        (add(&[-1]), ErrorCode::InvalidReplicaAssignment),
        (MetadataCommand::DeleteTopic { id: id(2) }, ErrorCode::UnknownTopicId),
        (MetadataCommand::SetVoters(vec![]), ErrorCode::InvalidRequest),
        (
            MetadataCommand::SetPartitions { id: id(1), changed: vec![(0, state()), (1, state())] },
            ErrorCode::UnknownTopicOrPartition,
        ),
        (reserve(10), ErrorCode::UnknownServerError),
        (format(), ErrorCode::UnknownServerError),
    ] {
        let mut after = before.clone();
        assert_eq!(after.apply(&command).unwrap_err().code(), code, "{command:?}");
        assert_eq!(after, before);
    }
}

#[test]
fn changed_topics_are_reported_for_any_older_image_and_across_a_snapshot() {
    let old = image(&[create("kept", 1, 1), create("grown", 2, 1), create("deleted", 3, 1)]);
    let mut new = old.clone();
    let grow = MetadataCommand::CreatePartitions { id: id(2), replicas: replicas(1) };
    for command in [grow, MetadataCommand::DeleteTopic { id: id(3) }, reserve(1), create("new", 4, 1)] {
        new.apply(&command).unwrap();
    }
    let (walked, changed) = (new.topics_walked(), [id(2), id(3), id(4)].into());
    assert_eq!(new.topics_changed_since(&old), changed);
    assert_eq!(new.topics_changed_since(&new), [].into());
    assert_eq!(new.topics_walked(), walked);
    assert!(Image::decode(&new.encode()).unwrap().topics_changed_since(&old).is_superset(&changed));
    for _ in 0..2000 {
        new.apply(&MetadataCommand::ConfigureTopic { id: id(4), settings: Default::default() }).unwrap();
        assert_eq!(new.topics_changed_since(&old), changed);
    }
    assert!(new.topics_walked() > walked, "the list of changes has no bound");
}

#[test]
fn replica_counts_follow_creations_reassignments_and_deletions() {
    let roles = [
        ReplicaRole::CurrentReplica,
        ReplicaRole::TargetReplica,
        ReplicaRole::PreferredLeader,
        ReplicaRole::SuccessorOf(NodeId(2)),
    ];
    let counts = |image: &Image| [1, 2].map(|node| roles.map(|role| image.replica_count(NodeId(node), role)));
    let mut image = image(&[create("a", 1, 3), create("b", 2, 1)]);
    assert_eq!(counts(&image), [[4, 4, 0, 4], [4, 4, 4, 0]]);
    let reassignment = Some(Reassignment { target: vec![NodeId(1)], original: vec![NodeId(2), NodeId(1)] });
    let moved = PartitionState { replicas: vec![NodeId(1), NodeId(2)], reassignment, ..state() };
    image.apply(&MetadataCommand::SetPartitions { id: id(2), changed: vec![(0, moved)] }).unwrap();
    assert_eq!(counts(&image), [[4, 4, 1, 3], [4, 3, 3, 0]]);
    image.apply(&MetadataCommand::DeleteTopic { id: id(1) }).unwrap();
    assert_eq!(counts(&image), [[1, 1, 1, 0], [1, 0, 0, 0]]);
    assert_eq!(Image::decode(&image.encode()).unwrap(), image);
}

#[test]
fn only_the_latest_deletions_are_remembered() {
    let mut image = Image::default();
    for number in 1..=REMEMBERED_DELETIONS + 1 {
        image.apply(&create("t", number, 1)).unwrap();
        assert!(!image.was_deleted(id(number)));
        image.apply(&MetadataCommand::DeleteTopic { id: id(number) }).unwrap();
    }
    assert!(!image.was_deleted(id(1)));
    assert!(image.was_deleted(id(2)) && image.was_deleted(id(REMEMBERED_DELETIONS + 1)));
}

#[test]
fn the_stored_form_of_each_command_stays_as_it_is() {
    for (command, json) in [
        (format(), r#"{"format":{"cluster_id":"c","voters":[2]}}"#),
        (
            create("t", 1, 1),
            r#"{"create_topic":{"name":"t","id":"ID","replicas":[[2,1]],"settings":{"retention.ms":"5"}}}"#,
        ),
        (
            MetadataCommand::CreatePartitions { id: id(1), replicas: replicas(1) },
            r#"{"create_partitions":{"id":"ID","replicas":[[2,1]]}}"#,
        ),
        (MetadataCommand::DeleteTopic { id: id(1) }, r#"{"delete_topic":{"id":"ID"}}"#),
        (
            broker(),
            concat!(
                r#"{"set_broker":{"id":1,"epoch":2,"incarnation":340282366920938463463374607431768211455,"disk":3,"#,
                r#""boot":4,"client":{"host":"h","port":5},"peer":null,"rack":null,"state":"active","defaults":{"min_insync_replicas":1,"syncs":false}}}"#
            ),
        ),
        (
            MetadataCommand::SetPartitions { id: id(1), changed: vec![(0, state())] },
            concat!(
                r#"{"set_partitions":{"id":"ID","changed":[[0,{"replicas":[1],"leader":1,"leader_epoch":0,"epoch":0,"#,
                r#""isr":[1],"eligible":[],"last_known":[],"moving":null,"created_at":7}]]}}"#
            ),
        ),
        (MetadataCommand::RemoveBroker(NodeId(1)), r#"{"remove_broker":1}"#),
        (MetadataCommand::SetVoters(vec![NodeId(1)]), r#"{"set_voters":[1]}"#),
        (MetadataCommand::SetMoveRate(Some(5)), r#"{"set_move_rate":5}"#),
        (reserve(i64::MAX), r#"{"reserve_producer_ids":{"next":9223372036854775807}}"#),
    ] {
        let stored = format!(r#"{{"version":2,"command":{json}}}"#)
            .replace("ID", "00000000-0000-0000-0000-000000000001");
        assert_eq!(String::from_utf8(command.encode()).unwrap(), stored);
        assert_eq!(MetadataCommand::decode(stored.as_bytes()), Ok(command));
    }
}

#[test]
fn a_snapshot_gives_the_same_image() {
    let delete = MetadataCommand::DeleteTopic { id: id(2) };
    let image = image(&[format(), broker(), reserve(9), create("a.b", 1, 2), create("c", 2, 1), delete]);
    let bytes = image.encode();
    assert_eq!((image.version(), image.topic("a.b").unwrap().partitions[0].created_at), (6, 4));
    assert_eq!(Image::decode(&bytes), Ok(image));
    assert!(matches!(Image::decode(&bytes[1..]), Err(MetadataError::Unreadable(_))));
    assert!(matches!(Image::decode(br#"{"version":4}"#), Err(MetadataError::NewerVersion { .. })));
}

#[test]
fn a_newer_format_is_told_apart_from_damage() {
    let newer = MetadataCommand::decode(br#"{"version":4,"whatever":[]}"#);
    assert_eq!(newer, Err(MetadataError::NewerVersion { found: 4, supported: 3 }));
    let good = String::from_utf8(create("t", 1, 1).encode()).unwrap();
    for bad in ["", &good[..good.len() - 1], &good.replace(r#""t""#, r#""../t""#)] {
        assert!(
            matches!(MetadataCommand::decode(bad.as_bytes()), Err(MetadataError::Unreadable(_))),
            "{bad}"
        );
    }
}

#[test]
fn nothing_newer_is_stored_until_the_feature_level_is_raised() {
    let MetadataCommand::SetBroker(active) = broker() else { unreachable!() };
    let lost = PartitionState {
        unclean_election_epoch: Some(LeaderEpoch(1)),
        ..PartitionState::new(vec![NodeId(1)], 1)
    };
    let newer = [
        MetadataCommand::SetBroker(Broker { state: BrokerState::Degraded, ..active }),
        MetadataCommand::SetPartitions { id: id(1), changed: vec![(0, lost)] },
    ];
    let mut image = image(&[format(), broker(), create("t", 1, 1)]);
    let too_low = MetadataError::LevelTooLow { needed: FeatureLevel(2), current: FeatureLevel(1) };
    newer.iter().for_each(|command| assert_eq!(image.apply(command), Err(too_low.clone())));
    let text = String::from_utf8(image.encode()).unwrap();
    assert!(text.starts_with(r#"{"version":2,"#) && !text.contains("feature") && !text.contains("lost"));

    let raise = MetadataCommand::RaiseFeatureLevel(FeatureLevel(2));
    assert_eq!(raise.encode(), br#"{"version":3,"command":{"raise_feature_level":2}}"#);
    for command in [&raise, &newer[0], &newer[1], &MetadataCommand::RaiseFeatureLevel(FeatureLevel(1))] {
        image.apply(command).unwrap();
    }
    assert_eq!(image.feature_level(), FeatureLevel(2));
    assert!(image.encode().starts_with(br#"{"version":3,"#));
    assert_eq!(Image::decode(&image.encode()), Ok(image));
}

proptest! {
    #[test]
    fn every_view_agrees_with_a_plain_map(steps in prop::collection::vec((0..3, "a[._b]", 1..4usize), 0..40)) {
        let mut image = Image::default();
        let mut model = BTreeMap::<String, (TopicId, usize)>::new();
        for (number, (action, name, count)) in (1..).zip(steps) {
            match (action, model.get(&name).copied()) {
                (0, Some((id, _))) => {
                    image.apply(&MetadataCommand::DeleteTopic { id }).unwrap();
                    model.remove(&name);
                    prop_assert!(image.topic_by_id(id).is_none());
                }
                (1, Some((id, had))) => {
                    image.apply(&MetadataCommand::CreatePartitions { id, replicas: replicas(count) }).unwrap();
                    model.insert(name, (id, had + count));
                }
                _ => {
                    let free = model.keys().all(|other| other.replace('_', ".") != name.replace('_', "."));
                    prop_assert_eq!(image.apply(&create(&name, number, count)).is_ok(), free);
                    if free {
                        model.insert(name, (id(number), count));
                    }
                }
            }
            let topics = image.topics().map(|t| (t.name.to_string(), (t.id, t.partitions.len())));
            prop_assert!(topics.eq(model.clone()));
            prop_assert!(image.topics().all(|topic| image.topic_by_id(topic.id) == Some(topic)));
            prop_assert_eq!(image.partition_count(), model.values().map(|(_, count)| count).sum::<usize>());
        }
    }
}

#[test]
fn a_broker_stored_without_its_defaults_counts_as_having_the_weakest() {
    let stored =
        br#"{"version":2,"command":{"set_broker":{"id":1,"epoch":2,"incarnation":3,"disk":3,"boot":4,
        "client":{"host":"h","port":5},"peer":null,"rack":null,"state":"active"}}}"#;
    let Ok(MetadataCommand::SetBroker(broker)) = MetadataCommand::decode(stored) else {
        panic!("it is unreadable")
    };
    assert_eq!((broker.defaults.min_insync_replicas, broker.defaults.syncs), (1, false));
}
