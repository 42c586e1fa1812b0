//! Implements `LogStorage` on a partition, with a writer and a commit watcher on the partition's shard, and a
//! thread that calls the listeners.

use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::thread;

use futures::channel::{mpsc, oneshot};
use futures::{StreamExt, future};

use super::listeners::{CommitListeners, InFlight, InFlightPermit, report_appends};
use super::reader::ReplicaHandle;
use super::{AppendListener, CommitListener, LogReader, LogStorage};
use crate::client::BorrowedRecord;
use crate::embed::blocks::{BlockReplica, EncodedBlock, WriterCommand};
use crate::embed::{Call, Handle};
use crate::protocol::types::{Error, ErrorCode, Offset};
use crate::runtime::blocking::block_on;
use crate::runtime::io::unless;
use crate::shard::ReplicaManager;

/// This node's replica of a partition, as a [`LogStorage`]. Clones share one writer, so their appends have a
/// single order.
///
/// Dropping it closes nothing: appends in flight finish, readers keep working, and commit listeners are still
/// called.
#[derive(Clone)]
pub struct PartitionStorage(Arc<Shared>);

struct Shared {
    replica_handle: ReplicaHandle,
    /// The lock gives both queues the same order. `in_flight_bytes` bounds their size.
    queues: Mutex<(mpsc::UnboundedSender<WriterCommand>, mpsc::UnboundedSender<InFlight>)>,
    in_flight_bytes: Arc<AtomicUsize>,
    commit_listeners: Arc<CommitListeners>,
}

impl Handle {
    /// Opens this node's replica of a topic that was created with
    /// [`NewTopic::log_storage`](crate::NewTopic::log_storage). Each call starts a thread for listeners.
    pub fn log_storage(&self, topic: impl Into<String>, partition: i32) -> Call<PartitionStorage> {
        let (topic, local_transport) = (topic.into(), self.local_transport.clone());
        Call::new(async move {
            let find = move |replicas: Rc<ReplicaManager>| {
                future::ready(BlockReplica::find(&replicas, &topic, partition))
            };
            let replica_handle =
                ReplicaHandle { replica: local_transport.with_replicas(find).await??, local_transport };
            let committed = replica_handle.on_owner(|replicas, replica| {
                future::ready(replica.partition(&replicas).map(|it| it.high_watermark()))
            });
            let committed = committed.await?;
            let ((commands, to_write), (appends, to_report)) = (mpsc::unbounded(), mpsc::unbounded());
            let commit_listeners = Arc::new(CommitListeners::new());
            let serving =
                serve(replica_handle.clone(), committed, to_write, to_report, commit_listeners.clone());
            let thread = thread::Builder::new().name("log-storage".to_owned());
            thread.spawn(|| block_on(serving)).map_err(|error| {
                Error::new(ErrorCode::BrokerNotAvailable, format!("cannot start a thread: {error}"))
            })?;
            let queues = Mutex::new((commands, appends));
            Ok(PartitionStorage(Arc::new(Shared {
                replica_handle,
                queues,
                in_flight_bytes: Arc::default(),
                commit_listeners,
            })))
        })
    }
}

/// Runs until no handle is left, every append has completed, and no commit listener can be called again.
async fn serve(
    replica_handle: ReplicaHandle,
    committed: Offset,
    commands: mpsc::UnboundedReceiver<WriterCommand>,
    appends: mpsc::UnboundedReceiver<InFlight>,
    listeners: Arc<CommitListeners>,
) {
    let ((commit_sender, mut commits), (keep_watching, stop_watching)) =
        (mpsc::channel(0), oneshot::channel::<()>());
    // Dropping `keep_watching` ends the watcher. That happens when the last handle is gone and no commit
    // listener remains.
    let mut keep_watching = Some(keep_watching);
    let writing = replica_handle.on_owner(|replicas, replica| async move {
        replica.write(&replicas, commands).await;
        Ok(())
    });
    let reporting = async {
        // If the broker stops, each append's outcome reports it.
        let _ = futures::join!(writing, report_appends(appends));
        keep_watching.take_if(|_| listeners.is_empty());
    };
    let watching = replica_handle.on_owner(move |replicas, replica| async move {
        unless(stop_watching, replica.watch(&replicas, committed, commit_sender)).await.map_or(Ok(()), Err)
    });
    let notifying = async {
        let notify = async {
            while commits.next().await.is_some() {
                listeners.notify();
            }
        };
        if let (Err(cause), ()) = futures::join!(watching, notify) {
            listeners.close(&cause);
        }
    };
    futures::join!(reporting, notifying);
}

impl PartitionStorage {
    fn send(&self, command: WriterCommand, append: Option<InFlight>) -> Result<(), Error> {
        let queues = self.0.queues.lock().expect("nothing under the lock panics");
        queues.0.unbounded_send(command).map_err(|_| Error::stopped())?;
        append.map_or(Ok(()), |append| queues.1.unbounded_send(append)).map_err(|_| Error::stopped())
    }
}

impl LogStorage for PartitionStorage {
    fn append(
        &self,
        lowest_position: u64,
        highest_position: u64,
        block: &[u8],
        listener: Box<dyn AppendListener>,
    ) -> Result<(), Error> {
        let permit = InFlightPermit::take(&self.0.in_flight_bytes, block.len())?;
        let now_ms = BorrowedRecord::now_ms();
        let (command, progress) =
            WriterCommand::append(EncodedBlock::new(lowest_position, highest_position, block, now_ms)?);
        self.send(command, Some(InFlight { progress, listener, permit }))
    }

    fn resume(&self) -> Call<Option<u64>> {
        let storage = self.clone();
        Call::new(async move {
            let (result_sender, result) = oneshot::channel();
            storage.send(WriterCommand::Resume(result_sender), None)?;
            result.await.map_err(|_| Error::stopped())?
        })
    }

    fn add_commit_listener(&self, listener: Arc<dyn CommitListener>) -> Result<(), Error> {
        self.0.commit_listeners.add(listener)
    }

    fn remove_commit_listener(&self, listener: &Arc<dyn CommitListener>) -> bool {
        self.0.commit_listeners.remove(listener)
    }

    fn new_reader(&self) -> LogReader {
        LogReader::new(self.0.replica_handle.clone())
    }
}
