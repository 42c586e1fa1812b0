//! Small appends to many logs, stored by one write to the write-ahead log and without a task for each.
//!
//! An append is *staged* if it needs nothing but that write: no roll, no preallocation and no lock that is taken.
//! Its log is then locked until the append is finished. Any other append goes through [`Log::append`].

use std::rc::Rc;

use bytes::Bytes;
use futures::FutureExt;

use super::append::{AppendPlan, AppendResult, MAX_GROUP_BATCHES};
use crate::config::Durability;
use crate::protocol::record::VerifiedBatch;
use crate::protocol::types::LeaderEpoch;
use crate::runtime::io::{FileError, Permit};
use crate::storage::log::Log;
use crate::storage::log::wal::{Wal, WalEntry, WalFilePin};

pub struct AppendGroup {
    wal: Rc<Wal>,
    entries: Vec<WalEntry>,
    size_bytes: usize,
    must_be_durable: bool,
}

/// `None` if nothing was stored.
pub struct WrittenGroup(Result<Option<WalFilePin>, FileError>);

pub struct StagedAppend {
    plan: AppendPlan,
    /// `None` if the plan stores nothing, such as when all its batches are duplicates.
    batches: Option<Bytes>,
    must_be_durable: bool,
    _append_lock: Permit,
    _in_flight: Permit,
}

impl AppendGroup {
    pub fn new(wal: &Rc<Wal>) -> Self {
        Self { wal: wal.clone(), entries: Vec::new(), size_bytes: 0, must_be_durable: false }
    }

    /// Whether one more append might not fit the frame.
    pub fn is_full(&self) -> bool {
        !self.entries.is_empty() && !self.wal.fits_one_more(self.size_bytes)
    }

    pub async fn write(self) -> WrittenGroup {
        if self.entries.is_empty() {
            return WrittenGroup(Ok(None));
        }
        WrittenGroup(self.wal.append(self.entries, self.must_be_durable).await)
    }
}

impl Drop for WrittenGroup {
    /// Each log has taken a pin of its own by now.
    fn drop(&mut self) {
        self.0.iter_mut().filter_map(Option::take).for_each(WalFilePin::release);
    }
}

impl Log {
    /// Adds a prefix of `batches` to `group`, as [`Self::append_checking_first_batches`] would store it. Returns
    /// `None`, and changes nothing, if that needs more than the group's write.
    pub fn stage(
        &self,
        group: &mut AppendGroup,
        batches: &[VerifiedBatch],
        epoch: LeaderEpoch,
        may_start: impl Fn(usize) -> bool,
    ) -> Option<StagedAppend> {
        let batches = &batches[..batches.len().min(MAX_GROUP_BATCHES)];
        let max_bytes = batches.iter().map(|batch| batch.size_bytes() as u64).sum();
        let must_be_durable = self.config.get().durability == Durability::Fsync;
        let link = self.wal_link.get().filter(|link| Rc::ptr_eq(&link.wal, &group.wal))?;
        let is_ready = self.check_appendable(epoch).is_ok()
            && self.state.borrow().is_previous_run_synced
            && self.fits_active_segment(batches.first()?.header(), self.end_offset(), 0)
            && self.may_buffer(link, max_bytes, must_be_durable)
            && self.has_synced_allocation(max_bytes)
            && self.is_newer_than_stale(batches.iter().map(VerifiedBatch::header))
            && self
                .manager
                .io
                .check_free_space(&self.dir)
                .now_or_never()
                .is_some_and(|checked| checked.is_ok());
        let append_lock = self.append_lock.try_acquire(1).filter(|_| is_ready)?;
        let plan = self.plan(batches, epoch, may_start);
        let entry = (!plan.batches.is_empty()).then(|| self.wal_entry(link, &plan));
        let batches = entry.as_ref().map(|entry| entry.batches.clone());
        if let Some(entry) = entry {
            group.size_bytes += entry.size_bytes();
            group.must_be_durable |= must_be_durable;
            group.entries.push(entry);
        }
        let in_flight = self.manager.read_throttle.note_append(plan.size_bytes as usize);
        Some(StagedAppend {
            plan,
            batches,
            must_be_durable,
            _append_lock: append_lock,
            _in_flight: in_flight,
        })
    }

    /// Returns a result for each batch of the staged prefix. `None` means that the write-ahead log had no space:
    /// nothing was stored, and the caller appends the batches again.
    pub fn finish_staged(&self, staged: StagedAppend, group: &WrittenGroup) -> Option<Vec<AppendResult>> {
        let StagedAppend { plan, batches, must_be_durable, .. } = staged;
        match (batches, &group.0) {
            (None, _) => {}
            (Some(_), Ok(None)) => return None,
            (Some(batches), Ok(Some(pin))) => {
                self.buffer_appended(&plan, batches, pin.another(), must_be_durable)
            }
            // After any error, even a full disk, the entry may be on the disk.
            (Some(_), Err(error)) => {
                return Some(vec![Err(self.go_offline(error.clone().into())); plan.results.len()]);
            }
        }
        self.report_disk_space(None);
        Some(plan.results)
    }
}
