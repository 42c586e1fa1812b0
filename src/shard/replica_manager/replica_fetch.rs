//! The leader's end of a follower's link.

use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::{select, try_join_all};

use super::ReplicaManager;
use super::fetch_protocol::{Answers, Fetch, KEEP_ALIVE, MAX_POSITIONS, PARTITION_BYTES, SILENCE};
use crate::cluster::peer::{Hello, Link};
use crate::protocol::types::{NodeId, ShardId};
use crate::replication::partition::{Position, ReplicaFetchResponse, Subscriber};
use crate::runtime::io::mpsc;
use crate::shard::Sharded;
use crate::storage::log::ReadLimits;

/// What one message takes from each owner, or one batch if that is more. A link holds one at a time,
/// outside the clients' budget, since they are waiting for it.
const MESSAGE_BYTES: usize = 4 << 20;
/// How long an owner goes on reading for one message, so that cold partitions do not hold up the rest.
const MESSAGE_TIME: Duration = Duration::from_millis(100);

impl ReplicaManager {
    /// Runs until the link fails or falls silent.
    pub async fn serve_follower(self: &Rc<Self>, link: Link, hello: Hello) {
        let (subscriber, due) = mpsc::unbounded();
        select(
            pin!(self.take_positions(&link, hello.node, &subscriber)),
            pin!(self.send_news(&link, hello.node, due, &subscriber)),
        )
        .await;
    }

    /// Positions of partitions that this broker does not hold go with this shard's.
    fn by_owner(&self, positions: Vec<Position>) -> BTreeMap<ShardId, Vec<Position>> {
        let (router, mut by_owner) = (self.shard.router.borrow(), BTreeMap::<_, Vec<_>>::new());
        for position in positions {
            by_owner.entry(router.owner(position.key).unwrap_or(self.shard.id)).or_default().push(position);
        }
        by_owner
    }

    async fn take_positions(
        self: &Rc<Self>,
        link: &Link,
        follower: NodeId,
        subscriber: &Subscriber,
    ) -> Option<()> {
        let mut pacer = self.shard.io.pacer();
        loop {
            let (Fetch { broker_epoch, positions }, _) =
                link.receive_unless_silent(&self.shard.io, SILENCE).await.ok()?;
            for (owner, positions) in self.by_owner(positions) {
                let subscriber = subscriber.clone();
                let report = move |replicas: &Rc<Self>| {
                    for position in positions {
                        match replicas.partition(position.key) {
                            Ok(partition) => {
                                partition.on_position(follower, broker_epoch, position, subscriber.clone())
                            }
                            Err(_) => drop(subscriber.unbounded_send(position)),
                        }
                    }
                };
                self.post(owner, report).await.ok()?;
            }
            pacer.pace().await;
        }
    }

    async fn send_news(
        self: &Rc<Self>,
        link: &Link,
        follower: NodeId,
        due: mpsc::UnboundedReceiver<Position>,
        again: &Subscriber,
    ) -> Option<()> {
        let (mut due, mut pacer) = (due.ready_chunks(MAX_POSITIONS), self.shard.io.pacer());
        loop {
            let positions = self.shard.io.timeout(KEEP_ALIVE, due.next()).await.flatten().unwrap_or_default();
            let reads = self.by_owner(positions).into_iter().map(|(owner, positions)| {
                let again = again.clone();
                self.ask(owner, move |replicas| read_news(replicas, follower, positions, again))
            });
            let mut reads = pin!(try_join_all(reads));
            let read = loop {
                match self.shard.io.timeout(KEEP_ALIVE, reads.as_mut()).await {
                    Some(read) => break read.ok()?,
                    None => link.send(&Answers::new(), Vec::new()).await.ok()?,
                }
            };
            let (mut answers, mut payload) = (Answers::new(), Vec::new());
            for (more_answers, more_payload) in read {
                answers.extend(more_answers);
                payload.extend(more_payload);
            }
            link.send(&answers, payload).await.ok()?;
            pacer.pace().await;
        }
    }
}

/// Positions for which the message has no room or time go to `again`.
async fn read_news(
    replicas: Rc<ReplicaManager>,
    follower: NodeId,
    positions: Vec<Position>,
    again: Subscriber,
) -> (Answers, Vec<Bytes>) {
    let (mut answers, mut payload, mut size_bytes, mut pacer) =
        (Answers::new(), Vec::new(), 0, replicas.shard.io.pacer());
    let limits =
        ReadLimits { max_bytes: PARTITION_BYTES, max_pinned_bytes: MESSAGE_BYTES, ..ReadLimits::STEP };
    let deadline = replicas.shard.io.now() + MESSAGE_TIME;
    for position in positions {
        if size_bytes >= MESSAGE_BYTES || !answers.is_empty() && replicas.shard.io.now() >= deadline {
            let _ = again.unbounded_send(position);
            continue;
        }
        let (news, chunks) = match replicas.partition(position.key) {
            Ok(partition) => partition.news_for(follower, &position, limits).await,
            Err(_) => (ReplicaFetchResponse::NotLeading, Vec::new()),
        };
        size_bytes += chunks.iter().map(Bytes::len).sum::<usize>();
        answers.push((position, news));
        payload.extend(chunks);
        pacer.pace().await;
    }
    (answers, payload)
}
