//! Collects the data for `/metrics` and `/status.json` from this node's shards and from the other nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use serde::{Deserialize, Serialize};

use super::health::{self, Stage};
use crate::api::Services;
use crate::archive::{Archiver, NodeBucketStats};
use crate::cluster::metadata::{BrokerState, Image, PartitionState, Topic};
use crate::cluster::peer::{Link, LinkPurpose, RpcClient};
use crate::coordinator::group::{GroupCoordinator, GroupReport};
use crate::protocol::types::{NodeId, OFFSETS_TOPIC, Offset, PartitionKey, TopicName};
use crate::runtime::io::host::{self, DiskSpace};
use crate::runtime::metrics::{Counter, MetricValues};
use crate::shard::{ControlPlane, ReplicaStatus, Shard, ShardGone, Sharded};

/// The size limit for the reports of all groups in the cluster together.
const MAX_GROUP_BYTES: usize = 16 << 20;
const PEER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct ShardStats {
    pub values: MetricValues,
    pub cpu_time: Duration,
    pub request_bytes: usize,
    pub response_bytes: usize,
}

impl ShardStats {
    pub fn connections(&self) -> u64 {
        self.values.count(Counter::OpenedConnections) - self.values.count(Counter::ClosedConnections)
    }
}

/// One node's replicas and the groups that it coordinates.
#[derive(Default, Serialize, Deserialize)]
pub struct NodeReport {
    pub replicas: Vec<ReplicaStatus>,
    pub groups: Vec<GroupReport>,
    pub omitted_groups: usize,
    /// The disk's free and total bytes. They are sent as the message's payload, which a node at any feature
    /// level can ignore.
    #[serde(skip)]
    pub disk: Option<(u64, u64)>,
    /// It follows them in the payload.
    #[serde(skip)]
    pub traffic: Option<Traffic>,
}

/// Since the node started.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Traffic {
    pub produced_bytes: u64,
    pub fetched_bytes: u64,
}

pub struct StatusSnapshot {
    pub node: NodeId,
    pub controller: Option<NodeId>,
    pub readiness: Result<String, String>,
    pub now_ms: i64,
    pub image: Image,
    pub shards: Vec<ShardStats>,
    pub own: NodeReport,
    /// The reports of the other nodes that responded.
    pub others: BTreeMap<NodeId, NodeReport>,
    /// Nodes that did not respond while there is no controller, so that it is unknown whether they are
    /// running.
    pub unknown: BTreeSet<NodeId>,
    /// The replicas that their nodes reported as offline.
    failed: BTreeSet<(NodeId, PartitionKey)>,
    pub disk: Option<DiskSpace>,
    pub bucket: Option<NodeBucketStats>,
    pub resident_bytes: Option<u64>,
    pub certificate_expiries: BTreeMap<PathBuf, u64>,
}

impl StatusSnapshot {
    pub async fn take(
        services: &Rc<Services>,
        control: &ControlPlane,
        stage: Stage,
        with_all_groups: bool,
    ) -> Result<Self, ShardGone> {
        let shard = &services.shard;
        let (node, image) = (control.quorum().node_id(), shard.router.borrow().image().clone());
        let own = node_report(services, true).await?;
        let controller = control.known_controller();
        let asked = image
            .brokers()
            .filter(|it| it.id != node && (it.state != BrokerState::Fenced || controller.is_none()));
        let asked = asked.filter(|_| with_all_groups || !own.groups.is_empty() || controller.is_none());
        let ask = async |node| {
            Some((node, shard.io.timeout(PEER_TIMEOUT, ask_peer(shard, node, with_all_groups)).await??))
        };
        let others: BTreeMap<_, _> =
            join_all(asked.map(|it| ask(it.id))).await.into_iter().flatten().collect();
        let is_unknown = |id: &NodeId| controller.is_none() && *id != node && !others.contains_key(id);
        let unknown = image.brokers().map(|it| it.id).filter(is_unknown).collect();
        let failed = others.iter().chain([(&node, &own)]).flat_map(|(&node, report)| {
            report.replicas.iter().filter(|it| !it.is_in_service).map(move |it| (node, it.key))
        });
        let (failed, dir) = (failed.collect(), shard.config.data_dir.clone());
        let (disk, resident_bytes) =
            shard.io.compute_report(move || (host::disk_space(&dir).ok(), host::resident_bytes())).await;
        Ok(Self {
            node,
            controller,
            readiness: health::readiness(shard, control, stage, &own.replicas),
            shards: services.ask_all(|services| async move { shard_stats(&services.shard) }).await?,
            now_ms: shard.io.wall_ms(),
            image,
            own,
            others,
            unknown,
            failed,
            disk,
            bucket: OptionFuture::from(services.archiver.as_ref().map(Archiver::stats)).await.transpose()?,
            resident_bytes,
            certificate_expiries: shard.tls_store.expiries(),
        })
    }

