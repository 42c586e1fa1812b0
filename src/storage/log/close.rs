//! Closes a log: cleanly at a shutdown, or without writing before its deletion.

use super::{Log, LogError};

impl Log {
    /// Closes the log cleanly, so that the next start has nothing to recover.
    pub async fn close(&self) -> Result<(), LogError> {
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        let _append_lock = self.append_lock.acquire(1).await;
        let closed = async {
            self.health()?;
            self.trim_and_sync_active_segment().await?;
            self.remove_spares(|_| true).await?;
            self.state.borrow_mut().is_closing = true;
            let checkpoint_backlog = self.state.borrow().checkpoint_backlog;
            if checkpoint_backlog.past_recovery_point_since.is_none() {
                let has_changed = checkpoint_backlog.past_durable_end_since.is_some()
                    || self.state.borrow().is_previous_run_synced;
                return if has_changed { self.checkpoint_durable_end().await } else { Ok(()) };
            }
            match self.advance_recovery_point().await {
                Err(error) if !error.is_fatal() => self.checkpoint_durable_end().await,
                other => other,
            }
        };
        let result = closed.await;
        self.release_resources();
        result
    }

    /// Closes the log without another write, for a directory that is about to be deleted.
    pub async fn abandon(&self) {
        self.state.borrow_mut().failure = Some(LogError::Closed);
        let _maintenance_lock = self.maintenance_lock.acquire(1).await;
        let _append_lock = self.append_lock.acquire(1).await;
        let _file_lock = self.file_lock.acquire(1).await;
        self.state.borrow_mut().write_buffer.release_pins(u64::MAX);
        self.release_resources();
    }

    fn release_resources(&self) {
        self.drop_buffered_runs(usize::MAX);
        let mut state = self.state.borrow_mut();
        state.failure = Some(LogError::Closed);
        state.reuse = Default::default();
        state.segments.iter().for_each(|segment| self.manager.retire(segment));
        self.manager.cache.borrow_mut().forget(self.id);
    }
}
