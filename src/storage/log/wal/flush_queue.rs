//! The queue of logs that share a write-ahead log and have write buffers to flush.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Weak;

use crate::runtime::io::Semaphore;
use crate::storage::log::Log;

/// How many of a shard's logs flush, and sync, at once. More would only delay the write-ahead log.
const MAX_CONCURRENT_FLUSHES: usize = 4;
const MAX_CONCURRENT_SYNCS: usize = 2;

/// The order in which a shard's logs flush their write buffers, and the limits on concurrent flushes and syncs.
pub struct FlushQueue {
    pub flush_permits: Semaphore,
    /// Separate from `flush_permits`: every log may be asked to sync at once, and memory would run out while
    /// flushes waited behind them.
    pub sync_permits: Semaphore,
    /// Logs that may have buffered batches, longest waiting first. No log is here twice.
    pub logs: RefCell<VecDeque<Weak<Log>>>,
    /// The memory of the batches that are being flushed.
    pub flushing_bytes: Cell<usize>,
}

/// Runs `task` under a permit. Every log may be waiting here, so the future is allocated only afterwards.
pub async fn with_permit<T>(permits: &Semaphore, task: impl AsyncFnOnce() -> T) -> T {
    let _permit = permits.acquire(1).await;
    Box::pin(task()).await
}

impl Default for FlushQueue {
    fn default() -> Self {
        Self {
            flush_permits: Semaphore::new(MAX_CONCURRENT_FLUSHES),
            sync_permits: Semaphore::new(MAX_CONCURRENT_SYNCS),
            logs: RefCell::default(),
            flushing_bytes: Cell::new(0),
        }
    }
}

impl FlushQueue {
    pub fn forget_closed(&self) {
        self.logs.borrow_mut().retain(|log| log.strong_count() > 0);
    }
}
