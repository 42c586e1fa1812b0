//! Reading all of one partition, to say what is wrong with it and which offsets are beyond saving.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::{Disk, Finding, OfflineError, Order, Severity};
use crate::protocol::types::{LeaderEpoch, Offset, TopicId};
use crate::storage::log::check_folder_versions;
use crate::storage::log::checkpoint::Checkpoint;
use crate::storage::log::compaction::parse_swap;
use crate::storage::log::names::{CHECKPOINT, PARTITION_METADATA};
use crate::storage::producer_state::Producers;

/// For one partition. Beyond these only the count grows.
const MAX_FINDINGS: usize = 1000;
/// Ids that differ in no more characters than this are one id, damaged.
const MAX_DAMAGED_ID_CHARS: usize = 2;

/// What is known of a folder from outside it.
#[derive(Clone, Copy, Default)]
pub struct Expectation {
    pub topic: Option<TopicId>,
    pub leader_epoch: Option<LeaderEpoch>,
    /// Whether other nodes have copies.
    pub is_replicated: bool,
    /// Kafka's folders have no checkpoint, and other rules for their derived files.
    pub is_kafkas: bool,
}

impl Expectation {
    pub(super) fn admits(&self, epoch: LeaderEpoch) -> bool {
        self.leader_epoch.is_none_or(|current| epoch <= current)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Folder {
    Present,
    /// It has neither a segment nor a checkpoint.
    Emptied,
    Missing,
    OtherTopics,
}

/// A segment whose file holds something besides sound batches in their places.
pub(super) struct Flawed {
    pub base: Offset,
    pub order: Order,
    /// Of the last batch before it.
    pub leader_epoch: LeaderEpoch,
}

/// Lost offsets that no sound batch of their own segment follows.
pub(super) struct Hole {
    pub offsets: Range<Offset>,
    /// Of the last batch before it.
    pub leader_epoch: LeaderEpoch,
}

pub struct Survey {
    pub dir: PathBuf,
    pub findings: Vec<Finding>,
    pub unlisted_findings: usize,
    pub worst: Severity,
    pub batches: u64,
    /// The offsets that the log spans, and will span after a repair.
    pub offsets: Range<Offset>,
    /// The offsets for which no sound batch is left, in order.
    pub lost: Vec<Range<Offset>>,
    /// Bytes that are no part of a sound batch, preallocation aside.
    pub bad_bytes: u64,
    /// Whether the log may have reached past `offsets`.
    pub(super) is_end_lost: bool,
    pub(super) expectation: Expectation,
    pub(super) folder: Folder,
    pub(super) checkpoint: Checkpoint,
    pub(super) flawed: Vec<Flawed>,
    pub(super) holes: Vec<Hole>,
    pub(super) last_epoch: LeaderEpoch,
    pub(super) bad_snapshots: Vec<PathBuf>,
    /// As the sound batches so far leave them.
    pub(super) producers: Producers,
}

impl Survey {
    /// Changes nothing.
    pub async fn of(disk: &Disk, dir: &Path, expectation: Expectation) -> Result<Self, OfflineError> {
        let mut survey = Self {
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
            folder: Folder::Present,
            checkpoint: Checkpoint::starting_at(Offset(0)),
            flawed: Vec::new(),
            holes: Vec::new(),
            last_epoch: LeaderEpoch(0),
            bad_snapshots: Vec::new(),
            producers: Producers::default(),
        };
        let mut segments = match disk.segments(dir).await {
            Err(OfflineError::File(error)) if error.is_not_found() => {
                survey.folder = Folder::Missing;
                survey.find(Severity::Damage, dir, None, "the folder is missing".into());
                return Ok(survey);
            }
            other => other?,
        };
        check_folder_versions(&disk.io, dir).await?;
        survey.check_id(disk)?;
        if survey.folder == Folder::Present {
            survey.allow_for_swap(disk, &mut segments).await?;
            survey.load_checkpoint(disk, &segments).await?;
            survey.check_segments(disk, &segments)?;
            survey.check_snapshots(disk).await?;
            survey.check_epochs(disk)?;
        }
        Ok(survey)
    }

    /// Whether nothing says which offsets the partition had, so that a repair starts it again empty.
    pub fn starts_afresh(&self) -> bool {
        self.folder != Folder::Present
    }

    /// Takes note that batches past the segments' end are given up.
    pub fn lose_end(&mut self) {
        self.is_end_lost = true;
    }

    /// Of the same folder, as it is now.
    pub async fn again(&self, disk: &Disk) -> Result<Self, OfflineError> {
        Self::of(disk, &self.dir, self.expectation).await
    }

    pub fn loses_records(&self) -> bool {
        self.starts_afresh() || self.is_end_lost || !self.lost.is_empty()
    }

    /// Whether the repaired log must skip offsets when it leads. One replica's end is never the partition's.
    pub fn skips_offsets(&self) -> bool {
        let is_unknown = self.starts_afresh() || self.is_end_lost || self.checkpoint.has_lost_records;
        is_unknown || self.expectation.is_replicated && self.loses_records()
    }

    pub(super) fn find(&mut self, severity: Severity, path: &Path, position: Option<u64>, problem: String) {
        self.worst = self.worst.max(severity);
        if self.findings.len() < MAX_FINDINGS {
            self.findings.push(Finding { severity, path: path.to_owned(), position, problem });
        } else {
            self.unlisted_findings += 1;
        }
    }

    fn check_id(&mut self, disk: &Disk) -> Result<(), OfflineError> {
        let Some(expected) = self.expectation.topic else { return Ok(()) };
        let path = self.dir.join(PARTITION_METADATA);
        let problem = match disk.topic_id_of(&self.dir)? {
            Some(found) if found == expected => return Ok(()),
            Some(found) => {
                let (found, expected) = (found.to_string(), expected.to_string());
                if found.chars().zip(expected.chars()).filter(|(a, b)| a != b).count() > MAX_DAMAGED_ID_CHARS
                {
                    self.folder = Folder::OtherTopics;
                }
                format!("it has the id {found}, but the topic's is {expected}")
            }
            None => format!("it is missing, or lacks the topic's id, {expected}"),
        };
        self.find(Severity::Damage, &path, None, problem);
        Ok(())
    }

    /// Puts a compacted file that a crash left waiting in the place of the segments that it replaces.
    async fn allow_for_swap(
        &mut self,
        disk: &Disk,
        segments: &mut Vec<(Offset, PathBuf)>,
    ) -> Result<(), OfflineError> {
        for entry in disk.io.list_dir(&self.dir).await? {
            let Some((start, end)) = parse_swap(&entry.name) else { continue };
            let path = self.dir.join(&entry.name);
            self.find(Severity::Note, &path, None, "a compaction that start-up finishes".into());
            segments.retain(|(base, _)| !(start..end).contains(base));
            segments.push((start, path));
            segments.sort();
        }
        Ok(())
    }

    async fn load_checkpoint(
        &mut self,
        disk: &Disk,
        segments: &[(Offset, PathBuf)],
    ) -> Result<(), OfflineError> {
        if let Some(stored) = Checkpoint::load(&disk.io, &self.dir).await? {
            self.checkpoint = stored;
            return Ok(());
        }
        if segments.is_empty() {
            self.folder = Folder::Emptied;
        }
        let base_of = |segment: Option<&(Offset, PathBuf)>| segment.map_or(Offset(0), |(base, _)| *base);
        self.checkpoint = Checkpoint::starting_at(base_of(segments.first()));
        if self.expectation.is_kafkas {
            self.checkpoint.gaps_end = Offset(i64::MAX);
        } else {
            self.checkpoint.gaps_end = base_of(segments.last());
            let problem = "it is missing or damaged; start-up reads the whole log and writes a new one";
            self.find(Severity::Mendable, &self.dir.join(CHECKPOINT), None, problem.into());
        }
        Ok(())
    }
}
