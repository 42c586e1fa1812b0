//! A partition as a log of blocks with increasing positions. This is the part of `LogStorage` that runs on a
//! shard.
//!
//! Invariants:
//! - Each offset holds one block, and nothing else writes to the topic, so a seek is a binary search.
//! - Positions are checked against the log's last block under the partition's write lock. That block is never
//!   trimmed.
//! - After a failed append or a change of leader epoch, a writer refuses appends until it is resumed.

mod block;
mod reading;
mod writer;

use std::pin::pin;
use std::rc::Rc;

pub use block::{Block, BlockBuffer, EncodedBlock};
use futures::future::select;
pub use writer::{AppendError, AppendProgress, WriterCommand};

use crate::config::{LOG_STORAGE, TopicKind};
use crate::protocol::types::{Error, ErrorCode, Offset, PartitionKey, ShardId};
use crate::replication::partition::{Partition, PartitionError};
use crate::runtime::io::mpsc;
use crate::shard::{ReplicaManager, TopicRef};

/// Locates this node's replica of a block topic's partition. Except for `find`, the methods must run on the
/// shard `owner`.
#[derive(Clone, Copy, Debug)]
pub struct BlockReplica {
    pub owner: ShardId,
    key: PartitionKey,
}

impl BlockReplica {
    /// Looks up the replica. This may run on any shard.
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

    /// Looked up on each use, since a follower's replica may be replaced by a fresh copy.
    pub fn partition(self, replicas: &ReplicaManager) -> Result<Rc<Partition>, Error> {
        replicas.partition(self.key).map_err(|_| {
            Error::new(
                ErrorCode::UnknownTopicOrPartition,
                "the partition is not open yet, was deleted, or has left this node",
            )
        })
    }

    /// Notifies `commits` whenever the high watermark advances past `seen`. Returns the cause when the
    /// replica is gone or the broker stops.
    pub async fn watch(
        self,
        replicas: &ReplicaManager,
        mut seen: Offset,
        mut commits: mpsc::Sender<()>,
    ) -> Error {
        loop {
            let partition = match self.partition(replicas) {
                Ok(partition) => partition,
                Err(error) => return error,
            };
            if std::mem::replace(&mut seen, partition.high_watermark()) < seen {
                // If the channel is full, the pending notification covers this commit too.
                let _ = commits.try_send(());
            }
            if replicas.shard.stopping.is_set() {
                return Error::stopped();
            }
            let changed = select(partition.changed.listen(), replicas.shard.roles_changed.listen());
            select(changed, pin!(replicas.shard.stopping.wait())).await;
        }
    }
}

fn to_public_error(error: impl Into<PartitionError>) -> Error {
    let error = error.into();
    Error::new(error.code(), error)
}
