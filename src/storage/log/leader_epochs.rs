//! Which leader epoch wrote which offsets, and Kafka's `leader-epoch-checkpoint` file that holds it.

use std::mem::replace;

use super::file_names::LEADER_EPOCHS;
use super::{Log, LogError};
use crate::protocol::record::BatchHeader;
use crate::protocol::types::{LeaderEpoch, Offset};

/// Enough for about 500,000 leader elections.
const MAX_FILE_BYTES: usize = 16 << 20;

/// Each leader epoch with its first offset. Both increase.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct LeaderEpochCache {
    starts: Vec<(LeaderEpoch, Offset)>,
    /// Whether the file is up to date.
    is_stored: bool,
}

impl LeaderEpochCache {
    pub fn of(starts: Vec<(LeaderEpoch, Offset)>) -> Self {
        Self { starts, is_stored: false }
    }

    pub fn to_file(&self) -> String {
        format!("0\n{}\n{}", self.starts.len(), lines(&self.starts))
    }

    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.starts.last().map(|&(epoch, _)| epoch)
    }

    /// `previous_end` is where the previous batch ends. Compaction may have removed a new epoch's first
    /// records, so a gap belongs to the new epoch: the old epoch must not claim offsets that it never wrote.
    pub fn observe(&mut self, batch: &BatchHeader, previous_end: Offset) {
        if batch.leader_epoch.0 >= 0 && Some(batch.leader_epoch) > self.latest() {
            self.starts.push((batch.leader_epoch, previous_end));
            self.is_stored = false;
        }
    }

    pub fn truncate(&mut self, end: Offset) {
        let kept = self.before(end).len();
        self.is_stored &= kept == self.starts.len();
        self.starts.truncate(kept);
    }

    /// Kafka's format has no checksum, so the checkpoint keeps this one.
    pub fn crc_before(&self, end: Offset) -> u32 {
        crc32c::crc32c(lines(self.before(end)).as_bytes())
    }

    fn before(&self, end: Offset) -> &[(LeaderEpoch, Offset)] {
        &self.starts[..self.starts.partition_point(|&(_, start)| start < end)]
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let entry = |line: &str| {
            let (epoch, start) = line.split_once(' ')?;
            Some((LeaderEpoch(epoch.parse().ok()?), Offset(start.parse().ok()?)))
        };
        Some(Self { starts: text.lines().skip(2).map(entry).collect::<Option<_>>()?, is_stored: true })
    }
}

fn lines(starts: &[(LeaderEpoch, Offset)]) -> String {
    starts.iter().map(|(epoch, start)| format!("{epoch} {start}\n")).collect()
}

impl Log {
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.state.borrow().epochs.latest()
    }

    /// Each epoch that starts before `end`, with its first offset.
    pub fn epochs_before(&self, end: Offset) -> Vec<(LeaderEpoch, Offset)> {
        self.state.borrow().epochs.before(end).to_vec()
    }

    /// The epoch of the record at `offset`, or of the last one before it.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.borrow().epochs.before(Offset(offset.0.saturating_add(1))).last().map(|&(epoch, _)| epoch)
    }

    /// The greatest epoch up to `epoch` that wrote here, and the offset after its last record.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let state = self.state.borrow();
        let starts = &state.epochs.starts;
        let (earlier, later) = starts.split_at(starts.partition_point(|&(each, _)| each <= epoch));
        Some((earlier.last()?.0, later.first().map_or(state.end, |&(_, start)| start)))
    }

    /// The epochs that start before `end`, if the file exists and they have this checksum.
    pub(super) async fn load_epochs(
        &self,
        end: Offset,
        crc: u32,
    ) -> Result<Option<LeaderEpochCache>, LogError> {
        if crc == LeaderEpochCache::default().crc_before(end) {
            return Ok(Some(LeaderEpochCache::default()));
        }
        let bytes = self.manager.io.read_file(&self.dir.join(LEADER_EPOCHS), MAX_FILE_BYTES).await?;
        let mut epochs = bytes.and_then(|bytes| LeaderEpochCache::parse(str::from_utf8(&bytes).ok()?));
        epochs.iter_mut().for_each(|epochs| epochs.truncate(end));
        Ok(epochs.filter(|epochs| epochs.crc_before(end) == crc))
    }

    /// The caller holds `maintenance_lock`, and syncs the directory.
    pub(super) async fn write_epochs(&self) -> Result<(), LogError> {
        let epochs = self.state.borrow().epochs.clone();
        if epochs.is_stored {
            return Ok(());
        }
        let (io, path) = (&self.manager.io, self.dir.join(LEADER_EPOCHS));
        let draft = path.with_extension("new");
        io.write_file(&draft, epochs.to_file().into()).await?;
        io.rename(&draft, &path).await?;
        let now = &mut self.state.borrow_mut().epochs;
        now.is_stored = *now == epochs;
        Ok(())
    }

    pub(super) async fn rebuild_epochs(&self) -> Result<(), LogError> {
        tracing::warn!("rebuilding {}", self.dir.join(LEADER_EPOCHS).display());
        let (mut epochs, mut end) = (LeaderEpochCache::default(), self.state.borrow().segments[0].base);
        let observe =
            |batch: &BatchHeader, _: &[u8]| epochs.observe(batch, replace(&mut end, batch.next_offset()));
        self.replay_range(Offset(0)..self.end_offset(), observe).await?;
        self.state.borrow_mut().epochs = epochs;
        self.add_checkpoint_backlog(0);
        Ok(())
    }
}
