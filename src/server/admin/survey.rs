//! Gathering what the metrics and the status page show: from each shard, and for lag from the other nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::health::{self, Stage};
use crate::api::Services;
use crate::cluster::metadata::{BrokerState, Image, PartitionState, Topic};
use crate::cluster::peer::{Link, Purpose, RpcClient};
use crate::coordinator::group::{Groups, Report};
use crate::protocol::types::{NodeId, OFFSETS_TOPIC, Offset, PartitionKey, TopicName};
use crate::runtime::io::host::{self, DiskSpace};
use crate::runtime::metrics::{Counter, Tally};
use crate::shard::{ControlPlane, Replica, Shard, ShardGone, Sharded};

/// For all groups of the cluster together.
const MAX_GROUP_BYTES: usize = 16 << 20;
const PEER_PATIENCE: Duration = Duration::from_secs(2);

pub struct ShardFigures {
    pub tally: Tally,
    pub cpu_time: Duration,
    pub request_bytes: usize,
    pub reply_bytes: usize,
}

impl ShardFigures {
    pub fn connections(&self) -> u64 {
        self.tally.count(Counter::OpenedConnections) - self.tally.count(Counter::ClosedConnections)
    }
}

/// What one node holds.
#[derive(Default, Serialize, Deserialize)]
pub struct Holdings {
    pub replicas: Vec<Replica>,
    pub groups: Vec<Report>,
    pub omitted_groups: usize,
    /// Its free and total bytes. They travel as the payload, which a node of any level can pass over.
    #[serde(skip)]
    pub disk: Option<(u64, u64)>,
}

pub struct Survey {
    pub node: NodeId,
    pub controller: Option<NodeId>,
    pub readiness: Result<String, String>,
    pub now_ms: i64,
    pub image: Image,
    pub shards: Vec<ShardFigures>,
    pub own: Holdings,
    /// Of the nodes that answered.
    pub others: BTreeMap<NodeId, Holdings>,
    /// Those that did not, while there is no controller to say whether they run.
    pub unknown: BTreeSet<NodeId>,
    pub disk: Option<DiskSpace>,
    pub resident_bytes: Option<u64>,
    pub certificate_expiries: BTreeMap<PathBuf, u64>,
}

impl Survey {
    pub async fn take(
        services: &Rc<Services>,
        control: &ControlPlane,
        stage: Stage,
        of_all_groups: bool,
    ) -> Result<Self, ShardGone> {
        let shard = &services.shard;
        let (node, image) = (control.quorum().node_id(), shard.router.borrow().image().clone());
        let own = holdings(services, true).await?;
        let controller = control.known_controller();
        let asked = image
            .brokers()
            .filter(|it| it.id != node && (it.state != BrokerState::Fenced || controller.is_none()));
        let asked = asked.filter(|_| of_all_groups || !own.groups.is_empty() || controller.is_none());
        let ask = async |node| {
            Some((node, shard.io.timeout(PEER_PATIENCE, ask_peer(shard, node, of_all_groups)).await??))
        };
        let others: BTreeMap<_, _> =
            join_all(asked.map(|it| ask(it.id))).await.into_iter().flatten().collect();
        let is_unknown = |id: &NodeId| controller.is_none() && *id != node && !others.contains_key(id);
        let unknown = image.brokers().map(|it| it.id).filter(is_unknown).collect();
        let dir = shard.config.data_dir.clone();
        let (disk, resident_bytes) =
            shard.io.inspect(move || (host::disk_space(&dir).ok(), host::resident_bytes())).await;
        Ok(Self {
            node,
            controller,
            readiness: health::judge(shard, control, stage, &own.replicas),
            shards: services.ask_all(|services| async move { figures(&services.shard) }).await?,
            now_ms: shard.io.wall_ms(),
            image,
            own,
            others,
            unknown,
            disk,
            resident_bytes,
            certificate_expiries: shard.keyring.expiries(),
        })
    }

    pub fn all_holdings(&self) -> impl Iterator<Item = &Holdings> {
        [&self.own].into_iter().chain(self.others.values())
    }

    /// The start and the high watermark of each partition whose leader has answered.
    pub fn ranges(&self) -> Ranges {
        self.all_holdings()
            .flat_map(|it| &it.replicas)
            .filter_map(|replica| Some((replica.key, replica.led?)))
            .collect()
    }

    /// For each of a group's topics; `None` where the end of a partition is not known.
    pub fn lags<'a>(
        &'a self,
        ranges: &'a Ranges,
        group: &'a Report,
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

    /// How many of a topic's partitions have no leader that can serve. Without a controller, one needs its whole ISR.
    pub fn offline(&self, topic: &Topic) -> usize {
        let runs = |node| self.image.broker(node).is_some_and(|broker| broker.state != BrokerState::Fenced);
        let serves = |state: &PartitionState| {
            state.leader.is_some_and(runs) && !state.isr.iter().any(|node| self.unknown.contains(node))
        };
        topic.partitions.iter().filter(|state| !serves(state)).count()
    }
}

pub type Ranges = BTreeMap<PartitionKey, (Offset, Offset)>;

pub async fn answer_peer(services: &Services, link: Link) {
    let shard = &services.shard;
    let answer = async {
        let (with_groups, _) = link.receive().await.ok()?;
        let dir = shard.config.data_dir.clone();
        let disk = shard
            .io
            .inspect(move || host::disk_space(&dir))
            .await
            .ok()
            .map(|it| (it.free_bytes, it.total_bytes));
        link.send(&holdings(services, with_groups).await.ok()?, vec![postcard::to_stdvec(&disk).ok()?.into()])
            .await
            .ok()
    };
    shard.io.timeout(PEER_PATIENCE, answer).await;
}

async fn ask_peer(shard: &Shard, node: NodeId, with_groups: bool) -> Option<Holdings> {
    let client = RpcClient::new(&shard.io, shard.trust(), 1, PEER_PATIENCE);
    let (holdings, disk) =
        client.call(&shard.destination(node, Purpose::Status)?, &with_groups, Vec::new()).await.ok()?;
    Some(Holdings { disk: postcard::from_bytes(&disk).unwrap_or(None), ..holdings })
}

async fn holdings(services: &Services, with_groups: bool) -> Result<Holdings, ShardGone> {
    let mut holdings = Holdings { replicas: services.replicas.list_replicas().await?, ..Holdings::default() };
    let journals =
        services.shard.router.borrow().image().topic(OFFSETS_TOPIC).map(|topic| topic.partitions.len());
    if let Some(journals) = journals.filter(|_| with_groups) {
        let reports = services
            .coordinators
            .survey(move |groups: &Groups| groups.report(MAX_GROUP_BYTES / journals))
            .await?;
        for (groups, omitted) in reports.into_iter().flatten() {
            holdings.groups.extend(groups);
            holdings.omitted_groups += omitted;
        }
    }
    Ok(holdings)
}

fn figures(shard: &Shard) -> ShardFigures {
    ShardFigures {
        tally: shard.io.metrics().tally(),
        cpu_time: host::cpu_time_of_this_thread(),
        request_bytes: shard.budget.requests.taken(),
        reply_bytes: shard.budget.replies.taken(),
    }
}
