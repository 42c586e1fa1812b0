//! A client's cached metadata. Like the standard clients, it keeps asking the same broker while that broker gives
//! useful responses, and it ignores a leader whose epoch is older than one it has seen.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::protocol::Request;

use super::connection::SimConnection;
use super::context::SimClients;
use super::requests::topic_name;
use crate::protocol::types::{NodeId, TopicId};
use crate::simulation::plan::TopicPartition;

#[derive(Clone, Copy)]
pub struct CachedLeader {
    pub node: Option<NodeId>,
    pub epoch: i32,
    topic: TopicId,
}

pub struct MetadataCache {
    current_broker: Cell<NodeId>,
    leaders: RefCell<BTreeMap<TopicPartition, CachedLeader>>,
}

impl MetadataCache {
    pub fn new(clients: &SimClients) -> Self {
        Self { current_broker: Cell::new(clients.any_node()), leaders: RefCell::default() }
    }

    pub fn switch_to(&self, node: NodeId) {
        self.current_broker.set(node);
    }

    /// Switches to the next broker if `node` is the current one. Round robin bounds the time to reach a healthy broker.
    pub fn switch_from(&self, clients: &SimClients, node: NodeId) {
        if self.current_broker.get() == node {
            self.current_broker.set(NodeId(node.0 % clients.plan.nodes as i32 + 1));
        }
    }

    pub async fn connect(&self, clients: &SimClients, node: NodeId) -> Option<SimConnection> {
        let connection = clients.connect(node).await;
        self.switch_to(node);
        if connection.is_none() {
            self.switch_from(clients, node);
        }
        connection
    }

    /// Sends a request to the current broker. Returns `None`, and switches brokers, if that fails or `make_use` rejects
    /// the response.
    pub async fn ask<R: Request, T>(
        &self,
        clients: &SimClients,
        version: i16,
        request: &R,
        make_use: impl FnOnce(R::Response) -> Option<T>,
    ) -> Option<T> {
        let node = self.current_broker.get();
        let used = async { make_use(clients.connect(node).await?.call(version, request).await?) }.await;
        if used.is_none() {
            self.switch_from(clients, node);
        }
        used
    }

    pub fn leader(&self, partition: TopicPartition) -> Option<CachedLeader> {
        self.leaders.borrow().get(&partition).copied()
    }

    /// Returns whether the response named a leader for every partition.
    pub async fn refresh(&self, clients: &SimClients, partitions: &[TopicPartition]) -> bool {
        let topics: BTreeSet<_> = partitions.iter().map(|partition| partition.topic).collect();
        let topics =
            topics.into_iter().map(|it| MetadataRequestTopic::default().with_name(Some(topic_name(it))));
        let request = MetadataRequest::default()
            .with_allow_auto_topic_creation(false)
            .with_topics(Some(topics.collect()));
        let learn = |response: <MetadataRequest as Request>::Response| {
            let mut leaders = self.leaders.borrow_mut();
            let learn_one = |partition: &TopicPartition| {
                let topic = response.topics.iter().find(|it| it.name == Some(topic_name(partition.topic)))?;
                let state = topic.partitions.get(partition.index)?;
                let node = response.brokers.iter().map(|it| it.node_id).find(|node| *node == state.leader_id);
                let (node, topic) = (node.map(|node| NodeId(node.0)), TopicId(topic.topic_id));
                let new = CachedLeader { node, epoch: state.leader_epoch, topic };
                if let Some(node) = node {
                    let named = &mut clients.named_leaders.borrow_mut();
                    let first = *named.entry((topic, partition.index, new.epoch)).or_insert(node);
                    assert_eq!(first, node, "{partition:?} has two leaders in epoch {}", new.epoch);
                }
                if leaders.get(partition).is_some_and(|old| old.topic == topic && old.epoch > new.epoch) {
                    return None;
                }
                leaders.insert(*partition, new);
                node
            };
            (partitions.iter().filter_map(learn_one).count() == partitions.len()).then_some(())
        };
        self.ask(clients, 10, &request, learn).await.is_some()
    }

    /// Connects to the partition's leader, and also returns its leader epoch.
    pub async fn try_leader(
        &self,
        clients: &SimClients,
        partition: TopicPartition,
    ) -> Option<(SimConnection, i32)> {
        self.refresh(clients, &[partition]).await.then_some(())?;
        let leader = self.leader(partition)?;
        Some((self.connect(clients, leader.node?).await?, leader.epoch))
    }

    pub async fn find_leader(&self, clients: &SimClients, partition: TopicPartition) -> (SimConnection, i32) {
        loop {
            match self.try_leader(clients, partition).await {
                Some(found) => return found,
                None => clients.back_off().await,
            }
        }
    }
}
