//! AlterReplicaLogDirs: a node has one data directory, so the only valid target is the current one.

use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, ApiKey, TopicName};

use super::describe_log_dirs::log_dir;
use crate::api::shared::controller_requests::find_partition;
use crate::api::{AclResource, ConnectionContext};
use crate::protocol::types::{ErrorCode, error_code_of};

pub async fn handle(
    ctx: &ConnectionContext,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let (authorized, own) =
        (ctx.authorize(ApiKey::AlterReplicaLogDirs, AclResource::Cluster), log_dir(ctx).await);
    let (mut results, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for dir in request.dirs {
        let found = authorized.and((*dir.path == *own).then_some(()).ok_or(ErrorCode::LogDirNotFound));
        for topic in dir.topics {
            let mut partitions = Vec::new();
            for index in topic.partitions {
                let code = error_code_of(&found.and_then(|()| check_replica(ctx, &topic.name, index)));
                let result = AlterReplicaLogDirPartitionResult::default().with_partition_index(index);
                partitions.push(result.with_error_code(code));
                pacer.pace().await;
            }
            results.push(
                AlterReplicaLogDirTopicResult::default()
                    .with_topic_name(topic.name)
                    .with_partitions(partitions),
            );
        }
    }
    AlterReplicaLogDirsResponse::default().with_results(results)
}

fn check_replica(ctx: &ConnectionContext, topic: &TopicName, index: i32) -> Result<(), ErrorCode> {
    let router = ctx.shard.router.borrow();
    let (_, state) = find_partition(router.image(), topic, index).map_err(|error| error.code)?;
    state.replicas.contains(&router.node_id()).then_some(()).ok_or(ErrorCode::ReplicaNotAvailable)
}
