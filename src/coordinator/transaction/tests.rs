//! The transactions of one partition, on virtual time, with their log in memory.

use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::config::{BrokerConfig, ConfigSources};
use crate::coordinator::state_machine::RecordOutbox;
use crate::protocol::record::{Inflater, VerifiedBatch, records};
use crate::protocol::types::{Offset, TopicName};

const ID: &str = "t";
const TIMEOUT_MS: i32 = 5000;

struct Rig {
    machine: TransactionCoordinator,
    log: Vec<VerifiedBatch>,
    start: Instant,
    elapsed_ms: u64,
    /// How far the system's clock was set forward.
    jump_ms: i64,
    unused_id: i64,
}

fn partition(index: i32) -> TopicPartition {
    (TopicName::new("p").unwrap(), index)
}

fn refusal<T>(outcome: Result<T, TransactionError>) -> Option<ErrorCode> {
    if let Err(TransactionError::Refused(code)) = outcome { Some(code) } else { None }
}

impl Rig {
    fn new() -> Self {
        let config = TransactionConfig {
            max_ids: 2,
            ..BrokerConfig::load(&ConfigSources::default()).unwrap().0.transactions
        };
        let machine = TransactionCoordinator::new(config, 1);
        let mut rig =
            Self { machine, log: Vec::new(), start: Instant::now(), elapsed_ms: 0, jump_ms: 0, unused_id: 7 };
        rig.step(TransactionCoordinator::on_loaded);
        rig
    }

    fn now(&self) -> Instant {
        self.start + Duration::from_millis(self.elapsed_ms)
    }

