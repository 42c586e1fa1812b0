//! The follower's side of replication. A shard runs one replica fetcher for each leader, which fetches all of
//! the shard's partitions that this leader leads.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::select;

use super::ReplicaManager;
use super::fetch_protocol::{
    FetchRequestBatch, FetchResponseBatch, KEEP_ALIVE_INTERVAL, MAX_REQUESTS_PER_MESSAGE, SILENCE_TIMEOUT,
};
use crate::cluster::peer::{Link, LinkPurpose};
use crate::protocol::types::{NodeId, PartitionKey};
use crate::replication::partition::{
    Partition, ReassignmentQuota, ReplicaFetchRequest, ReplicaFetchResponse,
};
use crate::runtime::io::{Semaphore, Signal, oneshot};
use crate::shard::ShardGone;
use crate::storage::log::LogError;

const RECONNECT_AFTER: Duration = Duration::from_millis(100);
const FETCH_BACKOFF: Duration = Duration::from_millis(25);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Limits the batches that a shard has received and not yet appended. They do not count against the clients'
/// memory budget.
const MAX_UNAPPENDED_BYTES: usize = 16 << 20;

pub(super) struct ReplicaFetchers {
    by_leader: RefCell<BTreeMap<NodeId, Rc<ReplicaFetcher>>>,
    unappended: Semaphore,
    /// The adding replicas that are waiting for the reassignment throttle, each with its leader.
    throttled: RefCell<BTreeSet<(NodeId, PartitionKey)>>,
}

impl Default for ReplicaFetchers {
    fn default() -> Self {
        Self {
            by_leader: RefCell::default(),
            unappended: Semaphore::new(MAX_UNAPPENDED_BYTES),
            throttled: RefCell::default(),
        }
    }
}

/// Permission from the throttle for one fetch. The response's size is sent through it. If it is dropped
/// instead, nothing is charged.
type ThrottlePermit = oneshot::Sender<usize>;

#[derive(Default)]
struct ReplicaFetcher {
    /// The partitions whose next fetch request is ready to be sent.
    due: RefCell<BTreeSet<PartitionKey>>,
    /// The permits of the partitions in `due`.
    permits: RefCell<BTreeMap<PartitionKey, ThrottlePermit>>,
    /// One permit for each throttled request in flight. They are interchangeable.
    permits_in_flight: RefCell<VecDeque<ThrottlePermit>>,
    changed: Signal,
}

impl ReplicaManager {
    /// Queues the partition's next fetch request to `leader`.
    pub(super) fn fetch_from(self: &Rc<Self>, leader: NodeId, key: PartitionKey) {
        self.queue_fetch(leader, key, None);
    }

    /// Queues an adding replica's next fetch request, once the reassignment throttle allows a response with
    /// records.
    async fn fetch_when_admitted(
        self: &Rc<Self>,
        leader: NodeId,
        key: PartitionKey,
    ) -> Result<(), ShardGone> {
        if !self.fetchers.throttled.borrow_mut().insert((leader, key)) {
            return Ok(());
        }
        let rate = self.shard.control.reserve_reassignment_bytes().await?;
        self.fetchers.throttled.borrow_mut().remove(&(leader, key));
        let (permit, copied) = oneshot::channel();
        self.queue_fetch(leader, key, Some(permit));
        let Some(rate) = rate else { return Ok(()) };
        let copied_bytes = copied.await.unwrap_or(0);
        self.shard.control.report_reassignment_bytes(rate, copied_bytes).await
    }

    fn queue_fetch(self: &Rc<Self>, leader: NodeId, key: PartitionKey, permit: Option<ThrottlePermit>) {
        let mut fetchers = self.fetchers.by_leader.borrow_mut();
        let fetcher = fetchers.entry(leader).or_insert_with(|| {
            let fetcher = Rc::new(ReplicaFetcher::default());
            self.shard.io.spawn("replica fetcher", self.clone().run_fetcher(leader, fetcher.clone()));
            fetcher
        });
        fetcher.due.borrow_mut().insert(key);
        fetcher.permits.borrow_mut().extend(permit.map(|permit| (key, permit)));
        fetcher.changed.raise();
    }

    async fn run_fetcher(self: Rc<Self>, leader: NodeId, fetcher: Rc<ReplicaFetcher>) {
        loop {
            let followed = |(&key, partition): (_, &Rc<Partition>)| {
                partition.next_fetch_request(key, leader).map(|_| key)
            };
            fetcher.due.replace(self.partitions.borrow().iter().filter_map(followed).collect());
            if fetcher.due.borrow().is_empty() {
                self.fetchers.by_leader.borrow_mut().remove(&leader);
                return;
            }
            if let Some(link) = self.shard.io.timeout(SILENCE_TIMEOUT, self.connect(leader)).await.flatten() {
                select(
                    pin!(self.send_fetch_requests(&link, leader, &fetcher)),
                    pin!(self.receive_fetch_responses(&link, leader, &fetcher)),
                )
                .await;
            }
            drop((fetcher.permits.take(), fetcher.permits_in_flight.take()));
            self.shard.io.sleep(RECONNECT_AFTER).await;
        }
    }

