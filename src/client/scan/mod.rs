//! Reads ranges of a topic's partitions in short steps, forwards or backwards, without a group or a thread.

pub mod filter;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::requests::metadata::leaderless;
use super::{BrokerConnection, ClientError, ClusterClient, FetchLimits, OffsetSpec, TopicMetadata};
use crate::protocol::record::{RecordUnpacker, Unpacked};
use crate::protocol::types::{ErrorCode, Offset, StoredRecord, TopicName};

const FETCH_BYTES: usize = 1 << 20;
/// For a range of at most `FEW_OFFSETS`.
const SMALL_FETCH_BYTES: usize = 64 << 10;
const FEW_OFFSETS: i64 = 64;
/// What a step backwards aims to read. It gives up at four times as much, and the next tries fewer offsets.
const WINDOW_BYTES: usize = 4 << 20;
/// History in a bucket may take a moment to arrive.
const MAX_WAIT_MS: i32 = 500;

/// The offsets of a partition that a scan has yet to read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ScanRange {
    pub partition: i32,
    pub from: i64,
    pub to: i64,
    /// How many offsets the next step backwards reads. 0 leaves it open.
    #[serde(default)]
    pub window: i64,
    /// The time of the last record that the scan has passed.
    #[serde(default)]
    pub reached_ms: Option<i64>,
}

impl ScanRange {
    pub fn new(partition: i32, from: Offset, to: Offset) -> Self {
        Self { partition, from: from.0, to: to.0, window: 0, reached_ms: None }
    }

    pub fn is_empty(&self) -> bool {
        self.from >= self.to
    }
}

pub struct TopicScanner<'a> {
    cluster: &'a mut ClusterClient,
    topic: TopicMetadata,
    connections: BTreeMap<String, BrokerConnection>,
    pub read_committed: bool,
    /// The most that one batch may decompress to.
    pub max_inflated_bytes: usize,
    /// Of the records read so far, as they are in memory.
    pub bytes_read: usize,
}

/// Says whether a scan wants a record.
type Wanted<'a> = &'a mut dyn FnMut(&StoredRecord) -> bool;

impl<'a> TopicScanner<'a> {
    pub fn new(cluster: &'a mut ClusterClient, name: &TopicName) -> Result<Self, ClientError> {
        let (topic, _) = cluster.reconnecting(|cluster| cluster.look_up(name, false))?;
        let (connections, max_inflated_bytes) = (BTreeMap::new(), 8 * WINDOW_BYTES);
        Ok(Self { cluster, topic, connections, read_committed: true, max_inflated_bytes, bytes_read: 0 })
    }

    /// Takes one step from the start of `range`, and returns at most `limit` records, oldest first.
    pub fn step_forwards(
        &mut self,
        range: &mut ScanRange,
        limit: usize,
        is_wanted: Wanted,
    ) -> Result<Vec<StoredRecord>, ClientError> {
        let (Unpacked { records, next }, mut found) = (self.read(range)?, Vec::new());
        for record in records {
            if found.len() == limit {
                range.from = record.offset;
                return Ok(found);
            }
            range.reached_ms = Some(record.timestamp);
            found.extend(is_wanted(&record).then_some(record));
        }
        range.from = next.0;
        Ok(found)
    }

    /// Takes one step from the end of `range`, and returns at most `limit` records, newest first. A log can only
    /// be read forwards, so this reads a window of offsets, and fits the next window to what it met.
    pub fn step_backwards(
        &mut self,
        range: &mut ScanRange,
        limit: usize,
        is_wanted: Wanted,
    ) -> Result<Vec<StoredRecord>, ClientError> {
        let offsets = if range.window > 0 { range.window } else { limit.min(FEW_OFFSETS as usize) as i64 };
        let start = range.to.saturating_sub(offsets).max(range.from);
        let (mut window, bytes_before) =
            (ScanRange { from: start, reached_ms: None, ..*range }, self.bytes_read);
        let (mut found, mut oldest_ms, mut has_more) = (VecDeque::new(), None, false);
        while !window.is_empty() {
            if self.bytes_read - bytes_before > 4 * WINDOW_BYTES {
                range.window = ((window.from - start) / 4).clamp(1, (range.to - window.from).max(1));
                return Ok(Vec::new());
            }
            let Unpacked { records, next } = self.read(&window)?;
            oldest_ms = oldest_ms.or(records.first().map(|record| record.timestamp));
            for record in records.into_iter().filter(|record| is_wanted(record)) {
                found.push_front(record);
                has_more |= found.len() > limit && found.pop_back().is_some();
            }
            window.from = next.0;
        }
        let last = found.back().filter(|_| has_more).map(|record| (record.offset, Some(record.timestamp)));
        (range.to, range.reached_ms) = last.unwrap_or((start, oldest_ms.or(range.reached_ms)));
        let growth = (WINDOW_BYTES as f64 / (self.bytes_read - bytes_before).max(1) as f64).min(8.0);
        let growth = if found.len() == limit { growth.min(1.0) } else { growth };
        range.window = ((offsets as f64 * growth) as i64).max(1);
        Ok(found.into())
    }

