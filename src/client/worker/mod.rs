//! The worker: a member of a share group, which takes records as jobs and acknowledges each by itself.

mod membership;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use membership::Membership;
use session::{Acknowledgements, ShareSession, Wanted};

use super::leader_cache::{LeaderCache, no_leader};
use super::requests::cluster_client::RETRY_BACKOFF;
use super::{Client, ClientError};
use crate::coordinator::share::AcknowledgeType;
use crate::protocol::types::{Error, ErrorCode, StoredRecord};

/// How long one fetch may wait, if all of the worker's partitions have one leader.
const MAX_WAIT: Duration = Duration::from_millis(500);
/// The same with several leaders, while none had records. They are asked in turn, since records that were fetched
/// ahead would use up their locks' time.
const IDLE_TURN: Duration = Duration::from_millis(20);
const BUSY_TURN: Duration = Duration::from_millis(1);

/// A record that this worker holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Job {
    /// The partition's number.
    pub partition: i32,
    /// How often the record has been delivered, this time included.
    pub delivery_count: i16,
    /// The record.
    pub record: StoredRecord,
}

/// What is to become of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It is done.
    Accept,
    /// It is to be delivered again, unless it has reached the group's delivery limit.
    Release,
    /// It cannot be done, and goes to the group's dead-letter topic if there is one.
    Reject,
}

/// What a worker has done since it connected.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WorkerStats {
    /// Jobs handed out, repeats included.
    pub jobs: u64,
    /// Requests whose acknowledgements were all stored.
    pub commits: u64,
    /// Requests with acknowledgements that were refused or got no answer. Those jobs may be delivered again.
    pub failed_commits: u64,
}

/// The settings of a worker that is yet to connect.
#[must_use]
pub struct WorkerBuilder {
    client: Client,
    topic: String,
    group: String,
    batch_records: usize,
}

impl Client {
    /// Begins a worker that takes jobs from one topic, together with the other members of a share group.
    pub fn worker(&self, topic: impl Into<String>, group: impl Into<String>) -> WorkerBuilder {
        WorkerBuilder { client: self.clone(), topic: topic.into(), group: group.into(), batch_records: 1 }
    }
}

impl WorkerBuilder {
    /// The most jobs that one poll takes. Their locks all run from that poll. Default: 1.
    pub fn batch_records(self, batch_records: usize) -> Self {
        Self { batch_records, ..self }
    }

    /// Connects and joins the group.
    pub fn connect(self) -> Result<Worker, Error> {
        if self.batch_records == 0 {
            return Err(Error::new(ErrorCode::InvalidConfig, "batch_records must be at least 1"));
        }
        let leader_cache = LeaderCache::open(&self.client, &self.topic, false)?;
        Ok(Worker {
            membership: Membership::join(&self.client, self.group, leader_cache.topic.name.clone())?,
            leader_cache,
            sessions: BTreeMap::new(),
            turn: 0,
            held: None,
            batch_records: self.batch_records,
            retry_timeout: self.client.options.timeout,
            failing_since: BTreeMap::new(),
            renewal_interval: Duration::MAX,
            stats: WorkerStats::default(),
        })
    }
}

/// Takes jobs from one topic. Dropping it sends its acknowledgements, releases its other jobs and leaves its group.
pub struct Worker {
    membership: Membership,
    leader_cache: LeaderCache,
    /// By the broker's address.
    sessions: BTreeMap<Arc<str>, ShareSession>,
    turn: usize,
    /// The broker that gave the last poll's jobs, and what is to be said of each that it still holds.
    held: Option<(Arc<str>, Acknowledgements)>,
    pub(crate) batch_records: usize,
    retry_timeout: Duration,
    /// By partition.
    failing_since: BTreeMap<i32, Instant>,
    /// A third of the time for which the last jobs are locked.
    pub(crate) renewal_interval: Duration,
    stats: WorkerStats,
}

