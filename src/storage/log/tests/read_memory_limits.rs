//! Reads that may keep only so much memory alive.

use std::cell::Cell;
use std::time::Duration;

use futures::future::{join, join_all};

use super::model::BatchSpec;
use super::rig::Action::*;
use super::rig::{Rig, config};
use crate::config::{Durability, TopicConfig};
use crate::protocol::types::Offset;
use crate::storage::log::file_names::FileKind;
use crate::storage::log::{ReadLimits, Records};

const LARGE_BYTES: usize = 300_000;

fn rig(sizes: &[usize]) -> Rig {
    let mut rig = Rig::new(0, TopicConfig { segment_bytes: 16 << 20, ..config(Durability::Fsync) });
    rig.must(&[Append(sizes.iter().map(|&bytes| BatchSpec::of([1], bytes)).collect())]);
    rig
}

fn try_read(rig: &Rig, offset: i64, granted_bytes: usize) -> Result<Records, String> {
    let limits = ReadLimits {
        max_bytes: 2000,
        max_pinned_bytes: granted_bytes,
        is_pinned_limit_strict: true,
        ..ReadLimits::STEP
    };
    rig.ask(rig.log().read_without_read_ahead(Offset(offset), limits))
}

fn read(rig: &Rig, offset: i64, granted_bytes: usize) -> Records {
    try_read(rig, offset, granted_bytes).unwrap()
}

#[test]
fn a_damaged_length_is_found_before_memory_is_asked_for_it() {
    let mut rig = rig(&[LARGE_BYTES; 30]);
    let segment = FileKind::Log.path(&rig.log().dir, Offset(0));
    rig.must(&[Close, Open]);
    // The bit of the first batch's length that is worth 8 MiB.
    rig.node.disk().flip_bit(&segment, 8 * 9 + 7);
    let error = try_read(&rig, 0, 2000).err().expect("it asked for memory");
    assert!(error.contains("damaged"), "{error}");
}

#[test]
fn a_read_keeps_no_more_alive_than_it_was_granted() {
    let mut rig = rig(&[1000, LARGE_BYTES]);
    let [small_bytes, large_bytes] = [0, 1].map(|place| rig.model.entries[place].batch.size_bytes());
    for stop in [&[][..], &[Close, Open]] {
        rig.must(stop);
        let small = read(&rig, 0, 2000);
        assert_eq!((small.size_bytes, small.pinned_bytes, small.wanted_bytes), (small_bytes, small_bytes, 0));
        let refused = read(&rig, 1, large_bytes - 1);
        assert_eq!((refused.pinned_bytes, refused.wanted_bytes, refused.next), (0, large_bytes, Offset(1)));
        assert!(
            rig.log()
                .manager
                .cache
                .borrow()
                .run_at(rig.log().id, Offset(1))
                .is_none_or(|run| !run.is_from_disk)
        );
        let large = read(&rig, 1, large_bytes);
        assert_eq!((large.size_bytes, large.pinned_bytes), (large_bytes, large_bytes));
    }
}

#[test]
fn reads_under_way_take_their_buffers_from_the_caches_memory() {
    let mut rig = rig(&[LARGE_BYTES; 8]);
    rig.must(&[Close, Open]);
    let (log, is_done, mut most_bytes) = (rig.log(), Cell::new(false), 0);
    let limits = ReadLimits { max_bytes: 1, ..ReadLimits::STEP };
    let readers = async {
        join_all((0..8).map(async |offset| log.read(Offset(offset), limits).await.unwrap())).await;
        is_done.set(true);
    };
    let watcher = async {
        while !is_done.get() {
            most_bytes = most_bytes.max(log.manager.read_buffers.taken());
            rig.io.sleep(Duration::from_micros(100)).await;
        }
    };
    rig.node.run(join(readers, watcher)).unwrap();
    assert!((LARGE_BYTES..=rig.limits.cache_bytes / 16 * 6).contains(&most_bytes), "{most_bytes}");
}
