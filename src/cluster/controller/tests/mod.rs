//! The test harness: a controller with its image and clock. Running nodes send heartbeats as time passes.

mod brokers;
mod elections;
mod feature_levels;
mod random;
mod reassignments;
mod topics;

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::*;
use crate::cluster::metadata::{BrokerState, PartitionState, ReplicaDefaults};
use crate::config::{ConfigSources, HostPort, TopicOverrides};
use crate::protocol::types::{
    ErrorCode, FeatureLevelRange, LeaderEpoch, Offset, PartitionKey, TopicId, TopicName,
};

const SESSION_MS: u64 = 1000;
const REBALANCE_MS: u64 = 60_000;
const MIN_2: (&str, &str) = ("min.insync.replicas", "2");
const WRITE: (&str, &str) = ("durability", "write");

struct Cluster {
    controller: Controller,
    image: Image,
    now: Instant,
    processes: BTreeMap<i32, BrokerRegistration>,
    down: BTreeSet<i32>,
    /// The nodes that run a release with only the first feature level.
    old: BTreeSet<i32>,
    /// The nodes whose disks are failing.
    degraded: BTreeSet<i32>,
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

fn settings(pairs: &[(&str, &str)]) -> TopicOverrides {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn topic_id(number: u128) -> TopicId {
    TopicId(Uuid::from_u128(number))
}

fn create_request(
    name: &str,
    id: TopicId,
    placement: ReplicaAssignment,
    overrides: &[(&str, &str)],
) -> ControllerRequest {
    let name = TopicName::new(name).unwrap();
    ControllerRequest::CreateTopic {
        name,
        id,
        placement,
        settings: settings(overrides),
        validate_only: false,
    }
}

impl Cluster {
    /// Nodes 1 to `count`. Node 1 is the only voter.
    fn of(count: i32) -> Self {
        Self::with_old(count, &[])
    }

    fn with_old(count: i32, old: &[i32]) -> Self {
        let config = BrokerConfig {
            broker_session_timeout_ms: SESSION_MS,
            leader_imbalance_check_ms: REBALANCE_MS,
            ..BrokerConfig::load(&ConfigSources::default()).unwrap().0
        };
        let (mut image, now) = (Image::default(), Instant::now());
        image.apply(&MetadataCommand::Format { cluster_id: "c".into(), voters: nodes(&[1]) }).unwrap();
        let controller = Controller::new(Arc::new(config), &image, now);
        let (old, (processes, down, degraded)) = (old.iter().copied().collect(), Default::default());
        let mut cluster = Self { controller, image, now, processes, down, old, degraded };
        (1..=count).for_each(|node| cluster.restart(node));
        cluster
    }

    fn request(&mut self, request: ControllerRequest) -> Result<ControllerResponse, ErrorCode> {
        let is_old = request.session().is_some_and(|(node, _)| self.old.contains(&node.0));
        let levels = if is_old { FeatureLevelRange::default() } else { FeatureLevelRange::SUPPORTED };
        self.controller.record_supported_levels(&self.image, &request, levels).map_err(|it| it.code())?;
        let (commands, reply) =
            self.controller.handle(&self.image, request, self.now).map_err(|it| it.code())?;
        commands.iter().for_each(|command| self.image.apply(command).unwrap());
        Ok(reply)
    }

    /// For a request about one partition.
    fn request_one(&mut self, request: ControllerRequest) -> Result<(), ErrorCode> {
        let ControllerResponse::PerPartition(mut each) = self.request(request)? else {
            panic!("expected a result for each partition")
        };
        assert_eq!(each.len(), 1);
        each.remove(0).map_err(|refused| refused.code())
    }

    fn advance_ms(&mut self, ms: u64) {
        for _ in 0..ms / 100 {
            self.now += Duration::from_millis(100);
            for process in self.processes.clone().into_values() {
                let BrokerRegistration { node, incarnation, .. } = process;
                let heartbeat = match self.degraded.contains(&node.0) {
                    true => ControllerRequest::DegradedHeartbeat { node, incarnation },
                    false => ControllerRequest::Heartbeat { node, incarnation },
                };
                if !self.down.contains(&node.0) && self.request(heartbeat).is_err() {
                    self.request(ControllerRequest::Register(process)).unwrap();
                }
            }
            let commands = self.controller.tick(&self.image, self.now);
            commands.iter().for_each(|command| self.image.apply(command).unwrap());
        }
    }

    fn fail_over(&mut self) {
        self.controller = Controller::new(self.controller.config.clone(), &self.image, self.now);
    }

    fn silence(&mut self, nodes: &[i32]) {
        self.down.extend(nodes);
        self.advance_ms(SESSION_MS);
    }

    /// Lets a node that has just started wait in vain for the others' log ends.
    fn outwait_comparison(&mut self) {
        self.advance_ms(SESSION_MS + 3500);
    }

    fn start(
        &mut self,
        node: i32,
        change: impl FnOnce(&mut BrokerRegistration),
    ) -> Result<ControllerResponse, ErrorCode> {
        let mut process = self.processes.get(&node).cloned().unwrap_or(BrokerRegistration {
            listeners: Default::default(),
            node: NodeId(node),
            incarnation: u128::MAX / 2,
            disk: 1,
            boot: 1,
            stopped_cleanly: false,
            client: HostPort { host: "localhost".into(), port: 1 },
            peer: None,
            rack: None,
            defaults: ReplicaDefaults::of(&self.controller.config.topic_defaults),
        });
        (process.incarnation, process.stopped_cleanly) = (process.incarnation + 1, false);
        change(&mut process);
        let reply = self.request(ControllerRequest::Register(process.clone()))?;
        self.processes.insert(node, process);
        self.down.remove(&node);
        Ok(reply)
    }

    fn restart(&mut self, node: i32) {
        self.start(node, |_| {}).unwrap();
    }

    fn reboot(&mut self, node: i32) {
        self.start(node, |process| process.boot += 1).unwrap();
    }

    fn wipe(&mut self, node: i32) {
        self.silence(&[node]);
        self.start(node, |process| process.disk += 1).unwrap();
    }

    fn stop(&mut self, node: i32) -> Result<ControllerResponse, ErrorCode> {
        self.request(ControllerRequest::ControlledShutdown {
            node: NodeId(node),
            incarnation: self.processes[&node].incarnation,
        })
    }

    fn damage(&mut self, node: i32, key: PartitionKey) -> Result<ControllerResponse, ErrorCode> {
        let incarnation = self.processes[&node].incarnation;
        self.request(ControllerRequest::ReportDamagedReplicas {
            node: NodeId(node),
            incarnation,
            keys: vec![key],
        })
    }

    fn report(&mut self, node: i32, key: PartitionKey, epoch: i32, end: i64) {
        let ends = vec![(key, self.state(key).leader_epoch, Some(LeaderEpoch(epoch)), Offset(end))];
        let incarnation = self.processes[&node].incarnation;
        self.request(ControllerRequest::ReportLogEnds { node: NodeId(node), incarnation, ends }).unwrap();
    }

    fn partition(&mut self, replicas: &[i32], overrides: &[(&str, &str)]) -> PartitionKey {
        let number = self.image.version();
        let topic = topic_id(number.into());
        self.request(create_request(
            &format!("t{number}"),
            topic,
            ReplicaAssignment::Manual(vec![nodes(replicas)]),
            overrides,
        ))
        .unwrap();
        PartitionKey { topic, index: 0 }
    }

    fn configure(&mut self, key: PartitionKey, overrides: &[(&str, &str)]) {
        let expected = self.image.topic_by_id(key.topic).unwrap().settings.clone();
        self.request(ControllerRequest::ConfigureTopic {
            id: key.topic,
            expected,
            settings: settings(overrides),
        })
        .unwrap();
    }

    fn broker_epoch(&self, node: NodeId) -> u64 {
        self.image.broker(node).map_or(0, |broker| broker.epoch)
    }

    fn isr_request(
        &self,
        key: PartitionKey,
        isr: &[i32],
        modify: impl FnOnce(&mut IsrChange),
    ) -> ControllerRequest {
        let PartitionState { leader, leader_epoch, epoch: partition_epoch, .. } = *self.state(key);
        let isr = nodes(isr).into_iter().map(|node| (node, self.broker_epoch(node))).collect();
        let (node, mut change) = (leader.unwrap(), IsrChange { key, leader_epoch, partition_epoch, isr });
        modify(&mut change);
        ControllerRequest::AlterIsr { node, broker_epoch: self.broker_epoch(node), changes: vec![change] }
    }

    fn set_isr(&mut self, key: PartitionKey, isr: &[i32]) -> Result<(), ErrorCode> {
        self.request_one(self.isr_request(key, isr, |_| {}))
    }

    fn reassign(&mut self, key: PartitionKey, target: Option<&[i32]>) -> Result<(), ErrorCode> {
        self.request_one(ControllerRequest::Reassign(vec![(key, target.map(nodes))]))
    }

    fn elect(&mut self, key: PartitionKey, unclean: bool) -> Result<(), ErrorCode> {
        self.request_one(ControllerRequest::ElectLeaders { unclean, keys: vec![key] })
    }

    fn state(&self, key: PartitionKey) -> &PartitionState {
        self.image.partition(key).unwrap()
    }

    fn broker(&self, node: i32) -> Option<BrokerState> {
        self.image.broker(NodeId(node)).map(|broker| broker.state)
    }

    /// Such as `leader 1, isr 1 2, eligible 3`, without the empty parts.
    fn roles(&self, key: PartitionKey) -> String {
        let PartitionState { leader, isr, eligible, last_known, .. } = self.state(key);
        let parts =
            [("leader", leader.as_slice()), ("isr", isr), ("eligible", eligible), ("last known", last_known)];
        let parts = parts.into_iter().filter(|(_, nodes)| !nodes.is_empty());
        let text = parts
            .map(|(name, nodes)| nodes.iter().fold(name.to_owned(), |text, node| format!("{text} {node}")));
        text.collect::<Vec<_>>().join(", ")
    }
}