    pub fn node_reports(&self) -> impl Iterator<Item = &NodeReport> {
        [&self.own].into_iter().chain(self.others.values())
    }

    /// The log start offset and high watermark of each partition whose leader responded.
    pub fn ranges(&self) -> OffsetRanges {
        self.node_reports()
            .flat_map(|it| &it.replicas)
            .filter_map(|replica| Some((replica.key, replica.leader_offsets?)))
            .collect()
    }

    /// The group's lag in each of its topics. It is `None` if a partition's high watermark is unknown.
    pub fn lags<'a>(
        &'a self,
        ranges: &'a OffsetRanges,
        group: &'a GroupReport,
    ) -> impl Iterator<Item = (&'a TopicName, Option<i64>)> {
        group.offsets.iter().filter_map(|(name, offsets)| {
            let topic = self.image.topic(name)?.id;
            let lag = |&(index, offset): &(i32, i64)| {
                Some((ranges.get(&PartitionKey { topic, index })?.1.0.saturating_sub(offset)).max(0))
            };
            let committed = offsets.iter().filter(|(_, offset)| *offset >= 0);
            Some((name, committed.map(lag).try_fold(0_i64, |sum, lag| Some(sum.saturating_add(lag?)))))
        })
    }

    /// How many of a topic's partitions have no working leader. Without a controller the ISR cannot shrink,
    /// so a partition also counts if any ISR member did not respond.
    pub fn offline(&self, topic: &Topic) -> usize {
        let runs = |node| self.image.broker(node).is_some_and(|broker| broker.state != BrokerState::Fenced);
        let serves = |&(index, state): &(i32, &PartitionState)| {
            let key = PartitionKey { topic: topic.id, index };
            state.leader.is_some_and(|leader| runs(leader) && !self.failed.contains(&(leader, key)))
                && !state.isr.iter().any(|node| self.unknown.contains(node))
        };
        (0..).zip(&topic.partitions).filter(|partition| !serves(partition)).count()
    }
}

pub type OffsetRanges = BTreeMap<PartitionKey, (Offset, Offset)>;

pub async fn serve_peer_request(services: &Services, link: Link) {
    let shard = &services.shard;
    let respond = async {
        let (with_groups, _) = link.receive().await.ok()?;
        let dir = shard.config.data_dir.clone();
        let disk = shard
            .io
            .compute_report(move || host::disk_space(&dir))
            .await
            .ok()
            .map(|it| (it.free_bytes, it.total_bytes));
        let report = node_report(services, with_groups).await.ok()?;
        link.send(&report, vec![postcard::to_stdvec(&(disk, report.traffic)).ok()?.into()]).await.ok()
    };
    shard.io.timeout(PEER_TIMEOUT, respond).await;
}

async fn ask_peer(shard: &Shard, node: NodeId, with_groups: bool) -> Option<NodeReport> {
    let client = RpcClient::new(&shard.io, shard.peer_security(), 1, PEER_TIMEOUT);
    let (node_report, payload) = client
        .call(&shard.peer_destination(node, LinkPurpose::Status)?, &with_groups, Vec::new())
        .await
        .ok()?;
    let (disk, rest) = postcard::take_from_bytes(&payload).unwrap_or_default();
    Some(NodeReport { disk, traffic: postcard::from_bytes(rest).unwrap_or_default(), ..node_report })
}

async fn node_report(services: &Services, with_groups: bool) -> Result<NodeReport, ShardGone> {
    let values = services.replicas.ask_all(async |replicas| replicas.shard.io.metrics().values()).await?;
    let total = |counter| values.iter().map(|values| values.count(counter)).sum();
    let traffic = Traffic {
        produced_bytes: total(Counter::ProducedBytes),
        fetched_bytes: total(Counter::FetchedBytes),
    };
    let (replicas, traffic) = (services.replicas.list_replicas().await?, Some(traffic));
    let mut node_report = NodeReport { replicas, traffic, ..NodeReport::default() };
    let state_partitions =
        services.shard.router.borrow().image().topic(OFFSETS_TOPIC).map(|topic| topic.partitions.len());
    if let Some(state_partitions) = state_partitions.filter(|_| with_groups) {
        let reports = services
            .coordinators
            .inspect_all(move |groups: &GroupCoordinator| groups.report(MAX_GROUP_BYTES / state_partitions))
            .await?;
        for (groups, omitted) in reports.into_iter().flatten() {
            node_report.groups.extend(groups);
            node_report.omitted_groups += omitted;
        }
    }
    Ok(node_report)
}

fn shard_stats(shard: &Shard) -> ShardStats {
    ShardStats {
        values: shard.io.metrics().values(),
        cpu_time: host::cpu_time_of_this_thread(),
        request_bytes: shard.budget.requests.taken(),
        response_bytes: shard.budget.responses.taken(),
    }
}
