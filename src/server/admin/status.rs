//! `/status.json`, which the console's first view polls: this node's shards, and the cluster's nodes, topics and
//! groups.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kafka_protocol::messages::ApiKey;
use serde_json::{Value, json};

use super::snapshot::{OffsetRanges, StatusSnapshot};
use crate::cluster::metadata::{Broker, Topic};
use crate::protocol::types::{PartitionKey, ShardId};
use crate::runtime::metrics::{BOUNDS_SECONDS, Counter, MetricValues};

/// The most rows in each table. Unhealthy topics, and the groups with the most lag, come first.
const MAX_ROWS: usize = 200;

pub fn render(snapshot: &StatusSnapshot) -> String {
    let (total, ranges) =
        (MetricValues::sum(snapshot.shards.iter().map(|shard| &shard.values)), snapshot.ranges());
    let produce = total.requests.get(&(ApiKey::Produce as i16)).cloned().unwrap_or_default();
    let health =
        snapshot.image.topics().map(|topic| (&**topic, snapshot.offline(topic), under_replicated(topic)));
    let health = Vec::from_iter(health);
    let status = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "node": snapshot.node,
        "cluster": snapshot.image.cluster_id(),
        "ready": snapshot.readiness.is_ok(),
        "verdict": snapshot.readiness.as_ref().unwrap_or_else(|cause| cause),
        "now_ms": snapshot.now_ms,
        "disk_free_bytes": snapshot.disk.map(|disk| disk.free_bytes),
        "resident_bytes": snapshot.resident_bytes,
        "bucket": snapshot.bucket.as_ref().map(|it| json!({ "restore_point_age_ms": it.restore_point_age_ms })),
        "partition_count": snapshot.image.partition_count(),
        "offline": health.iter().map(|(_, offline, _)| offline).sum::<usize>(),
        "under_replicated": health.iter().map(|(.., under_replicated)| under_replicated).sum::<usize>(),
        "latency": { "bounds": BOUNDS_SECONDS, "produce": produce.counts, "fsync": total.syncs.counts },
        "nodes": nodes(snapshot),
        "shards": shards(snapshot),
        "topic_count": health.len(),
        "topics": topics(snapshot, health, &ranges),
        "groups": groups(snapshot, &ranges),
        "group_count": snapshot.node_reports().map(|it| it.groups.len() + it.omitted_groups).sum::<usize>(),
    });
    status.to_string()
}

fn nodes(snapshot: &StatusSnapshot) -> Vec<Value> {
    let states = || snapshot.image.topics().flat_map(|topic| &topic.partitions);
    let node = |broker: &Broker| {
        let disk = match broker.id == snapshot.node {
            true => snapshot.disk.map(|disk| (disk.free_bytes, disk.total_bytes)),
            false => snapshot.others.get(&broker.id).and_then(|node_report| node_report.disk),
        };
        let report =
            if broker.id == snapshot.node { Some(&snapshot.own) } else { snapshot.others.get(&broker.id) };
        json!({
            "id": broker.id,
            "address": broker.address_for(None).map(ToString::to_string),
            "traffic": report.and_then(|report| report.traffic),
            "rack": broker.rack,
            "state": if snapshot.unknown.contains(&broker.id) { json!("unknown") } else { json!(broker.state) },
            "disk_free_bytes": disk.map(|(free_bytes, _)| free_bytes),
            "disk_total_bytes": disk.map(|(_, total_bytes)| total_bytes),
            "votes": snapshot.image.voters().contains(&broker.id),
            "controls": snapshot.controller == Some(broker.id),
            "leads": states().filter(|state| state.leader == Some(broker.id)).count(),
            "replicas": states().filter(|state| state.replicas.contains(&broker.id)).count(),
        })
    };
    snapshot.image.brokers().map(node).collect()
}

fn shards(snapshot: &StatusSnapshot) -> Vec<Value> {
    let shards = snapshot.shards.iter().enumerate().map(|(id, shard)| {
        json!({
            "id": id,
            "cpu_seconds": shard.cpu_time.as_secs_f64(),
            "replicas": snapshot.own.replicas.iter().filter(|replica| replica.shard == ShardId(id)).count(),
            "connections": shard.connections(),
            "stalls": shard.values.count(Counter::Stalls),
            "memory_bytes": shard.request_bytes + shard.response_bytes,
        })
    });
    shards.collect()
}

fn under_replicated(topic: &Topic) -> usize {
    topic.partitions.iter().filter(|it| it.isr.len() < it.original_replicas().len()).count()
}

/// Each of `topics` has its counts of offline and of under-replicated partitions.
fn topics(
    snapshot: &StatusSnapshot,
    mut topics: Vec<(&Topic, usize, usize)>,
    ranges: &OffsetRanges,
) -> Vec<Value> {
    let mut sizes = BTreeMap::<_, u64>::new();
    for replica in snapshot.node_reports().flat_map(|it| &it.replicas) {
        *sizes.entry(replica.key.topic).or_default() += replica.size_bytes;
    }
    topics.sort_by_key(|(topic, offline, under_replicated)| {
        (Reverse((*offline, *under_replicated)), topic.name.is_internal())
    });
    let rows = topics.into_iter().take(MAX_ROWS).map(|(topic, offline, under_replicated)| {
        let spans = (0..topic.partitions.len() as i32).map(|index| ranges.get(&PartitionKey { topic: topic.id, index }));
        json!({
            "name": topic.name,
            "partitions": topic.partitions.len(),
            "replicas": topic.partitions.iter().map(|state| state.replicas.len()).min(),
            "under_replicated": under_replicated,
            "offline": offline,
            "offsets": spans.map(|span| span.map(|(start, end)| (end.0 - start.0) as f64)).sum::<Option<f64>>(),
            "size_bytes": sizes.get(&topic.id),
        })
    });
    rows.collect()
}

fn groups(snapshot: &StatusSnapshot, ranges: &OffsetRanges) -> Vec<Value> {
    let lag =
        |group| snapshot.lags(ranges, group).try_fold(0_i64, |sum, (_, lag)| Some(sum.saturating_add(lag?)));
    let mut groups: Vec<_> =
        snapshot.node_reports().flat_map(|it| &it.groups).map(|group| (lag(group), group)).collect();
    groups.sort_by_key(|&(lag, group)| (Reverse(lag), &group.id));
    let rows = groups.into_iter().take(MAX_ROWS).map(|(lag, group)| {
        let topics: Vec<_> = group.offsets.iter().map(|(topic, _)| topic).collect();
        json!({ "id": group.id, "state": group.state, "members": group.members, "clients": group.clients, "topics": topics, "lag": lag })
    });
    rows.collect()
}
