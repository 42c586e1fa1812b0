//! The last stable offset, the `.txnindex`, and how retention and compaction treat transactions.

use std::cell::Cell;
use std::time::Duration;

use super::isolation::committed_records;
use super::model::{BatchSpec, TxnOutcome};
use super::rig::Action::{self, *};
use super::rig::{LARGE_MAP_BYTES, Rig, compaction_limits, config, path};
use super::scenarios::{COMPACT, batches, transactions};
use crate::config::Durability;
use crate::protocol::types::{Offset, ProducerId};
use crate::runtime::io::sim::seeds;
use crate::storage::log::{LogManagerLimits, ReadLimits};

const FIRST_TXN_INDEX: &str = "00000000000000000000.txnindex";

fn rig() -> Rig {
    Rig::new(0, config(Durability::Fsync))
}

fn data(producer: u8, key: u8) -> BatchSpec {
    BatchSpec::of([key], 8).by(producer)
}

/// Seals the previous segment, since it fills one by itself.
fn filler() -> Action {
    Append(vec![BatchSpec::of([99], 1920)])
}

fn offsets(rig: &mut Rig) -> Vec<i64> {
    rig.audit().and_then(|()| rig.probe_everywhere()).unwrap();
    rig.model.records().map(|record| record.offset).collect()
}

fn txn_indexes(rig: &Rig) -> Vec<(String, Vec<u8>)> {
    let names = rig.file_names().into_iter().filter(|name| name.ends_with(".txnindex"));
    names.map(|name| (name.clone(), rig.node.disk().contents(&path(&name)).unwrap())).collect()
}

#[test]
fn the_stable_offset_waits_for_the_marker_to_be_replicated_also_after_a_restart() {
    for stop in [&[][..], &[Open], &[Close, Open]] {
        let mut rig = rig();
        rig.log().advance_high_watermark(Offset(0));
        rig.must(&[Append(vec![
            BatchSpec::of([1], 8),
            data(0, 1),
            data(1, 1),
            BatchSpec::end(0, true),
            BatchSpec::end(1, false),
        ])]);
        rig.must(stop);
        let stable = [0, 1, 2, 3, 5].map(|high_watermark| {
            rig.log().advance_high_watermark(Offset(high_watermark));
            rig.log().last_stable_offset().0
        });
        assert_eq!(stable, [0, 1, 1, 1, 5]);
        assert_eq!(rig.log().producer_epochs(ProducerId(1000)), Some((0, 0)));
    }
}

#[test]
fn only_a_segment_with_aborts_has_an_index_of_them_in_kafkas_layout() {
    let mut rig = rig();
    rig.must(&[
        Append(vec![data(0, 1), data(1, 1), BatchSpec::end(0, false), BatchSpec::end(1, true)]),
        batches(9),
        Close,
    ]);
    let entry = [vec![0, 0], [1000i64, 0, 2, 1].map(i64::to_be_bytes).concat()].concat();
    assert_eq!(txn_indexes(&rig), [(FIRST_TXN_INDEX.to_owned(), entry)]);
    rig.must(&[Open, Truncate(2), Close]);
    assert_eq!(txn_indexes(&rig), []);
}

#[test]
fn a_read_past_the_last_abort_does_no_more_io_than_an_uncommitted_one() {
    let mut rig = rig();
    rig.must(&[transactions(), Append(vec![data(0, 1), BatchSpec::end(0, true)]), batches(9), Close]);
    let steps = [false, true].map(|is_committed| {
        let mut rig = rig.fork();
        rig.must(&[Open]);
        let (first, log) = (rig.next_step(), rig.log());
        match is_committed {
            true => rig.ask(log.read_committed(Offset(13), ReadLimits::STEP)).unwrap(),
            false => rig.ask(log.read(Offset(13), ReadLimits::STEP)).unwrap(),
        };
        rig.next_step() - first
    });
    assert_eq!(steps[0], steps[1]);
}

#[test]
fn a_follower_makes_the_same_index_from_its_copies() {
    let (mut leader, mut follower) = (rig(), rig());
    leader.must(&[transactions(), transactions(), Append(vec![data(0, 1)])]);
    for chunk in leader.ask(leader.log().read(Offset(0), ReadLimits::STEP)).unwrap().chunks {
        follower.ask(follower.log().append_as_follower(chunk)).unwrap();
    }
    follower.model = leader.model.clone();
    follower.audit().unwrap();
    leader.must(&[Close]);
    follower.must(&[Close]);
    assert_eq!(txn_indexes(&follower), txn_indexes(&leader));
}

#[test]
fn a_txn_index_page_that_is_corrupted_after_its_check_is_not_trusted() {
    let mut rig = rig();
    rig.configure(|config| config.segment_bytes = 1 << 20);
    rig.limits = LogManagerLimits { cache_bytes: 0, open_files: 64 };
    let aborts = || Append((0..300).flat_map(|_| [data(0, 1), BatchSpec::end(0, false)]).collect());
    rig.must(&[aborts(), Close, Open, aborts(), CheckpointRecoveryPoint]);
    rig.probe_isolation(0, 1 << 20).unwrap();
    let intact = txn_indexes(&rig);
    // The producer id of an entry in the second page.
    rig.node.disk().flip_bit(&path(FIRST_TXN_INDEX), 8 * (34 * 550 + 9));
    assert_eq!(rig.probe_isolation(0, 1 << 20), Ok(1200));
    rig.must(&[Close]);
    assert_eq!(txn_indexes(&rig), intact);
}

