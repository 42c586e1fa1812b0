//! `/metrics`. A node reports its own shards, replicas and groups, so that sums over the nodes count nothing twice.

use std::collections::BTreeMap;

use kafka_protocol::messages::ApiKey;

use super::survey::{ShardFigures, Survey};
use crate::cluster::metadata::BrokerState;
use crate::runtime::metrics::{COUNTERS, Exposition, Kind, Tally};

pub fn render(survey: &Survey) -> String {
    let out = &mut Exposition::default();
    node(out, survey);
    shards(out, &survey.shards);
    partitions(out, survey);
    groups(out, survey);
    std::mem::take(out).finish()
}

fn node(out: &mut Exposition, survey: &Survey) {
    let labels = [
        ("version", env!("CARGO_PKG_VERSION")),
        ("node", &survey.node.to_string()),
        ("cluster", survey.image.cluster_id().unwrap_or_default()),
    ];
    out.family("info", Kind::Gauge, "Which node this is.").sample(&labels, 1);
    out.gauge("ready", "1 if /readyz says so.", u8::from(survey.readiness.is_ok()));
    out.gauge(
        "is_controller",
        "1 on the node that leads the metadata quorum.",
        u8::from(survey.controller == Some(survey.node)),
    );
    let fenced = survey.image.brokers().filter(|broker| broker.state == BrokerState::Fenced);
    out.gauge("fenced_nodes", "Nodes of the cluster that are down.", fenced.count());
    let degraded = survey.image.brokers().filter(|broker| broker.state == BrokerState::Degraded);
    out.gauge(
        "degraded_nodes",
        "Nodes of the cluster whose disk is full, hung or failing.",
        degraded.count(),
    );
    if let Some(disk) = survey.disk {
        out.gauge("disk_size_bytes", "The size of the data directory's file system.", disk.total_bytes);
        out.gauge("disk_free_bytes", "What is left of it.", disk.free_bytes);
    }
    survey.resident_bytes.inspect(|bytes| out.gauge("resident_memory_bytes", "The process's memory.", bytes));
    out.family("certificate_expiry_timestamp_seconds", Kind::Gauge, "When a certificate in force ends.");
    for (file, at) in &survey.certificate_expiries {
        out.sample(&[("file", &file.to_string_lossy())], at);
    }
}

fn shards(out: &mut Exposition, shards: &[ShardFigures]) {
    let mut each = |name, kind, help, value: &dyn Fn(&ShardFigures) -> f64| {
        out.family(name, kind, help);
        shards
            .iter()
            .enumerate()
            .for_each(|(id, shard)| out.sample(&[("shard", &id.to_string())], value(shard)));
    };
    for &(counter, name, help) in COUNTERS {
        each(name, Kind::Counter, help, &|shard| shard.tally.count(counter) as f64);
    }
    each("shard_cpu_seconds_total", Kind::Counter, "CPU time of the shard's thread.", &|shard| {
        shard.cpu_time.as_secs_f64()
    });
    each("connections", Kind::Gauge, "Open client connections.", &|shard| shard.connections() as f64);
    each("request_memory_bytes", Kind::Gauge, "Memory held by requests.", &|shard| {
        shard.request_bytes as f64
    });
    each("reply_memory_bytes", Kind::Gauge, "Memory held by replies.", &|shard| shard.reply_bytes as f64);

    let total = Tally::sum(shards.iter().map(|shard| &shard.tally));
    out.family(
        "request_duration_seconds",
        Kind::Histogram,
        "From a request's last byte until its reply is ready.",
    );
    for (api, times) in
        total.requests.iter().filter_map(|(&key, times)| Some((ApiKey::try_from(key).ok()?, times)))
    {
        out.histogram(&[("request", &format!("{api:?}"))], times);
    }
    out.family("fsync_duration_seconds", Kind::Histogram, "Durable writes and syncs.")
        .histogram(&[], &total.syncs);
    out.family("shard_delay_seconds", Kind::Histogram, "How late timers fire.")
        .histogram(&[], &total.timer_delays);
}

fn partitions(out: &mut Exposition, survey: &Survey) {
    let (image, replicas) = (&survey.image, &survey.own.replicas);
    let led = || {
        image.topics().flat_map(|topic| &topic.partitions).filter(|state| state.leader == Some(survey.node))
    };
    out.gauge("replicas", "Replicas on this node.", replicas.len());
    out.gauge(
        "offline_replicas",
        "Those that are out of service.",
        replicas.iter().filter(|it| !it.is_in_service).count(),
    );
    out.gauge(
        "full_replicas",
        "Those whose last write found the disk full.",
        replicas.iter().filter(|it| it.is_out_of_room).count(),
    );
    out.gauge("led_partitions", "Partitions that this node leads.", led().count());
    let behind = led().filter(|state| state.isr.len() < state.original_replicas().len());
    out.gauge("under_replicated_partitions", "Those with a replica out of sync.", behind.count());
    let offline: usize = image.topics().map(|topic| survey.offline(topic)).sum();
    out.gauge("offline_partitions", "Partitions of the whole cluster without a leader.", offline);
    let mut sizes = BTreeMap::<_, u64>::new();
    for (topic, replica) in replicas.iter().filter_map(|it| Some((image.topic_by_id(it.key.topic)?, it))) {
        *sizes.entry(&topic.name).or_default() += replica.size_bytes;
    }
    out.family("topic_size_bytes", Kind::Gauge, "A topic's batches on this node.");
    sizes.into_iter().for_each(|(topic, bytes)| out.sample(&[("topic", topic)], bytes));
}

fn groups(out: &mut Exposition, survey: &Survey) {
    let (groups, ranges) = (&survey.own.groups, survey.ranges());
    out.family("group_members", Kind::Gauge, "Members of a group that this node coordinates.");
    groups.iter().for_each(|group| out.sample(&[("group", &group.id)], group.members));
    out.family("group_lag_records", Kind::Gauge, "Records past the group's committed offsets.");
    for group in groups {
        for (topic, lag) in survey.lags(&ranges, group).filter_map(|(topic, lag)| Some((topic, lag?))) {
            out.sample(&[("group", &group.id), ("topic", topic)], lag);
        }
    }
    out.gauge(
        "omitted_groups",
        "Groups that are left out here, for want of room.",
        survey.own.omitted_groups,
    );
}
