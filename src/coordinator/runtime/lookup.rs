//! Finds the coordinator of a group or a transactional id. The first lookup creates the state topic.

use std::rc::Rc;
use std::sync::Arc;

use crate::cluster::controller::{ControllerError, ControllerRequest, ReplicaAssignment};
use crate::cluster::metadata::Topic;
use crate::coordinator::state_machine::partition_for;
use crate::protocol::types::{
    ErrorCode, LeaderEpoch, PartitionKey, SCHEMAS_TOPIC, ShardId, TopicId, TopicName,
};
use crate::shard::{Shard, TopicRef};

/// The shard and the state partition of the coordinator of `key`, if it runs on this node.
pub fn locate_coordinator(shard: &Shard, topic: &'static str, key: &str) -> Option<(ShardId, PartitionKey)> {
    let route = shard.router.borrow().route(&TopicRef::Name(topic.into())).ok()?;
    route.locate(partition_for(key, route.owners.len()) as i32, LeaderEpoch(-1)).ok()
}

pub async fn ensure_state_topic(shard: &Rc<Shard>, name: &str) -> Result<Arc<Topic>, ControllerError> {
    let existing = || shard.router.borrow().image().topic(name).cloned();
    let unknown = || ControllerError::new(ErrorCode::UnknownTopicOrPartition, "there is no such topic");
    if let Some(topic) = existing() {
        return Ok(topic);
    }
    let config = shard.config.state_topic(name).ok_or_else(unknown)?;
    let mut settings =
        vec![("cleanup.policy", "compact".to_owned()), ("segment.bytes", config.segment_bytes.to_string())];
    settings.extend(config.min_insync_replicas.map(|count| ("min.insync.replicas", count.to_string())));
    if name == SCHEMAS_TOPIC {
        // No broker default may make the registry forget an id.
        settings.push(("durability", "fsync".to_owned()));
        settings.push(("unclean.leader.election.enable", "false".to_owned()));
    }
    let request = ControllerRequest::CreateTopic {
        name: TopicName::new(name).expect("a state topic's name is valid"),
        id: TopicId::from_random(shard.io.random()),
        placement: ReplicaAssignment::Automatic {
            partitions: config.partitions,
            replicas: config.replicas.min(shard.planned_broker_count().max(1)),
        },
        settings: settings.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        validate_only: false,
    };
    match shard.control.submit(request).await {
        Ok(_) => tracing::info!("created topic {name} with {} partitions", config.partitions),
        Err(refused) if refused.code() == ErrorCode::TopicAlreadyExists => {}
        Err(refused) => return Err(refused),
    }
    existing().ok_or_else(unknown)
}
