//! Which records a worker gets, and when.

use super::*;
use crate::protocol::record::TransactionMarker;

const SCHEDULED: (&str, &str) = ("share.schedule.by.timestamp", "true");

#[test]
fn a_large_batch_is_shared_and_a_small_remainder_is_not() {
    let mut rig = Rig::new(&[]);
    rig.append([0; 35]);
    let mut fetch = |id| rig.fetch_with(worker(id), Demand::new(10, false));
    assert_eq!(
        [fetch(1), fetch(2), fetch(3), fetch(4)],
        [vec![(0..10, 1)], vec![(10..20, 1)], vec![(20..35, 1)], vec![]]
    );
}

#[test]
fn the_lock_limit_counts_held_records_and_not_the_distance_between_them() {
    let mut rig = Rig::new(&[]);
    rig.append([0; 5000]);
    assert_eq!(
        [rig.fetch(1, 1), rig.fetch(2, 3000), rig.fetch(3, 1)],
        [vec![(0..1, 1)], vec![(1..2000, 1)], vec![]]
    );
    rig.acknowledge(2, &[(1..2000, Accept)]).unwrap();
    assert_eq!((rig.fetch(3, 3000), rig.share.start()), (vec![(2000..3999, 1)], 0));
}

#[test]
fn acknowledgements_are_applied_all_or_not_at_all() {
    let mut rig = Rig::new(&[]);
    rig.append([0; 6]);
    let _ = (rig.fetch(1, 2), rig.fetch(2, 2));
    assert_eq!(rig.acknowledge(1, &[(0..2, Accept), (2..3, Accept)]), Err(ErrorCode::InvalidRecordState));
    assert_eq!(rig.acknowledge(1, &[(0..2, Accept), (4..5, Accept)]), Err(ErrorCode::InvalidRecordState));
    assert_eq!(rig.acknowledge(1, &[(0..2, Accept), (6..7, Accept)]), Err(ErrorCode::InvalidRequest));
    assert_eq!(rig.share.counts().acquired, 4);
    assert_eq!(rig.acknowledge(1, &[(0..2, Accept)]).unwrap().accepted, 2);
    assert_eq!(rig.acknowledge(1, &[(0..2, Accept)]), Ok(Outcomes::default()));
    assert_eq!(rig.acknowledge(1, &[(0..2, Renew)]), Err(ErrorCode::InvalidRecordState));
}

#[test]
fn a_renewal_keeps_only_the_renewed_records() {
    let mut rig = Rig::new(&[]);
    rig.append([0; 4]);
    rig.fetch(1, 4);
    rig.wait_ms(LOCK_MS - 1);
    rig.acknowledge(1, &[(1..2, Renew)]).unwrap();
    assert_eq!(rig.fetch(2, 4), []);
    rig.wait_ms(1);
    assert_eq!(rig.fetch(2, 4), [(0..1, 2), (2..4, 2)]);
    rig.wait_ms(LOCK_MS - 1);
    assert_eq!(rig.fetch(3, 4), [(1..2, 2)]);
}

#[test]
fn a_record_that_kills_its_worker_takes_no_other_with_it() {
    const POISON: i64 = 40;
    for limit in ["2", "5"] {
        let mut rig =
            Rig::new(&[("share.delivery.count.limit", limit), ("errors.deadletterqueue.topic.name", "d")]);
        rig.append([0; 100]);
        while let acquired @ [_, ..] = &rig.fetch(1, 500)[..] {
            if acquired.iter().any(|(offsets, _)| offsets.contains(&POISON)) {
                rig.share.end_session(worker(1), rig.time);
            } else {
                rig.acknowledge(
                    1,
                    &Vec::from_iter(acquired.iter().map(|(offsets, _)| (offsets.clone(), Accept))),
                )
                .unwrap();
            }
        }
        let letters = Vec::from_iter(
            rig.share.dead_letters(0).into_iter().map(|it| (it.offsets, it.deliveries.to_string())),
        );
        assert_eq!((letters, rig.share.counts().total()), (vec![(POISON..POISON + 1, limit.to_owned())], 1));
    }
}

#[test]
fn the_pause_doubles_up_to_its_limit_and_holds_up_nothing() {
    let mut rig = Rig::new(&[("share.retry.backoff.ms", "100"), ("share.retry.backoff.max.ms", "300")]);
    rig.append([0]);
    rig.fetch(1, 1);
    for (deliveries, pause_ms) in [(2, 100), (3, 200), (4, 300), (5, 300)] {
        rig.acknowledge(1, &[(0..1, Release)]).unwrap();
        rig.append([0]);
        rig.wait_ms(pause_ms);
        rig.reload();
        let newest = rig.log_end - 1..rig.log_end;
        assert_eq!(rig.fetch(1, 9), [(newest.clone(), 1)]);
        rig.acknowledge(1, &[(newest, Accept)]).unwrap();
        rig.wait_ms(1);
        assert_eq!(rig.fetch(1, 9), [(0..1, deliveries)]);
    }
    assert_eq!(
        rig.acknowledge(1, &[(0..1, Release)]),
        Ok(Outcomes { released: 1, discarded: 1, ..Outcomes::default() })
    );
}

