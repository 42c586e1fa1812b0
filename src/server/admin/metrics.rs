//! `/metrics`. A node reports its own shards, replicas and groups, so that sums over the nodes count nothing twice.

use std::collections::BTreeMap;

use kafka_protocol::messages::ApiKey;

use super::snapshot::{ShardStats, StatusSnapshot};
use crate::cluster::metadata::BrokerState;
use crate::coordinator::share::RecordCounts;
use crate::runtime::metrics::{COUNTERS, Exposition, MetricKind, MetricValues};

pub fn render(snapshot: &StatusSnapshot) -> String {
    let out = &mut Exposition::default();
    node(out, snapshot);
    shards(out, &snapshot.shards);
    partitions(out, snapshot);
    groups(out, snapshot);
    std::mem::take(out).finish()
}

fn node(out: &mut Exposition, snapshot: &StatusSnapshot) {
    let labels = [
        ("version", env!("CARGO_PKG_VERSION")),
        ("node", &snapshot.node.to_string()),
        ("cluster", snapshot.image.cluster_id().unwrap_or_default()),
    ];
    out.family("info", MetricKind::Gauge, "Always 1. The labels give this node's version, ID and cluster.")
        .sample(&labels, 1);
    out.gauge("ready", "1 if /readyz reports this node as ready.", u8::from(snapshot.readiness.is_ok()));
    out.gauge(
        "is_controller",
        "1 on the node that leads the metadata quorum.",
        u8::from(snapshot.controller == Some(snapshot.node)),
    );
    let fenced = snapshot.image.brokers().filter(|broker| broker.state == BrokerState::Fenced);
    out.gauge("fenced_nodes", "Nodes of the cluster that are down.", fenced.count());
    let degraded = snapshot.image.brokers().filter(|broker| broker.state == BrokerState::Degraded);
    out.gauge(
        "degraded_nodes",
        "Nodes of the cluster whose disk is full, hung or failing.",
        degraded.count(),
    );
    if let Some(disk) = snapshot.disk {
        out.gauge("disk_size_bytes", "The size of the data directory's file system.", disk.total_bytes);
        out.gauge("disk_free_bytes", "Free space on the data directory's file system.", disk.free_bytes);
    }
    if let Some(bucket) = &snapshot.bucket {
        let help = "Bytes of the partitions that this node leads which a restore would lack.";
        out.gauge("bucket_upload_lag_bytes", help, bucket.upload_lag_bytes);
        if let Some(age_ms) = bucket.restore_point_age_ms {
            out.gauge("restore_point_age_seconds", "The age of the last restore point.", age_ms as f64 / 1e3);
        }
    }
    snapshot
        .resident_bytes
        .inspect(|bytes| out.gauge("resident_memory_bytes", "The process's resident memory.", bytes));
    out.family(
        "certificate_expiry_timestamp_seconds",
        MetricKind::Gauge,
        "When a loaded TLS certificate expires, in Unix time.",
    );
    for (file, at) in &snapshot.certificate_expiries {
        out.sample(&[("file", &file.to_string_lossy())], at);
    }
}

