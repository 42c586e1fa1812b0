//! Lets a restore point's upload finish before DeleteRecords.
//!
//! An application deletes what it has just consumed. A restore point with its earlier position needs those records.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use crate::protocol::types::Offset;
use crate::runtime::io::Signal;
use crate::storage::log::Log;

/// After this the deletion goes ahead, and the restore point is cut again.
const MAX_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct DeletionGate {
    holds: Cell<usize>,
    released: Signal,
    passed_count: Cell<u64>,
}

pub struct DeletionHold {
    log: Rc<Log>,
    passed_count: u64,
}

impl DeletionHold {
    pub fn is_broken(&self) -> bool {
        self.log.deletions.passed_count.get() != self.passed_count
    }
}

impl Drop for DeletionHold {
    fn drop(&mut self) {
        self.log.deletions.holds.update(|count| count - 1);
        self.log.deletions.released.raise();
    }
}

impl Log {
    pub fn hold_deletions(self: &Rc<Self>) -> DeletionHold {
        self.deletions.holds.update(|count| count + 1);
        DeletionHold { log: self.clone(), passed_count: self.deletions.passed_count.get() }
    }

    /// Call this before a client's deletion. On a full disk it does not wait, since writes are waiting for the space.
    pub async fn await_deletion_turn(&self, before: Offset) {
        let gate = &self.deletions;
        if before > self.start_offset() {
            let may_pass = || gate.holds.get() == 0 || self.is_out_of_space();
            self.manager.io.timeout(MAX_WAIT, gate.released.until(may_pass)).await;
            gate.passed_count.update(|count| count + 1);
        }
    }
}