    /// The first record of `range`.
    pub fn first(&mut self, mut range: ScanRange) -> Result<Option<StoredRecord>, ClientError> {
        while !range.is_empty() {
            let Unpacked { records, next } = self.read_at_most(&range, 1)?;
            if let Some(first) = records.into_iter().next() {
                return Ok(Some(first));
            }
            range.from = next.0;
        }
        Ok(None)
    }

    fn read(&mut self, range: &ScanRange) -> Result<Unpacked, ClientError> {
        let is_short = range.to.saturating_sub(range.from) <= FEW_OFFSETS;
        self.read_at_most(range, if is_short { SMALL_FETCH_BYTES } else { FETCH_BYTES })
    }

    /// Always gets past the start of `range`, and never past its end.
    fn read_at_most(&mut self, range: &ScanRange, max_bytes: usize) -> Result<Unpacked, ClientError> {
        let Self { cluster, topic, connections, read_committed, max_inflated_bytes, .. } = self;
        let (partition, from, limit) = (range.partition, Offset(range.from), max_bytes as i32);
        let limits = FetchLimits {
            max_wait_ms: MAX_WAIT_MS,
            max_bytes: limit,
            partition_max_bytes: limit,
            read_committed: *read_committed,
        };
        let action = format!("reading {} at offset {from}", topic.label(partition));
        let refused = |code, message: String| ClientError::Refused {
            action: action.clone(),
            code,
            message: Some(message),
        };
        let mut is_retry = false;
        let read = cluster.reconnecting(|cluster| {
            if std::mem::replace(&mut is_retry, true) {
                (*topic, _) = cluster.look_up(&topic.name, false)?;
            }
            let leader = topic.leaders.iter().find(|(_, led)| led.binary_search(&partition).is_ok());
            let (leader, _) = leader.ok_or_else(|| leaderless(action.clone()))?;
            let mut connection = connections.remove(leader).map_or_else(|| cluster.open(leader), Ok)?;
            let fetched = connection.fetch(topic, [(partition, from)].into_iter(), limits)?.pop();
            connections.insert(leader.clone(), connection);
            let nothing = || refused(ErrorCode::RequestTimedOut, "no record came".to_owned());
            let fetched = fetched.ok_or_else(nothing)?;
            let unpacker = RecordUnpacker {
                from,
                aborted: fetched.aborted,
                max_bytes: max_bytes.max(1) * 4,
                max_inflated_bytes: *max_inflated_bytes,
            };
            let unpacked = unpacker.unpack(&fetched.batches?);
            let unpacked = unpacked.map_err(|error| refused(ErrorCode::InvalidRecord, error.to_string()))?;
            if unpacked.next > from { Ok(unpacked) } else { Err(nothing()) }
        });
        let mut unpacked = match read {
            // Retention may have overtaken the scan.
            Err(error) if error.code() == Some(ErrorCode::OffsetOutOfRange) => {
                let starts =
                    cluster.await_offsets(&topic.name, &BTreeSet::from([partition]), OffsetSpec::Earliest)?;
                let next = Some(starts[&partition]).filter(|start| *start > from).ok_or(error)?;
                Unpacked { records: Vec::new(), next }
            }
            read => read?,
        };
        unpacked.records.retain(|record| record.offset < range.to);
        self.bytes_read += unpacked.records.iter().map(size_bytes).sum::<usize>();
        Ok(Unpacked { next: unpacked.next.min(Offset(range.to)), ..unpacked })
    }
}

fn size_bytes(record: &StoredRecord) -> usize {
    let headers =
        record.headers.iter().map(|(name, value)| name.len() + value.as_ref().map_or(0, |it| it.len()));
    let parts = [&record.key, &record.value].into_iter().flatten().map(|part| part.len());
    size_of::<StoredRecord>() + headers.chain(parts).sum::<usize>()
}
