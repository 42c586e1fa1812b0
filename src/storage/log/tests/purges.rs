//! What a log knows of the tombstones and markers that it lacks, and holding them for a follower.

use std::time::Duration;

use futures::future::join;

use super::model::BatchSpec;
use super::rig::Action::{self, *};
use super::rig::{LARGE_MAP_BYTES, Rig, compaction_limits, config, path};
use super::scenarios::COMPACT;
use crate::config::Durability;
use crate::protocol::types::Offset;
use crate::runtime::io::sim::Fault;
use crate::storage::log::ReadLimits;
use crate::storage::log::checkpoint::Checkpoint;

fn rig() -> Rig {
    Rig::new(0, config(Durability::Fsync))
}

fn filler() -> Action {
    Append(vec![BatchSpec::of([99], 1920)])
}

/// A tombstone at 1 and an abort marker at 4, both of which the next pass may purge.
fn due() -> Rig {
    let mut rig = rig();
    let deleted = [BatchSpec::of([1], 8), BatchSpec::tombstone(1), BatchSpec::of([2], 8)];
    let aborted = [BatchSpec::of([3], 8).by(0), BatchSpec::end(0, false)];
    let committed = [BatchSpec::of([4], 8).by(0), BatchSpec::end(0, true), BatchSpec::of([5], 8)];
    rig.must(&[
        Append([&deleted[..], &aborted, &committed].concat()),
        filler(),
        COMPACT,
        Sleep { ms: 60_000 },
    ]);
    assert_eq!((offsets(&mut rig), rig.log().purged_before()), (vec![1, 2, 4, 5, 6, 7, 8], Offset(0)));
    rig
}

fn offsets(rig: &mut Rig) -> Vec<i64> {
    rig.audit().unwrap();
    rig.model.records().map(|record| record.offset).collect()
}

/// After a restart, any marker of a producer that is remembered may be its last, and stays.
fn forget_producers(rig: &mut Rig) {
    rig.must(&[Sleep { ms: 10 }]);
    rig.node.run(rig.log().expire_producers(1)).unwrap();
}

fn batches_of(leader: &Rig) -> bytes::Bytes {
    leader.ask(leader.log().read(Offset(0), ReadLimits::STEP)).unwrap().chunks.concat().into()
}

#[test]
fn the_purge_point_is_durable_before_a_tombstone_or_marker_goes() {
    let base = due();
    for step in 0.. {
        let mut rig = base.fork();
        rig.must(&[Open]);
        forget_producers(&mut rig);
        let halt = rig.next_step() + step;
        rig.node.disk().schedule_fault(halt, Fault::Halt);
        if rig.play(&[COMPACT]).is_ok() {
            return assert_eq!(rig.log().purged_before(), Offset(5));
        }
        rig.cut_power();
        rig.must(&[Open]);
        assert!(offsets(&mut rig).contains(&4) || rig.log().purged_before() == Offset(5), "step {step}");
    }
}

#[test]
fn held_tombstones_cause_no_passes_and_go_when_the_hold_is_lifted() {
    for restarts in [false, true] {
        let mut rig = due();
        rig.log().keep_tombstones_from(Some(Offset(1)));
        rig.must(&[COMPACT]);
        assert_eq!((offsets(&mut rig), rig.log().purged_before()), (vec![1, 2, 4, 5, 6, 7, 8], Offset(0)));
        rig.log().keep_tombstones_from(Some(Offset(4)));
        assert!(!rig.compact(LARGE_MAP_BYTES).unwrap());

        rig.must(&[filler(), COMPACT]);
        assert_eq!((&offsets(&mut rig)[..2], rig.log().purged_before()), (&[2, 4][..], Offset(2)));
        assert!(!rig.compact(LARGE_MAP_BYTES).unwrap());
        match restarts {
            true => rig.must(&[Close, Open]),
            false => rig.log().keep_tombstones_from(None),
        }
        forget_producers(&mut rig);
        assert!(rig.compact(LARGE_MAP_BYTES).unwrap());
        assert_eq!((&offsets(&mut rig)[..2], rig.log().purged_before()), (&[2, 5][..], Offset(5)));
    }
}

#[test]
fn a_hold_stops_a_pass_that_is_under_way() {
    let mut rig = due();
    let limits = compaction_limits(LARGE_MAP_BYTES);
    let holder = async {
        while !rig.file_names().iter().any(|name| name.ends_with(".cleaned")) {
            rig.io.sleep(Duration::from_micros(100)).await;
        }
        rig.log().keep_tombstones_from(Some(Offset(0)));
    };
    assert!(!rig.node.run(join(rig.log().compact(limits), holder)).unwrap().0.unwrap());
    assert_eq!(offsets(&mut rig), [1, 2, 4, 5, 6, 7, 8]);
}

#[test]
fn a_follower_counts_every_gap_and_thinned_batch_as_a_purge_until_it_is_truncated() {
    let (mut with_gaps, mut thinned) = (due(), rig());
    with_gaps.must(&[COMPACT]);
    thinned.must(&[Append(vec![BatchSpec::of([1, 2, 2], 8)]), filler(), COMPACT]);
    for (leader, expected) in [(with_gaps, 5), (thinned, 3)] {
        let mut copy = rig();
        copy.ask(copy.log().append_as_follower(batches_of(&leader))).unwrap();
        for stop in [&[][..], &[Open], &[Close, Open]] {
            copy.must(stop);
            assert_eq!(copy.log().purged_before(), Offset(expected));
        }
        copy.ask(copy.log().truncate(Offset(0))).unwrap();
        copy.must(&[filler(), Open]);
        assert_eq!(copy.log().purged_before(), Offset(0));
    }
}

#[test]
fn a_follower_append_that_fails_on_a_full_disk_counts_no_purge() {
    let (mut leader, mut copy) = (due(), rig());
    leader.must(&[COMPACT]);
    let used_bytes = copy.node.disk().used_bytes();
    copy.node.disk().set_capacity(Some(used_bytes));
    assert!(copy.ask(copy.log().append_as_follower(batches_of(&leader))).is_err());
    copy.node.disk().set_capacity(None);
    copy.must(&[filler()]);
    assert_eq!(copy.log().purged_before(), Offset(0));
}

#[test]
fn a_lost_checkpoint_takes_its_purge_point_from_the_batches() {
    for (is_compacted, expected) in [(false, 0), (true, 5)] {
        let mut rig = if is_compacted { due() } else { rig() };
        rig.must(&[if is_compacted { COMPACT } else { filler() }, filler(), Close]);
        rig.node.disk().delete(&path("checkpoint"));
        for stop in [&[Open][..], &[Close, Open]] {
            rig.must(stop);
            assert_eq!(rig.log().purged_before(), Offset(expected));
        }
    }
}

#[test]
fn a_checkpoint_that_ends_with_its_wal_nonce_may_have_purged_all_that_it_compacted() {
    const RELEASED_BODY_BYTES: usize = 208;
    for (gaps_end, cleaned_end, purged_before) in [(0, 0, 0), (3, 5, 5), (6, 0, 6)] {
        let [gaps_end, cleaned_end, purged_before] = [gaps_end, cleaned_end, purged_before].map(Offset);
        let old = Checkpoint { wal_nonce: 7, gaps_end, cleaned_end, ..Checkpoint::starting_at(Offset(0)) };
        let body = old.encode();
        assert_eq!(Checkpoint::decode(&body).unwrap(), old);
        let decoded = Checkpoint::decode(&body[..RELEASED_BODY_BYTES]).unwrap();
        assert_eq!(decoded, Checkpoint { purged_before, ..old });
    }
}
