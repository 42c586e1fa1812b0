//! The metadata log's stored format. A record's key names its kind, and a batch is written atomically.
//!
//! A *checkpoint* is a batch that replaces all earlier ones. It holds the identity, a snapshot, the entries
//! after the snapshot, and the hard state. Other batches hold entries and the hard state.

use protobuf::Message;
use raft::eraftpb::{Entry, EntryType, HardState, Snapshot};
use serde::{Deserialize, Serialize};

use super::QuorumError;
use super::applied_state::{AppliedState, DiskId};
use super::raft_storage::RaftStorage;
use crate::cluster::metadata::{MetadataError, stored};
use crate::protocol::record::{self, BatchBuilder, Codec, Inflater, VerifiedBatch};

/// The version in the identity record. It covers the kinds of record and their encoding.
const VERSION: u64 = 1;
const IDENTITY: &[u8] = b"identity";
const SNAPSHOT: &[u8] = b"snapshot";
const ENTRY: &[u8] = b"entry";
const HARD_STATE: &[u8] = b"hard-state";

#[derive(Serialize, Deserialize)]
struct Identity {
    version: u64,
    disk: DiskId,
}

pub fn encode(message: &impl Message) -> Vec<u8> {
    message.write_to_bytes().expect("Raft's messages have no required fields")
}

pub fn checkpoint_batch(storage: &RaftStorage, now_ms: i64) -> Result<VerifiedBatch, QuorumError> {
    let identity = serde_json::to_vec(&Identity { version: VERSION, disk: storage.disk });
    let mut batch = BatchBuilder::new(Codec::None);
    batch.push(now_ms, Some(IDENTITY), Some(&identity.expect("two numbers are JSON")), &[]);
    batch.push(now_ms, Some(SNAPSHOT), Some(&encode(&storage.state.snapshot())), &[]);
    finish(batch, storage.entries_after(storage.state.index), &storage.hard_state, now_ms)
}

pub fn entries_batch(
    entries: &[Entry],
    hard_state: &HardState,
    now_ms: i64,
) -> Result<VerifiedBatch, QuorumError> {
    finish(BatchBuilder::new(Codec::None), entries, hard_state, now_ms)
}

fn finish(
    mut batch: BatchBuilder,
    entries: &[Entry],
    hard_state: &HardState,
    now_ms: i64,
) -> Result<VerifiedBatch, QuorumError> {
    for entry in entries {
        batch.push(now_ms, Some(ENTRY), Some(&encode(entry)), &[]);
    }
    batch.push(now_ms, Some(HARD_STATE), Some(&encode(hard_state)), &[]);
    Ok(batch.finish()?)
}

/// The version of the first record in `batch` that only a newer ringlane can read.
pub fn newer_version(batch: &[u8]) -> Option<u64> {
    let newer_metadata = |json: &[u8]| stored::version_above(stored::VERSION, json);
    record::records(batch, &mut Inflater::default(), 0).ok()?.map_while(Result::ok).find_map(|record| match (
        record.key?,
        record.value?,
    ) {
        (IDENTITY, value) => stored::version_above(VERSION, value),
        (SNAPSHOT, value) => newer_metadata(&decode::<Snapshot>(value).ok()?.data),
        (ENTRY, value) => {
            let entry = decode::<Entry>(value).ok().filter(|it| it.entry_type == EntryType::EntryNormal)?;
            entry.data.split(|&byte| byte == b'\n').find_map(newer_metadata)
        }
        _ => None,
    })
}

/// Rebuilds a [`RaftStorage`] from the metadata log's batches, in order.
#[derive(Default)]
pub struct MetadataReplay {
    storage: Option<RaftStorage>,
    has_records: bool,
    inflater: Inflater,
}

impl MetadataReplay {
    pub fn apply_batch(&mut self, batch: &[u8]) -> Result<(), QuorumError> {
        for record in record::records(batch, &mut self.inflater, 0)? {
            let record = record?;
            let value = record.value.unwrap_or_default();
            self.has_records = true;
            match (record.key.unwrap_or_default(), &mut self.storage) {
                (IDENTITY, storage) => {
                    *storage = Some(RaftStorage { disk: disk_id(value)?, ..RaftStorage::default() })
                }
                (SNAPSHOT, Some(storage)) => {
                    storage.restore(AppliedState::from_snapshot(&decode::<Snapshot>(value)?)?)
                }
                (ENTRY, Some(storage)) => storage.append(decode(value)?)?,
                (HARD_STATE, Some(storage)) => storage.hard_state = decode(value)?,
                // Left over from before the checkpoint.
                (ENTRY | HARD_STATE, None) => {}
                (key, _) => {
                    let kind = String::from_utf8_lossy(key);
                    return Err(QuorumError::Unreadable(format!("a record has the unknown kind {kind:?}")));
                }
            }
        }
        Ok(())
    }

    /// Returns the storage with every committed entry applied, or `None` if the log has never been written.
    pub fn finish(self) -> Result<Option<RaftStorage>, QuorumError> {
        let Some(mut storage) = self.storage else {
            return if self.has_records {
                Err(QuorumError::unreadable("it has no snapshot"))
            } else {
                Ok(None)
            };
        };
        let commit = storage.hard_state.commit;
        if !(storage.base.0..=storage.last_entry_index()).contains(&commit) {
            return Err(QuorumError::Unreadable(format!("it lacks the committed entry {commit}")));
        }
        for entry in &storage.entries {
            // A sole voter's entries are committed once written. It stores the commit index only for
            // membership changes.
            let is_own =
                storage.state.is_sole_voter(storage.disk) && entry.entry_type == EntryType::EntryNormal;
            if entry.index > commit && !is_own {
                break;
            }
            let _invalid_command = storage.state.apply(entry)?;
        }
        storage.hard_state.commit = storage.state.index;
        Ok(Some(storage))
    }
}

fn decode<M: Message>(value: &[u8]) -> Result<M, QuorumError> {
    M::parse_from_bytes(value).map_err(QuorumError::unreadable)
}

fn disk_id(value: &[u8]) -> Result<DiskId, QuorumError> {
    if let Some(found) = stored::version_above(VERSION, value) {
        return Err(QuorumError::unreadable(MetadataError::NewerVersion { found, supported: VERSION }));
    }
    match serde_json::from_slice(value).map_err(QuorumError::unreadable)? {
        Identity { disk: 0, .. } => Err(QuorumError::unreadable("its disk id is 0")),
        Identity { disk, .. } => Ok(disk),
    }
}
