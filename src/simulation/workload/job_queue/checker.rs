//! What the workers have seen of each job, and the checks on that.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::coordinator::share::AcknowledgeType;
use crate::runtime::io::Instant;
use crate::simulation::history::{JOB_EARLY, JOB_LOST, JOB_REPEATED, JOB_SHARED};

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub offset: i64,
    pub count: i16,
    pub asked_at: Instant,
    pub received_at: Instant,
}

#[derive(Debug, Default)]
struct JobHistory {
    deliveries: Vec<Delivery>,
    /// Even without an answer, that may have finished it.
    was_accept_sent: bool,
    /// When the first answer to an accept or a reject arrived.
    finished_at: Option<Instant>,
    /// What a worker was told had been stored, while it certainly held the job.
    certain_outcome: Option<AcknowledgeType>,
    /// For each delivery count, the time before which that delivery must not come.
    paused_until: BTreeMap<i16, Instant>,
}

pub struct JobChecker {
    delivery_limit: i16,
    backoff_ms: u64,
    jobs: BTreeMap<i64, JobHistory>,
}

impl JobChecker {
    pub fn new(delivery_limit: i16, backoff_ms: u64) -> Self {
        Self { delivery_limit, backoff_ms, jobs: BTreeMap::new() }
    }

    /// `early_by_ms` is `None` once the brokers' clocks cannot be compared with the workers'.
    pub fn note_delivery(&mut self, delivery: Delivery, early_by_ms: Option<i64>) {
        let job = self.jobs.entry(delivery.offset).or_default();
        let is_new = job.deliveries.iter().all(|earlier| earlier.count != delivery.count);
        let is_unfinished =
            job.finished_at.is_none_or(|at| delivery.asked_at < at) && job.certain_outcome.is_none();
        let is_late_news = job.deliveries.iter().any(|other| other.count > delivery.count);
        assert!(
            is_new && (is_unfinished || is_late_news) && delivery.count <= self.delivery_limit,
            "{JOB_REPEATED}: {delivery:?} after {job:?}"
        );
        if let Some(early_by_ms) = early_by_ms {
            let is_paused =
                job.paused_until.get(&delivery.count).is_some_and(|&until| delivery.received_at < until);
            assert!(
                early_by_ms <= 0 && !is_paused,
                "{JOB_EARLY}: {delivery:?}, {early_by_ms} ms early, after {job:?}"
            );
        }
        job.deliveries.push(delivery);
    }

    pub fn note_sent(&mut self, delivery: Delivery, kind: AcknowledgeType) {
        self.job(delivery).was_accept_sent |= kind == AcknowledgeType::Accept;
    }

    /// Call this once the worker knows that its session has lasted for as long as `held_until`.
    pub fn check_held(&mut self, delivery: Delivery, held_until: Instant) {
        let job = self.job(delivery);
        let rival = job
            .deliveries
            .iter()
            .find(|other| other.count > delivery.count && other.received_at < held_until);
        assert!(rival.is_none(), "{JOB_SHARED}: {delivery:?} was held until {held_until:?}, and {rival:?}");
    }

    /// `was_held` says whether the lock had certainly not timed out by `answered_at`.
    pub fn note_answer(
        &mut self,
        delivery: Delivery,
        kind: AcknowledgeType,
        (sent_at, answered_at): (Instant, Instant),
        was_held: bool,
    ) {
        let pause = Duration::from_millis(self.backoff_ms << (delivery.count - 1));
        let job = self.job(delivery);
        match kind {
            AcknowledgeType::Accept | AcknowledgeType::Reject => {
                job.finished_at.get_or_insert(answered_at);
                if was_held {
                    let is_last = job.deliveries.iter().all(|other| other.count <= delivery.count);
                    assert!(is_last, "{JOB_REPEATED}: {kind:?} of {delivery:?} was answered, and {job:?}");
                    job.certain_outcome = Some(kind);
                }
            }
            AcknowledgeType::Release if was_held => {
                _ = job.paused_until.insert(delivery.count + 1, sent_at + pause)
            }
            _ => {}
        }
    }

    fn job(&mut self, delivery: Delivery) -> &mut JobHistory {
        self.jobs.get_mut(&delivery.offset).expect("it was delivered")
    }

    /// Both are by the job's offset, with its value.
    pub fn check_ends(&self, jobs: &BTreeMap<i64, Vec<u8>>, dead_letters: &[(i64, Vec<u8>)]) {
        assert!(!jobs.is_empty(), "the last batch of jobs was acknowledged");
        for (offset, value) in dead_letters {
            assert!(
                jobs.get(offset).is_none_or(|job| job == value),
                "{JOB_LOST}: the dead letter of {offset} differs"
            );
        }
        let never_seen = JobHistory::default();
        for offset in jobs.keys() {
            let (job, is_dead) = (
                self.jobs.get(offset).unwrap_or(&never_seen),
                dead_letters.iter().any(|(it, _)| it == offset),
            );
            let is_right = match job.certain_outcome {
                Some(AcknowledgeType::Accept) => !is_dead,
                Some(_) => is_dead,
                None => is_dead || job.was_accept_sent,
            };
            assert!(is_right, "{JOB_LOST}: {offset}, dead letter: {is_dead}, {job:?}");
        }
    }
}