    fn step<T>(&mut self, work: impl FnOnce(&mut TransactionCoordinator, &mut Step<'_>) -> T) -> T {
        let (mut outbox, now) = (RecordOutbox::after(Offset(0)), self.now());
        let outcome = work(
            &mut self.machine,
            &mut Step {
                now,
                wall_ms: (1 << 40) + self.elapsed_ms as i64 + self.jump_ms,
                outbox: &mut outbox,
            },
        );
        self.log.extend(outbox.take());
        outcome
    }

    fn fail_over(&mut self) {
        self.machine = TransactionCoordinator::new(self.machine.config, 1);
        for batch in &self.log {
            for record in
                records(&batch.clone().into_bytes(), &mut Inflater::default(), 0).unwrap().map(Result::unwrap)
            {
                self.machine.replay(batch.header(), record.key.unwrap(), record.value, None).unwrap();
            }
        }
        self.step(TransactionCoordinator::on_loaded);
    }

    fn pass(&mut self, ms: u64) {
        self.elapsed_ms += ms;
        while self.machine.next_timeout().is_some_and(|due| due <= self.now()) {
            self.step(TransactionCoordinator::handle_timeout);
        }
    }

    fn init(
        &mut self,
        id: &str,
        expected: Option<ProducerIdAndEpoch>,
    ) -> Result<ProducerIdAndEpoch, TransactionError> {
        self.unused_id += 1;
        let unused = Some(ProducerId(self.unused_id));
        self.step(|all, step| all.init_producer_id(id, TIMEOUT_MS, expected, unused, step))
    }

    fn add(&mut self, producer: ProducerIdAndEpoch, index: i32) -> Result<(), TransactionError> {
        self.step(|all, step| all.add_partitions(ID, producer, &[partition(index)], Some(step.now), step))
    }

    fn end(&mut self, producer: ProducerIdAndEpoch, is_commit: bool) -> Result<(), TransactionError> {
        self.step(|all, step| all.end_transaction(ID, producer, is_commit, step.now, step))
    }

    fn end_with_bump(
        &mut self,
        producer: ProducerIdAndEpoch,
        is_commit: bool,
    ) -> Result<ProducerIdAndEpoch, TransactionError> {
        self.unused_id += 1;
        let unused = Some(ProducerId(self.unused_id));
        self.step(|all, step| all.end_transaction_and_bump_epoch(ID, producer, is_commit, unused, step))
    }

    fn fence(&mut self, producer: ProducerIdAndEpoch) -> Result<(), ErrorCode> {
        self.step(|all, step| all.fence_for_operator(producer, step))
    }

    fn open(&mut self) -> ProducerIdAndEpoch {
        let producer = self.init(ID, None).unwrap();
        self.add(producer, 0).unwrap();
        producer
    }

    /// Completes the prepared transactions. Returns each one's epoch, and whether it committed.
    fn complete(&mut self) -> Vec<(i16, bool)> {
        let prepared = self.machine.take_prepared();
        prepared.iter().for_each(|transaction| self.step(|all, step| all.complete(&transaction.id, step)));
        prepared.iter().map(|transaction| (transaction.producer.epoch, transaction.is_commit)).collect()
    }
}

#[test]
fn a_decision_outlives_its_coordinator_and_cannot_be_reversed() {
    for is_commit in [true, false] {
        let mut rig = Rig::new();
        let producer = rig.open();
        rig.end(producer, is_commit).unwrap();
        rig.fail_over();
        assert_eq!(refusal(rig.end(producer, !is_commit)), Some(ErrorCode::InvalidTxnState));
        assert_eq!(rig.machine.verify(ID, producer, &partition(0)), Err(ErrorCode::InvalidTxnState));
        rig.pass(1_000_000);
        assert_eq!(rig.complete(), [(0, is_commit)]);
        rig.fail_over();
        rig.end(producer, is_commit).unwrap();
        assert_eq!(rig.complete(), []);
    }
}

#[test]
fn the_next_transaction_is_woken_by_the_completion_of_the_last() {
    let mut rig = Rig::new();
    let producer = rig.open();
    rig.end(producer, true).unwrap();
    let Err(TransactionError::PreviousCompleting(mut completed)) = rig.add(producer, 1) else {
        panic!("it was not held back")
    };
    assert_eq!(completed.try_recv(), Ok(None));
    rig.complete();
    assert_eq!(completed.try_recv(), Ok(Some(())));
    rig.add(producer, 1).unwrap();
    assert_eq!(
        [0, 1].map(|index| rig.machine.verify(ID, producer, &partition(index)).is_ok()),
        [false, true]
    );
}

#[test]
fn a_timeout_aborts_under_a_new_epoch_and_fences_the_producer() {
    let mut rig = Rig::new();
    rig.pass(6000);
    let producer = rig.open();
    rig.pass(4000);
    assert_eq!(rig.complete(), []);
    rig.pass(10_000);
    assert_eq!(rig.complete(), [(1, false)]);
    assert_eq!(refusal(rig.end(producer, true)), Some(ErrorCode::ProducerFenced));
}

const YEAR_MS: i64 = 365 * 24 * 3_600_000;

/// A rig that checks for timeouts every second.
fn checking_every_second() -> Rig {
    let mut rig = Rig::new();
    rig.machine.config.timeout_check_ms = 1000;
    rig.fail_over();
    rig
}

#[test]
fn a_jump_of_the_clock_moves_no_timeout_even_if_the_coordinator_changes_after_it() {
    for (jump_ms, fails_over) in [(-YEAR_MS, false), (YEAR_MS, false), (-YEAR_MS, true), (YEAR_MS, true)] {
        let mut rig = checking_every_second();
        rig.open();
        rig.jump_ms = jump_ms;
        for _ in 0..TIMEOUT_MS / 1000 {
            rig.pass(1000);
            assert_eq!(rig.complete(), [], "after a jump of {jump_ms}");
            if fails_over {
                rig.fail_over();
            }
        }
        rig.pass(1000);
        assert_eq!(rig.complete(), [(1, false)], "after a jump of {jump_ms}");
    }
}

#[test]
fn coordinators_whose_clock_is_behind_time_a_transaction_out_from_the_first_load() {
    let mut rig = checking_every_second();
    rig.open();
    rig.jump_ms = -YEAR_MS;
    for _ in 0..=TIMEOUT_MS / 1000 {
        assert_eq!(rig.complete(), []);
        rig.fail_over();
        rig.pass(1000);
    }
    assert_eq!(rig.complete(), [(1, false)]);
}

#[test]
fn a_jump_of_the_clock_moves_no_ids_expiry() {
    for jump_ms in [-YEAR_MS, YEAR_MS] {
        let mut rig = Rig::new();
        rig.init(ID, None).unwrap();
        rig.jump_ms = jump_ms;
        let half_ms = rig.machine.config.id_expiration_ms as u64 / 2;
        let are_known = [(); 2].map(|()| {
            rig.pass(half_ms);
            rig.machine.get(ID).is_some()
        });
        assert_eq!(are_known, [true, false]);
    }
}

#[test]
fn a_request_for_a_new_epoch_may_be_repeated_at_the_next_coordinator_but_not_by_a_zombie() {
    let mut rig = Rig::new();
    let first = rig.init(ID, None).unwrap();
    let second = rig.init(ID, Some(first)).unwrap();
    rig.fail_over();
    assert_eq!((second.epoch, rig.init(ID, Some(first)).unwrap()), (1, second));
    let rival = rig.open();
    for zombie in [first, second] {
        assert_eq!(refusal(rig.init(ID, Some(zombie))), Some(ErrorCode::ProducerFenced));
    }
    assert_eq!(rig.machine.verify(ID, rival, &partition(0)), Ok(()));
}

#[test]
fn used_up_epochs_bring_a_new_producer_id() {
    let mut rig = Rig::new();
    let mut last = rig.init(ID, None).unwrap();
    last.epoch = LAST_EPOCH;
    rig.machine.by_id.get_mut(ID).unwrap().producer = last;
    rig.add(last, 0).unwrap();
    assert!(matches!(rig.init(ID, Some(last)), Err(TransactionError::PreviousCompleting(_))));
    assert_eq!(rig.complete(), [(i16::MAX, false)]);
    let next = rig.init(ID, Some(last)).unwrap();
    assert!(next.id != last.id && next.epoch == 0);
    assert_eq!(rig.init(ID, Some(last)).unwrap(), next);
}

#[test]
fn ids_are_bounded_and_expire_when_idle() {
    let mut rig = Rig::new();
    let (producer, _) = (rig.init(ID, None).unwrap(), rig.init("b", None).unwrap());
    assert_eq!(refusal(rig.init("c", None)), Some(ErrorCode::PolicyViolation));
    rig.pass(rig.machine.config.id_expiration_ms as u64);
    rig.fail_over();
    assert_eq!(refusal(rig.add(producer, 0)), Some(ErrorCode::InvalidProducerIdMapping));
    rig.init("c", None).unwrap();
}

#[test]
fn an_end_from_an_abandoned_connection_does_not_end_the_next_transaction() {
    let mut rig = Rig::new();
    let abandoned = rig.now();
    rig.pass(1);
    let producer = rig.open();
    assert!(matches!(
        rig.step(|all, step| all.end_transaction(ID, producer, true, abandoned, step)),
        Err(TransactionError::StaleConnection)
    ));
    assert_eq!(rig.complete(), []);
}

#[test]
fn in_version_2_an_end_may_be_repeated_at_any_coordinator_and_never_reaches_the_next_transaction() {
    for is_commit in [true, false] {
        let mut rig = Rig::new();
        let first = rig.open();
        let second = rig.end_with_bump(first, is_commit).unwrap();
        assert_eq!(second, ProducerIdAndEpoch { epoch: 1, ..first });
        for expected_markers in [vec![(1, is_commit)], vec![]] {
            rig.fail_over();
            assert_eq!(rig.end_with_bump(first, is_commit).unwrap(), second);
            assert_eq!(refusal(rig.end_with_bump(first, !is_commit)), Some(ErrorCode::InvalidTxnState));
            assert_eq!(refusal(rig.add(first, 0)), Some(ErrorCode::ProducerFenced));
            assert_eq!(rig.complete(), expected_markers);
        }
        rig.add(second, 0).unwrap();
        rig.fail_over();
        assert_eq!(refusal(rig.end_with_bump(first, is_commit)), Some(ErrorCode::ProducerFenced));
        assert_eq!(rig.machine.verify(ID, second, &partition(0)), Ok(()));
    }
}

#[test]
fn in_version_2_an_empty_transaction_can_only_be_aborted() {
    let mut rig = Rig::new();
    let producer = rig.init(ID, None).unwrap();
    assert_eq!(refusal(rig.end_with_bump(producer, true)), Some(ErrorCode::InvalidTxnState));
    assert_eq!(rig.end_with_bump(producer, false).unwrap().epoch, 1);
    assert_eq!(refusal(rig.add(producer, 0)), Some(ErrorCode::ProducerFenced));
}

#[test]
fn in_version_2_a_producer_goes_on_after_a_timeout_but_not_after_a_successor() {
    let mut rig = Rig::new();
    let producer = rig.open();
    rig.pass(20_000);
    assert_eq!(rig.complete(), [(1, false)]);
    assert_eq!(refusal(rig.end_with_bump(producer, true)), Some(ErrorCode::InvalidTxnState));
    let producer = rig.end_with_bump(producer, false).unwrap();
    rig.add(producer, 0).unwrap();
    assert!(matches!(rig.init(ID, None), Err(TransactionError::PreviousCompleting(_))));
    assert_eq!(refusal(rig.end_with_bump(producer, false)), Some(ErrorCode::ProducerFenced));
}

#[test]
fn in_version_2_the_last_epoch_ends_with_a_new_producer_id() {
    let mut rig = Rig::new();
    let last = ProducerIdAndEpoch { epoch: LAST_EPOCH, ..rig.init(ID, None).unwrap() };
    rig.machine.by_id.get_mut(ID).unwrap().producer = last;
    rig.add(last, 0).unwrap();
    let next = rig.end_with_bump(last, true).unwrap();
    assert!(next.id != last.id && next.epoch == 0);
    rig.fail_over();
    assert_eq!(rig.end_with_bump(last, true).unwrap(), next);
    assert!(matches!(rig.add(next, 0), Err(TransactionError::PreviousCompleting(_))));
    assert_eq!(rig.machine.prepared[0].producer.id, last.id);
    assert_eq!(rig.complete(), [(i16::MAX, true)]);
    rig.fail_over();
    assert_eq!(rig.end_with_bump(last, true).unwrap(), next);
    rig.add(next, 0).unwrap();
}

#[test]
fn an_operator_aborts_an_open_transaction_whole_and_never_a_committed_one() {
    let mut rig = Rig::new();
    let producer = rig.open();
    rig.fence(producer).unwrap();
    assert_eq!(rig.complete(), [(1, false)]);
    assert_eq!(refusal(rig.end(producer, true)), Some(ErrorCode::ProducerFenced));

    let next = rig.open();
    rig.fence(producer).unwrap();
    rig.end(next, true).unwrap();
    assert_eq!(rig.fence(next), Err(ErrorCode::ConcurrentTransactions));
    assert_eq!(rig.complete(), [(next.epoch, true)]);
}

proptest! {
    #[test]
    fn replaying_the_log_always_restores_the_state(moves in prop::collection::vec((0..9_u8, 0..300_i32), 0..40)) {
        let mut rig = Rig::new();
        let mut producer = rig.open();
        for (kind, number) in moves {
            match kind {
                0 => producer = rig.init(ID, (number % 2 == 0).then_some(producer)).unwrap_or(producer),
                1 | 2 => _ = rig.add(producer, number),
                3 => _ = rig.end(producer, number % 2 == 0),
                4 => _ = rig.complete(),
                5 => rig.pass(100 * number as u64),
                6 => producer = rig.end_with_bump(producer, number % 2 == 0).unwrap_or(producer),
                7 => _ = rig.fence(producer),
                _ => {
                    let before = rig.machine.by_id.clone();
                    rig.fail_over();
                    prop_assert_eq!(&rig.machine.by_id, &before);
                }
            }
        }
    }
}
