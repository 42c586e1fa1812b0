//! Flushes write buffers to their segments' files: when, and in which order. A flush does not sync.

use std::rc::Rc;

use super::append::AppendPlan;
use super::write_buffer::{FLUSH_THRESHOLD_BYTES, WalLink};
use crate::runtime::io::align_up;
use crate::storage::log::wal::Wal;
use crate::storage::log::wal::flush_queue::with_permit;
use crate::storage::log::{Log, LogError};

impl Log {
    /// Flushes this log if its buffer is large enough, and others if memory is short.
    pub(super) fn schedule_flushes(&self, link: &WalLink) {
        if self.state.borrow().write_buffer.weight_bytes() >= FLUSH_THRESHOLD_BYTES {
            link.log.upgrade().inspect(|log| log.start_flush());
        }
        self.flush_oldest_while_short_of_memory(&link.wal);
    }

    fn flush_oldest_while_short_of_memory(&self, wal: &Wal) {
        while self.manager.cache.borrow().excess_write_buffer_bytes() > wal.flush_queue.flushing_bytes.get() {
            let Some(oldest) = wal.flush_queue.logs.borrow_mut().pop_front() else { break };
            if let Some(log) = oldest.upgrade() {
                log.state.borrow_mut().write_buffer.is_queued = false;
                log.start_flush();
            }
        }
    }

    fn start_flush(self: &Rc<Self>) {
        let (write_buffer, log) = (&mut self.state.borrow_mut().write_buffer, self.clone());
        let Some(wal) = self.wal_link.get().map(|link| link.wal.clone()) else { return };
        if write_buffer.runs.is_empty() || std::mem::replace(&mut write_buffer.is_flushing, true) {
            return;
        }
        let weight_bytes = write_buffer.weight_bytes();
        wal.flush_queue.flushing_bytes.update(|bytes| bytes + weight_bytes);
        self.manager.io.spawn("write buffer flush", async move {
            // If the disk is full, the flush is retried, at the latest with the next checkpoint.
            match with_permit(&wal.flush_queue.flush_permits, || log.flush_write_buffer()).await {
                // Its turn in the queue may have come during this flush, which left out the latest appends.
                Ok(()) => log.state.borrow_mut().write_buffer.join_flush_queue(&wal, &Rc::downgrade(&log)),
                Err(error) => drop(log.offline_if_fatal(error)),
            }
            log.state.borrow_mut().write_buffer.is_flushing = false;
            wal.flush_queue.flushing_bytes.update(|bytes| bytes - weight_bytes);
            // A frame is freed only by the last log that has batches in it.
            log.flush_oldest_while_short_of_memory(&wal);
        });
    }

    /// Writes the write buffer to the active segment's file, without a sync.
    pub(in crate::storage) async fn flush_write_buffer(&self) -> Result<(), LogError> {
        if self.state.borrow().write_buffer.runs.is_empty() {
            return Ok(());
        }
        let _file_lock = self.file_lock.acquire(1).await;
        self.health()?;
        // A large append may have flushed the buffer meanwhile.
        let Some(first) = self.first_buffered_offset() else { return Ok(()) };
        let write = self.prepare_write(first, &AppendPlan::default()).await?;
        self.write_blocks(&write, false).await?;
        // A rollback may have left the file ending inside its last block.
        self.extend_allocated_bytes(align_up(write.run.end.position));
        self.finish_write(write);
        Ok(())
    }

    fn extend_allocated_bytes(&self, len: u64) {
        let mut state = self.state.borrow_mut();
        state.allocated_bytes = state.allocated_bytes.max(len);
    }
}
