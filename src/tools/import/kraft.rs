//! Reads Kafka's KRaft metadata log: its newest snapshot, and the records after that.
//!
//! Each record has a frame version, a type and a version as unsigned varints, and then a message in the protocol's
//! flexible encoding. Only the leading fields are read, and their order is the same in every version.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Buf;

use super::fields::FieldReader;
use super::policy::KafkaPolicy;
use crate::config::TopicOverrides;
use crate::protocol::record::{self, Inflater};
use crate::protocol::types::{LeaderEpoch, Offset, ProducerId, TopicId};
use crate::storage::log::offline::{
    MAX_WHOLE_BYTES, OfflineDisk, OfflineError, OffsetConstraints, SegmentPiece, SegmentWalker,
};

pub const METADATA_DIR: &str = "__cluster_metadata-0";

const FRAME_VERSION: u32 = 1;
const TOPIC: u32 = 2;
const PARTITION: u32 = 3;
const CONFIG: u32 = 4;
const PARTITION_CHANGE: u32 = 5;
const REMOVE_TOPIC: u32 = 9;
const PRODUCER_IDS: u32 = 15;
const BEGIN_TRANSACTION: u32 = 23;
const END_TRANSACTION: u32 = 24;
const ABORT_TRANSACTION: u32 = 25;

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const GROUP_RESOURCE: i8 = 32;
const LEADER_TAG: u32 = 1;
const NO_LEADER_CHANGE: i32 = -2;

#[derive(Clone, Default)]
pub struct KraftMetadata {
    pub topics: BTreeMap<TopicId, KraftTopic>,
    /// By topic name.
    pub settings: BTreeMap<String, TopicOverrides>,
    pub next_producer_id: ProducerId,
    pub policy: KafkaPolicy,
}

#[derive(Clone, Default)]
pub struct KraftTopic {
    pub name: String,
    pub leader_epochs: BTreeMap<i32, LeaderEpoch>,
    pub most_replicas: u32,
}

#[derive(Default)]
struct Replay {
    cluster: KraftMetadata,
    /// The state to roll back to unless the open transaction commits.
    before_transaction: Option<KraftMetadata>,
    inflater: Inflater,
}

/// `may_be_torn` is set if Kafka did not stop cleanly.
pub async fn read(disk: &OfflineDisk, dir: &Path, may_be_torn: bool) -> Result<KraftMetadata, OfflineError> {
    let (mut replay, mut next) = (Replay::default(), Offset(0));
    let entries = disk.io.list_dir(dir).await?;
    let snapshots = entries.iter().filter_map(|entry| {
        let (end, _epoch) = entry.name.strip_suffix(".checkpoint")?.split_once('-')?;
        Some((Offset(end.parse().ok()?), &entry.name))
    });
    if let Some((end, name)) = snapshots.max() {
        replay.file(disk, &dir.join(name), Offset(0), false)?;
        next = end;
    }
    let segments = disk.segments(dir).await?;
    let first = segments.partition_point(|(base, _)| *base <= next).saturating_sub(1);
    for (index, (_, path)) in segments.iter().enumerate().skip(first) {
        next = replay.file(disk, path, next, may_be_torn && index + 1 == segments.len())?;
    }
    if next == Offset(0) {
        return Err(OfflineError::unusable(dir, "holds no metadata"));
    }
    Ok(replay.before_transaction.unwrap_or(replay.cluster))
}

