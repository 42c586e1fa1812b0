//! The consumer: which partitions it reads, from where, and where its positions are kept.

mod builder;
mod fetchers;
mod member;
mod reader;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

pub use builder::{ConsumerBuilder, StartPosition};
use member::{Member, Standing, is_fenced};
use reader::{Cursor, Reader};

use super::directory::{Directory, no_partition};
use super::{OffsetStore, PartitionName};
use crate::protocol::types::{Error, ErrorCode, Offset, PartitionOffset, StoredRecord};

/// How often a waiting poll looks at its group and its leaders.
const TICK: Duration = Duration::from_millis(50);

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
    /// The saved position that each partition was last taken up from. Those that had none are absent.
    pub resumed_from: BTreeMap<i32, i64>,
    /// Records handed out, repeats included.
    pub records: u64,
    /// Commits that saved something.
    pub commits: u64,
    /// How often it has joined its group.
    pub rebalances: u64,
}

/// Where positions are saved.
enum Keeper {
    /// Positions last as long as the consumer.
    Nobody,
    Store(Box<dyn OffsetStore>),
    Group(Member),
}

/// Reads one topic. Nothing is committed unasked. Dropping it leaves its group.
pub struct Consumer {
    reader: Reader,
    keeper: Keeper,
    start: StartPosition,
    /// It reads all partitions, or shares them with its group, and so cares for new ones.
    follows_growth: bool,
    /// How many partitions the topic had on connecting, and when it last acted on their number.
    first_count: usize,
    known_count: usize,
    /// Its own, but without a position as yet.
    unplaced: BTreeSet<i32>,
    /// Where `rewind` goes, and whether the keeper has that.
    checkpoints: BTreeMap<i32, (Offset, bool)>,
    until_end: bool,
    pub(crate) batch_records: usize,
    stats: ConsumerStats,
}

impl Consumer {
    fn start(mut settings: ConsumerBuilder) -> Result<Self, Error> {
        let directory = Directory::open(&settings.client, &settings.topic, false)?;
        let (count, name) = (directory.leaders.len(), directory.topic.name.clone());
        let all = 0..count as i32;
        let wanted: BTreeSet<_> = settings
            .partitions
            .as_ref()
            .map_or_else(|| all.clone().collect(), |some| some.iter().copied().collect());
        if let Some(partition) = wanted.iter().find(|partition| !all.contains(partition)) {
            return Err(no_partition(&name, *partition, count));
        }
        let mut reader = Reader::new(directory, &settings.client.options, !settings.read_uncommitted);
        if settings.until_end {
            reader.stop_at_ends(&wanted)?;
        }
        let (keeper, unplaced) = match (settings.group.take(), settings.store.take()) {
            (Some(group), _) => (Keeper::Group(Member::start(&settings, group, name)?), BTreeSet::new()),
            (None, store) => (store.map_or(Keeper::Nobody, Keeper::Store), wanted),
        };
        let mut consumer = Self {
            reader,
            keeper,
            start: settings.start,
            follows_growth: settings.partitions.is_none(),
            first_count: count,
            known_count: count,
            unplaced,
            checkpoints: BTreeMap::new(),
            until_end: settings.until_end,
            batch_records: settings.batch_records,
            stats: ConsumerStats::default(),
        };
        consumer.take_up()?;
        Ok(consumer)
    }

    /// Hands the next batch to `handle`, and commits only once that has succeeded: every record is handled at
    /// least once. After an error of `handle` the batch comes again. Gives the number of records, which is 0
    /// if none came within `timeout`.
    ///
    /// A commit that a rebalance has overtaken is no error here, since the partition's next owner repeats the batch.
    pub fn process<E: From<Error>>(
        &mut self,
        timeout: Duration,
        handle: impl FnOnce(&Batch) -> Result<(), E>,
    ) -> Result<usize, E> {
        let batch = self.poll(timeout)?;
        if let Some(batch) = &batch {
            handle(batch)
                .inspect_err(|_| self.reader.place(batch.partition, Offset(batch.records[0].offset)))?;
        } else if !self.is_settled() {
            return Ok(0);
        }
        match self.commit() {
            Err(error) if !is_fenced(&error) => Err(error.into()),
            _ => Ok(batch.map_or(0, |batch| batch.records.len())),
        }
    }

