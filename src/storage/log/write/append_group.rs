//! Small appends to many logs, stored by one write to the write-ahead log and without a task for each.
//!
//! An append is *staged* if it needs nothing but that write: no roll, no preallocation and no lock that is taken.
//! Its log is then locked until the append is finished. Any other append goes through [`Log::append`].

use std::rc::Rc;

use bytes::Bytes;

use super::append::{AppendPlan, AppendResult, MAX_GROUP_BATCHES};
use crate::config::Durability;
use crate::protocol::record::VerifiedBatch;
use crate::protocol::types::LeaderEpoch;
use crate::runtime::io::Permit;
use crate::storage::log::Log;
use crate::storage::log::segment::scanner::offset_limit_of;
use crate::storage::log::wal::{NewEntry, Wal, WalAppendResult};

pub struct AppendGroup {
    wal: Rc<Wal>,
    entries: Vec<NewEntry>,
    size_bytes: usize,
    must_be_durable: bool,
}

pub struct WrittenGroup(WalAppendResult);

pub struct StagedAppend {
    plan: AppendPlan,
    /// Where its entry ends among those of the group. `None` if the plan stores nothing, such as when all its
    /// batches are duplicates.
    entry_end: Option<usize>,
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
        self.0.iter_mut().filter_map(Option::take).for_each(|written| written.pin.release());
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
        let first = batches.first()?.header();
        if self.check_appendable(epoch).is_err() || !self.fits_active_segment(first, self.end_offset(), 0) {
            return None;
        }
        self.stage_plan(group, batches, || self.plan(batches, epoch, may_start))
    }

    /// Like [`Self::stage`], for all the batches that [`Self::append_as_follower`] would store.
    pub fn stage_as_follower(&self, group: &mut AppendGroup, bytes: &Bytes) -> Option<StagedAppend> {
        // First, or a large append would have its checksums verified twice.
        if !group.wal.accepts(bytes.len() as u64) || self.health().is_err() {
            return None;
        }
        let copies = self.check_leader_batches(bytes.clone()).ok().filter(|it| !self.has_new_gaps(it))?;
        let plan = self.plan_leader_batches(&copies.batches);
        let first = plan.batches.first()?.header();
        if plan.batches.len() < copies.batches.len()
            || !self.fits_active_segment(first, first.base_offset, 0)
            || first.next_offset() > offset_limit_of(self.active().base)
        {
            return None;
        }
        self.stage_plan(group, &copies.batches, || plan)
    }

    /// Takes the steps of [`Self::write`] that need no waiting. The plan holds no batches but some of `batches`.
    fn stage_plan(
        &self,
        group: &mut AppendGroup,
        batches: &[VerifiedBatch],
        plan: impl FnOnce() -> AppendPlan,
    ) -> Option<StagedAppend> {
        let max_bytes = batches.iter().map(|batch| batch.size_bytes() as u64).sum();
        let must_be_durable = self.config.get().durability == Durability::Fsync;
        let link = self.wal_link.get().filter(|link| Rc::ptr_eq(&link.wal, &group.wal))?;
        let is_ready = self.state.borrow().is_previous_run_synced
            && self.may_buffer(link, max_bytes, must_be_durable)
            && self.has_synced_allocation(max_bytes)
            && self.is_newer_than_stale(batches.iter().map(VerifiedBatch::header))
            && self.manager.io.is_space_reserve_complete();
        let append_lock = self.append_lock.try_acquire(1).filter(|_| is_ready)?;
        let plan = plan();
        let entry = (!plan.batches.is_empty()).then(|| self.wal_entry(link, &plan));
        let entry_end = entry.as_ref().map(|entry| group.size_bytes + entry.size_bytes());
        if let Some(entry) = entry {
            group.size_bytes += entry.size_bytes();
            group.must_be_durable |= must_be_durable;
            group.entries.push(entry);
        }
        let in_flight = self.manager.read_throttle.note_append(plan.size_bytes as usize);
        Some(StagedAppend {
            plan,
            entry_end,
            must_be_durable,
            _append_lock: append_lock,
            _in_flight: in_flight,
        })
    }

    /// Returns a result for each batch of a leader's staged prefix. `None` means that the write-ahead log had no
    /// space: nothing was stored, and the caller appends the batches again.
    pub fn finish_staged(&self, staged: StagedAppend, group: &WrittenGroup) -> Option<Vec<AppendResult>> {
        let StagedAppend { plan, entry_end, must_be_durable, .. } = staged;
        match (entry_end, &group.0) {
            (None, _) => {}
            (Some(_), Ok(None)) => return None,
            (Some(end), Ok(Some(written))) => self.buffer_appended(&plan, written, end, must_be_durable),
            // After any error, even a full disk, the entry may be on the disk.
            (Some(_), Err(error)) => {
                return Some(vec![Err(self.go_offline(error.clone().into())); plan.results.len()]);
            }
        }
        self.report_disk_space(None);
        Some(plan.results)
    }
}
