//! The consumer: which partitions it reads, from where, and where its positions are kept.

mod builder;
mod fetchers;
mod member;
pub mod offset_store;
mod reader;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

pub use builder::{ConsumerBuilder, GroupProtocol, StartPosition};
use member::{AssignmentUpdate, GroupMember, is_fenced};
use reader::{PartitionCursor, PartitionReader};

use super::leader_cache::{LeaderCache, no_partition};
use super::{OffsetStore, PartitionName};
use crate::protocol::types::{Error, ErrorCode, Offset, PartitionOffset, StoredRecord};

/// How often a waiting poll checks its group and its leaders.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Records of one partition, in order; at least one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The partition's number.
    pub partition: i32,
    /// The records.
    pub records: Vec<StoredRecord>,
}

/// What a consumer has done since it connected.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ConsumerStats {
    /// The saved position from which each partition last resumed. Partitions without one are absent.
    pub resumed_from: BTreeMap<i32, i64>,
    /// Records handed out, repeats included.
    pub records: u64,
    /// Commits that saved something.
    pub commits: u64,
    /// How often it has joined its group.
    pub rebalances: u64,
}

/// Where positions are saved.
enum PositionStorage {
    /// Positions last as long as the consumer.
    None,
    Store(Box<dyn OffsetStore>),
    Group(GroupMember),
}

/// Reads one topic. It never commits on its own. Dropping it leaves its group.
pub struct Consumer {
    reader: PartitionReader,
    storage: PositionStorage,
    start: StartPosition,
    /// Whether partitions that are added to the topic are read too, by this consumer or by its group.
    reads_new_partitions: bool,
    /// The topic's partition count on connecting, and when the consumer last checked it.
    initial_partition_count: usize,
    known_partition_count: usize,
    /// Assigned partitions that have no position yet.
    unpositioned: BTreeSet<i32>,
    /// The position that `rewind` returns to, and whether it has been saved.
    checkpoints: BTreeMap<i32, (Offset, bool)>,
    until_end: bool,
    pub(crate) batch_records: usize,
    stats: ConsumerStats,
}

impl Consumer {
    fn start(mut settings: ConsumerBuilder) -> Result<Self, Error> {
        let leader_cache = LeaderCache::open(&settings.client, &settings.topic, false)?;
        let (count, name) = (leader_cache.leaders.len(), leader_cache.topic.name.clone());
        let all = 0..count as i32;
        let wanted: BTreeSet<_> = settings
            .partitions
            .as_ref()
            .map_or_else(|| all.clone().collect(), |some| some.iter().copied().collect());
        if let Some(partition) = wanted.iter().find(|partition| !all.contains(partition)) {
            return Err(no_partition(&name, *partition, count));
        }
        let mut reader =
            PartitionReader::new(leader_cache, &settings.client.options, !settings.read_uncommitted);
        if settings.until_end {
            reader.stop_at_ends(&wanted)?;
        }
        let (storage, unpositioned) = match (settings.group.take(), settings.store.take()) {
            (Some(group), _) => {
                (PositionStorage::Group(GroupMember::start(&settings, group, name)?), BTreeSet::new())
            }
            (None, store) => (store.map_or(PositionStorage::None, PositionStorage::Store), wanted),
        };
        let mut consumer = Self {
            reader,
            storage,
            start: settings.start,
            reads_new_partitions: settings.partitions.is_none(),
            initial_partition_count: count,
            known_partition_count: count,
            unpositioned,
            checkpoints: BTreeMap::new(),
            until_end: settings.until_end,
            batch_records: settings.batch_records,
            stats: ConsumerStats::default(),
        };
        consumer.resolve_positions()?;
        Ok(consumer)
    }

    /// Hands the next batch to `handle`, and commits only once that has succeeded: every record is handled at
    /// least once. After an error of `handle` the batch comes again. Returns the number of records, which is 0
    /// if none came within `timeout`.
    ///
    /// A commit that a rebalance has overtaken is no error here, since the partition's next owner repeats the batch.
    pub fn process<E: From<Error>>(
        &mut self,
        timeout: Duration,
        handle: impl FnOnce(&Batch) -> Result<(), E>,
    ) -> Result<usize, E> {
        self.process_some(timeout, |batch| handle(batch).map(|()| batch.records.len()))
    }

