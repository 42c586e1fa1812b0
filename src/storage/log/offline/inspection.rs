//! Reads a whole partition, to report what is wrong with it and which offsets cannot be recovered.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::lost_markers::LostMarkers;
use super::{Finding, OfflineDisk, OfflineError, OffsetConstraints, Severity};
use crate::protocol::types::{LeaderEpoch, Offset, TopicId};
use crate::storage::log::check_partition_dir_versions;
use crate::storage::log::checkpoint::Checkpoint;
use crate::storage::log::compaction::parse_swap;
use crate::storage::log::file_names::{CHECKPOINT, PARTITION_METADATA};
use crate::storage::producer_state::ProducerStateTable;

/// The most findings listed for one partition. Further ones are only counted.
const MAX_FINDINGS: usize = 1000;
/// Topic ids that differ in at most this many characters are taken to be the same id, corrupted.
const MAX_DAMAGED_ID_CHARS: usize = 2;

/// What the cluster's metadata says about a partition directory.
#[derive(Clone, Copy, Default)]
pub struct ExpectedPartition {
    pub topic: Option<TopicId>,
    pub leader_epoch: Option<LeaderEpoch>,
    /// Whether other brokers have replicas.
    pub is_replicated: bool,
    /// Kafka's directories have no checkpoint, and other rules for their derived files.
    pub is_from_kafka: bool,
}

