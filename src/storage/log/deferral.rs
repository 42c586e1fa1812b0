//! Small appends that the shard's write-ahead log holds, until the active segment's file does.
//!
//! Such batches are *deferred*: acknowledged, read from memory, and counted in the segment's size. *Filing*
//! writes them to the segment, beside further appends. Until a sync has covered that, a [`Claim`] keeps their
//! write-ahead file from being written over. *Settling* files and syncs them early, because that file is wanted.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::rc::{Rc, Weak};

use bytes::Bytes;

use super::append::Plan;
use super::cache::{Cursor, Run};
use super::names::Kind;
use super::segment::Segment;
use super::wal::{Claim, Entry, Wal};
use super::{Log, LogError};
use crate::config::Durability;
use crate::protocol::types::Offset;
use crate::runtime::io::{Semaphore, align_up};

/// A write of this size costs little more than its bytes. With twice as much waiting, appends do the filing.
const FILING_BYTES: usize = 256 << 10;
/// What a deferred run takes beside its batches.
const RUN_BYTES: usize = 160;
/// How many of a shard's logs are filed, and settled, at once. More would only delay the write-ahead log.
const MAX_FILINGS: usize = 4;
const MAX_SETTLINGS: usize = 2;

/// Where a shard's logs wait to be filed.
pub struct FilingLine {
    filings: Semaphore,
    /// Apart, since every log may be asked to settle at once, and memory runs out while filings wait behind them.
    settlings: Semaphore,
    /// Logs that may have deferred batches, longest waiting first. None is here twice.
    logs: RefCell<VecDeque<Weak<Log>>>,
    /// The memory of those batches that are on their way to their segments.
    leaving_bytes: Cell<usize>,
}

impl Default for FilingLine {
    fn default() -> Self {
        Self {
            filings: Semaphore::new(MAX_FILINGS),
            settlings: Semaphore::new(MAX_SETTLINGS),
            logs: RefCell::default(),
            leaving_bytes: Cell::new(0),
        }
    }
}

impl FilingLine {
    pub fn forget_closed(&self) {
        self.logs.borrow_mut().retain(|log| log.strong_count() > 0);
    }
}

/// Every log may be waiting here, so a chore's future is made only once it has its turn.
async fn in_turn<T>(turns: &Semaphore, chore: impl AsyncFnOnce() -> T) -> T {
    let _turn = turns.acquire(1).await;
    Box::pin(chore()).await
}

/// What a log needs in order to defer.
pub struct WalLink {
    wal: Rc<Wal>,
    log: Weak<Log>,
    folder: Bytes,
}

#[derive(Default)]
pub struct Deferred {
    /// They end where the log does.
    pub runs: VecDeque<Run>,
    size_bytes: usize,
    /// How many runs were ever filed.
    pub filed_count: u64,
    /// One for each write-ahead file, with the number that `filed_count` has once its last run there is filed.
    claims: VecDeque<(Claim, u64)>,
    is_in_line: bool,
    is_filing: bool,
}

impl Deferred {
    fn weight_bytes(&self) -> usize {
        self.size_bytes + self.runs.len() * RUN_BYTES
    }

    /// Gives up the claims for the first `count` runs.
    pub fn release_claims(&mut self, count: u64) {
        while let Some((claim, _)) = self.claims.pop_front_if(|(_, last)| *last <= count) {
            claim.release();
        }
    }
}

impl Log {
    /// From now on, small appends go by way of `wal`, whose directory must hold this log's folder.
    pub fn write_ahead_to(self: &Rc<Self>, wal: &Rc<Wal>) {
        let folder = Bytes::copy_from_slice(self.dir.file_name().unwrap_or_default().as_bytes());
        self.link.get_or_init(|| WalLink { wal: wal.clone(), log: Rc::downgrade(self), folder });
    }

