//! Logs that begin in the middle: those of a new replica, and those that a restore creates.

use std::path::Path;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::protocol::record::{BatchHeader, TransactionMarker};
use crate::protocol::types::{LeaderEpoch, Offset, TopicId};
use crate::runtime::io::{FileError, Io};
use crate::storage::log::checkpoint::Checkpoint;
use crate::storage::log::file_names::{FileKind, LEADER_EPOCHS};
use crate::storage::log::leader_epochs::LeaderEpochCache;
use crate::storage::log::partition_dir::create_log_files;
use crate::storage::log::recovery::lost_offsets::empty_batch;
use crate::storage::log::{Log, LogError, ReadLimits};

/// What an empty log knows of the records before it. The order of the fields is the peer protocol.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogSeed {
    pub start: Offset,
    /// The log start offset, if the log is tiered.
    pub history_start: Option<Offset>,
    /// Those that begin before `start`.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    /// The contents of a `.snapshot`.
    pub producers: Option<Bytes>,
}

impl LogSeed {
    pub fn at(start: Offset) -> Self {
        Self { start, ..Self::default() }
    }

    /// Makes `dir` with an empty log in it. That is not atomic, and the caller syncs the parent directory.
    pub async fn create_dir(&self, io: &Io, dir: &Path, topic: TopicId) -> Result<(), FileError> {
        let epochs = LeaderEpochCache::of(self.epochs.clone());
        let (history_start, epochs_crc) = (self.history_start, epochs.crc_before(self.start));
        create_log_files(
            io,
            dir,
            topic,
            Checkpoint { history_start, epochs_crc, ..Checkpoint::starting_at(self.start) },
        )
        .await?;
        let files = [
            epochs.latest().map(|_| (dir.join(LEADER_EPOCHS), epochs.to_file().into())),
            self.producers.clone().map(|bytes| (FileKind::Snapshot.path(dir, self.start), bytes)),
        ];
        for (path, contents) in files.into_iter().flatten() {
            io.write_file(&path, contents).await?;
            io.sync_dir(dir).await?;
        }
        Ok(())
    }
}

impl Log {
    /// For a replica that is to copy only what this log has on the disk.
    pub async fn seed(&self) -> Result<LogSeed, LogError> {
        let local_start = self.local_start_offset();
        let first = self
            .read_without_read_ahead(local_start, ReadLimits { max_bytes: 1, ..ReadLimits::STEP })
            .await?;
        let first = first.chunks.first().and_then(|chunk| BatchHeader::parse(chunk).ok());
        let start = first.map_or(local_start, |first| first.base_offset.min(local_start));
        let producers = {
            let _maintenance_lock = self.maintenance_lock.acquire(1).await;
            self.check_range(local_start, self.local_start_offset())?;
            self.producers_at(start).await.map_err(|error| self.offline_if_fatal(error))?
        };
        let (history_start, epochs) = (Some(self.start_offset()), self.epochs_before(start));
        let producers = Some(self.manager.io.compute(move || producers.encode()).await.into());
        Ok(LogSeed { start, history_start, epochs, producers })
    }

    /// Makes a restored log reach `end`, and aborts its open transactions. Returns how many there were.
    pub async fn finish_restore(&self, end: Offset, epoch: LeaderEpoch) -> Result<usize, LogError> {
        if self.end_offset() < end {
            let last_epoch = self.last_epoch().unwrap_or_default();
            self.append_as_follower(empty_batch(Offset(end.0 - 1)..end, last_epoch).into()).await?;
        }
        let open = Vec::from_iter(self.state.borrow().producers.open_transactions());
        for producer in open.iter().filter_map(|&(_, id)| self.producer(id)) {
            let marker =
                TransactionMarker { is_commit: false, coordinator_epoch: producer.coordinator_epoch.max(0) };
            let batch = marker.to_batch(producer.id, producer.epoch, self.manager.io.wall_ms());
            self.append(&[batch], epoch).await.remove(0)?;
        }
        Ok(open.len())
    }
}
