//! Lists the contents of a log's files, item by item. This works on Kafka's own files too.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use bytes::{Buf, Bytes};

use super::{MAX_WHOLE_BYTES, OfflineDisk, OfflineError, OffsetConstraints, SegmentPiece, SegmentWalker};
use crate::protocol::record::{self, BatchHeader, Inflater, RecordView, TransactionMarker};
use crate::protocol::types::Offset;
use crate::storage::log::check_wal_versions;
use crate::storage::log::checkpoint::Checkpoint;
use crate::storage::log::file_names::{CHECKPOINT, FileKind, PARTITION_METADATA};
use crate::storage::log::segment::index_format::{ABORT_ENTRY_BYTES, entry_bytes};
use crate::storage::log::segment::summary::SegmentSummary;
use crate::storage::log::wal::contents::{FrameFlaw, WalFileContents};
use crate::storage::log::wal::files::parse_name;
use crate::storage::log::wal::leftovers::LeftoverWalFiles;
use crate::storage::producer_state::{ProducerStateTable, SNAPSHOT_ENTRY_BYTES, SNAPSHOT_HEADER_BYTES};

pub enum DumpItem<'a> {
    File(&'a Path),
    Batch {
        position: u64,
        header: BatchHeader,
    },
    Record(RecordView<'a>),
    /// One entry of a file of numbers.
    Entry {
        kind: &'static str,
        fields: &'a [(&'static str, i64)],
    },
    /// The batches that follow are from a write-ahead file, and belong in this directory and segment.
    Destination {
        folder: &'a [u8],
        segment: Offset,
    },
    Line(&'a [u8]),
    Damage {
        position: u64,
        problem: String,
    },
}

type Sink<'a> = &'a mut dyn FnMut(DumpItem<'_>) -> io::Result<()>;

struct Dump<'a> {
    disk: &'a OfflineDisk,
    sink: Sink<'a>,
    inflater: Inflater,
}

/// Dumps one file, or all the segments of a directory.
pub async fn dump(disk: &OfflineDisk, path: &Path, is_dir: bool, sink: Sink<'_>) -> Result<(), OfflineError> {
    let mut dump = Dump { disk, sink, inflater: Inflater::default() };
    if !is_dir {
        return dump.file(path).await;
    }
    let segments = disk.segments(path).await?;
    if segments.is_empty() {
        return Err(OfflineError::unusable(
            path,
            "holds no segment; name one partition directory, or a file",
        ));
    }
    for (_, segment) in segments {
        dump.file(&segment).await?;
    }
    Ok(())
}

