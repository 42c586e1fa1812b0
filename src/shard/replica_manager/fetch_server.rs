//! The leader's side of replication: serves the fetch requests on one follower's connection.

use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::{select, try_join_all};

use super::ReplicaManager;
use super::fetch_protocol::{
    FetchRequestBatch, FetchResponseBatch, KEEP_ALIVE_INTERVAL, MAX_PARTITION_FETCH_BYTES,
    MAX_REQUESTS_PER_MESSAGE, OwnerHints, SILENCE_TIMEOUT,
};
use crate::cluster::peer::Link;
use crate::protocol::types::{NodeId, ShardId};
use crate::replication::partition::{ReadyFetchSender, ReplicaFetchRequest, ReplicaFetchResponse};
use crate::runtime::io::mpsc;
use crate::shard::Sharded;
use crate::storage::log::ReadLimits;

/// The most that one message takes from each owning shard, unless a single batch is larger. A connection
/// holds one message at a time. It does not count against the clients' memory budget, since producers are
/// waiting for it.
const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// How long a shard keeps reading for one message, so that cold partitions do not delay the rest.
const MAX_MESSAGE_READ_TIME: Duration = Duration::from_millis(100);

/// A follower's link whose first message has been read.
pub struct FollowerLink {
    follower: NodeId,
    first: FetchRequestBatch,
    /// See [`OwnerHints::max_links`].
    max_links: usize,
    /// The shard that should serve the link, if its first message shows one.
    pub shard: Option<ShardId>,
    /// The follower can do without a direct link.
    pub is_direct: bool,
}

impl ReplicaManager {
    /// Reads a new link's first message. `max_links` is for all followers together.
    pub async fn accept_follower(
        &self,
        link: &Link,
        follower: NodeId,
        max_links: usize,
    ) -> Option<FollowerLink> {
        let (first, payload): (FetchRequestBatch, _) =
            link.receive_with_idle_timeout(&self.shard.io, SILENCE_TIMEOUT).await.ok()?;
        let router = self.shard.router.borrow();
        let named = postcard::from_bytes(&payload).ok().filter(|&id| id < self.shard.count).map(ShardId);
        let shard = named.or_else(|| first.requests.iter().find_map(|request| router.owner(request.key)));
        let followers = router.image().brokers().count().saturating_sub(1).max(1);
        Some(FollowerLink {
            follower,
            first,
            max_links: max_links / followers,
            shard,
            is_direct: named.is_some(),
        })
    }

    /// Runs until the connection fails or times out.
    pub async fn serve_follower(self: &Rc<Self>, link: Link, accepted: FollowerLink) {
        let (FollowerLink { follower, first, max_links, .. }, (ready, due)) = (accepted, mpsc::unbounded());
        link.enable_zero_copy();
        select(
            pin!(self.receive_fetch_requests(&link, follower, first, &ready)),
            pin!(self.send_fetch_responses(&link, follower, max_links, due, &ready)),
        )
        .await;
    }

    /// Requests for partitions that this broker does not hold are assigned to this shard.
    fn by_owner(&self, requests: Vec<ReplicaFetchRequest>) -> BTreeMap<ShardId, Vec<ReplicaFetchRequest>> {
        let (router, mut by_owner) = (self.shard.router.borrow(), BTreeMap::<_, Vec<_>>::new());
        for request in requests {
            by_owner.entry(router.owner(request.key).unwrap_or(self.shard.id)).or_default().push(request);
        }
        by_owner
    }

