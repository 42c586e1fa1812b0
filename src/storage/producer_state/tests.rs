use super::snapshot::SnapshotError;
use proptest::prelude::*;

use super::producers::MAX_OPEN_TRANSACTIONS;
use super::*;
use crate::protocol::record::{BatchHeader, TransactionMarker};
use crate::protocol::types::{ErrorCode, LeaderEpoch, Offset, ProducerId};

const OUT_OF_ORDER: Result<SequenceCheck, ErrorCode> = Err(ErrorCode::OutOfOrderSequenceNumber);
const NEW: Result<SequenceCheck, ErrorCode> = Ok(SequenceCheck::New);
const ABORT: TransactionMarker = TransactionMarker { is_commit: false, coordinator_epoch: 4 };

pub(super) fn batch(producer: i64, epoch: i16, sequence: i32, records: i32) -> BatchHeader {
    BatchHeader {
        base_offset: Offset(0),
        size_bytes: 100,
        leader_epoch: LeaderEpoch(0),
        crc: 0,
        attributes: 0,
        last_offset_delta: records - 1,
        base_timestamp: 0,
        max_timestamp: 0,
        producer_id: ProducerId(producer),
        producer_epoch: epoch,
        base_sequence: sequence,
        record_count: records,
    }
}

fn marker(producer: i64, epoch: i16) -> BatchHeader {
    BatchHeader { attributes: 0x30, ..batch(producer, epoch, -1, 1) }
}

fn in_transaction(producer: i64, sequence: i32, offset: i64) -> BatchHeader {
    placed(BatchHeader { attributes: 0x10, ..batch(producer, 0, sequence, 1) }, offset)
}

fn placed(batch: BatchHeader, offset: i64) -> BatchHeader {
    BatchHeader { base_offset: Offset(offset), max_timestamp: 1000 + offset, ..batch }
}

fn retry_of(placed: &BatchHeader) -> Result<SequenceCheck, ErrorCode> {
    let BatchHeader { base_offset, max_timestamp: timestamp, .. } = *placed;
    Ok(SequenceCheck::Duplicate { base_offset, last_offset: placed.last_offset(), timestamp })
}

fn after(log: &[BatchHeader]) -> ProducerStateTable {
    let mut producers = ProducerStateTable::default();
    for batch in log {
        producers.record(batch, batch.is_control().then_some(ABORT), 0);
    }
    producers
}

fn restarted(producers: &ProducerStateTable) -> ProducerStateTable {
    ProducerStateTable::decode(&producers.encode(), 0).unwrap()
}

fn check(producers: &ProducerStateTable, batch: BatchHeader) -> Result<SequenceCheck, ErrorCode> {
    producers.check_sequence(&batch, true).map_err(|error| error.code())
}

fn expire(producers: &mut ProducerStateTable, now_ms: i64, expiration_ms: i64) {
    let mut after = producers.expire(None, now_ms, expiration_ms);
    while after.is_some() {
        after = producers.expire(after, now_ms, expiration_ms);
    }
    assert_eq!(producers.snapshot_bytes(), producers.encode().len() as u64);
}

/// Only a producer that is remembered can be out of order.
fn knows(producers: &ProducerStateTable, producer: i64) -> bool {
    check(producers, batch(producer, 0, 999, 1)) == OUT_OF_ORDER
}

#[test]
fn an_exact_retry_of_the_last_five_batches_gets_its_original_offset_also_after_a_restart() {
    let log: Vec<_> = (0..6).map(|n| placed(batch(1, 0, 2 * n, 2), 10 * i64::from(n))).collect();
    for producers in [after(&log), restarted(&after(&log))] {
        for n in 1..6 {
            assert_eq!(check(&producers, batch(1, 0, 2 * n, 2)), retry_of(&log[n as usize]));
        }
        for (sequence, records) in [(0, 2), (10, 1), (11, 1), (10, 3), (13, 1)] {
            assert_eq!(check(&producers, batch(1, 0, sequence, records)), OUT_OF_ORDER);
        }
        assert_eq!(check(&producers, batch(1, 0, 12, 1)), NEW);
    }
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let mut producers = after(&[batch(1, 0, 0, 1)]);
    assert_eq!(check(&producers, batch(1, 1, 1, 1)), OUT_OF_ORDER);
    assert_eq!(check(&producers, batch(1, 1, 0, 1)), NEW);
    producers.record(&batch(1, 1, 0, 2), None, 0);
    assert_eq!(check(&producers, batch(1, 0, 0, 1)), Err(ErrorCode::InvalidProducerEpoch));
    assert_eq!(check(&producers, batch(1, 1, 0, 1)), OUT_OF_ORDER);
}