fn shards(out: &mut Exposition, shards: &[ShardStats]) {
    let mut each = |name, kind, help, value: &dyn Fn(&ShardStats) -> f64| {
        out.family(name, kind, help);
        shards
            .iter()
            .enumerate()
            .for_each(|(id, shard)| out.sample(&[("shard", &id.to_string())], value(shard)));
    };
    for &(counter, name, help) in COUNTERS {
        each(name, MetricKind::Counter, help, &|shard| shard.values.count(counter) as f64);
    }
    each("shard_cpu_seconds_total", MetricKind::Counter, "CPU time of the shard's thread.", &|shard| {
        shard.cpu_time.as_secs_f64()
    });
    each("connections", MetricKind::Gauge, "Open client connections.", &|shard| shard.connections() as f64);
    each("request_memory_bytes", MetricKind::Gauge, "Memory held by requests.", &|shard| {
        shard.request_bytes as f64
    });
    each("reply_memory_bytes", MetricKind::Gauge, "Memory held by responses.", &|shard| {
        shard.response_bytes as f64
    });

    let total = MetricValues::sum(shards.iter().map(|shard| &shard.values));
    out.family(
        "request_duration_seconds",
        MetricKind::Histogram,
        "Time from a request's last byte until its response is ready.",
    );
    for (api, times) in
        total.requests.iter().filter_map(|(&key, times)| Some((ApiKey::try_from(key).ok()?, times)))
    {
        out.histogram(&[("request", &format!("{api:?}"))], times);
    }
    out.family("fsync_duration_seconds", MetricKind::Histogram, "Duration of syncs and durable writes.")
        .histogram(&[], &total.syncs);
    out.family("shard_delay_seconds", MetricKind::Histogram, "How late timers fire.")
        .histogram(&[], &total.timer_delays);
}

fn partitions(out: &mut Exposition, snapshot: &StatusSnapshot) {
    let (image, replicas) = (&snapshot.image, &snapshot.own.replicas);
    let led = || {
        image.topics().flat_map(|topic| &topic.partitions).filter(|state| state.leader == Some(snapshot.node))
    };
    out.gauge("replicas", "Replicas on this node.", replicas.len());
    out.gauge(
        "offline_replicas",
        "Replicas on this node that are offline.",
        replicas.iter().filter(|it| !it.is_in_service).count(),
    );
    out.gauge(
        "full_replicas",
        "Replicas on this node whose last write found the disk full.",
        replicas.iter().filter(|it| it.is_out_of_space).count(),
    );
    out.gauge("led_partitions", "Partitions that this node leads.", led().count());
    let under_replicated = led().filter(|state| state.isr.len() < state.original_replicas().len());
    out.gauge(
        "under_replicated_partitions",
        "Partitions that this node leads with a replica outside the ISR.",
        under_replicated.count(),
    );
    let offline: usize = image.topics().map(|topic| snapshot.offline(topic)).sum();
    out.gauge("offline_partitions", "Partitions of the whole cluster without a working leader.", offline);
    let mut sizes = BTreeMap::<_, u64>::new();
    for (topic, replica) in replicas.iter().filter_map(|it| Some((image.topic_by_id(it.key.topic)?, it))) {
        *sizes.entry(&topic.name).or_default() += replica.size_bytes;
    }
    out.family("topic_size_bytes", MetricKind::Gauge, "The size of a topic's batches on this node.");
    sizes.into_iter().for_each(|(topic, bytes)| out.sample(&[("topic", topic)], bytes));
}

fn groups(out: &mut Exposition, snapshot: &StatusSnapshot) {
    let (groups, ranges) = (&snapshot.own.groups, snapshot.ranges());
    out.family("group_members", MetricKind::Gauge, "Members of a group that this node coordinates.");
    groups.iter().for_each(|group| out.sample(&[("group", &group.id)], group.members));
    out.family("group_lag_records", MetricKind::Gauge, "Records past the group's committed offsets.");
    for group in groups {
        for (topic, lag) in snapshot.lags(&ranges, group).filter_map(|(topic, lag)| Some((topic, lag?))) {
            out.sample(&[("group", &group.id), ("topic", topic)], lag);
        }
    }
    out.family(
        "share_group_records",
        MetricKind::Gauge,
        "A share group's records that have been read and are not finished.",
    );
    for group in groups {
        for (topic, RecordCounts { available, acquired, waiting, dead_letters }) in &group.share_counts {
            let counts = [
                ("available", available),
                ("in_flight", acquired),
                ("waiting", waiting),
                ("dead_letter", dead_letters),
            ];
            for (state, count) in counts {
                out.sample(&[("group", &group.id), ("topic", topic), ("state", state)], count);
            }
        }
    }
    out.gauge(
        "omitted_groups",
        "Groups left out of the group metrics because of the size limit.",
        snapshot.own.omitted_groups,
    );
}
