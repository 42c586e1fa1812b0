//! A place among the committed blocks, and what was read beyond it.

use std::rc::Rc;
use std::sync::Arc;

use futures::lock::Mutex;

use crate::embed::Call;
use crate::embed::blocks::{Block, Blocks, Replica};
use crate::protocol::types::Error;
use crate::server::LocalTransport;
use crate::shard::ReplicaManager;
use crate::shard::Sharded;

/// The way to a replica from any thread.
#[derive(Clone)]
pub(super) struct Way {
    pub local_transport: LocalTransport,
    pub replica: Replica,
}

impl Way {
    pub async fn on_owner<T, F>(
        &self,
        work: impl FnOnce(Rc<ReplicaManager>, Replica) -> F + Send + 'static,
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

/// Reads the blocks that this node knows to be committed, in order. It holds up to 1 MiB of them, or one.
///
/// A call that fails or is dropped leaves the reader where it was.
pub struct LogReader {
    way: Way,
    /// `None` before the first call.
    place: Arc<Mutex<Option<Blocks>>>,
}

impl LogReader {
    pub(super) fn new(way: Way) -> Self {
        Self { way, place: Arc::default() }
    }

    /// Makes the block that holds `position` the next. Before the first block that is the first; between two,
    /// the earlier; past the last, the last. It reads log₂ n of the n blocks, rounded up.
    pub fn seek(&mut self, position: u64) -> Call<()> {
        let (way, place) = (self.way.clone(), self.place.clone());
        Call::new(async move {
            let mut place = place.lock().await;
            let seek = move |replicas: Rc<ReplicaManager>, replica: Replica| async move {
                replica.seek(&replicas, position).await
            };
            *place = Some(Blocks::none_at(way.on_owner(seek).await?));
            Ok(())
        })
    }

    /// `None` at the end, where a later call sees later commits. If the next block was trimmed away, this fails
    /// with `OFFSET_OUT_OF_RANGE` until a seek.
    pub fn next_block(&mut self) -> Call<Option<Block>> {
        let (way, place) = (self.way.clone(), self.place.clone());
        Call::new(async move {
            match &mut *place.lock().await {
                Some(blocks) if !blocks.is_empty() => blocks.take(),
                place => {
                    let from = place.as_ref().map(|blocks| blocks.offset);
                    let read = move |replicas: Rc<ReplicaManager>, replica: Replica| async move {
                        replica.read(&replicas, from).await
                    };
                    place.insert(way.on_owner(read).await?).take()
                }
            }
        })
    }
}