#[test]
fn a_marker_moves_the_epoch_and_nothing_else() {
    assert_eq!(check(&after(&[batch(1, 0, 0, 3), marker(1, 0)]), batch(1, 0, 3, 1)), NEW);
    let fenced = after(&[batch(1, 0, 0, 3), marker(1, 1)]);
    for producers in [restarted(&fenced), fenced] {
        assert_eq!(check(&producers, batch(1, 0, 3, 1)), Err(ErrorCode::InvalidProducerEpoch));
        // Its batches of that epoch may lie before this replica's start.
        assert_eq!(check(&producers, batch(1, 1, 3, 1)), NEW);
        assert_eq!(check(&producers, batch(1, 2, 3, 1)), OUT_OF_ORDER);
        assert_eq!(check(&producers, batch(1, 1, 0, 3)), NEW);
        assert_eq!(check(&producers, marker(1, 1)), NEW);
    }
}

#[test]
fn sequences_wrap_between_batches_and_within_one() {
    assert_eq!(check(&after(&[batch(1, 0, i32::MAX - 1, 2)]), batch(1, 0, 0, 1)), NEW);
    let across = placed(batch(1, 0, i32::MAX, 3), 7);
    let producers = restarted(&after(&[across]));
    assert_eq!(check(&producers, batch(1, 0, i32::MAX, 3)), retry_of(&across));
    assert_eq!(check(&producers, batch(1, 0, 2, 1)), NEW);
}

#[test]
fn the_head_of_an_unknown_producers_queue_may_have_any_sequence_but_a_negative_one() {
    let producers = after(&[batch(-1, -1, -1, 1)]);
    assert_eq!(producers.count(), 0);
    assert_eq!(check(&producers, batch(-1, -1, -1, 1)), NEW);
    assert_eq!(check(&producers, batch(1, 3, 50, 1)), NEW);
    assert_eq!(check(&producers, batch(1, 0, -1, 1)), Err(ErrorCode::InvalidRecord));
}

#[test]
fn a_producer_whose_sequence_is_not_known_starts_only_with_the_head_of_its_queue() {
    let behind_the_head =
        |log| after(log).check_sequence(&batch(1, 0, 1, 1), false).map_err(|error| error.code());
    let (marked, started) = ([marker(1, 0)], [batch(1, 0, 0, 1)]);
    assert_eq!([behind_the_head(&[]), behind_the_head(&marked)], [Err(ErrorCode::NotEnoughReplicas); 2]);
    assert_eq!(behind_the_head(&started), NEW);
}

#[test]
fn expiry_goes_by_the_brokers_time_of_the_last_write() {
    let mut producers = ProducerStateTable::default();
    producers.record(&batch(1, 0, 0, 1), None, 5000);
    producers.record(&BatchHeader { max_timestamp: i64::MAX, ..batch(2, 0, 0, 1) }, None, 5010);
    producers.record(&batch(1, 0, 1, 1), None, 5020);
    expire(&mut producers, 5110, 100);
    assert!(knows(&producers, 1) && !knows(&producers, 2));

    let mut producers = ProducerStateTable::decode(&producers.encode(), 9000).unwrap();
    expire(&mut producers, 9099, 100);
    assert!(knows(&producers, 1));
    expire(&mut producers, 9100, 100);
    assert_eq!(producers.count(), 0);
}

#[test]
fn no_number_of_other_producers_makes_one_forgotten_also_after_a_restart() {
    let log: Vec<_> = (0..30_000).map(|id| placed(batch(id, 0, 0, 1), id)).collect();
    for producers in [after(&log), restarted(&after(&log))] {
        assert!(log.iter().all(|sent| check(&producers, *sent) == retry_of(sent)));
    }
}

#[test]
fn a_snapshot_that_is_written_in_pieces_shows_the_moment_at_which_it_began() {
    let mut producers = after(&(0..2000).map(|id| batch(id, 0, 0, 1)).collect::<Vec<_>>());
    let (expected, mut encoder, mut rest) =
        (producers.encode(), SnapshotEncoder::new(producers.clone()), Vec::new());
    while let Some(piece) = encoder.next_piece() {
        rest.extend(piece);
        producers.record(&batch(1999, 0, 1, 1), None, 0);
    }
    assert_eq!([encoder.first_piece(), rest].concat(), expected);
}

