//! What Kafka's metadata log says: its newest snapshot, and the records after that.
//!
//! Each record is a frame version, a type and a version as unsigned varints, then a message in the
//! protocol's flexible encoding. Only leading fields are read, which no version has moved.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Buf;

use super::fields::Fields;
use super::policy::KafkaPolicy;
use crate::config::TopicOverrides;
use crate::protocol::record::{self, Inflater};
use crate::protocol::types::{LeaderEpoch, Offset, ProducerId, TopicId};
use crate::storage::log::offline::{Disk, MAX_WHOLE_BYTES, OfflineError, Order, Piece, Walk};

pub const FOLDER: &str = "__cluster_metadata-0";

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
const LEADER_TAG: u32 = 1;
const NO_LEADER_CHANGE: i32 = -2;

#[derive(Clone, Default)]
pub struct Cluster {
    pub topics: BTreeMap<TopicId, Topic>,
    /// By topic name.
    pub settings: BTreeMap<String, TopicOverrides>,
    pub next_producer_id: ProducerId,
    pub policy: KafkaPolicy,
}

#[derive(Clone, Default)]
pub struct Topic {
    pub name: String,
    pub leader_epochs: BTreeMap<i32, LeaderEpoch>,
    pub most_replicas: u32,
}

#[derive(Default)]
struct Replay {
    cluster: Cluster,
    /// What to go back to unless the open transaction ends well.
    before_transaction: Option<Cluster>,
    inflater: Inflater,
}

/// `may_be_torn`: Kafka did not stop cleanly.
pub async fn read(disk: &Disk, dir: &Path, may_be_torn: bool) -> Result<Cluster, OfflineError> {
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
    for (place, (_, path)) in segments.iter().enumerate().skip(first) {
        next = replay.file(disk, path, next, may_be_torn && place + 1 == segments.len())?;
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
        disk: &Disk,
        path: &Path,
        mut next: Offset,
        may_be_torn: bool,
    ) -> Result<Offset, OfflineError> {
        let bad = |position, problem: &dyn ToString| {
            OfflineError::unusable(path, format!("is damaged at byte {position}: {}", problem.to_string()))
        };
        let (mut walk, mut tear) = (Walk::open(disk, path, Order::RISING)?, None);
        let mut inflater = std::mem::take(&mut self.inflater);
        while let Some(piece) = walk.next_piece()? {
            match piece {
                Piece::Batch { header, .. } if header.next_offset() <= next => tear = None,
                Piece::Batch { position, header, .. } if header.base_offset > next => {
                    return Err(tear.unwrap_or_else(|| {
                        bad(position, &format!("records from offset {next} on are missing"))
                    }));
                }
                Piece::Batch { header, .. } if header.is_control() => next = header.next_offset(),
                Piece::Batch { position, header, bytes } => {
                    let records = record::records(bytes, &mut inflater, MAX_WHOLE_BYTES);
                    for record in records.map_err(|error| bad(position, &error))? {
                        let record = record.map_err(|error| bad(position, &error))?;
                        if record.offset >= next {
                            let applied = self.apply(&mut Fields(record.value.unwrap_or_default()));
                            applied.ok_or_else(|| bad(position, &"a record is in no known format"))?;
                        }
                    }
                    next = header.next_offset();
                }
                Piece::Bad { span, damage } => tear = Some(bad(span.start, &damage)),
                Piece::Zeros { .. } => {}
            }
        }
        self.inflater = inflater;
        tear.filter(|_| !may_be_torn).map_or(Ok(next), Err)
    }

    fn apply(&mut self, fields: &mut Fields<'_>) -> Option<()> {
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

impl Cluster {
    fn apply(&mut self, kind: u32, fields: &mut Fields<'_>) -> Option<()> {
        match kind {
            TOPIC => {
                let name = fields.text()??;
                self.topics.insert(TopicId(fields.id()?), Topic { name, ..Topic::default() });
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

    fn configure(&mut self, fields: &mut Fields<'_>) -> Option<()> {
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
            _ => {}
        }
        Some(())
    }
}
