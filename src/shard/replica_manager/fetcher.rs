//! The follower's links to its leaders. A shard runs one replica fetcher for each link. The main link to a leader
//! carries every partition that has no direct link.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::select;

use super::ReplicaManager;
use super::fetch_protocol::{
    FetchRequestBatch, FetchResponseBatch, KEEP_ALIVE_INTERVAL, MAX_REQUESTS_PER_MESSAGE, OwnerHints,
    SILENCE_TIMEOUT,
};
use super::fetch_responses::ReceivedResponse;
use crate::cluster::peer::{Link, LinkPurpose};
use crate::protocol::types::{NodeId, PartitionKey, ShardId};
use crate::replication::partition::{Partition, ReplicaFetchKind, ReplicaFetchResponse};
use crate::runtime::io::{Semaphore, Signal, oneshot};
use crate::shard::ShardGone;

const RECONNECT_AFTER: Duration = Duration::from_millis(100);
/// How long the main link carries the partitions of a direct link that has failed.
const RECONNECT_DIRECT_AFTER: Duration = Duration::from_secs(10);
/// Limits the batches that a shard has received and not yet appended. They do not count against the clients'
/// memory budget.
const MAX_UNAPPENDED_BYTES: usize = 16 << 20;
/// Direct links may take one in this many of the descriptors that a shard has for its logs.
const DESCRIPTORS_PER_DIRECT_LINK: usize = 16;

/// A leader, and its shard if the link is a direct one.
type LinkId = (NodeId, Option<ShardId>);

pub(super) struct ReplicaFetchers {
    by_link: RefCell<BTreeMap<LinkId, Rc<ReplicaFetcher>>>,
    unappended: Semaphore,
    /// The adding replicas that are waiting for the reassignment throttle, each with its leader.
    throttled: RefCell<BTreeSet<(NodeId, PartitionKey)>>,
}