impl Worker {
    /// Hands each job of one poll to `handle`, and commits the outcomes. Returns how many it handled, which is 0 if none
    /// came within `timeout`. Locks are renewed between jobs, but not during one.
    ///
    /// It fails with `INVALID_RECORD_STATE` if a job outlasted its lock, and the worker can go on after that.
    /// A commit that a broker's failure cuts short is no error here. Either way the jobs count as released.
    pub fn process(
        &mut self,
        timeout: Duration,
        mut handle: impl FnMut(&Job) -> Outcome,
    ) -> Result<usize, Error> {
        let (jobs, mut renewed_at, mut handled) = (self.poll(timeout)?, Instant::now(), 0);
        let mut handle_all = || {
            for job in &jobs {
                if renewed_at.elapsed() >= self.renewal_interval {
                    renewed_at = Instant::now();
                    self.renew()?;
                }
                self.acknowledge(job, handle(job));
                handled += 1;
            }
            self.commit()
        };
        match handle_all() {
            Err(error) if !error.is_retriable() => Err(error),
            _ => Ok(handled),
        }
    }

    /// The next jobs, or none after `timeout`. It first sends the acknowledgements so far, and releases the other jobs
    /// of the last poll. Call [`Self::commit`] first to learn whether those were stored.
    pub fn poll(&mut self, timeout: Duration) -> Result<Vec<Job>, Error> {
        let (started, mut empty_turns) = (Instant::now(), 0);
        self.held
            .iter_mut()
            .flat_map(|(_, all)| all.values_mut())
            .for_each(|it| _ = it.get_or_insert(AcknowledgeType::Release));
        loop {
            let mut by_leader = self.assigned_by_leader()?;
            let left = timeout.saturating_sub(started.elapsed());
            let wait = match by_leader.len() {
                1 => MAX_WAIT,
                count if empty_turns < count => BUSY_TURN,
                _ => IDLE_TURN,
            };
            self.turn += 1;
            let leader = by_leader.keys().nth(self.turn % by_leader.len().max(1)).cloned();
            if self.held.as_ref().is_some_and(|(holder, _)| Some(holder) != leader.as_ref()) {
                _ = self.commit();
            }
            match leader.and_then(|leader| by_leader.remove_entry(&leader)) {
                Some((leader, partitions)) => {
                    let jobs = self.fetch(
                        leader,
                        Wanted { partitions, max_records: self.batch_records, wait: wait.min(left) },
                    )?;
                    if !jobs.is_empty() {
                        return Ok(jobs);
                    }
                }
                None => thread::sleep(RETRY_BACKOFF.min(left)),
            }
            empty_turns += 1;
            if started.elapsed() >= timeout {
                return Ok(Vec::new());
            }
        }
    }

    /// Notes a job's outcome, for the next commit or poll to send. A job that is no longer held is ignored.
    pub fn acknowledge(&mut self, job: &Job, outcome: Outcome) {
        let kind = match outcome {
            Outcome::Accept => AcknowledgeType::Accept,
            Outcome::Release => AcknowledgeType::Release,
            Outcome::Reject => AcknowledgeType::Reject,
        };
        let key = (job.partition, job.record.offset, job.record.offset);
        let entry = self.held.as_mut().and_then(|(_, all)| all.get_mut(&key));
        entry.into_iter().for_each(|entry| *entry = Some(kind));
    }

    /// Sends the acknowledgements so far, and returns once they are durable. After an error, the jobs of the last poll
    /// may be delivered again. `INVALID_RECORD_STATE` means that a lock had timed out.
    pub fn commit(&mut self) -> Result<(), Error> {
        self.send_acknowledgements(false)
    }

    /// Like [`Self::commit`], and also starts the locks of the unacknowledged jobs anew.
    pub fn renew(&mut self) -> Result<(), Error> {
        self.send_acknowledgements(true)
    }

    /// The worker's counters.
    pub fn stats(&self) -> &WorkerStats {
        &self.stats
    }

    /// Whether the group has finished all of the topic's records, other than those that wait.
    pub(crate) fn is_queue_drained(&mut self) -> Result<bool, Error> {
        let positions = self.leader_cache.cluster.share_positions(&self.membership.group)?;
        let mut drained_count = 0;
        for (_, position) in positions.iter().filter(|(name, _)| name.topic == *self.leader_cache.topic.name)
        {
            let unsupported = || {
                Error::new(
                    ErrorCode::UnsupportedVersion,
                    "this broker does not report a share group's backlog",
                )
            };
            let backlog = position.backlog.as_ref().ok_or_else(unsupported)?;
            drained_count += usize::from(backlog.lag == Some(backlog.waiting + backlog.dead_letters));
        }
        Ok(drained_count >= self.leader_cache.leaders.len())
    }

