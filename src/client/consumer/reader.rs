//! Reading a set of partitions from their positions on, through changes of leader.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::fetchers::{FetchOffsets, Fetchers, LeaderResponse};
use super::{Batch, StartPosition};
use crate::client::leader_cache::{LeaderCache, no_leader};
use crate::client::requests::fetch::MAX_INFLATED_BYTES;
use crate::client::{ConnectOptions, OffsetSpec};
use crate::protocol::record::RecordUnpacker;
use crate::protocol::types::{Error, ErrorCode, Offset, ProducerId, StoredRecord};

/// The most bytes of records that are decoded at a time. The rest of a response is fetched again.
const UNPACKED_BYTES: usize = 32 << 20;

pub struct PartitionCursor {
    /// The next offset to hand out.
    pub position: Offset,
    /// Reading stops here.
    pub end: Offset,
    /// `None` after a failure, until the leader cache has been refreshed.
    leader: Option<Arc<str>>,
    /// How long polls have waited for a successful response, and the latest error.
    failure: Option<(Duration, Error)>,
}

impl PartitionCursor {
    fn fail(&mut self, error: Error) {
        let waited = self.failure.take().map_or(Duration::ZERO, |(waited, _)| waited);
        (self.leader, self.failure) = (None, Some((waited, error)));
    }

    pub fn is_finished(&self) -> bool {
        self.position >= self.end
    }
}

/// One partition's part of a response.
struct PartitionResponse {
    partition: i32,
    from: Offset,
    batches: Result<Bytes, Error>,
    aborted: Vec<(ProducerId, Offset)>,
}

/// The decoded records of one partition that are yet to be returned.
struct DecodedRecords {
    partition: i32,
    records: std::vec::IntoIter<StoredRecord>,
    next: Offset,
}

pub struct PartitionReader {
    pub leader_cache: LeaderCache,
    pub cursors: BTreeMap<i32, PartitionCursor>,
    /// Each partition's end, if reading is to stop there.
    ends: Option<BTreeMap<i32, Offset>>,
    fetchers: Fetchers,
    /// The partitions of one response. The next response is not taken until these are decoded.
    undecoded: VecDeque<PartitionResponse>,
    current: Option<DecodedRecords>,
    latest: OffsetSpec,
    retry_timeout: Duration,
}

impl PartitionReader {
    pub fn new(leader_cache: LeaderCache, options: &ConnectOptions, read_committed: bool) -> Self {
        Self {
            fetchers: Fetchers::new(leader_cache.topic.clone(), options.clone(), read_committed),
            leader_cache,
            cursors: BTreeMap::new(),
            ends: None,
            undecoded: VecDeque::new(),
            current: None,
            latest: if read_committed { OffsetSpec::Stable } else { OffsetSpec::Latest },
            retry_timeout: options.timeout,
        }
    }

    pub fn stop_at_ends(&mut self, partitions: &BTreeSet<i32>) -> Result<(), Error> {
        self.ends = Some(self.look_up_offsets(partitions, StartPosition::Latest)?);
        Ok(())
    }

    pub fn look_up_offsets(
        &mut self,
        partitions: &BTreeSet<i32>,
        start: StartPosition,
    ) -> Result<BTreeMap<i32, Offset>, Error> {
        let LeaderCache { cluster, topic, .. } = &mut self.leader_cache;
        // Some brokers may not know a newly added partition yet.
        let mut offsets =
            |spec| cluster.retrying(|cluster| cluster.await_offsets(&topic.name, partitions, spec));
        Ok(match start {
            _ if partitions.is_empty() => BTreeMap::new(),
            StartPosition::Earliest => offsets(OffsetSpec::Earliest)?,
            StartPosition::Latest => offsets(self.latest)?,
            StartPosition::At(offset) => {
                partitions.iter().map(|partition| (*partition, Offset(offset))).collect()
            }
            StartPosition::Time(epoch_ms) => {
                // The ends come first, so that a record which arrives during the search is not skipped.
                let mut positions = offsets(self.latest)?;
                let found = offsets(OffsetSpec::Time { epoch_ms: epoch_ms.max(0) })?;
                positions.extend(found.into_iter().filter(|(_, offset)| offset.0 >= 0));
                positions
            }
        })
    }