    /// Stores `plan` in the write-ahead log, if that takes it. The caller holds `writing`.
    pub(super) async fn defer(&self, plan: &Plan) -> Result<bool, LogError> {
        let must_be_durable = self.config.get().durability == Durability::Fsync;
        let Some(link) = self.link.get().filter(|link| self.may_defer(link, plan, must_be_durable)) else {
            return Ok(false);
        };
        let (segment, first) = (self.active(), self.end_offset());
        let (position, next) = (segment.size_bytes(), plan.next_offset().unwrap_or(first));
        if self.state.borrow().synced_allocation_bytes < align_up(position + plan.size_bytes) {
            Box::pin(self.secure_room(&segment, align_up(position + plan.size_bytes))).await?;
        }
        let mut batches = Vec::with_capacity(plan.size_bytes as usize);
        plan.copy_to(|piece| batches.extend_from_slice(piece));
        let (batches, stamp) = (Bytes::from(batches), self.state.borrow().checkpoint.wal_stamp);
        let entry = Entry {
            folder: link.folder.clone(),
            stamp,
            segment: segment.base,
            position,
            next,
            batches: batches.clone(),
        };
        // Even for want of room, an error here means that the entry may be on the disk.
        let appended = link.wal.append(entry, must_be_durable).await;
        let Some(claim) = appended.map_err(|error| self.go_offline(error.into()))? else { return Ok(false) };
        self.publish(&segment, plan, must_be_durable);
        let end = Cursor { segment: segment.id, position: segment.size_bytes() };
        let since = self.store.io.now();
        self.keep(
            link,
            claim,
            Run { first, next, buffer: batches, batches_at: 0, slack_bytes: 0, end, was_read: false, since },
        );
        self.schedule_filing(link);
        Ok(true)
    }

    fn may_defer(&self, link: &WalLink, plan: &Plan, must_be_durable: bool) -> bool {
        let state = self.state.borrow();
        link.wal.takes(plan.size_bytes)
            && state.checkpoint.wal_stamp != 0
            // A durable batch is worth nothing behind one that a power cut may take.
            && !(must_be_durable && state.has_volatile_batches)
            && state.deferred.weight_bytes() < 2 * FILING_BYTES
            && self.store.cache.borrow().can_lend(plan.size_bytes as usize + RUN_BYTES)
    }

    /// So that neither filing nor a replay needs free space.
    async fn secure_room(&self, segment: &Segment, needed_bytes: u64) -> Result<(), LogError> {
        let file = self.store.file(&self.dir, segment, Kind::Log).await?;
        if let Err(error) = self.allocate(&file, needed_bytes).await {
            let _filing = self.filing.acquire(1).await;
            self.roll_back(&file, segment.size_bytes(), &error).await;
            return Err(error.into());
        }
        file.sync().await?;
        let mut state = self.state.borrow_mut();
        state.synced_allocation_bytes = state.allocated_bytes;
        Ok(())
    }

    /// Holds `run` in memory, and `claim` until the run is filed and synced.
    fn keep(&self, link: &WalLink, claim: Claim, run: Run) {
        let deferred = &mut self.state.borrow_mut().deferred;
        self.store.cache.borrow_mut().lend(run.buffer.len() + RUN_BYTES);
        deferred.size_bytes += run.buffer.len();
        deferred.runs.push_back(run);
        match deferred.claims.pop_back_if(|(held, _)| held.file_id() == claim.file_id()) {
            Some((held, _)) => held.release(),
            None => claim.sign(link.log.clone()),
        }
        deferred.claims.push_back((claim, deferred.filed_count + deferred.runs.len() as u64));
        if !std::mem::replace(&mut deferred.is_in_line, true) {
            link.wal.line.logs.borrow_mut().push_back(link.log.clone());
        }
    }

    /// Files this log if it has enough for a write, and, while memory is short, those that have waited longest.
    fn schedule_filing(&self, link: &WalLink) {
        if self.state.borrow().deferred.weight_bytes() >= FILING_BYTES {
            link.log.upgrade().inspect(|log| log.start_filing());
        }
        while self.store.cache.borrow().overlent_bytes() > link.wal.line.leaving_bytes.get() {
            let Some(oldest) = link.wal.line.logs.borrow_mut().pop_front() else { break };
            if let Some(log) = oldest.upgrade() {
                log.state.borrow_mut().deferred.is_in_line = false;
                log.start_filing();
            }
        }
    }