    async fn connect(&self, leader: NodeId) -> Option<Link> {
        let destination = self.shard.peer_destination(leader, LinkPurpose::Replication)?;
        Link::connect(&self.shard.io, &self.shard.peer_security(), &destination).await.ok()
    }

    async fn send_fetch_requests(&self, link: &Link, leader: NodeId, fetcher: &ReplicaFetcher) -> Option<()> {
        loop {
            self.shard
                .io
                .timeout(KEEP_ALIVE_INTERVAL, fetcher.changed.until(|| !fetcher.due.borrow().is_empty()))
                .await;
            let due =
                std::iter::from_fn(|| fetcher.due.borrow_mut().pop_first()).take(MAX_REQUESTS_PER_MESSAGE);
            let request_for = |key| {
                let permit = fetcher.permits.borrow_mut().remove(&key);
                let mut request = self.partition(key).ok()?.next_fetch_request(key, leader)?;
                if let Some(permit) = permit.filter(|_| request.quota == ReassignmentQuota::Exhausted) {
                    request.quota = ReassignmentQuota::Granted;
                    fetcher.permits_in_flight.borrow_mut().push_back(permit);
                }
                Some(request)
            };
            let requests = due.filter_map(request_for).collect();
            link.send(&FetchRequestBatch { broker_epoch: self.broker_epoch.get()?, requests }, Vec::new())
                .await
                .ok()?;
        }
    }

    async fn receive_fetch_responses(
        self: &Rc<Self>,
        link: &Link,
        leader: NodeId,
        fetcher: &ReplicaFetcher,
    ) -> Option<()> {
        let mut pacer = self.shard.io.pacer();
        loop {
            let (responses, mut payload): (FetchResponseBatch, Bytes) =
                link.receive_with_idle_timeout(&self.shard.io, SILENCE_TIMEOUT).await.ok()?;
            let memory = Rc::new(self.fetchers.unappended.acquire(payload.len()).await);
            for (request, response) in responses {
                let size_bytes = if let ReplicaFetchResponse::Records { size_bytes, .. } = response {
                    size_bytes
                } else {
                    0
                };
                let batches = (size_bytes <= payload.len()).then(|| payload.split_to(size_bytes))?;
                if request.quota == ReassignmentQuota::Granted {
                    let _ = fetcher.permits_in_flight.borrow_mut().pop_front()?.send(size_bytes);
                }
                let may_be_behind = size_bytes > 0 || matches!(response, ReplicaFetchResponse::Throttled);
                let (replicas, memory) = (self.clone(), memory.clone());
                self.shard.io.spawn("replica writer", async move {
                    let pause = replicas.apply_fetch_response(leader, request, response, batches).await;
                    drop(memory);
                    replicas.shard.io.sleep(pause).await;
                    if may_be_behind && replicas.is_adding_replica(leader, request.key) {
                        drop(replicas.fetch_when_admitted(leader, request.key).await);
                    } else {
                        replicas.fetch_from(leader, request.key);
                    }
                });
                pacer.pace().await;
            }
        }
    }

    /// Returns how long to wait before the next fetch.
    async fn apply_fetch_response(
        self: &Rc<Self>,
        leader: NodeId,
        request: ReplicaFetchRequest,
        response: ReplicaFetchResponse,
        batches: Bytes,
    ) -> Duration {
        let applied = async {
            let partition = self.partition(request.key)?;
            if let Some(start) = partition.apply_fetch_response(leader, request, response, batches).await? {
                self.replace_with_empty_log(request.key, &partition, Some((request.leader_epoch, start)))
                    .await;
            }
            Ok(())
        };
        match applied.await {
            Ok(()) if response.is_nothing_new_to(&request) => FETCH_BACKOFF,
            Ok(()) => Duration::ZERO,
            // The log has already reported these errors.
            Err(LogError::Closed | LogError::File(_) | LogError::Damaged { .. }) => RETRY_AFTER,
            Err(error) => {
                tracing::warn!(
                    "cannot follow broker {leader} in partition {} of topic {}: {error}",
                    request.key.index,
                    request.key.topic
                );
                RETRY_AFTER
            }
        }
    }

    fn is_adding_replica(&self, leader: NodeId, key: PartitionKey) -> bool {
        let request =
            self.partition(key).ok().and_then(|partition| partition.next_fetch_request(key, leader));
        request.is_some_and(|request| request.quota == ReassignmentQuota::Exhausted)
    }
}