impl Replay {
    /// Applies the records from `next` on, and returns the offset after them.
    fn file(
        &mut self,
        disk: &OfflineDisk,
        path: &Path,
        mut next: Offset,
        may_be_torn: bool,
    ) -> Result<Offset, OfflineError> {
        let bad = |position, problem: &dyn ToString| {
            OfflineError::unusable(path, format!("is damaged at byte {position}: {}", problem.to_string()))
        };
        let (mut walk, mut tail_damage) = (SegmentWalker::open(disk, path, OffsetConstraints::RISING)?, None);
        let mut inflater = std::mem::take(&mut self.inflater);
        while let Some(piece) = walk.next_piece()? {
            match piece {
                SegmentPiece::Batch { header, .. } if header.next_offset() <= next => tail_damage = None,
                SegmentPiece::Batch { position, header, .. } if header.base_offset > next => {
                    return Err(tail_damage.unwrap_or_else(|| {
                        bad(position, &format!("records from offset {next} on are missing"))
                    }));
                }
                SegmentPiece::Batch { header, .. } if header.is_control() => next = header.next_offset(),
                SegmentPiece::Batch { position, header, bytes } => {
                    let records = record::records(bytes, &mut inflater, MAX_WHOLE_BYTES);
                    for record in records.map_err(|error| bad(position, &error))? {
                        let record = record.map_err(|error| bad(position, &error))?;
                        if record.offset >= next {
                            let applied = self.apply(&mut FieldReader(record.value.unwrap_or_default()));
                            applied.ok_or_else(|| bad(position, &"a record is in no known format"))?;
                        }
                    }
                    next = header.next_offset();
                }
                SegmentPiece::Bad { span, damage } => tail_damage = Some(bad(span.start, &damage)),
                SegmentPiece::Zeros { .. } => {}
            }
        }
        self.inflater = inflater;
        tail_damage.filter(|_| !may_be_torn).map_or(Ok(next), Err)
    }

    fn apply(&mut self, fields: &mut FieldReader<'_>) -> Option<()> {
        let (frame_version, kind, _version) = (fields.unsigned()?, fields.unsigned()?, fields.unsigned()?);
        match kind {
            _ if frame_version != FRAME_VERSION => return None,
            BEGIN_TRANSACTION => self.before_transaction = Some(self.cluster.clone()),
            END_TRANSACTION => self.before_transaction = None,
            ABORT_TRANSACTION => self.cluster = self.before_transaction.take()?,
            _ => self.cluster.apply(kind, fields)?,
        }
        Some(())
    }
}

impl KraftMetadata {
    fn apply(&mut self, kind: u32, fields: &mut FieldReader<'_>) -> Option<()> {
        match kind {
            TOPIC => {
                let name = fields.text()??;
                self.topics.insert(TopicId(fields.id()?), KraftTopic { name, ..KraftTopic::default() });
            }
            REMOVE_TOPIC => drop(self.settings.remove(&self.topics.remove(&TopicId(fields.id()?))?.name)),
            PARTITION => {
                let (index, topic) = (fields.int()?, self.topics.get_mut(&TopicId(fields.id()?))?);
                let [replicas, _in_sync, _removing, _adding] = [(); 4].map(|()| fields.skip_ints());
                let (_leader, epoch) = (fields.int()?, LeaderEpoch(fields.int()?));
                topic.most_replicas = topic.most_replicas.max(replicas?);
                topic.leader_epochs.insert(index, epoch);
            }
            PARTITION_CHANGE => {
                let (index, topic) = (fields.int()?, self.topics.get_mut(&TopicId(fields.id()?))?);
                let epoch = topic.leader_epochs.get_mut(&index)?;
                for (tag, mut value) in fields.tags()? {
                    if tag == LEADER_TAG && value.int()? != NO_LEADER_CHANGE {
                        epoch.0 = epoch.0.checked_add(1)?;
                    }
                }
            }
            CONFIG => self.configure(fields)?,
            PRODUCER_IDS => {
                let (_broker, _broker_epoch) = (fields.int()?, fields.0.try_get_i64().ok()?);
                self.next_producer_id = self.next_producer_id.max(ProducerId(fields.0.try_get_i64().ok()?));
            }
            _ => self.policy.apply(kind, fields)?,
        }
        Some(())
    }

    fn configure(&mut self, fields: &mut FieldReader<'_>) -> Option<()> {
        let (kind, resource, name) = (fields.code()?, fields.text()??, fields.text()??);
        match (kind, fields.text()?) {
            (TOPIC_RESOURCE, Some(value)) => {
                drop(self.settings.entry(resource).or_default().insert(name, value))
            }
            (TOPIC_RESOURCE, None) => drop(self.settings.entry(resource).or_default().remove(&name)),
            (BROKER_RESOURCE, Some(value)) => {
                drop(self.policy.broker_settings.insert((resource, name), value))
            }
            (BROKER_RESOURCE, None) => drop(self.policy.broker_settings.remove(&(resource, name))),
            (GROUP_RESOURCE, Some(value)) => drop(self.policy.group_settings.insert((resource, name), value)),
            (GROUP_RESOURCE, None) => drop(self.policy.group_settings.remove(&(resource, name))),
            _ => {}
        }
        Some(())
    }
}