impl Default for ReplicaFetchers {
    fn default() -> Self {
        Self {
            by_link: RefCell::default(),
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
    /// Only for a direct link, which takes partitions only while it is connected.
    is_connected: Cell<bool>,
    changed: Signal,
}

impl ReplicaManager {
    /// Queues the partition's next fetch request to `leader`.
    pub(super) fn fetch_from(self: &Rc<Self>, leader: NodeId, key: PartitionKey) {
        self.queue_fetch(leader, key, None);
    }

    /// Fetches again after a consumer was sent back, so that the leader learns why and stops naming this replica.
    pub fn report_to_leader(self: &Rc<Self>, key: PartitionKey) {
        if let Some(leader) = self.partition(key).ok().and_then(|partition| partition.followed_leader()) {
            self.fetch_from(leader, key);
        }
    }

    /// Queues an adding replica's next fetch request, once the reassignment throttle allows a response with
    /// records.
    pub(super) async fn fetch_when_admitted(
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
        let Ok(partition) = self.partition(key) else { return };
        let mut fetchers = self.fetchers.by_link.borrow_mut();
        // A direct link is here for as long as a partition names it, so only a main link can be missing.
        let fetcher = fetchers.entry(link_of(&partition, leader)).or_insert_with(|| {
            let fetcher = Rc::new(ReplicaFetcher::default());
            self.shard.io.spawn("replica fetcher", self.clone().run_main_link(leader, fetcher.clone()));
            fetcher
        });
        fetcher.due.borrow_mut().insert(key);
        fetcher.permits.borrow_mut().extend(permit.map(|permit| (key, permit)));
        fetcher.changed.raise();
    }

    async fn run_main_link(self: Rc<Self>, leader: NodeId, fetcher: Rc<ReplicaFetcher>) {
        loop {
            let followed = |(&key, partition): (_, &Rc<Partition>)| {
                let request = partition.next_fetch_request(key, leader);
                (request.is_some() && link_of(partition, leader) == (leader, None)).then_some(key)
            };
            fetcher.due.replace(self.partitions.borrow().iter().filter_map(followed).collect());
            if fetcher.due.borrow().is_empty() {
                self.fetchers.by_link.borrow_mut().remove(&(leader, None));
                return;
            }
            if let Some(link) = self.connect(leader).await {
                self.fetch_until_broken(&link, leader, &fetcher).await;
                self.restart_direct_fetches(leader, None);
            }
            drop((fetcher.permits.take(), fetcher.permits_in_flight.take()));
            self.shard.io.sleep(RECONNECT_AFTER).await;
        }
    }

    async fn run_direct_link(self: Rc<Self>, leader: NodeId, owner: ShardId, fetcher: Rc<ReplicaFetcher>) {
        let run = async {
            let link = self.connect(leader).await?;
            let first = FetchRequestBatch { broker_epoch: self.broker_epoch.get()?, requests: Vec::new() };
            link.send(&first, vec![postcard::to_stdvec(&owner.0).ok()?.into()]).await.ok()?;
            fetcher.is_connected.set(true);
            self.fetch_until_broken(&link, leader, &fetcher).await;
            Some(())
        };
        run.await;
        fetcher.is_connected.set(false);
        drop((fetcher.due.take(), fetcher.permits.take(), fetcher.permits_in_flight.take()));
        self.restart_direct_fetches(leader, Some(owner));
        self.shard.io.sleep(RECONNECT_DIRECT_AFTER).await;
        self.fetchers.by_link.borrow_mut().remove(&(leader, Some(owner)));
    }

    /// Call this when a link to `leader` has broken. A partition may have been given to another link while the
    /// broken one still had its fetch, so all of them fetch again. Two fetches of one partition soon merge.
    fn restart_direct_fetches(self: &Rc<Self>, leader: NodeId, broken: Option<ShardId>) {
        for (&key, partition) in self.partitions.borrow().iter() {
            if let (_, Some(owner)) = link_of(partition, leader) {
                partition.direct_link.set((Some(owner) != broken).then_some((leader, owner)));
                self.fetch_from(leader, key);
            }
        }
    }

    /// Gives partitions to the direct links that are connected, and starts those that are missing.
    fn follow_hints(self: &Rc<Self>, leader: NodeId, OwnerHints { max_links, owners }: OwnerHints) {
        let mut fetchers = self.fetchers.by_link.borrow_mut();
        let direct_links = || fetchers.keys().filter(|(_, owner)| owner.is_some());
        let to_leader = direct_links().filter(|(node, _)| *node == leader).count();
        let mut spare_links = (max_links / self.shard.count).saturating_sub(1 + to_leader).min(
            (self.shard.open_files / DESCRIPTORS_PER_DIRECT_LINK).saturating_sub(direct_links().count()),
        );
        for (key, owner) in owners.into_iter().map(|(key, owner)| (key, ShardId(owner))) {
            match (fetchers.get(&(leader, Some(owner))), self.partition(key)) {
                // The partition may follow another leader by now, and have a fetch on a link to that one.
                (Some(fetcher), Ok(partition))
                    if fetcher.is_connected.get() && partition.next_fetch_request(key, leader).is_some() =>
                {
                    partition.direct_link.set(Some((leader, owner)));
                }
                (None, _) if spare_links > 0 => {
                    spare_links -= 1;
                    let fetcher = Rc::new(ReplicaFetcher::default());
                    fetchers.insert((leader, Some(owner)), fetcher.clone());
                    self.shard
                        .io
                        .spawn("replica fetcher", self.clone().run_direct_link(leader, owner, fetcher));
                }
                _ => {}
            }
        }
    }

    async fn connect(&self, leader: NodeId) -> Option<Link> {
        let (io, security) = (&self.shard.io, self.shard.peer_security());
        let destination = self.shard.peer_destination(leader, LinkPurpose::Replication)?;
        io.timeout(SILENCE_TIMEOUT, Link::connect(io, &security, &destination)).await?.ok()
    }

    async fn fetch_until_broken(self: &Rc<Self>, link: &Link, leader: NodeId, fetcher: &ReplicaFetcher) {
        select(
            pin!(self.send_fetch_requests(link, leader, fetcher)),
            pin!(self.receive_fetch_responses(link, leader, fetcher)),
        )
        .await;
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
                if let Some(permit) = permit.filter(|_| request.kind == ReplicaFetchKind::WithoutQuota) {
                    request.kind = ReplicaFetchKind::WithQuota;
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
        loop {
            let (responses, mut payload): (FetchResponseBatch, Bytes) =
                link.receive_with_idle_timeout(&self.shard.io, SILENCE_TIMEOUT).await.ok()?;
            let memory = self.fetchers.unappended.acquire(payload.len()).await;
            let with_batches = |(request, response): (_, ReplicaFetchResponse)| {
                let size_bytes = response.size_bytes();
                let batches = (size_bytes <= payload.len()).then(|| payload.split_to(size_bytes))?;
                Some(ReceivedResponse { leader, request, response, batches })
            };
            let received: Vec<_> = responses.into_iter().map(with_batches).collect::<Option<_>>()?;
            for granted in received.iter().filter(|it| it.request.kind == ReplicaFetchKind::WithQuota) {
                let _ = fetcher.permits_in_flight.borrow_mut().pop_front()?.send(granted.batches.len());
            }
            if !payload.is_empty() {
                self.follow_hints(leader, postcard::from_bytes(&payload).ok()?);
            }
            self.apply_fetch_responses(received, memory).await;
        }
    }
}

fn link_of(partition: &Partition, leader: NodeId) -> LinkId {
    (leader, partition.direct_link.get().filter(|(node, _)| *node == leader).map(|(_, owner)| owner))
}
