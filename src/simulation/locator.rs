//! A client's metadata. As stock clients do, it asks the broker that it is connected to, for as long as
//! that one gives answers of use, and passes over leaders from before an epoch that it knows.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::protocol::Request;

use super::client::{Clients, Connection, name};
use super::plan::TopicPartition;
use crate::protocol::types::{NodeId, TopicId};

#[derive(Clone, Copy)]
pub struct Leader {
    pub node: Option<NodeId>,
    pub epoch: i32,
    topic: TopicId,
}

pub struct Locator {
    contact: Cell<NodeId>,
    leaders: RefCell<BTreeMap<TopicPartition, Leader>>,
}

impl Locator {
    pub fn new(clients: &Clients) -> Self {
        Self { contact: Cell::new(clients.any_node()), leaders: RefCell::default() }
    }

    pub fn stay_with(&self, node: NodeId) {
        self.contact.set(node);
    }

    /// The brokers take turns, so that the time to reach a sound one has a bound.
    pub fn turn_from(&self, clients: &Clients, node: NodeId) {
        if self.contact.get() == node {
            self.contact.set(NodeId(node.0 % clients.plan.nodes as i32 + 1));
        }
    }

    pub async fn connect(&self, clients: &Clients, node: NodeId) -> Option<Connection> {
        let connection = clients.connect(node).await;
        self.stay_with(node);
        if connection.is_none() {
            self.turn_from(clients, node);
        }
        connection
    }

    /// `None` also for a reply that is of no use.
    pub async fn ask<R: Request, T>(
        &self,
        clients: &Clients,
        version: i16,
        request: &R,
        make_use: impl FnOnce(R::Response) -> Option<T>,
    ) -> Option<T> {
        let node = self.contact.get();
        let used = async { make_use(clients.connect(node).await?.call(version, request).await?) }.await;
        if used.is_none() {
            self.turn_from(clients, node);
        }
        used
    }

    pub fn leader(&self, partition: TopicPartition) -> Option<Leader> {
        self.leaders.borrow().get(&partition).copied()
    }

    /// Says whether it was told a leader for each.
    pub async fn refresh(&self, clients: &Clients, partitions: &[TopicPartition]) -> bool {
        let topics: BTreeSet<_> = partitions.iter().map(|partition| partition.topic).collect();
        let topics = topics.into_iter().map(|it| MetadataRequestTopic::default().with_name(Some(name(it))));
        let request = MetadataRequest::default()
            .with_allow_auto_topic_creation(false)
            .with_topics(Some(topics.collect()));
        let learn = |reply: <MetadataRequest as Request>::Response| {
            let mut leaders = self.leaders.borrow_mut();
            let learn_one = |partition: &TopicPartition| {
                let topic = reply.topics.iter().find(|it| it.name == Some(name(partition.topic)))?;
                let state = topic.partitions.get(partition.index)?;
                let node = reply.brokers.iter().map(|it| it.node_id).find(|node| *node == state.leader_id);
                let (node, topic) = (node.map(|node| NodeId(node.0)), TopicId(topic.topic_id));
                let new = Leader { node, epoch: state.leader_epoch, topic };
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

    /// With its epoch.
    pub async fn try_leader(
        &self,
        clients: &Clients,
        partition: TopicPartition,
    ) -> Option<(Connection, i32)> {
        self.refresh(clients, &[partition]).await.then_some(())?;
        let leader = self.leader(partition)?;
        Some((self.connect(clients, leader.node?).await?, leader.epoch))
    }

    pub async fn find_leader(&self, clients: &Clients, partition: TopicPartition) -> (Connection, i32) {
        loop {
            match self.try_leader(clients, partition).await {
                Some(found) => return found,
                None => clients.back_off().await,
            }
        }
    }
}