    /// Like [`process`](Self::process), but `handle` says how many records it took. The rest come again.
    pub(crate) fn process_some<E: From<Error>>(
        &mut self,
        timeout: Duration,
        handle: impl FnOnce(&Batch) -> Result<usize, E>,
    ) -> Result<usize, E> {
        let mut taken = 0;
        if let Some(batch) = &self.poll(timeout)? {
            let handled = handle(batch);
            if let Some(next) = batch.records.get(*handled.as_ref().unwrap_or(&0)) {
                self.reader.set_position(batch.partition, Offset(next.offset));
            }
            taken = handled?;
            self.stats.records -= (batch.records.len() - taken) as u64;
        } else if !self.has_stable_assignment() {
            return Ok(0);
        }
        match self.commit() {
            Err(error) if !is_fenced(&error) => Err(error.into()),
            _ => Ok(taken),
        }
    }

    /// The next batch, or `None` after `timeout` or when the consumer [is finished](Self::is_finished).
    /// Looking up leaders and positions may take longer. An error changes no position, so it is safe to poll
    /// again.
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Batch>, Error> {
        let started = Instant::now();
        loop {
            let pause = timeout.saturating_sub(started.elapsed()).min(POLL_INTERVAL);
            if self.update_partitions(pause)? {
                if self.is_finished() {
                    return Ok(None);
                }
                if let Some(batch) = self.reader.step(self.batch_records, pause)? {
                    self.stats.records += batch.records.len() as u64;
                    return Ok(Some(batch));
                }
            }
            if started.elapsed() >= timeout {
                return Ok(None);
            }
        }
    }

    /// Saves each partition's position, durably, in the group or the offset store. If the group has
    /// rebalanced, it fails with `REBALANCE_IN_PROGRESS`, `ILLEGAL_GENERATION`, `UNKNOWN_MEMBER_ID` or
    /// `STALE_MEMBER_EPOCH`.
    pub fn commit(&mut self) -> Result<(), Error> {
        let positions = self.reader.cursors.iter().map(|(partition, cursor)| (*partition, cursor.position));
        let moved: Vec<_> = positions
            .filter(|(partition, at)| self.checkpoints.get(partition) != Some(&(*at, true)))
            .collect();
        if moved.is_empty() {
            return Ok(());
        }
        let LeaderCache { cluster, topic, .. } = &mut self.reader.leader_cache;
        match &mut self.storage {
            PositionStorage::None => {}
            PositionStorage::Store(store) => {
                let position = |&(partition, Offset(offset))| PartitionOffset {
                    topic: topic.name.to_string(),
                    partition,
                    offset,
                };
                store.save(&Vec::from_iter(moved.iter().map(position))).map_err(store_failure)?;
            }
            PositionStorage::Group(member) => {
                let name =
                    |&(partition, at)| (PartitionName { topic: topic.name.to_string(), partition }, at);
                let named: Vec<_> = moved.iter().map(name).collect();
                let offsets: Vec<_> = named.iter().map(|(name, at)| (name, *at)).collect();
                let outcome = cluster
                    .commit_as_member(&member.group, member.generation.as_ref(), &offsets)
                    .map_err(Error::from);
                if outcome.as_ref().is_err_and(is_fenced) {
                    member.request_rejoin();
                }
                outcome?;
            }
        }
        self.checkpoints.extend(moved.into_iter().map(|(partition, at)| (partition, (at, true))));
        self.stats.commits += 1;
        Ok(())
    }

    /// Goes back to the last commit, or to where it started.
    pub fn rewind(&mut self) {
        self.checkpoints.iter().for_each(|(partition, (at, _))| self.reader.set_position(*partition, *at));
    }

    /// Moves within one of its partitions, and returns the new position. It commits nothing.
    pub fn seek(&mut self, partition: i32, to: StartPosition) -> Result<i64, Error> {
        if self.position(partition).is_none() {
            let label = self.reader.leader_cache.topic.label(partition);
            return Err(Error::new(
                ErrorCode::InvalidRequest,
                format!("this consumer does not read {label}"),
            ));
        }
        let position = self.reader.look_up_offsets(&BTreeSet::from([partition]), to)?[&partition];
        self.reader.set_position(partition, position);
        Ok(position.0)
    }

    /// After `OFFSET_OUT_OF_RANGE`: moves each position that retention has passed to the start of its log,
    /// and returns the number of offsets that are skipped.
    pub fn skip_removed(&mut self) -> Result<u64, Error> {
        let (partitions, mut skipped) = (self.partitions().into_iter().collect(), 0u64);
        for (partition, start) in self.reader.look_up_offsets(&partitions, StartPosition::Earliest)? {
            let position = self.reader.cursors[&partition].position;
            if position < start {
                skipped = skipped.saturating_add(start.0.abs_diff(position.0));
                self.reader.set_position(partition, start);
            }
        }
        Ok(skipped)
    }

