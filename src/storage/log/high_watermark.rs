//! The high watermark: how far the log's records are committed. It is only stored here;
//! `advance_high_watermark` in `replication/partition/leader.rs` decides how far it moves.

use super::Log;
use crate::protocol::types::Offset;

impl Log {
    /// Records before this are on enough replicas. Retention and compaction touch no others.
    pub fn high_watermark(&self) -> Offset {
        self.state
            .borrow()
            .high_watermark
            .unwrap_or(Offset(i64::MAX))
            .clamp(self.local_start_offset(), self.end_offset())
    }

    /// Raises the high watermark to `offset`, or to the checkpoint's if that is higher. Until the first call,
    /// the high watermark is the log end offset.
    pub fn advance_high_watermark(&self, offset: Offset) {
        let (now, mut state) = (self.manager.io.now(), self.state.borrow_mut());
        let known = state.high_watermark.unwrap_or(state.checkpoint.high_watermark).min(state.end);
        let raised = known.max(offset.min(state.end));
        state.high_watermark = Some(raised);
        if raised > known {
            state.checkpoint_backlog.past_durable_end_since.get_or_insert(now);
        }
    }
}