    /// Starts reading a partition, or moves within it.
    pub fn set_position(&mut self, partition: i32, position: Offset) {
        self.current.take_if(|current| current.partition == partition);
        let end = self
            .ends
            .as_ref()
            .map_or(Offset(i64::MAX), |ends| ends.get(&partition).copied().unwrap_or(Offset(0)));
        let leader = self.leader_cache.leader_of(partition);
        self.cursors.insert(partition, PartitionCursor { position, end, leader, failure: None });
    }

    pub fn retain(&mut self, keep: impl Fn(i32) -> bool) {
        self.cursors.retain(|partition, _| keep(*partition));
        self.current.take_if(|current| !keep(current.partition));
    }

    /// Returns buffered records, or takes one step towards getting some. It waits for at most `timeout`.
    pub fn step(&mut self, max_records: usize, timeout: Duration) -> Result<Option<Batch>, Error> {
        let started = Instant::now();
        if self.current.is_none() && self.undecoded.is_empty() {
            self.fetch()?;
            if let Some(response) = self.fetchers.receive(timeout) {
                self.accept(response);
            }
            self.refresh_leaders()?;
        }
        while self.current.is_none()
            && let Some(response) = self.undecoded.pop_front()
        {
            self.decode(response)?;
            if self.undecoded.is_empty() {
                self.fetch()?;
            }
        }
        let batch = self.take_batch(max_records);
        if batch.is_none() {
            self.check_retry_timeout(started.elapsed())?;
        }
        Ok(batch)
    }

    /// Sends each idle leader a fetch for the records after those already received.
    fn fetch(&mut self) -> Result<(), Error> {
        let mut wanted = BTreeMap::<_, FetchOffsets>::new();
        for (&partition, cursor) in &self.cursors {
            let current = self.current.as_ref().filter(|current| current.partition == partition);
            let from = current.map_or(cursor.position, |current| current.next);
            if let Some(leader) = cursor.leader.as_ref().filter(|_| from < cursor.end) {
                wanted.entry(leader).or_default().push((partition, from));
            }
        }
        wanted.into_iter().try_for_each(|(leader, positions)| self.fetchers.send_fetch(leader, positions))
    }

    fn accept(&mut self, LeaderResponse { leader, requested, outcome }: LeaderResponse) {
        let mut outcome = outcome.map_err(Error::from).map(|fetched| {
            fetched.into_iter().map(|each| (each.partition, each)).collect::<BTreeMap<_, _>>()
        });
        for (partition, from) in requested {
            if self.cursors.get(&partition).is_none_or(|cursor| cursor.leader.as_ref() != Some(&leader)) {
                continue;
            }
            let (batches, aborted) = match outcome.as_mut().map(|fetched| fetched.remove(&partition)) {
                Ok(Some(fetched)) => (fetched.batches.map_err(Error::from), fetched.aborted),
                Ok(None) => continue,
                Err(error) => (Err(error.clone()), Vec::new()),
            };
            self.undecoded.push_back(PartitionResponse { partition, from, batches, aborted });
        }
    }

    fn decode(
        &mut self,
        PartitionResponse { partition, from, batches, aborted }: PartitionResponse,
    ) -> Result<(), Error> {
        let Some(cursor) = self.cursors.get_mut(&partition).filter(|cursor| cursor.position == from) else {
            return Ok(());
        };
        let batches = match batches {
            Ok(batches) => batches,
            Err(error) if error.is_retriable() => {
                cursor.fail(error);
                return Ok(());
            }
            Err(error) if error.error_code() == ErrorCode::OffsetOutOfRange => {
                return self.check_range(&BTreeSet::from([partition]));
            }
            Err(error) => return Err(error),
        };
        cursor.failure = None;
        let unpacker = RecordUnpacker {
            from,
            aborted,
            max_bytes: UNPACKED_BYTES,
            max_inflated_bytes: MAX_INFLATED_BYTES,
        };
        let mut unpacked = unpacker.unpack(&batches).map_err(|error| {
            let label = self.leader_cache.topic.label(partition);
            Error::new(ErrorCode::InvalidRecord, format!("cannot read {label} from offset {from}: {error}"))
        })?;
        unpacked.records.truncate(unpacked.records.partition_point(|record| record.offset < cursor.end.0));
        let next = unpacked.next.min(cursor.end);
        if unpacked.records.is_empty() {
            cursor.position = next;
        } else {
            self.current = Some(DecodedRecords { partition, records: unpacked.records.into_iter(), next });
        }
        Ok(())
    }