impl ExpectedPartition {
    pub(super) fn admits(&self, epoch: LeaderEpoch) -> bool {
        self.leader_epoch.is_none_or(|current| epoch <= current)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DirState {
    Present,
    /// It has neither a segment nor a checkpoint.
    Emptied,
    Missing,
    OfAnotherTopic,
}

/// A segment whose file holds something other than valid batches at the expected offsets.
pub(super) struct FlawedSegment {
    pub base: Offset,
    pub order: OffsetConstraints,
    /// The leader epoch of the last batch before the segment.
    pub leader_epoch: LeaderEpoch,
}

/// Lost offsets at the end of a segment, or of a whole missing segment.
pub(super) struct Hole {
    pub offsets: Range<Offset>,
    /// The leader epoch of the last batch before the hole.
    pub leader_epoch: LeaderEpoch,
}

pub struct Inspection {
    pub dir: PathBuf,
    pub findings: Vec<Finding>,
    pub unlisted_findings: usize,
    pub worst: Severity,
    pub batches: u64,
    /// The offsets that the log spans, and will span after a repair.
    pub offsets: Range<Offset>,
    /// The offsets for which no valid batch is left, in order.
    pub lost: Vec<Range<Offset>>,
    /// Bytes that are neither part of a valid batch nor preallocation.
    pub bad_bytes: u64,
    /// Whether the log may have reached past `offsets`.
    pub(super) is_end_lost: bool,
    pub(super) expectation: ExpectedPartition,
    pub(super) dir_state: DirState,
    pub(super) checkpoint: Checkpoint,
    pub(super) flawed: Vec<FlawedSegment>,
    pub(super) holes: Vec<Hole>,
    pub(super) last_epoch: LeaderEpoch,
    pub(super) bad_snapshots: Vec<PathBuf>,
    /// The producer state after the valid batches read so far.
    pub(super) producers: ProducerStateTable,
    pub(super) lost_markers: LostMarkers,
    /// The segments' base offsets, until the first hole makes their aborts worth reading.
    pub(super) unread_txn_indexes: Vec<Offset>,
}

impl Inspection {
    /// Inspects the partition in `dir`, and changes nothing.
    pub async fn of(
        disk: &OfflineDisk,
        dir: &Path,
        expectation: ExpectedPartition,
    ) -> Result<Self, OfflineError> {
        let mut inspection = Self {
            dir: dir.to_owned(),
            findings: Vec::new(),
            unlisted_findings: 0,
            worst: Severity::Note,
            batches: 0,
            offsets: Offset(0)..Offset(0),
            lost: Vec::new(),
            bad_bytes: 0,
            is_end_lost: false,
            expectation,
            dir_state: DirState::Present,
            checkpoint: Checkpoint::starting_at(Offset(0)),
            flawed: Vec::new(),
            holes: Vec::new(),
            last_epoch: LeaderEpoch(0),
            bad_snapshots: Vec::new(),
            producers: ProducerStateTable::default(),
            lost_markers: LostMarkers::default(),
            unread_txn_indexes: Vec::new(),
        };
        let mut segments = match disk.segments(dir).await {
            Err(OfflineError::File(error)) if error.is_not_found() => {
                inspection.dir_state = DirState::Missing;
                inspection.add_finding(Severity::Damage, dir, None, "the directory is missing".into());
                return Ok(inspection);
            }
            other => other?,
        };
        check_partition_dir_versions(&disk.io, dir).await?;
        inspection.check_id(disk)?;
        if inspection.dir_state == DirState::Present {
            inspection.substitute_swap_files(disk, &mut segments).await?;
            inspection.load_checkpoint(disk, &segments).await?;
            inspection.unread_txn_indexes = segments.iter().map(|(base, _)| *base).collect();
            inspection.check_segments(disk, &segments).await?;
            inspection.finish_lost_markers(disk)?;
            inspection.check_snapshots(disk).await?;
            inspection.check_epochs(disk)?;
        }
        Ok(inspection)
    }

    /// Whether the partition's offsets are unknown, so that a repair recreates it empty.
    pub fn starts_afresh(&self) -> bool {
        self.dir_state != DirState::Present
    }

    /// Records that batches past the end of the segments are lost.
    pub fn mark_end_lost(&mut self) {
        self.is_end_lost = true;
    }

    /// Inspects the same directory again.
    pub async fn reinspect(&self, disk: &OfflineDisk) -> Result<Self, OfflineError> {
        Self::of(disk, &self.dir, self.expectation).await
    }

    pub fn loses_records(&self) -> bool {
        self.starts_afresh() || self.is_end_lost || !self.lost.is_empty()
    }

    /// Whether the repaired log must skip offsets when it leads. One replica cannot know how far the
    /// partition had come.
    pub fn skips_offsets(&self) -> bool {
        let is_unknown = self.starts_afresh() || self.is_end_lost || self.checkpoint.has_lost_records;
        is_unknown || self.expectation.is_replicated && self.loses_records()
    }

    pub(super) fn add_finding(
        &mut self,
        severity: Severity,
        path: &Path,
        position: Option<u64>,
        problem: String,
    ) {
        self.worst = self.worst.max(severity);
        if self.findings.len() < MAX_FINDINGS {
            self.findings.push(Finding { severity, path: path.to_owned(), position, problem });
        } else {
            self.unlisted_findings += 1;
        }
    }

    fn check_id(&mut self, disk: &OfflineDisk) -> Result<(), OfflineError> {
        let Some(expected) = self.expectation.topic else { return Ok(()) };
        let path = self.dir.join(PARTITION_METADATA);
        let problem = match disk.topic_id_of(&self.dir)? {
            Some(found) if found == expected => return Ok(()),
            Some(found) => {
                let (found, expected) = (found.to_string(), expected.to_string());
                if found.chars().zip(expected.chars()).filter(|(a, b)| a != b).count() > MAX_DAMAGED_ID_CHARS
                {
                    self.dir_state = DirState::OfAnotherTopic;
                }
                format!("it has the id {found}, but the topic's is {expected}")
            }
            None => format!("it is missing, or lacks the topic's id, {expected}"),
        };
        self.add_finding(Severity::Damage, &path, None, problem);
        Ok(())
    }

    /// Substitutes a `.swap` file that a crash left for the segments that it replaces, in `segments` only.
    async fn substitute_swap_files(
        &mut self,
        disk: &OfflineDisk,
        segments: &mut Vec<(Offset, PathBuf)>,
    ) -> Result<(), OfflineError> {
        for entry in disk.io.list_dir(&self.dir).await? {
            let Some((start, end)) = parse_swap(&entry.name) else { continue };
            let path = self.dir.join(&entry.name);
            self.add_finding(Severity::Note, &path, None, "a compaction that start-up finishes".into());
            segments.retain(|(base, _)| !(start..end).contains(base));
            segments.push((start, path));
            segments.sort();
        }
        Ok(())
    }

    async fn load_checkpoint(
        &mut self,
        disk: &OfflineDisk,
        segments: &[(Offset, PathBuf)],
    ) -> Result<(), OfflineError> {
        if let Some(stored) = Checkpoint::load(&disk.io, &self.dir).await? {
            self.checkpoint = stored;
            return Ok(());
        }
        if segments.is_empty() {
            self.dir_state = DirState::Emptied;
        }
        let base_of = |segment: Option<&(Offset, PathBuf)>| segment.map_or(Offset(0), |(base, _)| *base);
        self.checkpoint = Checkpoint::rebuilt_at(base_of(segments.first()));
        if self.expectation.is_from_kafka {
            self.checkpoint.gaps_end = Offset(i64::MAX);
        } else {
            self.checkpoint.gaps_end = base_of(segments.last());
            let problem = "it is missing or damaged; start-up reads the whole log and writes a new one";
            self.add_finding(Severity::AutoRepairable, &self.dir.join(CHECKPOINT), None, problem.into());
        }
        Ok(())
    }
}