    /// The next batch, or `None` after `timeout` or when it [is finished](Self::is_finished). Looking up leaders
    /// and positions may take longer. An error moves no position, and one may poll again.
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Batch>, Error> {
        let started = Instant::now();
        loop {
            let pause = timeout.saturating_sub(started.elapsed()).min(TICK);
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

    /// Saves each partition's position, durably, in the group or the offset store. In a group that has
    /// moved on it fails with `REBALANCE_IN_PROGRESS`, `ILLEGAL_GENERATION` or `UNKNOWN_MEMBER_ID`.
    pub fn commit(&mut self) -> Result<(), Error> {
        let positions = self.reader.cursors.iter().map(|(partition, cursor)| (*partition, cursor.position));
        let moved: Vec<_> = positions
            .filter(|(partition, at)| self.checkpoints.get(partition) != Some(&(*at, true)))
            .collect();
        if moved.is_empty() {
            return Ok(());
        }
        let Directory { cluster, topic, .. } = &mut self.reader.directory;
        match &mut self.keeper {
            Keeper::Nobody => {}
            Keeper::Store(store) => {
                let position = |&(partition, Offset(offset))| PartitionOffset {
                    topic: topic.name.to_string(),
                    partition,
                    offset,
                };
                store.save(&Vec::from_iter(moved.iter().map(position))).map_err(store_failure)?;
            }
            Keeper::Group(member) => {
                let name =
                    |&(partition, at)| (PartitionName { topic: topic.name.to_string(), partition }, at);
                let named: Vec<_> = moved.iter().map(name).collect();
                let offsets: Vec<_> = named.iter().map(|(name, at)| (name, *at)).collect();
                let outcome = cluster
                    .commit_as(&member.group, member.generation.as_ref(), &offsets)
                    .map_err(Error::from);
                if outcome.as_ref().is_err_and(is_fenced) {
                    member.join_again();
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
        self.checkpoints.iter().for_each(|(partition, (at, _))| self.reader.place(*partition, *at));
    }

    /// Moves within one of its partitions, and gives the new position. It commits nothing.
    pub fn seek(&mut self, partition: i32, to: StartPosition) -> Result<i64, Error> {
        if self.position(partition).is_none() {
            let label = self.reader.directory.topic.label(partition);
            return Err(Error::new(
                ErrorCode::InvalidRequest,
                format!("this consumer does not read {label}"),
            ));
        }
        let position = self.reader.locate(&BTreeSet::from([partition]), to)?[&partition];
        self.reader.place(partition, position);
        Ok(position.0)
    }

    /// After `OFFSET_OUT_OF_RANGE`: moves each position that retention has passed to the start of its log,
    /// and gives the number of offsets that are skipped.
    pub fn skip_removed(&mut self) -> Result<u64, Error> {
        let (partitions, mut skipped) = (self.partitions().into_iter().collect(), 0u64);
        for (partition, start) in self.reader.locate(&partitions, StartPosition::Earliest)? {
            let position = self.reader.cursors[&partition].position;
            if position < start {
                skipped = skipped.saturating_add(start.0.abs_diff(position.0));
                self.reader.place(partition, start);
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
        self.until_end && self.is_settled() && self.reader.cursors.values().all(Cursor::is_finished)
    }

    /// Its counts, and where it resumed.
    pub fn stats(&self) -> &ConsumerStats {
        &self.stats
    }

    fn is_settled(&self) -> bool {
        self.unplaced.is_empty() && !matches!(&self.keeper, Keeper::Group(member) if !member.is_current())
    }

    /// Follows the group and the topic's growth. Says whether it may read.
    fn update_partitions(&mut self, timeout: Duration) -> Result<bool, Error> {
        let count = self.reader.directory.leaders.len();
        let added = std::mem::replace(&mut self.known_count, count) as i32..count as i32;
        if let Keeper::Group(member) = &mut self.keeper {
            if !added.is_empty() {
                member.join_again();
            }
            match member.standing(timeout)? {
                Standing::Unchanged => {}
                Standing::Joining => return Ok(false),
                Standing::Assigned { mut partitions, is_unbroken } => {
                    self.reader.retain(|partition| is_unbroken && partitions.contains(&partition));
                    self.checkpoints.retain(|partition, _| self.reader.cursors.contains_key(partition));
                    partitions.retain(|partition| !self.reader.cursors.contains_key(partition));
                    self.unplaced = partitions;
                    self.stats.rebalances += 1;
                }
            }
        } else if self.follows_growth {
            self.unplaced.extend(added);
        }
        self.take_up().map(|()| true)
    }

    /// Finds the position of each partition that has none.
    fn take_up(&mut self) -> Result<(), Error> {
        if self.unplaced.is_empty() {
            return Ok(());
        }
        let saved = self.load()?;
        let unsaved = self.unplaced.iter().filter(|partition| !saved.contains_key(partition));
        let (old, new) =
            unsaved.partition::<BTreeSet<i32>, _>(|partition| (**partition as usize) < self.first_count);
        let mut places = self.reader.locate(&old, self.start)?;
        places.extend(self.reader.locate(&new, StartPosition::Earliest)?);
        for (&partition, &position) in places.iter().chain(&saved) {
            self.reader.place(partition, position);
            self.checkpoints.insert(partition, (position, saved.contains_key(&partition)));
        }
        self.reader.check_range(&self.reader.beyond_their_ends())?;
        self.stats
            .resumed_from
            .extend(saved.into_iter().map(|(partition, position)| (partition, position.0)));
        self.unplaced.clear();
        Ok(())
    }

    fn load(&mut self) -> Result<BTreeMap<i32, Offset>, Error> {
        let Directory { cluster, topic, .. } = &mut self.reader.directory;
        let mut saved = BTreeMap::new();
        match &mut self.keeper {
            Keeper::Nobody => {}
            Keeper::Store(store) => {
                for &partition in &self.unplaced {
                    let position = store.load(&topic.name, partition).map_err(store_failure)?;
                    saved.extend(position.map(|position| (partition, Offset(position))));
                }
            }
            Keeper::Group(member) => {
                let all = cluster.fetch_offsets(&member.group, true)?.into_iter();
                let own = all
                    .filter(|(name, _)| name.topic == *topic.name && self.unplaced.contains(&name.partition));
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
        if let Keeper::Group(member) = &self.keeper {
            member.leave(&mut self.reader.directory.cluster);
        }
    }
}