    fn start_filing(self: &Rc<Self>) {
        let (deferred, log) = (&mut self.state.borrow_mut().deferred, self.clone());
        let Some(wal) = self.link.get().map(|link| link.wal.clone()) else { return };
        if deferred.runs.is_empty() || std::mem::replace(&mut deferred.is_filing, true) {
            return;
        }
        let weight_bytes = deferred.weight_bytes();
        wal.line.leaving_bytes.update(|bytes| bytes + weight_bytes);
        self.store.io.spawn("filing", async move {
            // For want of room it is tried again, at the latest with the next checkpoint.
            drop(in_turn(&wal.line.filings, || log.file_deferred()).await.map_err(|error| log.judge(error)));
            log.state.borrow_mut().deferred.is_filing = false;
            wal.line.leaving_bytes.update(|bytes| bytes - weight_bytes);
        });
    }

    /// Sets about giving up its claim on a write-ahead file.
    pub(super) fn start_settling(self: &Rc<Self>, file_id: u64) {
        let (log, Some(wal)) = (self.clone(), self.link.get().map(|link| link.wal.clone())) else { return };
        self.store.io.spawn("settling", async move {
            drop(
                in_turn(&wal.line.settlings, || log.settle(file_id)).await.map_err(|error| log.judge(error)),
            );
        });
    }

    async fn settle(&self, file_id: u64) -> Result<(), LogError> {
        self.health()?;
        let is_filed = {
            let deferred = &self.state.borrow().deferred;
            let claim = deferred.claims.iter().find(|(claim, _)| claim.file_id() == file_id);
            claim.map(|(_, last)| *last <= deferred.filed_count)
        };
        match is_filed {
            None => Ok(()),
            Some(true) => self.sync_filed().await,
            Some(false) => self.sync_active().await,
        }
    }

    /// Writes all that is deferred now to the active file, without a sync.
    pub(super) async fn file_deferred(&self) -> Result<(), LogError> {
        if self.state.borrow().deferred.runs.is_empty() {
            return Ok(());
        }
        let _filing = self.filing.acquire(1).await;
        self.health()?;
        // An append may have taken them along meanwhile.
        let Some(first) = self.first_deferred() else { return Ok(()) };
        let write = self.prepare_write(first, &Plan::default()).await?;
        self.write_blocks(&write, false).await?;
        // A roll-back may have left the file ending inside its last block.
        self.note_length(align_up(write.run.end.position));
        self.finish_write(write);
        Ok(())
    }

    pub(super) fn first_deferred(&self) -> Option<Offset> {
        self.state.borrow().deferred.runs.front().map(|run| run.first)
    }

    fn note_length(&self, len: u64) {
        let mut state = self.state.borrow_mut();
        state.allocated_bytes = state.allocated_bytes.max(len);
    }

    /// Forgets the first `count` runs, which the file has now. A log out of service has forgotten them already.
    pub(super) fn note_filed(&self, count: usize) {
        if self.health().is_ok() {
            self.state.borrow_mut().deferred.filed_count += count as u64;
            self.forget_deferred(count);
        }
    }

    pub(super) fn forget_deferred(&self, count: usize) {
        let deferred = &mut self.state.borrow_mut().deferred;
        let count = count.min(deferred.runs.len());
        let size_bytes: usize = deferred.runs.drain(..count).map(|run| run.buffer.len()).sum();
        deferred.size_bytes -= size_bytes;
        self.store.cache.borrow_mut().take_back(size_bytes + count * RUN_BYTES);
        // An idle partition holds no buffer.
        if deferred.runs.is_empty() {
            deferred.runs.shrink_to_fit();
        }
    }

    /// How much of the segment its file holds.
    pub(super) fn filed_bytes(&self, segment: &Segment) -> u64 {
        let state = self.state.borrow();
        let is_active = state.active().id == segment.id;
        segment.size_bytes() - if is_active { state.deferred.size_bytes as u64 } else { 0 }
    }

    /// The deferred run that holds `offset`.
    pub(super) fn deferred_run_at(&self, offset: Offset) -> Option<Run> {
        let runs = &self.state.borrow().deferred.runs;
        runs.get(runs.partition_point(|run| run.next <= offset)).filter(|run| run.first <= offset).cloned()
    }

    /// The deferred run that starts at `cursor`.
    pub(super) fn deferred_run_from(&self, cursor: Cursor) -> Option<Run> {
        let runs = &self.state.borrow().deferred.runs;
        let run = runs.get(runs.partition_point(|run| run.end.position <= cursor.position))?;
        (run.end == Cursor { position: cursor.position + run.buffer.len() as u64, ..cursor })
            .then(|| run.clone())
    }
}
