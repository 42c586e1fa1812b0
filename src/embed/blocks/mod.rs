//! A partition as a log of blocks with rising positions: the shard's side of `LogStorage`.
//!
//! Invariants:
//! - Each offset holds one block, and nothing else writes to the topic, so a seek is a binary search.
//! - Positions are checked against the log's last block under the partition's turn. Nothing trims that block.
//! - After a block that is not written, or a change of leader epoch, a writer takes no more until it resumes.

mod block;
mod reading;
mod writer;

use std::pin::pin;
use std::rc::Rc;

pub use block::{Block, Blocks, Encoded};
use futures::future::select;
pub use writer::{AppendError, Command, Progress};

use crate::config::{LOG_STORAGE, TopicKind};
use crate::protocol::types::{Error, ErrorCode, Offset, PartitionKey, ShardId};
use crate::replication::partition::{Partition, PartitionError};
use crate::runtime::io::mpsc;
use crate::shard::ReplicaManager;
use crate::shard::TopicRef;

/// Where this node keeps its replica. The methods that take a shard run on `owner`.
#[derive(Clone, Copy, Debug)]
pub struct Replica {
    pub owner: ShardId,
    key: PartitionKey,
}

impl Replica {
    /// On any shard.
    pub fn find(replicas: &ReplicaManager, topic: &str, index: i32) -> Result<Self, Error> {
        let route = replicas.shard.router.borrow().route(&TopicRef::Name(topic.to_owned().into()));
        let route = route.map_err(|code| Error::new(code, format!("topic {topic:?} does not exist")))?;
        if route.config.kind != TopicKind::LogStorage {
            let message = format!("topic {topic:?} was not created with {LOG_STORAGE}=true");
            return Err(Error::new(ErrorCode::InvalidTopicException, message));
        }
        match usize::try_from(index).ok().and_then(|index| route.owners.get(index)) {
            Some(&Some(owner)) => Ok(Self { owner, key: PartitionKey { topic: route.topic.id, index } }),
            Some(None) => Err(Error::new(
                ErrorCode::NotLeaderOrFollower,
                format!("node {} has no replica of partition {index} of {topic:?}", route.node),
            )),
            None => Err(Error::new(
                ErrorCode::UnknownTopicOrPartition,
                format!("topic {topic:?} has no partition {index}"),
            )),
        }
    }

    /// Looked up for each use, since a follower's may be replaced by a fresh copy.
    pub fn partition(self, replicas: &ReplicaManager) -> Result<Rc<Partition>, Error> {
        replicas.partition(self.key).map_err(|_| {
            Error::new(
                ErrorCode::UnknownTopicOrPartition,
                "the partition is not open yet, was deleted, or has left this node",
            )
        })
    }

    /// Tells `news` whenever the high watermark has moved from `seen`, until the replica is gone.
    pub async fn watch(
        self,
        replicas: &ReplicaManager,
        mut seen: Offset,
        mut news: mpsc::Sender<()>,
    ) -> Error {
        loop {
            let partition = match self.partition(replicas) {
                Ok(partition) => partition,
                Err(error) => return error,
            };
            if std::mem::replace(&mut seen, partition.high_watermark()) < seen {
                // If it is full, the news that waits there stands for this too.
                let _ = news.try_send(());
            }
            if replicas.shard.stopping.is_set() {
                return Error::stopped();
            }
            let changed = select(partition.changed.listen(), replicas.shard.reassigned.listen());
            select(changed, pin!(replicas.shard.stopping.wait())).await;
        }
    }
}

fn explain(error: impl Into<PartitionError>) -> Error {
    let error = error.into();
    Error::new(error.code(), error)
}