#[test]
fn a_snapshot_has_kafkas_layout() {
    let body = [
        &1i32.to_be_bytes()[..], // entries
        &7i64.to_be_bytes(),     // producer
        &2i16.to_be_bytes(),     // epoch
        &12i32.to_be_bytes(),    // last sequence
        &42i64.to_be_bytes(),    // last offset
        &2i32.to_be_bytes(),     // offset delta
        &1040i64.to_be_bytes(),  // timestamp
        &[0xff; 12],             // no coordinator epoch, no transaction
    ]
    .concat();
    let expected = [&[0, 1][..], &crc32c::crc32c(&body).to_be_bytes(), &body].concat();
    assert_eq!(after(&[placed(batch(7, 2, 10, 3), 40)]).encode(), expected);
}

#[test]
fn every_cut_and_every_flipped_bit_of_a_snapshot_is_noticed() {
    let good = after(&[batch(1, 0, 0, 1), batch(2, 0, 0, 1)]).encode();
    for length in 0..good.len() {
        assert_eq!(
            ProducerStateTable::decode(&good[..length], 0).unwrap_err(),
            SnapshotError::Length(length)
        );
    }
    for bit in 0..good.len() * 8 {
        let mut bad = good.clone();
        bad[bit / 8] ^= 1 << (bit % 8);
        assert!(ProducerStateTable::decode(&bad, 0).is_err(), "bit {bit}");
    }
}

#[test]
fn a_transaction_is_open_from_its_first_batch_to_its_marker_also_after_a_restart() {
    let open = after(&[in_transaction(1, 0, 5), in_transaction(2, 0, 6), in_transaction(1, 1, 7)]);
    for mut producers in [restarted(&open), open] {
        assert_eq!(producers.first_open(), Some(Offset(5)));
        assert_eq!(check(&producers, batch(1, 0, 2, 1)), Err(ErrorCode::InvalidTxnState));
        let ended = producers.record(&placed(marker(1, 0), 8), Some(ABORT), 0).unwrap();
        assert_eq!([ended.first, ended.marker, ended.stable], [5, 8, 6].map(Offset));
        assert_eq!(producers.record(&placed(marker(1, 0), 9), Some(ABORT), 0), None);
        assert_eq!(check(&producers, batch(1, 0, 2, 1)), NEW);
        let described = restarted(&producers).describe_up_to(usize::MAX);
        let state: Vec<_> = described.iter().map(|it| (it.coordinator_epoch, it.open_since)).collect();
        assert_eq!(state, [(4, None), (-1, Some(Offset(6)))]);
    }
}

#[test]
fn the_brokers_own_batch_opens_a_transaction_and_leaves_the_sequence_alone() {
    let own = in_transaction(1, -1, 3);
    let producers = restarted(&after(&[batch(1, 0, 0, 3), own]));
    assert_eq!(producers.first_open(), Some(Offset(3)));
    assert_eq!([own, in_transaction(1, 3, 4)].map(|batch| check(&producers, batch)), [NEW; 2]);
    assert_eq!(check(&after(&[marker(1, 1)]), own), Err(ErrorCode::InvalidProducerEpoch));
}

#[test]
fn open_transactions_are_bounded_and_never_forgotten() {
    let count = MAX_OPEN_TRANSACTIONS as i64;
    let open = (0..count).map(|id| in_transaction(id, 0, id));
    let idle = (count..=2 * count).map(|id| batch(id, 0, 0, 1));
    let mut producers = after(&open.chain(idle).collect::<Vec<_>>());
    let listed = producers.describe_up_to(MAX_OPEN_TRANSACTIONS + 1);
    assert!(listed.iter().map(|it| it.id.0).eq((0..count).chain([2 * count])));
    expire(&mut producers, 1000, 1);
    assert_eq!(producers.count(), MAX_OPEN_TRANSACTIONS);
    let subset = producers.subset([ProducerId(0)].into_iter());
    assert_eq!(check(&subset, in_transaction(count, 0, 0)), Err(ErrorCode::PolicyViolation));
    assert_eq!(check(&subset, in_transaction(0, 1, 0)), NEW);
}

proptest! {
    #[test]
    fn restarts_at_any_point_change_no_answer(
        steps in prop::collection::vec((0..2i64, 0..2i16, 0..8i32, 1..3i32, 0..10), 0..200),
    ) {
        let (mut steady, mut restarting) = (ProducerStateTable::default(), ProducerStateTable::default());
        for (offset, (producer, epoch, sequence, records, event)) in (0..).step_by(2).zip(steps) {
            let sent = if event == 0 { marker(producer, epoch) } else { batch(producer, epoch, sequence, records) };
            if event < 4 {
                restarting = restarted(&restarting);
            }
            prop_assert_eq!(restarting.check_sequence(&sent, event < 7), steady.check_sequence(&sent, event < 7));
            if check(&steady, sent) == NEW {
                steady.record(&placed(sent, offset), None, 0);
                restarting.record(&placed(sent, offset), None, 0);
            }
        }
    }
}