#[test]
fn a_pause_does_not_grow_when_the_clock_is_set_back() {
    let mut rig = Rig::new(&[("share.retry.backoff.ms", "100")]);
    rig.append([0]);
    rig.fetch(1, 1);
    rig.acknowledge(1, &[(0..1, Release)]).unwrap();
    rig.wait_ms(0);
    rig.time.wall_ms -= 3_600_000;
    rig.wait_ms(0);
    rig.wait_ms(101);
    assert_eq!(rig.fetch(1, 1), [(0..1, 2)]);
}

#[test]
fn each_record_of_a_batch_comes_at_its_own_time_until_scheduling_is_turned_off() {
    let mut rig = Rig::new(&[SCHEDULED]);
    rig.append([500, 0, 200, -5, 9000]);
    assert_eq!(rig.fetch(1, 9), [(1..2, 1), (3..4, 1)]);
    assert_eq!(rig.share.next_timeout_ms(rig.time), Some(0));
    rig.wait_ms(199);
    assert_eq!((rig.fetch(1, 9), rig.share.next_timeout_ms(rig.time)), (vec![], Some(1)));
    rig.wait_ms(301);
    assert_eq!(rig.fetch(1, 9), [(0..1, 1), (2..3, 1)]);
    rig.share.set_settings(settings(&[]));
    rig.wait_ms(0);
    assert_eq!(rig.fetch(1, 9), [(4..5, 1)]);
}

#[test]
fn waiting_records_take_no_locks_little_memory_and_add_nothing_to_an_update() {
    let mut rig = Rig::new(&[SCHEDULED]);
    (0..50).for_each(|batch| {
        rig.append((0..1000).map(|index| 1000 + (1000 * batch + index) * 7919 % 86_400_000))
    });
    rig.append([0]);
    assert_eq!(rig.fetch(1, 9), [(50_000..50_001, 1)]);
    assert_eq!(rig.share.counts().waiting, 50_000);
    assert!(
        rig.share.size_bytes() < 30 * 50_000
            && rig.stored.values().map(Bytes::len).sum::<usize>() < 9 * 50_000
    );
    rig.store();
    rig.wait_ms(1000);
    assert_eq!(rig.fetch(1, 1), [(0..1, 1)]);
    assert!((1..1000).contains(&rig.store()));
}

#[test]
fn a_busy_queue_keeps_to_one_slot() {
    let mut rig = Rig::new(&[]);
    for first in (0..5000).step_by(100) {
        rig.append([0; 100]);
        rig.fetch(1, 100);
        assert!(rig.share.take_pages().iter().all(|(slot, _)| *slot == 0));
        rig.acknowledge(1, &[(first..first + 100, Accept)]).unwrap();
    }
}

#[test]
fn markers_aborted_batches_and_gaps_are_not_delivered() {
    let mut rig = Rig::new(&[]);
    for (producer, is_commit) in [(ProducerId(1), false), (ProducerId(1), true)] {
        let mut batch = BatchBuilder::new(Codec::Lz4).with_producer(producer, 0, 0).in_transaction();
        batch.push(START_MS, None, None, &[]);
        rig.append_batch(batch.finish().unwrap());
        rig.append_batch(
            TransactionMarker { is_commit, coordinator_epoch: 0 }.to_batch(producer, 0, START_MS),
        );
    }
    rig.aborted.push((ProducerId(1), 0..1));
    rig.log_end += 100_000;
    rig.append([0; 2]);
    assert_eq!(rig.fetch(1, 9), [(2..3, 1), (100_004..100_006, 1)]);
    rig.share.end_session(worker(1), rig.time);
    rig.reload();
    // Compaction has removed a record that was released.
    rig.log.remove(2);
    assert_eq!((rig.fetch(1, 9), rig.share.start()), (vec![(100_004..100_006, 2)], 100_004));
}

#[test]
fn a_lock_outlasts_a_change_of_leader_only_while_its_worker_may_be_at_work() {
    let mut rig = Rig::new(&[]);
    rig.append([0; 3]);
    let _ = (rig.fetch(1, 1), rig.fetch(2, 1), rig.fetch_with(Holder::new("3", 99, 3), Demand::new(1, true)));
    rig.reload();
    rig.share.release_orphans(&["1", "3"].map(str::to_owned), &[PROCESS, 8], rig.time);
    assert_eq!(rig.fetch(4, 9), [(1..3, 2)]);
    assert!(!rig.share.has_inherited(worker(1)));
    rig.share.release_inherited(Holder::new("1", 8, 5), rig.time);
    assert_eq!(rig.fetch(4, 9), [(0..1, 2)]);
}

#[test]
fn records_that_were_never_sent_keep_their_delivery_count() {
    let mut rig = Rig::new(&[]);
    rig.append([0; 2]);
    rig.fetch(1, 1);
    let (lock, _) = rig.share.acquire(worker(2), 0..2, &mut Demand::new(1, true), |_| 2, rig.time).unwrap();
    rig.share.revoke(lock);
    assert_eq!(rig.fetch(3, 9), [(1..2, 1)]);
}

#[test]
fn records_that_were_read_ahead_wait_once_scheduling_is_turned_on() {
    let mut rig = Rig::new(&[]);
    rig.append([0, 0, 500, 0]);
    assert_eq!(rig.fetch(1, 1), [(0..1, 1)]);
    rig.share.set_settings(settings(&[("share.schedule.by.timestamp", "true")]));
    assert_eq!(rig.fetch(1, 10), [(1..2, 1), (3..4, 1)]);
    rig.wait_ms(500);
    assert_eq!(rig.fetch(1, 10), [(2..3, 1)]);
}