    /// The next offset to be handed out, if it reads this partition.
    pub fn position(&self, partition: i32) -> Option<i64> {
        self.reader.cursors.get(&partition).map(|cursor| cursor.position.0)
    }

    /// The partitions that it reads. In a group they change only within a poll.
    pub fn partitions(&self) -> Vec<i32> {
        self.reader.cursors.keys().copied().collect()
    }

    /// With [`ConsumerBuilder::until_end`]: all of its partitions have been handed out to their ends.
    pub fn is_finished(&self) -> bool {
        self.until_end
            && self.has_stable_assignment()
            && self.reader.cursors.values().all(PartitionCursor::is_finished)
    }

    /// The consumer's counters, and the positions from which it resumed.
    pub fn stats(&self) -> &ConsumerStats {
        &self.stats
    }

    /// Where reading stops, with `until_end`.
    pub(crate) fn stop_offset(&self, partition: i32) -> Option<Offset> {
        self.reader.cursors.get(&partition).map(|cursor| cursor.end).filter(|_| self.until_end)
    }

    fn has_stable_assignment(&self) -> bool {
        self.unpositioned.is_empty()
            && !matches!(&self.storage, PositionStorage::Group(member) if !member.is_current())
    }

    /// Applies rebalances and picks up added partitions. Returns whether the consumer may read.
    fn update_partitions(&mut self, timeout: Duration) -> Result<bool, Error> {
        let count = self.reader.leader_cache.leaders.len();
        let added = std::mem::replace(&mut self.known_partition_count, count) as i32..count as i32;
        if let PositionStorage::Group(member) = &mut self.storage {
            if !added.is_empty() {
                member.request_rejoin();
            }
            match member.poll_assignment(timeout)? {
                AssignmentUpdate::Unchanged => {}
                AssignmentUpdate::Joining => return Ok(false),
                AssignmentUpdate::Assigned { mut partitions, is_continuous } => {
                    self.reader.retain(|partition| is_continuous && partitions.contains(&partition));
                    self.checkpoints.retain(|partition, _| self.reader.cursors.contains_key(partition));
                    partitions.retain(|partition| !self.reader.cursors.contains_key(partition));
                    self.unpositioned = partitions;
                    self.stats.rebalances += 1;
                }
            }
        } else if self.reads_new_partitions {
            self.unpositioned.extend(added);
        }
        self.resolve_positions().map(|()| true)
    }

    /// Finds the position of each partition that has none.
    fn resolve_positions(&mut self) -> Result<(), Error> {
        if self.unpositioned.is_empty() {
            return Ok(());
        }
        let saved = self.load()?;
        let unsaved = self.unpositioned.iter().filter(|partition| !saved.contains_key(partition));
        let (old, new) = unsaved
            .partition::<BTreeSet<i32>, _>(|partition| (**partition as usize) < self.initial_partition_count);
        let mut positions = self.reader.look_up_offsets(&old, self.start)?;
        positions.extend(self.reader.look_up_offsets(&new, StartPosition::Earliest)?);
        for (&partition, &position) in positions.iter().chain(&saved) {
            self.reader.set_position(partition, position);
            self.checkpoints.insert(partition, (position, saved.contains_key(&partition)));
        }
        self.reader.check_range(&self.reader.past_stop_offsets())?;
        self.stats
            .resumed_from
            .extend(saved.into_iter().map(|(partition, position)| (partition, position.0)));
        self.unpositioned.clear();
        Ok(())
    }

    fn load(&mut self) -> Result<BTreeMap<i32, Offset>, Error> {
        let LeaderCache { cluster, topic, .. } = &mut self.reader.leader_cache;
        let mut saved = BTreeMap::new();
        match &mut self.storage {
            PositionStorage::None => {}
            PositionStorage::Store(store) => {
                for &partition in &self.unpositioned {
                    let position = store.load(&topic.name, partition).map_err(store_failure)?;
                    saved.extend(position.map(|position| (partition, Offset(position))));
                }
            }
            PositionStorage::Group(member) => {
                let all = cluster.fetch_offsets(&member.group, true)?.into_iter();
                let own = all.filter(|(name, _)| {
                    name.topic == *topic.name && self.unpositioned.contains(&name.partition)
                });
                saved.extend(own.map(|(name, position)| (name.partition, position)));
            }
        }
        Ok(saved)
    }
}

/// Not `KAFKA_STORAGE_ERROR`, which would invite a retry.
fn store_failure(error: std::io::Error) -> Error {
    Error::new(ErrorCode::UnknownServerError, error)
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if let PositionStorage::Group(member) = &self.storage {
            member.leave(&mut self.reader.leader_cache.cluster);
        }
    }
}
