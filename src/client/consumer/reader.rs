//! Reading a set of partitions from their positions on, through changes of leader.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::fetchers::{Fetchers, Positions, Reply};
use super::{Batch, StartPosition};
use crate::client::directory::{Directory, no_leader};
use crate::client::{Boundary, ConnectOptions};
use crate::protocol::record::Unpacking;
use crate::protocol::types::{Error, ErrorCode, Offset, ProducerId, StoredRecord};

/// Of decoded records at a time. What a reply holds beyond that is fetched again.
const UNPACKED_BYTES: usize = 32 << 20;
const MAX_INFLATED_BYTES: usize = 256 << 20;

pub struct Cursor {
    /// The next offset to hand out.
    pub position: Offset,
    /// Reading stops here.
    end: Offset,
    /// `None` after a failure, until the directory has been asked again.
    leader: Option<Arc<str>>,
    /// How long polls have waited for a sound reply, and the last reason.
    trouble: Option<(Duration, Error)>,
}

impl Cursor {
    fn fail(&mut self, error: Error) {
        let waited = self.trouble.take().map_or(Duration::ZERO, |(waited, _)| waited);
        (self.leader, self.trouble) = (None, Some((waited, error)));
    }

    pub fn is_finished(&self) -> bool {
        self.position >= self.end
    }
}

/// One partition's part of a reply.
struct Arrival {
    partition: i32,
    from: Offset,
    batches: Result<Bytes, Error>,
    aborted: Vec<(ProducerId, Offset)>,
}

/// The decoded records of one arrival that are yet to be handed out.
struct Current {
    partition: i32,
    records: std::vec::IntoIter<StoredRecord>,
    next: Offset,
}

pub struct Reader {
    pub directory: Directory,
    pub cursors: BTreeMap<i32, Cursor>,
    /// Each partition's end, if reading is to stop there.
    ends: Option<BTreeMap<i32, Offset>>,
    fetchers: Fetchers,
    /// Of one reply: the next is not taken until these are decoded.
    arrivals: VecDeque<Arrival>,
    current: Option<Current>,
    latest: Boundary,
    patience: Duration,
}

impl Reader {
    pub fn new(directory: Directory, options: &ConnectOptions, read_committed: bool) -> Self {
        Self {
            fetchers: Fetchers::new(directory.topic.clone(), options.clone(), read_committed),
            directory,
            cursors: BTreeMap::new(),
            ends: None,
            arrivals: VecDeque::new(),
            current: None,
            latest: if read_committed { Boundary::Stable } else { Boundary::Latest },
            patience: options.timeout,
        }
    }

    pub fn stop_at_ends(&mut self, partitions: &BTreeSet<i32>) -> Result<(), Error> {
        self.ends = Some(self.locate(partitions, StartPosition::Latest)?);
        Ok(())
    }

    pub fn locate(
        &mut self,
        partitions: &BTreeSet<i32>,
        place: StartPosition,
    ) -> Result<BTreeMap<i32, Offset>, Error> {
        let Directory { cluster, topic, .. } = &mut self.directory;
        // A partition that was just added may be unknown to some brokers still.
        let mut offsets =
            |boundary| cluster.retrying(|cluster| cluster.await_offsets(&topic.name, partitions, boundary));
        Ok(match place {
            _ if partitions.is_empty() => BTreeMap::new(),
            StartPosition::Earliest => offsets(Boundary::Earliest)?,
            StartPosition::Latest => offsets(self.latest)?,
            StartPosition::At(offset) => {
                partitions.iter().map(|partition| (*partition, Offset(offset))).collect()
            }
            StartPosition::Time(epoch_ms) => {
                // The ends come first, so that a record which arrives during the search is not skipped.
                let mut places = offsets(self.latest)?;
                let found = offsets(Boundary::Time { epoch_ms: epoch_ms.max(0) })?;
                places.extend(found.into_iter().filter(|(_, offset)| offset.0 >= 0));
                places
            }
        })
    }

    /// Starts reading a partition, or moves within it.
    pub fn place(&mut self, partition: i32, position: Offset) {
        self.current.take_if(|current| current.partition == partition);
        let end = self
            .ends
            .as_ref()
            .map_or(Offset(i64::MAX), |ends| ends.get(&partition).copied().unwrap_or(Offset(0)));
        let leader = self.directory.leaders.get(partition as usize).cloned().flatten();
        self.cursors.insert(partition, Cursor { position, end, leader, trouble: None });
    }

    pub fn retain(&mut self, keep: impl Fn(i32) -> bool) {
        self.cursors.retain(|partition, _| keep(*partition));
        self.current.take_if(|current| !keep(current.partition));
    }

    /// Hands out records, or takes one step towards having some, in which it waits for at most `timeout`.
    pub fn step(&mut self, max_records: usize, timeout: Duration) -> Result<Option<Batch>, Error> {
        let started = Instant::now();
        if self.current.is_none() && self.arrivals.is_empty() {
            self.fetch()?;
            if let Some(reply) = self.fetchers.receive(timeout) {
                self.accept(reply);
            }
            self.follow_leaders()?;
        }
        while self.current.is_none()
            && let Some(arrival) = self.arrivals.pop_front()
        {
            self.decode(arrival)?;
            if self.arrivals.is_empty() {
                self.fetch()?;
            }
        }
        let batch = self.hand_out(max_records);
        if batch.is_none() {
            self.check_patience(started.elapsed())?;
        }
        Ok(batch)
    }

