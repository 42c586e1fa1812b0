//! Monitors the data directory's disk, so that a node that cannot write hands its partitions over.
//!
//! A small durable write each second detects a disk that hangs or fails, even on an idle node. Free space is
//! probed only after a log has run out of space, and from then on until space is free again.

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
/// Well above the stalls of a busy disk. It counts periods instead of time, so that a pause of the whole
/// process counts as only one.
const HUNG_AFTER_PERIODS: u32 = 5;
/// The time between attempts to transfer Raft leadership. The controller decides nothing during an attempt.
const TRANSFER_LEADERSHIP_EVERY: Duration = Duration::from_secs(3);
/// The free space that a full disk needs to count as healthy again. It is twice the largest usual append, so
/// that the node's next write does not fill the disk again.
const MIN_FREE_BYTES: usize = 4 << 20;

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
pub(super) struct DiskHealth {
    fault: Cell<Option<DiskFault>>,
    may_be_full: Cell<bool>,
    pub changed: Signal,
}

impl ControlPlane {
    pub fn disk_fault(&self) -> Option<DiskFault> {
        #[cfg(test)]
        if self.shard.planted_bug == Some(crate::protocol::types::PlantedBug::IgnoreDiskFault) {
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
            // A log keeps reporting a full disk until its next write. After a probe has found free space,
            // further reports therefore wait for the next period.
            let is_urgent = || self.disk.may_be_full.get() && self.disk.fault.get().is_none() && !was_cleared;
            self.io.timeout(PROBE_EVERY, self.disk.changed.until(is_urgent)).await;
            let check_space = self.disk.may_be_full.take() || self.disk.fault.get() == Some(DiskFault::Full);
            let (started, probed) = (self.io.now(), self.probe(&mut file, check_space).await);
            if self.io.now() - started >= PROBE_EVERY * HUNG_AFTER_PERIODS && probed.is_ok() {
                // Only a write that finishes in time shows that a hung disk is healthy again.
                continue;
            }
            was_cleared = check_space && probed.is_ok();
            let fault_of = |error: FileError| {
                if error.is_resource_exhausted() { DiskFault::Full } else { DiskFault::Failing }
            };
            self.set_disk_fault(probed.err().map(fault_of));
        }
    }

    /// A controller with a full disk cannot create topics, so it transfers Raft leadership to a healthy
    /// voter.
    pub(super) async fn transfer_leadership_while_degraded(self: Rc<Self>) {
        let is_due = || {
            let image = self.quorum.image();
            let state_of = |node| image.broker(node).map(|broker| broker.state);
            self.quorum.leading_term().is_some()
                && state_of(self.quorum.node_id()) == Some(BrokerState::Degraded)
                && image.voters().iter().any(|&voter| state_of(voter) == Some(BrokerState::Active))
        };
        loop {
            self.quorum.changed.until(is_due).await;
            self.quorum.transfer_leadership().await;
            self.io.sleep(TRANSFER_LEADERSHIP_EVERY).await;
        }
    }

    async fn probe(&self, probe_file: &mut Option<File>, check_space: bool) -> Result<(), FileError> {
        if check_space {
            let scratch = self.unlinked_file().await?;
            self.detect_hang(scratch.allocate(0, MIN_FREE_BYTES as u64)).await?;
            // Not every file system reserves what it is asked to.
            self.detect_hang(scratch.write_at(0, zeros(MIN_FREE_BYTES))).await?;
        }
        let file = match probe_file.take() {
            Some(file) => file,
            None => self.unlinked_file().await?,
        };
        self.detect_hang(file.write_durably_at(0, zeros(BLOCK_BYTES))).await?;
        *probe_file = Some(file);
        Ok(())
    }

    /// Creates a file and unlinks it. Its space is freed when it is closed, even by a crash.
    async fn unlinked_file(&self) -> Result<File, FileError> {
        let path = self.config.data_dir.join(PROBE_FILE);
        let file = self.detect_hang(self.io.create(&path, Access::Direct)).await?;
        self.detect_hang(self.io.remove(&path)).await.map(|()| file)
    }

    async fn detect_hang<T>(&self, operation: impl Future<Output = T>) -> T {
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
                "{dir}: {fault}. This node hands its partitions over and leaves their ISRs until the disk recovers"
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
