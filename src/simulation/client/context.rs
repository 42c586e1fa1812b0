//! The state that all simulated clients share: the plan, the history, random choices and the phase of the run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use kafka_protocol::protocol::Request;

use super::connection::SimConnection;
use crate::cluster::metadata::Image;
use crate::protocol::types::{NodeId, TopicId};
use crate::runtime::io::{Flag, Io, Signal};
use crate::simulation::broker::CLIENT_PORT;
use crate::simulation::history::{EraId, History, StaleLeaderResponse};
use crate::simulation::plan::{self, SimPlan, TopicPartition};

const CONNECT_TIMEOUT: Duration = Duration::from_millis(300);
const BACKOFF_MS: Range<u64> = 20..300;

/// Shared by all clients of one run.
pub struct SimClients {
    pub io: Io,
    pub plan: SimPlan,
    brokers: Vec<IpAddr>,
    /// The newest metadata image on any node. Only admin tasks read it; other clients send Metadata requests.
    pub image: RefCell<Image>,
    pub history: RefCell<History>,
    /// The leader that Metadata responses have named for each partition and leader epoch.
    pub named_leaders: RefCell<BTreeMap<(TopicId, usize, i32), NodeId>>,
    last_timestamp: Cell<i64>,
    /// Wakes every idle producer, so that all of them write at once.
    pub wake_producers: Signal,
    /// While set, only retries are sent, so that new writes cannot hide the state that a fault left behind.
    pub are_new_writes_paused: Cell<bool>,
    /// Whether any broker's clock has been wrong.
    pub has_clock_jumped: Cell<bool>,
    /// Once set, each producer stops after one more write.
    pub winding_down: Flag,
    /// Once set, each consumer reads its partition again from the start, and then stops.
    pub reading_back: Flag,
    /// The numbers of producers, consumers and admin tasks that are still running.
    pub running_producers: Cell<usize>,
    pub running_consumers: Cell<usize>,
    pub running_admin_tasks: Cell<usize>,
}

impl SimClients {
    pub fn new(io: Io, plan: SimPlan, brokers: Vec<IpAddr>) -> Self {
        Self {
            last_timestamp: Cell::new(io.wall_ms()),
            io,
            plan,
            brokers,
            image: RefCell::default(),
            history: RefCell::default(),
            named_leaders: RefCell::default(),
            wake_producers: Signal::default(),
            are_new_writes_paused: Cell::new(false),
            has_clock_jumped: Cell::new(false),
            winding_down: Flag::default(),
            reading_back: Flag::default(),
            running_producers: Cell::new(0),
            running_consumers: Cell::new(0),
            running_admin_tasks: Cell::new(0),
        }
    }

    pub fn random_in(&self, range: Range<u64>) -> u64 {
        range.start + self.io.random() as u64 % (range.end - range.start)
    }

    pub fn one_in(&self, count: u64) -> bool {
        self.random_in(0..count) == 0
    }

    pub fn choose<T: Copy>(&self, choices: &[T]) -> T {
        plan::choose(&self.io, choices)
    }

    pub fn random_millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.random_in(range))
    }

    pub fn unique_timestamp(&self) -> i64 {
        self.last_timestamp.replace(self.last_timestamp.get() + 1)
    }

    /// Waits for a random time, as an application does between writes.
    pub async fn wait_between_writes(&self, longest_ms: u64) {
        self.io.timeout(self.random_millis(0..longest_ms), self.wake_producers.listen()).await;
        self.wake_producers.until(|| !self.are_new_writes_paused.get()).await;
    }

    pub async fn back_off(&self) {
        self.io.sleep(self.random_millis(BACKOFF_MS)).await;
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (1..=self.brokers.len() as i32).map(NodeId)
    }

    pub fn any_node(&self) -> NodeId {
        NodeId(1 + self.random_in(0..self.brokers.len() as u64) as i32)
    }

    pub async fn connect(&self, node: NodeId) -> Option<SimConnection> {
        let host = self.brokers[node.0 as usize - 1].to_string();
        let stream = self.io.timeout(CONNECT_TIMEOUT, self.io.connect(&host, CLIENT_PORT)).await?.ok()?;
        Some(SimConnection::new(self.io.clone(), node, stream))
    }

    pub async fn call_any_broker<R: Request>(&self, version: i16, request: &R) -> Option<R::Response> {
        self.connect(self.any_node()).await?.call(version, request).await
    }

    pub fn era(&self, partition: TopicPartition) -> Option<EraId> {
        self.history.borrow().era_id(partition)
    }

    /// Returns the partition's era. Waits while the partition is between two eras, or has not been created yet.
    pub async fn await_era(&self, partition: TopicPartition) -> EraId {
        loop {
            match self.era(partition) {
                Some(era) => return era,
                None => self.back_off().await,
            }
        }
    }

    /// Detects stale leaders. Call this before sending a request that only a leader may serve, and call the returned
    /// closure if `node` serves the request.
    pub fn expect_leader(
        &self,
        partition: TopicPartition,
        node: NodeId,
        what: &'static str,
    ) -> impl FnOnce() {
        let stale_response = self.era(partition).and_then(|era| {
            let since = *self.history.borrow().replaced_leaders.get(&(era, node))?;
            Some(StaleLeaderResponse { partition, era, node, since, what })
        });
        || self.history.borrow_mut().stale_responses.extend(stale_response)
    }
}