    /// Asks each idle leader for what follows all that is here already.
    fn fetch(&mut self) -> Result<(), Error> {
        let mut wanted = BTreeMap::<_, Positions>::new();
        for (&partition, cursor) in &self.cursors {
            let current = self.current.as_ref().filter(|current| current.partition == partition);
            let from = current.map_or(cursor.position, |current| current.next);
            if let Some(leader) = cursor.leader.as_ref().filter(|_| from < cursor.end) {
                wanted.entry(leader).or_default().push((partition, from));
            }
        }
        wanted.into_iter().try_for_each(|(leader, positions)| self.fetchers.ask(leader, positions))
    }

    fn accept(&mut self, Reply { leader, asked, outcome }: Reply) {
        let mut outcome = outcome.map_err(Error::from).map(|fetched| {
            fetched.into_iter().map(|each| (each.partition, each)).collect::<BTreeMap<_, _>>()
        });
        for (partition, from) in asked {
            if self.cursors.get(&partition).is_none_or(|cursor| cursor.leader.as_ref() != Some(&leader)) {
                continue;
            }
            let (batches, aborted) = match outcome.as_mut().map(|fetched| fetched.remove(&partition)) {
                Ok(Some(fetched)) => (fetched.batches.map_err(Error::from), fetched.aborted),
                Ok(None) => continue,
                Err(error) => (Err(error.clone()), Vec::new()),
            };
            self.arrivals.push_back(Arrival { partition, from, batches, aborted });
        }
    }

    fn decode(&mut self, Arrival { partition, from, batches, aborted }: Arrival) -> Result<(), Error> {
        let Some(cursor) = self.cursors.get_mut(&partition).filter(|cursor| cursor.position == from) else {
            return Ok(());
        };
        let batches = match batches {
            Ok(batches) => batches,
            Err(error) if error.is_retriable() => {
                cursor.fail(error);
                return Ok(());
            }
            Err(error) if error.code() == ErrorCode::OffsetOutOfRange.code() => {
                return self.check_range(&BTreeSet::from([partition]));
            }
            Err(error) => return Err(error),
        };
        cursor.trouble = None;
        let unpacking =
            Unpacking { from, aborted, max_bytes: UNPACKED_BYTES, max_inflated_bytes: MAX_INFLATED_BYTES };
        let mut unpacked = unpacking.unpack(&batches).map_err(|error| {
            let label = self.directory.topic.label(partition);
            Error::new(ErrorCode::InvalidRecord, format!("cannot read {label} from offset {from}: {error}"))
        })?;
        unpacked.records.truncate(unpacked.records.partition_point(|record| record.offset < cursor.end.0));
        let next = unpacked.next.min(cursor.end);
        if unpacked.records.is_empty() {
            cursor.position = next;
        } else {
            self.current = Some(Current { partition, records: unpacked.records.into_iter(), next });
        }
        Ok(())
    }

    fn hand_out(&mut self, max_records: usize) -> Option<Batch> {
        let Current { partition, records: rest, next } = self.current.as_mut()?;
        let records = rest.by_ref().take(max_records).collect();
        let batch = Batch { partition: *partition, records };
        let cursor = self.cursors.get_mut(partition).expect("records go with their cursor");
        cursor.position = rest.as_slice().first().map_or(*next, |record| Offset(record.offset));
        self.current.take_if(|current| current.records.len() == 0);
        Some(batch)
    }

    fn follow_leaders(&mut self) -> Result<(), Error> {
        let is_lost =
            |cursor: &Cursor| cursor.leader.as_ref().is_none_or(|leader| self.fetchers.is_overdue(leader));
        let is_in_doubt = self.cursors.values().any(|cursor| !cursor.is_finished() && is_lost(cursor));
        if !self.directory.due_in(is_in_doubt).is_zero() {
            return Ok(());
        }
        match self.directory.refresh(is_in_doubt) {
            Ok(()) => {
                for (&partition, cursor) in &mut self.cursors {
                    cursor.leader = self.directory.leaders.get(partition as usize).cloned().flatten();
                    if cursor.leader.is_none() {
                        cursor.fail(no_leader(&self.directory.topic, partition));
                    }
                }
                self.fetchers.prune(&self.directory.topic);
            }
            Err(error) if error.is_retriable() => {
                let lost = self.cursors.values_mut().filter(|cursor| cursor.leader.is_none());
                lost.for_each(|cursor| cursor.fail(error.clone()));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Reports trouble that has lasted, and then gives it as long again.
    fn check_patience(&mut self, waited: Duration) -> Result<(), Error> {
        let mut outcome = Ok(());
        for cursor in self.cursors.values_mut().filter(|cursor| !cursor.is_finished()) {
            cursor.trouble.iter_mut().for_each(|(total, _)| *total += waited);
            if let Some((_, error)) = cursor.trouble.take_if(|(total, _)| *total > self.patience) {
                outcome = Err(error);
            }
        }
        outcome
    }

    /// Fails if a position is outside its log.
    pub fn check_range(&mut self, partitions: &BTreeSet<i32>) -> Result<(), Error> {
        let starts = self.locate(partitions, StartPosition::Earliest)?;
        for (partition, start) in starts {
            let Directory { cluster, topic, .. } = &mut self.directory;
            let position = self.cursors[&partition].position;
            let problem = if position < start {
                format!("before the start of the log, {start}: the records between were removed")
            } else {
                match cluster.await_offsets(&topic.name, &BTreeSet::from([partition]), Boundary::Latest)?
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

    /// Those whose position no fetch will ever test, though it may be wrong.
    pub fn beyond_their_ends(&self) -> BTreeSet<i32> {
        self.cursors
            .iter()
            .filter(|(_, cursor)| cursor.position > cursor.end)
            .map(|(partition, _)| *partition)
            .collect()
    }
}
