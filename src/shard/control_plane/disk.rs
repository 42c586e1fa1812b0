//! Watching the data directory's disk, so that a node that cannot write hands its partitions over.
//!
//! A small durable write each second shows a disk that hangs or fails, also on an idle node. Free space is
//! tried only after a log was refused some, and from then on until there is some again.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::ControlPlane;
use crate::cluster::metadata::BrokerState;
use crate::runtime::io::{Access, AlignedBuf, BLOCK_BYTES, File, FileError, Signal};

const PROBE_FILE: &str = ".probe";
const PROBE_EVERY: Duration = Duration::from_secs(1);
/// Well above the stalls of a busy disk, and counted in steps, so that a pause of the process is only one.
const HUNG_AFTER_PERIODS: u32 = 5;
/// The controller decides nothing during a try.
const HAND_OVER_EVERY: Duration = Duration::from_secs(3);
/// Twice the largest usual append, so that a node does not return only to fill up with its next write.
const ROOM_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DiskFault {
    #[error("the disk is full, or no file descriptor is left")]
    Full,
    #[error("the disk has not finished a write for {:?}", PROBE_EVERY * HUNG_AFTER_PERIODS)]
    Hung,
    #[error("the disk fails writes")]
    Failing,
}

#[derive(Default)]
pub(super) struct DiskWatch {
    fault: Cell<Option<DiskFault>>,
    may_be_full: Cell<bool>,
    pub changed: Signal,
}

impl ControlPlane {
    pub fn disk_fault(&self) -> Option<DiskFault> {
        #[cfg(test)]
        if self.shard.planted_bug == Some(crate::protocol::types::PlantedBug::IgnoreSickDisk) {
            return None;
        }
        self.disk.fault.get()
    }

    pub(super) fn suspect_full_disk(&self) {
        self.disk.may_be_full.set(true);
        self.disk.changed.raise();
    }

    pub(super) async fn watch_disk(self: Rc<Self>) {
        let (mut file, mut was_cleared) = (None, false);
        loop {
            // A log stays marked until its next write, so a suspicion that was just cleared waits its turn.
            let is_urgent = || self.disk.may_be_full.get() && self.disk.fault.get().is_none() && !was_cleared;
            self.io.timeout(PROBE_EVERY, self.disk.changed.until(is_urgent)).await;
            let wants_room = self.disk.may_be_full.take() || self.disk.fault.get() == Some(DiskFault::Full);
            let (started, probed) = (self.io.now(), self.probe(&mut file, wants_room).await);
            if self.io.now() - started >= PROBE_EVERY * HUNG_AFTER_PERIODS && probed.is_ok() {
                // Only a write that ends in time shows that a hung disk is sound again.
                continue;
            }
            was_cleared = wants_room && probed.is_ok();
            let fault_of =
                |error: FileError| if error.is_exhaustion() { DiskFault::Full } else { DiskFault::Failing };
            self.set_disk_fault(probed.err().map(fault_of));
        }
    }

    /// A controller on a full disk makes no topics, so it leaves its role to a healthy voter.
    pub(super) async fn hand_over_while_degraded(self: Rc<Self>) {
        let is_due = || {
            let image = self.quorum.image();
            let state_of = |node| image.broker(node).map(|broker| broker.state);
            self.quorum.leading_term().is_some()
                && state_of(self.quorum.node_id()) == Some(BrokerState::Degraded)
                && image.voters().iter().any(|&voter| state_of(voter) == Some(BrokerState::Active))
        };
        loop {
            self.quorum.changed.until(is_due).await;
            self.quorum.hand_over().await;
            self.io.sleep(HAND_OVER_EVERY).await;
        }
    }

    async fn probe(&self, kept: &mut Option<File>, wants_room: bool) -> Result<(), FileError> {
        if wants_room {
            let room = self.nameless_file().await?;
            self.watched(room.allocate(0, ROOM_BYTES as u64)).await?;
            // Not every file system reserves what it is asked to.
            self.watched(room.write_at(0, zeros(ROOM_BYTES))).await?;
        }
        let file = match kept.take() {
            Some(file) => file,
            None => self.nameless_file().await?,
        };
        self.watched(file.write_durably_at(0, zeros(BLOCK_BYTES))).await?;
        *kept = Some(file);
        Ok(())
    }

    /// Its space is freed when it is closed, also by a crash.
    async fn nameless_file(&self) -> Result<File, FileError> {
        let path = self.config.data_dir.join(PROBE_FILE);
        let file = self.watched(self.io.create(&path, Access::Direct)).await?;
        self.watched(self.io.remove(&path)).await.map(|()| file)
    }

    async fn watched<T>(&self, operation: impl Future<Output = T>) -> T {
        let mut operation = pin!(operation);
        for _ in 0..HUNG_AFTER_PERIODS {
            if let Some(outcome) = self.io.timeout(PROBE_EVERY, operation.as_mut()).await {
                return outcome;
            }
        }
        self.set_disk_fault(Some(DiskFault::Hung));
        operation.await
    }

    fn set_disk_fault(&self, fault: Option<DiskFault>) {
        if self.disk.fault.replace(fault) == fault {
            return;
        }
        let dir = self.config.data_dir.display();
        match fault {
            None => tracing::info!("the disk of {dir} takes writes again"),
            Some(fault) if !self.is_degraded() => tracing::error!("{dir}: {fault}"),
            Some(fault) => tracing::error!(
                "{dir}: {fault}. This node hands its partitions over and leaves the in-sync sets until that ends"
            ),
        }
        self.disk.changed.raise();
    }
}

fn zeros(size_bytes: usize) -> Bytes {
    let mut buffer = AlignedBuf::with_capacity(size_bytes);
    (0..size_bytes / BLOCK_BYTES).for_each(|_| buffer.extend_from_slice(&[0; BLOCK_BYTES]));
    buffer.freeze_padded()
}
