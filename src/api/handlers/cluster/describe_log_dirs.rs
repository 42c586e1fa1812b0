//! DescribeLogDirs: the one data directory, its space, and the size of each replica in it.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{ApiKey, DescribeLogDirsRequest, DescribeLogDirsResponse};

use crate::api::shared::partition_state::wire_topic_name;
use crate::api::{AclResource, ConnectionContext};
use crate::runtime::io::host;
use crate::shard::ShardGone;

pub async fn handle(
    ctx: &ConnectionContext,
    request: DescribeLogDirsRequest,
) -> Result<DescribeLogDirsResponse, ShardGone> {
    if let Err(code) = ctx.authorize(ApiKey::DescribeLogDirs, AclResource::Cluster) {
        return Ok(DescribeLogDirsResponse::default().with_error_code(code.code()));
    }
    let (shard, image) = (&ctx.shard, ctx.shard.router.borrow().image().clone());
    let named =
        request.topics.iter().flatten().filter_map(|it| Some((image.topic(&it.topic)?.id, &it.partitions)));
    let named: BTreeSet<_> =
        named.flat_map(|(id, indexes)| indexes.iter().map(move |&index| (id, index))).collect();
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for replica in
        ctx.services.replicas.list_replicas().await?.into_iter().filter(|replica| replica.is_in_service)
    {
        let is_wanted = request.topics.is_none() || named.contains(&(replica.key.topic, replica.key.index));
        if let Some(topic) = image.topic_by_id(replica.key.topic).filter(|_| is_wanted) {
            let partition = DescribeLogDirsPartition::default().with_partition_index(replica.key.index);
            by_topic
                .entry(&topic.name)
                .or_default()
                .push(partition.with_partition_size(replica.size_bytes as i64));
        }
    }
    let topics = by_topic.into_iter().map(|(name, mut partitions)| {
        partitions.sort_by_key(|partition| partition.partition_index);
        DescribeLogDirsTopic::default().with_name(wire_topic_name(name)).with_partitions(partitions)
    });
    let dir = shard.config.data_dir.clone();
    let space = shard.io.compute_report(move || host::disk_space(&dir)).await;
    let (total, usable) = space.map_or((-1, -1), |space| (space.total_bytes as i64, space.free_bytes as i64));
    let result = DescribeLogDirsResult::default()
        .with_log_dir(log_dir(ctx).await.into())
        .with_topics(topics.collect());
    Ok(DescribeLogDirsResponse::default()
        .with_results(vec![result.with_total_bytes(total).with_usable_bytes(usable)]))
}

/// The absolute path of the data directory, which clients see as the log directory.
pub async fn log_dir(ctx: &ConnectionContext) -> String {
    let dir = ctx.shard.config.data_dir.clone();
    ctx.shard.io.compute_report(move || std::path::absolute(&dir).unwrap_or(dir).display().to_string()).await
}