    async fn receive_fetch_requests(
        self: &Rc<Self>,
        link: &Link,
        follower: NodeId,
        mut batch: FetchRequestBatch,
        ready: &ReadyFetchSender,
    ) -> Option<()> {
        let mut pacer = self.shard.io.pacer();
        loop {
            let FetchRequestBatch { broker_epoch, requests } = batch;
            for (owner, requests) in self.by_owner(requests) {
                let ready = ready.clone();
                let report = move |replicas: &Rc<Self>| {
                    for request in requests {
                        match replicas.partition(request.key) {
                            Ok(partition) => {
                                partition.on_replica_fetch(follower, broker_epoch, request, ready.clone())
                            }
                            Err(_) => drop(ready.unbounded_send(request)),
                        }
                    }
                };
                self.post(owner, report).await.ok()?;
            }
            pacer.pace().await;
            (batch, _) = link.receive_with_idle_timeout(&self.shard.io, SILENCE_TIMEOUT).await.ok()?;
        }
    }

    async fn send_fetch_responses(
        self: &Rc<Self>,
        link: &Link,
        follower: NodeId,
        max_links: usize,
        due: mpsc::UnboundedReceiver<ReplicaFetchRequest>,
        requeue: &ReadyFetchSender,
    ) -> Option<()> {
        let (mut due, mut pacer) = (due.ready_chunks(MAX_REQUESTS_PER_MESSAGE), self.shard.io.pacer());
        loop {
            let requests =
                self.shard.io.timeout(KEEP_ALIVE_INTERVAL, due.next()).await.flatten().unwrap_or_default();
            let by_owner = self.by_owner(requests);
            let elsewhere = by_owner.iter().filter(|(owner, _)| **owner != self.shard.id);
            let owners = elsewhere.flat_map(|(owner, requests)| requests.iter().map(|it| (it.key, owner.0)));
            let hints = OwnerHints { max_links, owners: owners.collect() };
            let reads = by_owner.into_iter().map(|(owner, requests)| {
                let requeue = requeue.clone();
                self.ask(owner, move |replicas| read_for_follower(replicas, follower, requests, requeue))
            });
            let mut reads = pin!(try_join_all(reads));
            let read = loop {
                match self.shard.io.timeout(KEEP_ALIVE_INTERVAL, reads.as_mut()).await {
                    Some(read) => break read.ok()?,
                    None => link.send(&FetchResponseBatch::new(), Vec::new()).await.ok()?,
                }
            };
            let (mut responses, mut payload) = (FetchResponseBatch::new(), Vec::new());
            for (more_responses, more_payload) in read {
                responses.extend(more_responses);
                payload.extend(more_payload);
            }
            if !hints.owners.is_empty() {
                payload.push(postcard::to_stdvec(&hints).ok()?.into());
            }
            link.send(&responses, payload).await.ok()?;
            pacer.pace().await;
        }
    }
}

/// Requests that do not fit the message's size or time limit are sent to `requeue`.
async fn read_for_follower(
    replicas: Rc<ReplicaManager>,
    follower: NodeId,
    requests: Vec<ReplicaFetchRequest>,
    requeue: ReadyFetchSender,
) -> (FetchResponseBatch, Vec<Bytes>) {
    let (mut responses, mut payload, mut size_bytes, mut pacer) =
        (FetchResponseBatch::new(), Vec::new(), 0, replicas.shard.io.pacer());
    let limits = ReadLimits {
        max_bytes: MAX_PARTITION_FETCH_BYTES,
        max_pinned_bytes: MAX_MESSAGE_BYTES,
        ..ReadLimits::STEP
    };
    let deadline = replicas.shard.io.now() + MAX_MESSAGE_READ_TIME;
    for request in requests {
        if size_bytes >= MAX_MESSAGE_BYTES || !responses.is_empty() && replicas.shard.io.now() >= deadline {
            let _ = requeue.unbounded_send(request);
            continue;
        }
        let (response, chunks) = match replicas.partition(request.key) {
            Ok(partition) => partition.replica_fetch_response(follower, &request, limits).await,
            Err(_) => (ReplicaFetchResponse::NotLeader, Vec::new()),
        };
        size_bytes += chunks.iter().map(Bytes::len).sum::<usize>();
        responses.push((request, response));
        payload.extend(chunks);
        pacer.pace().await;
    }
    (responses, payload)
}
