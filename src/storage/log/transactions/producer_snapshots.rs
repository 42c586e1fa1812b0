//! Producer state on disk: Kafka's `.snapshot` files, each named for the offset that it reaches.

use crate::protocol::record::TransactionMarker;
use crate::protocol::types::Offset;
use crate::runtime::io::{Access, FileError};
use crate::storage::log::file_names::FileKind;
use crate::storage::log::{Log, LogError};
use crate::storage::producer_state::{ProducerStateTable, SnapshotDecoder, SnapshotEncoder};

/// A snapshot up to this size is cheap, so it is neither written less often nor pruned harder.
pub(in crate::storage) const SMALL_SNAPSHOT_BYTES: u64 = 1 << 20;

impl Log {
    /// The write is not atomic: a snapshot has a checksum, and is used only once a checkpoint reaches it.
    pub(in crate::storage) async fn write_snapshot(
        &self,
        offset: Offset,
        producers: ProducerStateTable,
    ) -> Result<(), LogError> {
        if self.has_irreplaceable_snapshot_at(offset) {
            return Ok(());
        }
        if let Err(error) = self.write_pieces(offset, producers).await {
            if error.is_resource_exhausted() {
                self.remove_snapshots(&[offset]).await?;
            }
            return Err(error.into());
        }
        let snapshots = &mut self.state.borrow_mut().snapshots;
        if let Err(index) = snapshots.binary_search(&offset) {
            snapshots.insert(index, offset);
        }
        Ok(())
    }

    /// For an eviction. A truncation or a new replica needs this state, and the batches that give it are about to go.
    pub(in crate::storage) async fn snapshot_producers_at(&self, offset: Offset) -> Result<(), LogError> {
        let io = &self.manager.io;
        // A crash may have left one that is torn, or not synced.
        if self.state.borrow().snapshots.contains(&offset) && self.load_snapshot(offset).await?.is_some() {
            io.open(&FileKind::Snapshot.path(&self.dir, offset), Access::Buffered).await?.sync().await?;
        } else {
            self.write_snapshot(offset, self.producers_at(offset).await?).await?;
        }
        Ok(io.sync_dir(&self.dir).await?)
    }

    /// It stands for the batches that have gone to the bucket, so it is neither overwritten nor pruned.
    fn has_irreplaceable_snapshot_at(&self, offset: Offset) -> bool {
        let state = self.state.borrow();
        state.checkpoint.has_history()
            && offset == state.checkpoint.start
            && state.snapshots.contains(&offset)
    }

    async fn write_pieces(&self, offset: Offset, producers: ProducerStateTable) -> Result<(), FileError> {
        let file =
            self.manager.io.create(&FileKind::Snapshot.path(&self.dir, offset), Access::Buffered).await?;
        let mut encoder = SnapshotEncoder::new(producers);
        let mut end = encoder.first_piece_bytes();
        while let Some(piece) = encoder.next_piece() {
            let position = end;
            end += piece.len() as u64;
            file.write_at(position, piece.into()).await?;
        }
        file.write_at(0, encoder.first_piece().into()).await?;
        file.set_len(end).await?;
        file.sync().await
    }

    /// Keeps the newest two snapshots and each segment's last, so that a rebuild reads little. If snapshots
    /// are larger than segments, it keeps only the newest two and the oldest.
    pub(in crate::storage) async fn prune_snapshots(&self) -> Result<(), LogError> {
        let surplus: Vec<Offset> = {
            let state = self.state.borrow();
            let start = state.segments[0].base;
            let are_large =
                state.producers.snapshot_bytes() > self.config.get().segment_bytes.max(SMALL_SNAPSHOT_BYTES);
            let oldest = state.snapshots.iter().find(|&&offset| offset >= start);
            let is_surplus = |three: &&[Offset]| match are_large {
                _ if self.has_irreplaceable_snapshot_at(three[0]) => false,
                true => Some(&three[0]) != oldest,
                false => {
                    three[0] < start
                        || state.segment_list_index(three[0]) == state.segment_list_index(three[1])
                }
            };
            state.snapshots.windows(3).filter(is_surplus).map(|three| three[0]).collect()
        };
        self.remove_snapshots(&surplus).await
    }

    /// Such snapshots describe truncated records, whose offsets will be used again.
    pub(in crate::storage) async fn remove_snapshots_after(&self, end: Offset) -> Result<(), LogError> {
        self.discard_snapshots(|offset| offset > end).await
    }

    /// Durably removes the snapshots at the offsets for which `is_wrong` holds.
    pub(in crate::storage) async fn discard_snapshots(
        &self,
        is_wrong: impl Fn(Offset) -> bool,
    ) -> Result<(), LogError> {
        let wrong: Vec<_> =
            self.state.borrow().snapshots.iter().copied().filter(|&it| is_wrong(it)).collect();
        self.remove_snapshots(&wrong).await?;
        if !wrong.is_empty() {
            self.manager.io.sync_dir(&self.dir).await?;
        }
        Ok(())
    }

    async fn remove_snapshots(&self, offsets: &[Offset]) -> Result<(), LogError> {
        for &offset in offsets {
            self.manager.io.remove(&FileKind::Snapshot.path(&self.dir, offset)).await?;
            self.state.borrow_mut().snapshots.retain(|&kept| kept != offset);
        }
        Ok(())
    }

    /// `None` if the file is missing, damaged or of another version.
    async fn load_snapshot(&self, offset: Offset) -> Result<Option<ProducerStateTable>, LogError> {
        let (io, path) = (&self.manager.io, FileKind::Snapshot.path(&self.dir, offset));
        let file = match io.open(&path, Access::ReadOnly).await {
            Err(error) if error.is_not_found() => return Ok(None),
            other => other?,
        };
        let mut decoder = SnapshotDecoder::new(self.manager.uptime_ms());
        let decoded = loop {
            let (position, wanted_bytes) = decoder.wanted();
            let piece = file.read_at(position, wanted_bytes).await?;
            match decoder.take(&piece) {
                Ok(()) if piece.len() == wanted_bytes => {}
                taken => break taken.and_then(|()| decoder.finish()),
            }
        };
        Ok(decoded.inspect_err(|error| tracing::warn!("ignoring {}: {error}", path.display())).ok())
    }

    /// Rebuilds the producer state at `offset` from the nearest valid snapshot and the batches after it.
    pub(in crate::storage) async fn producers_at(
        &self,
        offset: Offset,
    ) -> Result<ProducerStateTable, LogError> {
        let (first, snapshots) = {
            let state = self.state.borrow();
            // Earlier segments are being deleted, and a power cut may have left only some of them.
            let first =
                state.segment_list_index(state.checkpoint.start.min(state.checkpoint.recovery_point.base));
            (state.segments[first].base, state.snapshots.clone())
        };
        let (mut producers, mut from) = (ProducerStateTable::default(), first);
        // A snapshot from before the first segment would miss the deleted batches in between.
        for reach in snapshots.into_iter().rev().filter(|reach| (first..=offset).contains(reach)) {
            if let Some(loaded) = self.load_snapshot(reach).await? {
                (producers, from) = (loaded, reach);
                break;
            }
        }
        if from < offset {
            let now_ms = self.manager.uptime_ms();
            self.replay_range(from..offset, |header, batch| {
                producers.record(header, TransactionMarker::parse(header, batch), now_ms);
            })
            .await?;
            // A new snapshot saves the next start this work.
            self.add_checkpoint_backlog(0);
        }
        Ok(producers)
    }
}