    fn take_batch(&mut self, max_records: usize) -> Option<Batch> {
        let DecodedRecords { partition, records: rest, next } = self.current.as_mut()?;
        let records = rest.by_ref().take(max_records).collect();
        let batch = Batch { partition: *partition, records };
        let cursor = self.cursors.get_mut(partition).expect("records go with their cursor");
        cursor.position = rest.as_slice().first().map_or(*next, |record| Offset(record.offset));
        self.current.take_if(|current| current.records.len() == 0);
        Some(batch)
    }

    fn refresh_leaders(&mut self) -> Result<(), Error> {
        let is_lost = |cursor: &PartitionCursor| {
            cursor.leader.as_ref().is_none_or(|leader| self.fetchers.is_overdue(leader))
        };
        let is_urgent = self.cursors.values().any(|cursor| !cursor.is_finished() && is_lost(cursor));
        if !self.leader_cache.due_in(is_urgent).is_zero() {
            return Ok(());
        }
        match self.leader_cache.refresh(is_urgent) {
            Ok(()) => {
                for (&partition, cursor) in &mut self.cursors {
                    cursor.leader = self.leader_cache.leader_of(partition);
                    if cursor.leader.is_none() {
                        cursor.fail(no_leader(&self.leader_cache.topic, partition));
                    }
                }
                self.fetchers.prune(&self.leader_cache.topic);
            }
            Err(error) if error.is_retriable() => {
                let lost = self.cursors.values_mut().filter(|cursor| cursor.leader.is_none());
                lost.for_each(|cursor| cursor.fail(error.clone()));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Returns the error of a partition that has been failing for the whole timeout, and restarts its timer.
    fn check_retry_timeout(&mut self, waited: Duration) -> Result<(), Error> {
        let mut outcome = Ok(());
        for cursor in self.cursors.values_mut().filter(|cursor| !cursor.is_finished()) {
            cursor.failure.iter_mut().for_each(|(total, _)| *total += waited);
            if let Some((_, error)) = cursor.failure.take_if(|(total, _)| *total > self.retry_timeout) {
                outcome = Err(error);
            }
        }
        outcome
    }

    /// Fails if a position is outside its log.
    pub fn check_range(&mut self, partitions: &BTreeSet<i32>) -> Result<(), Error> {
        let starts = self.look_up_offsets(partitions, StartPosition::Earliest)?;
        for (partition, start) in starts {
            let LeaderCache { cluster, topic, .. } = &mut self.leader_cache;
            let position = self.cursors[&partition].position;
            let problem = if position < start {
                format!("before the start of the log, {start}: the records between were removed")
            } else {
                match cluster.await_offsets(&topic.name, &BTreeSet::from([partition]), OffsetSpec::Latest)?
                    [&partition]
                {
                    end if position > end => format!("past the end of the log, {end}"),
                    _ => continue,
                }
            };
            let message = format!("position {position} of {} is {problem}", topic.label(partition));
            return Err(Error::new(ErrorCode::OffsetOutOfRange, message));
        }
        Ok(())
    }

    /// The partitions whose position is past their stop offset. They are never fetched, so no broker checks
    /// the position.
    pub fn past_stop_offsets(&self) -> BTreeSet<i32> {
        self.cursors
            .iter()
            .filter(|(_, cursor)| cursor.position > cursor.end)
            .map(|(partition, _)| *partition)
            .collect()
    }
}