#[test]
fn retention_and_compaction_wait_for_an_open_transaction() {
    let mut rig = rig();
    rig.must(&[
        filler(),
        Append(vec![data(0, 1), BatchSpec::of([2, 2], 8)]),
        filler(),
        Sleep { ms: 200_000 },
    ]);
    rig.must(&[COMPACT, EnforceRetention]);
    assert_eq!(offsets(&mut rig), [1, 2, 3, 4]);
    rig.must(&[Append(vec![BatchSpec::end(0, true)]), COMPACT]);
    assert_eq!(offsets(&mut rig), [1, 3, 4, 5]);
    rig.must(&[EnforceRetention]);
    assert_eq!(offsets(&mut rig), [5]);
}

#[test]
fn aborted_data_goes_at_once_and_spent_markers_and_tombstones_after_delete_retention() {
    let mut rig = rig();
    let committed = [data(0, 1), data(0, 2), BatchSpec::end(0, true)];
    let aborted = [data(0, 1), BatchSpec::end(0, false)];
    let deleting = [BatchSpec::tombstone(2).by(0), BatchSpec::end(0, true)];
    let last = [BatchSpec::end(0, false), BatchSpec::of([9], 8)];
    rig.must(&[Append([&committed[..], &aborted, &deleting, &last].concat()), filler(), COMPACT]);
    assert_eq!(offsets(&mut rig), [0, 2, 4, 5, 6, 7, 8, 9]);
    rig.must(&[Sleep { ms: 49_000 }, COMPACT, Close, Open]);
    assert_eq!(offsets(&mut rig), [0, 2, 4, 5, 6, 7, 8, 9]);
    // The marker at 7 is known to be the producer's last only once the log is replayed.
    for name in rig.file_names().into_iter().filter(|name| name.ends_with(".snapshot")) {
        rig.node.disk().delete(&path(&name));
    }
    rig.must(&[Open, Sleep { ms: 2000 }, COMPACT]);
    assert_eq!((offsets(&mut rig), txn_indexes(&rig)), (vec![0, 2, 6, 7, 8, 9], vec![]));
    rig.must(&[Sleep { ms: 51_000 }, COMPACT]);
    assert_eq!(offsets(&mut rig), [0, 2, 7, 8, 9]);
    assert!(!rig.compact(LARGE_MAP_BYTES).unwrap());
}

#[test]
fn no_snapshot_outlives_the_marker_of_a_transaction_that_it_has_open() {
    let mut rig = rig();
    rig.must(&[
        Append(vec![data(0, 1)]),
        CheckpointRecoveryPoint,
        Append(vec![BatchSpec::end(0, false), BatchSpec::of([2], 8)]),
        filler(),
    ]);
    rig.must(&[CheckpointRecoveryPoint, Sleep { ms: 10 }]);
    rig.node.run(rig.log().expire_producers(1)).unwrap();
    rig.must(&[COMPACT, Sleep { ms: 60_000 }, COMPACT]);
    assert_eq!(offsets(&mut rig), [2, 3]);
    rig.must(&[Truncate(3)]);
    assert_eq!(rig.log().last_stable_offset(), Offset(3));
}

#[test]
fn a_read_that_overlaps_maintenance_shows_no_aborted_record() {
    for (seed, deletes) in seeds(12).flat_map(|seed| [(seed, false), (seed, true)]) {
        let mut rig = Rig::new(seed, config(Durability::Fsync));
        rig.limits.cache_bytes = 0;
        rig.configure(|config| config.delete_retention_ms = 0);
        rig.must(&[transactions(), transactions(), filler(), Close, Open]);
        let (log, is_done) = (rig.log(), Cell::new(false));
        let maintenance = async {
            rig.io.sleep(Duration::from_micros(rig.io.random() as u64 % 5000)).await;
            let limits = compaction_limits(LARGE_MAP_BYTES);
            if deletes {
                log.delete_records(Offset(20)).await.unwrap();
            }
            while log.compact(limits).await.unwrap() {}
            is_done.set(true);
        };
        let committed: Vec<_> = rig.model.records_that_are(TxnOutcome::Committed).collect();
        let reader = async {
            while !is_done.get() {
                let from = log.start_offset();
                match log.read_committed(from, ReadLimits::STEP).await {
                    Ok(read) => assert!(
                        committed_records(&read, from.0)
                            .iter()
                            .all(|seen| committed.iter().any(|it| ***it == *seen)),
                        "RINGLANE_SIM_SEED={seed}"
                    ),
                    Err(error) => assert!(log.start_offset() > from, "{error}"),
                }
                rig.io.sleep(Duration::from_micros(10)).await;
            }
        };
        rig.node.run(futures::future::join(maintenance, reader)).unwrap();
    }
}
