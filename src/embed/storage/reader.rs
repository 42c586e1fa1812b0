//! [`LogReader`]: a cursor over the committed blocks, with a read-ahead buffer.

use std::rc::Rc;
use std::sync::Arc;

use futures::lock::Mutex;

use crate::embed::Call;
use crate::embed::blocks::{Block, BlockBuffer, BlockReplica};
use crate::protocol::types::Error;
use crate::server::LocalTransport;
use crate::shard::{ReplicaManager, Sharded};

/// Runs work on a replica's shard, from any thread.
#[derive(Clone)]
pub(super) struct ReplicaHandle {
    pub local_transport: LocalTransport,
    pub replica: BlockReplica,
}

impl ReplicaHandle {
    pub async fn on_owner<T, F>(
        &self,
        work: impl FnOnce(Rc<ReplicaManager>, BlockReplica) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + 'static,
    {
        let replica = self.replica;
        let ask = move |replicas: Rc<ReplicaManager>| async move {
            replicas.ask(replica.owner, move |owner| work(owner, replica)).await
        };
        self.local_transport.with_replicas(ask).await?.map_err(|_| Error::stopped())?
    }
}

/// Reads, in order, the blocks that this node knows to be committed. It buffers up to 1 MiB of blocks, or a
/// single larger block.
///
/// A call that fails or is dropped leaves the reader where it was.
pub struct LogReader {
    replica_handle: ReplicaHandle,
    /// `None` before the first call.
    cursor: Arc<Mutex<Option<BlockBuffer>>>,
}

impl LogReader {
    pub(super) fn new(replica_handle: ReplicaHandle) -> Self {
        Self { replica_handle, cursor: Arc::default() }
    }

    /// Moves the reader to the block that holds `position`. If no block holds it, moves to the nearest
    /// earlier block, or to the first block if there is no earlier one. A seek among n blocks reads log₂ n of
    /// them, rounded up.
    pub fn seek(&mut self, position: u64) -> Call<()> {
        let (replica_handle, cursor) = (self.replica_handle.clone(), self.cursor.clone());
        Call::new(async move {
            let mut cursor = cursor.lock().await;
            let seek = move |replicas: Rc<ReplicaManager>, replica: BlockReplica| async move {
                replica.seek(&replicas, position).await
            };
            *cursor = Some(BlockBuffer::none_at(replica_handle.on_owner(seek).await?));
            Ok(())
        })
    }

    /// Returns the next block, or `None` at the end of the log. A later call sees later commits. If the next
    /// block has been trimmed, this fails with `OFFSET_OUT_OF_RANGE` until the next seek.
    pub fn next_block(&mut self) -> Call<Option<Block>> {
        let (replica_handle, cursor) = (self.replica_handle.clone(), self.cursor.clone());
        Call::new(async move {
            match &mut *cursor.lock().await {
                Some(blocks) if !blocks.is_empty() => blocks.take(),
                cursor => {
                    let from = cursor.as_ref().map(|blocks| blocks.offset);
                    let read = move |replicas: Rc<ReplicaManager>, replica: BlockReplica| async move {
                        replica.read(&replicas, from).await
                    };
                    cursor.insert(replica_handle.on_owner(read).await?).take()
                }
            }
        })
    }
}