impl Dump<'_> {
    async fn file(&mut self, path: &Path) -> Result<(), OfflineError> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        // A renamed copy of an index shows offsets relative to its segment.
        let base = FileKind::parse(&name).map_or(Offset(0), |(_, base)| base);
        let disk = self.disk;
        let whole = || disk.read(path)?.ok_or_else(|| OfflineError::unusable(path, "does not exist"));
        self.show(DumpItem::File(path))?;
        match &*extension {
            _ if name.ends_with(".wal") || name.ends_with(".wal.removed") => {
                self.frames(path, whole()?.into()).await
            }
            "log" | "checkpoint" | "cleaned" | "swap" | "deleted" | "torn" | "removed" => {
                self.batches(path).await
            }
            "index" => self.index(&whole()?, base, FileKind::Index),
            "timeindex" => self.index(&whole()?, base, FileKind::TimeIndex),
            "txnindex" => self.aborted_transactions(&whole()?),
            "snapshot" => self.producers(&whole()?),
            "summary" => match SegmentSummary::from_file(&whole()?) {
                Some(summary) => self.summary("summary", &summary),
                None => self.damage(0, "the summary is damaged, or of another version"),
            },
            _ if name == CHECKPOINT => self.checkpoint(path).await,
            _ if name == PARTITION_METADATA || name.ends_with("-checkpoint") => {
                let text = whole()?;
                let mut lines = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
                lines.try_for_each(|line| self.show(DumpItem::Line(line)))
            }
            _ => Err(OfflineError::unusable(
                path,
                "is not a .log, .index, .timeindex, .txnindex, .snapshot, .summary, .wal or checkpoint file",
            )),
        }
    }

    async fn batches(&mut self, path: &Path) -> Result<(), OfflineError> {
        let mut walk = SegmentWalker::open_own(self.disk, path, OffsetConstraints::RISING).await?;
        while let Some(piece) = walk.next_piece()? {
            match piece {
                SegmentPiece::Batch { position, header, bytes } => self.batch(position, header, bytes)?,
                SegmentPiece::Bad { span, damage } => {
                    self.damage(span.start, format!("{damage}; {} bytes skipped", span.end - span.start))?;
                }
                SegmentPiece::Zeros { span } => {
                    self.entry(
                        "zeros",
                        &[("position", span.start as i64), ("bytes", (span.end - span.start) as i64)],
                    )?;
                }
            }
        }
        Ok(())
    }

    fn batch(&mut self, position: u64, header: BatchHeader, bytes: &[u8]) -> Result<(), OfflineError> {
        self.show(DumpItem::Batch { position, header })?;
        let damage = |error: record::BatchError| DumpItem::Damage { position, problem: error.to_string() };
        match record::records(bytes, &mut self.inflater, MAX_WHOLE_BYTES) {
            Ok(records) => {
                records.map(|each| each.map_or_else(damage, DumpItem::Record)).try_for_each(&mut *self.sink)
            }
            Err(error) => (self.sink)(damage(error)),
        }
        .map_err(OfflineError::Output)?;
        if let Some(TransactionMarker { is_commit, coordinator_epoch }) =
            TransactionMarker::parse(&header, bytes)
        {
            let kind = if is_commit { "commit" } else { "abort" };
            self.entry(kind, &[("coordinator_epoch", coordinator_epoch.into())])?;
        }
        Ok(())
    }

    /// A batch is shown with its position in its segment.
    async fn frames(&mut self, path: &Path, bytes: Bytes) -> Result<(), OfflineError> {
        let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let listing = self.disk.io.list_dir(dir).await?;
        check_wal_versions(dir, &listing)?;
        let named = path.file_name().and_then(|name| parse_name(name.to_str()?.trim_end_matches(".removed")));
        // A renamed copy has its id in its first frame.
        let id = named.map(|(id, _)| id).or((&bytes[..]).try_get_u64().ok()).unwrap_or(0);
        let durable = LeftoverWalFiles::list(&self.disk.io, dir, &listing).await?.durable;
        let WalFileContents { frames, flaws, .. } = WalFileContents::of(id, &bytes, &durable);
        for position in frames.keys().chain(flaws.keys()).collect::<BTreeSet<_>>() {
            match flaws.get(position) {
                Some(FrameFlaw::Torn) => self.entry("torn", &[("position", *position as i64)])?,
                Some(FrameFlaw::Restored) => self.entry("restored", &[("position", *position as i64)])?,
                Some(flaw) => self.damage(*position as u64, flaw)?,
                None => {}
            }
            let Some(frame) = frames.get(position) else { continue };
            self.entry("frame", &[("position", *position as i64), ("bytes", frame.size_bytes as i64)])?;
            for entry in &frame.entries {
                self.show(DumpItem::Destination { folder: &entry.dir_name, segment: entry.segment })?;
                let mut position = entry.position;
                for (header, batch) in record::batches(&entry.batches).map_while(Result::ok) {
                    self.batch(position, header, batch)?;
                    position = position.saturating_add(batch.len() as u64);
                }
            }
        }
        Ok(())
    }

    fn index(&mut self, bytes: &[u8], base: Offset, kind: FileKind) -> Result<(), OfflineError> {
        let entry_bytes = entry_bytes(kind) as usize;
        let offset = |relative: u32| base.0.saturating_add(relative.into());
        // Kafka preallocates the active segment's indexes.
        let used_bytes = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        for mut entry in bytes.chunks_exact(entry_bytes).take(used_bytes.div_ceil(entry_bytes)) {
            let fields = match kind {
                FileKind::Index => {
                    [("offset", offset(entry.get_u32())), ("position", entry.get_u32().into())]
                }
                _ => [("timestamp", entry.get_i64()), ("offset", offset(entry.get_u32()))],
            };
            self.entry("entry", &fields)?;
        }
        self.check_length(bytes, entry_bytes)
    }

    fn aborted_transactions(&mut self, bytes: &[u8]) -> Result<(), OfflineError> {
        for mut entry in bytes.chunks_exact(ABORT_ENTRY_BYTES) {
            let _version = entry.get_i16();
            let names = ["producer_id", "first_offset", "last_offset", "last_stable_offset"];
            self.entry("aborted", &names.map(|name| (name, entry.get_i64())))?;
        }
        self.check_length(bytes, ABORT_ENTRY_BYTES)
    }

    fn producers(&mut self, bytes: &[u8]) -> Result<(), OfflineError> {
        if let Err(error) = ProducerStateTable::decode(bytes, 0) {
            return self.damage(0, error);
        }
        for mut entry in bytes[SNAPSHOT_HEADER_BYTES..].chunks_exact(SNAPSHOT_ENTRY_BYTES) {
            let fields = [
                ("producer_id", entry.get_i64()),
                ("producer_epoch", entry.get_i16().into()),
                ("last_sequence", entry.get_i32().into()),
                ("last_offset", entry.get_i64()),
                ("offset_delta", entry.get_i32().into()),
                ("timestamp", entry.get_i64()),
                ("coordinator_epoch", entry.get_i32().into()),
                ("transaction_start", entry.get_i64()),
            ];
            self.entry("producer", &fields)?;
        }
        Ok(())
    }

    async fn checkpoint(&mut self, path: &Path) -> Result<(), OfflineError> {
        let dir = path.parent().unwrap_or(Path::new(""));
        let Some(checkpoint) = Checkpoint::load(&self.disk.io, dir).await? else {
            return self.damage(0, "both copies of the checkpoint are damaged");
        };
        let fields = [
            ("sequence", checkpoint.sequence as i64),
            ("start_offset", checkpoint.start.0),
            ("durable_end", checkpoint.durable_end.0),
            ("gaps_end", checkpoint.gaps_end.0),
            ("purged_before", checkpoint.purged_before.0),
            ("aborts_end", checkpoint.aborts_end.0),
        ];
        let history = checkpoint.history_start.map(|start| ("history_start", start.0));
        self.entry("checkpoint", &Vec::from_iter(fields.into_iter().chain(history)))?;
        self.summary("recovery_point", &checkpoint.recovery_point)
    }

    fn summary(&mut self, kind: &'static str, summary: &SegmentSummary) -> Result<(), OfflineError> {
        let fields = [
            ("base_offset", summary.base.0),
            ("next_offset", summary.next.0),
            ("bytes", summary.size_bytes as i64),
            ("max_timestamp", summary.max_timestamp),
            ("index_bytes", summary.digest(FileKind::Index).len as i64),
            ("time_index_bytes", summary.digest(FileKind::TimeIndex).len as i64),
            ("txn_index_bytes", summary.digest(FileKind::TxnIndex).len as i64),
        ];
        self.entry(kind, &fields)
    }

    fn check_length(&mut self, bytes: &[u8], entry_bytes: usize) -> Result<(), OfflineError> {
        match bytes.len() % entry_bytes {
            0 => Ok(()),
            rest => self.damage((bytes.len() - rest) as u64, "the last entry is cut short"),
        }
    }

    fn entry(&mut self, kind: &'static str, fields: &[(&'static str, i64)]) -> Result<(), OfflineError> {
        self.show(DumpItem::Entry { kind, fields })
    }

    fn damage(&mut self, position: u64, problem: impl ToString) -> Result<(), OfflineError> {
        self.show(DumpItem::Damage { position, problem: problem.to_string() })
    }

    fn show(&mut self, item: DumpItem<'_>) -> Result<(), OfflineError> {
        (self.sink)(item).map_err(OfflineError::Output)
    }
}