    fn assigned_by_leader(&mut self) -> Result<BTreeMap<Arc<str>, Vec<i32>>, Error> {
        let assigned = self.membership.assignment()?;
        let is_urgent = !self.failing_since.is_empty()
            || assigned.iter().any(|&it| self.leader_cache.leader_of(it).is_none());
        if self.leader_cache.due_in(is_urgent).is_zero() {
            match self.leader_cache.refresh(is_urgent) {
                Err(error)
                    if !error.is_retriable() || error.error_code() == ErrorCode::UnknownTopicOrPartition =>
                {
                    return Err(error);
                }
                _ => {}
            }
        }
        self.failing_since.retain(|partition, _| assigned.binary_search(partition).is_ok());
        let (mut by_leader, mut leaderless) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for partition in assigned {
            match self.leader_cache.leader_of(partition) {
                Some(leader) => by_leader.entry(leader).or_default().push(partition),
                None => leaderless.push(partition),
            }
        }
        if self.has_failed_for_too_long(&leaderless) {
            return Err(no_leader(&self.leader_cache.topic, leaderless[0]));
        }
        Ok(by_leader)
    }

    /// Notes a failure. After it has returned true, the partitions' time starts anew.
    fn has_failed_for_too_long(&mut self, partitions: &[i32]) -> bool {
        let since =
            partitions.iter().map(|&it| *self.failing_since.entry(it).or_insert_with(Instant::now)).min();
        let is_too_long = since.is_some_and(|since| since.elapsed() > self.retry_timeout);
        if is_too_long {
            self.failing_since.extend(partitions.iter().map(|&it| (it, Instant::now())));
        }
        is_too_long
    }

    fn fetch(&mut self, leader: Arc<str>, wanted: Wanted) -> Result<Vec<Job>, Error> {
        let acknowledgements = self.held.take().map_or(Acknowledgements::new(), |(_, all)| all);
        let partitions = wanted.partitions.clone();
        let (jobs, failure) = match self.exchange(&leader, &acknowledgements, Some(wanted)) {
            Ok(exchange) => {
                self.held = (!exchange.acquired.is_empty()).then_some((leader, exchange.acquired));
                self.renewal_interval = exchange.lock_duration / 3;
                (exchange.jobs, exchange.fetch_error)
            }
            Err(error) => (Vec::new(), Some(error)),
        };
        self.stats.jobs += jobs.len() as u64;
        match failure.filter(|_| jobs.is_empty()) {
            Some(error) if !error.is_retriable() || self.has_failed_for_too_long(&partitions) => {
                return Err(error.into());
            }
            Some(_) => thread::sleep(RETRY_BACKOFF),
            None => partitions.iter().for_each(|it| _ = self.failing_since.remove(it)),
        }
        Ok(jobs)
    }

    fn send_acknowledgements(&mut self, renews: bool) -> Result<(), Error> {
        self.membership.note_activity();
        let Some((leader, mut all)) = self.held.take() else { return Ok(()) };
        let kept: Acknowledgements = all.extract_if(.., |_, kind| kind.is_none()).collect();
        all.extend(kept.keys().filter(|_| renews).map(|key| (*key, Some(AcknowledgeType::Renew))));
        let outcome = match all.is_empty() {
            true => Ok(None),
            false => self.exchange(&leader, &all, None).map(|exchange| exchange.acknowledge_error),
        };
        self.held = (!kept.is_empty()).then_some((leader, kept));
        Ok(outcome?.map_or(Ok(()), Err)?)
    }

    fn exchange(
        &mut self,
        leader: &Arc<str>,
        acknowledgements: &Acknowledgements,
        wanted: Option<Wanted>,
    ) -> Result<session::Exchange, ClientError> {
        let session = match self.sessions.remove(leader) {
            Some(session) => Ok(session),
            None => self
                .leader_cache
                .cluster
                .open(leader)
                .map(|it| ShareSession::new(it, &self.membership, self.leader_cache.topic.clone())),
        };
        let outcome = session.and_then(|mut session| {
            let exchange = session.exchange(acknowledgements, wanted)?;
            self.sessions.insert(leader.clone(), session);
            Ok(exchange)
        });
        if !acknowledgements.is_empty() {
            let is_stored = outcome.as_ref().is_ok_and(|exchange| exchange.acknowledge_error.is_none());
            *if is_stored { &mut self.stats.commits } else { &mut self.stats.failed_commits } += 1;
        }
        outcome
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.commit();
        // Closing a connection ends its session, which releases the other jobs.
        self.sessions.clear();
        self.membership.leave(&mut self.leader_cache.cluster);
    }
}
