//! Checks summaries, indexes and snapshots against the batches that an inspection has read.
//!
//! Only what the recovery point covers is checked, since startup rewrites the rest in any case.

use std::path::Path;

use super::{Inspection, OfflineDisk, OfflineError, Severity};
use crate::protocol::types::Offset;
use crate::storage::log::file_names::{FileKind, LEADER_EPOCHS};
use crate::storage::log::segment::index_format::{ABORT_ENTRY_BYTES, AbortedTxn, INDEXES};
use crate::storage::log::segment::summary::{IndexDigest, SegmentSummary};
use crate::storage::producer_state::ProducerStateTable;

const REBUILT: &str = "it is missing or damaged; the broker rebuilds it";

impl Inspection {
    pub(super) fn stored_summary(
        &self,
        disk: &OfflineDisk,
        base: Offset,
        following: Option<Offset>,
    ) -> Result<Option<SegmentSummary>, OfflineError> {
        if following.is_none() || base >= self.checkpoint.recovery_point.base {
            return Ok(None);
        }
        let file = disk.read(&FileKind::SegmentSummary.path(&self.dir, base))?;
        Ok(file.and_then(|file| SegmentSummary::from_file(&file)).filter(|summary| summary.base == base))
    }

    /// Reads the `.txnindex` files, for as long as their checksums hold. Only the first call does anything.
    pub(super) fn load_aborted(&mut self, disk: &OfflineDisk) -> Result<(), OfflineError> {
        let (point, bases) = (self.checkpoint.recovery_point, std::mem::take(&mut self.unread_txn_indexes));
        for (index, &base) in bases.iter().enumerate() {
            let following = bases.get(index + 1).copied();
            let sealed = self.stored_summary(disk, base, following)?;
            let Some(summary) = sealed.or((base == point.base).then_some(point)) else { break };
            let expected = summary.digest(FileKind::TxnIndex);
            let mut bytes = disk.read(&FileKind::TxnIndex.path(&self.dir, base))?.unwrap_or_default();
            bytes.truncate(expected.len as usize);
            if IndexDigest::of(&bytes) != expected {
                break;
            }
            self.lost_markers.aborted.extend(bytes.chunks(ABORT_ENTRY_BYTES).filter_map(AbortedTxn::decode));
            self.lost_markers.known_until = summary.next;
            // A missing segment may have held an abort.
            if following.is_some_and(|following| following != summary.next) {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn finish_lost_markers(&mut self, disk: &OfflineDisk) -> Result<(), OfflineError> {
        let end = self.offsets.end;
        if !self.lost.is_empty()
            && self.lost_markers.known_until == end
            && let Some(snapshot) = disk.read(&FileKind::Snapshot.path(&self.dir, end))?
            && let Ok(last) = ProducerStateTable::decode(&snapshot, 0)
        {
            self.lost_markers.note_end(&last, end);
        }
        for offset in Vec::from_iter(self.lost_markers.offsets()) {
            let remark = format!("offset {offset} held a transaction's marker, which a repair writes again");
            self.add_finding(Severity::Note, &self.dir.clone(), None, remark);
        }
        Ok(())
    }

    pub(super) fn check_sealed(
        &mut self,
        disk: &OfflineDisk,
        path: &Path,
        stored: Option<SegmentSummary>,
        seen: SegmentSummary,
        following: Offset,
    ) -> Result<(), OfflineError> {
        match stored {
            Some(stored) if stored.next == following => return self.check_against(disk, path, stored, seen),
            Some(stored) => {
                let problem = format!(
                    "it was sealed at offset {}, but the next segment starts at {following}",
                    stored.next
                );
                self.add_finding(Severity::Damage, path, Some(seen.size_bytes), problem);
            }
            None => self.add_finding(
                Severity::AutoRepairable,
                &FileKind::SegmentSummary.path(&self.dir, seen.base),
                None,
                REBUILT.into(),
            ),
        }
        Ok(())
    }

    pub(super) fn check_against(
        &mut self,
        disk: &OfflineDisk,
        path: &Path,
        stored: SegmentSummary,
        seen: SegmentSummary,
    ) -> Result<(), OfflineError> {
        if !stored.has_same_batches(&seen) {
            let problem = "its length, or a batch's base offset or leader epoch, is not what was written";
            self.add_finding(Severity::Damage, path, Some(0), problem.into());
            return Ok(());
        }
        for index in INDEXES {
            let (path, expected) = (index.path(&self.dir, stored.base), stored.digest(index));
            let bytes = disk.read(&path)?.unwrap_or_default();
            if IndexDigest::of(&bytes[..bytes.len().min(expected.len as usize)]) != expected {
                self.add_finding(Severity::AutoRepairable, &path, None, REBUILT.into());
            }
        }
        Ok(())
    }

    pub(super) fn check_epochs(&mut self, disk: &OfflineDisk) -> Result<(), OfflineError> {
        let (path, point) = (self.dir.join(LEADER_EPOCHS), self.checkpoint.recovery_point.next);
        let text = String::from_utf8_lossy(&disk.read(&path)?.unwrap_or_default()).into_owned();
        let is_covered = |line: &&str| {
            line.split_once(' ')
                .and_then(|(_, start)| start.trim().parse().ok())
                .is_none_or(|start| Offset(start) < point)
        };
        let covered: String = text.split_inclusive('\n').skip(2).filter(is_covered).collect();
        // A checkpoint that covers no epoch has the checksum 0.
        if ![0, crc32c::crc32c(covered.as_bytes())].contains(&self.checkpoint.epochs_crc) {
            self.add_finding(Severity::AutoRepairable, &path, None, REBUILT.into());
        }
        Ok(())
    }

    pub(super) async fn check_snapshots(&mut self, disk: &OfflineDisk) -> Result<(), OfflineError> {
        for entry in disk.io.list_dir(&self.dir).await? {
            if let Some((FileKind::Snapshot, offset)) = FileKind::parse(&entry.name)
                && offset <= self.checkpoint.recovery_point.next
            {
                let path = self.dir.join(&entry.name);
                if let Err(error) = ProducerStateTable::decode(&disk.read(&path)?.unwrap_or_default(), 0) {
                    self.add_finding(
                        Severity::AutoRepairable,
                        &path,
                        None,
                        format!("{error}; the broker does without it"),
                    );
                    self.bad_snapshots.push(path);
                }
            }
        }
        Ok(())
    }
}
