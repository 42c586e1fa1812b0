//! A bit flips, or a file goes missing.

use super::rig::Action::*;
use super::rig::{Rig, Stop, config, path};
use super::scenarios::{COMPACT, batches, transactions};
use crate::config::Durability;
use crate::protocol::record::{self, CRC_INPUT_START};
use crate::storage::log::LogError;

/// A stopped log with compacted, sealed and active segments, and three leader epochs.
fn stopped(is_clean: bool) -> Rig {
    let mut rig = Rig::new(0, config(Durability::Fsync));
    rig.must(&[
        batches(7),
        NewEpoch,
        batches(2),
        COMPACT,
        batches(2),
        CheckpointRecoveryPoint,
        NewEpoch,
        batches(2),
        CheckpointDurableEnd,
        batches(2),
    ]);
    rig.audit().unwrap();
    rig.must(&[if is_clean { Close } else { CheckpointDurableEnd }]);
    rig
}

/// A file, a bit in it, and the start of its batch: a bit of each byte that the batch's checksum
/// leaves out, and a sample of the rest.
fn bits_of_batches(rig: &Rig) -> Vec<(String, usize, usize)> {
    let mut bits = Vec::new();
    for name in rig.file_names().into_iter().filter(|name| name.ends_with(".log")) {
        let (bytes, mut start) = (rig.node.disk().contents(&path(&name)).unwrap(), 0);
        for (_, batch) in record::batches(&bytes).map_while(Result::ok) {
            let places = (0..CRC_INPUT_START).chain((CRC_INPUT_START..batch.len()).step_by(97));
            let sampled = places.map(|at| 8 * (start + at) + (start + at) % 8);
            // The least changes to the offset and the epoch are the hardest to notice.
            let least = [8 * (start + 7), 8 * (start + 15)];
            bits.extend(sampled.chain(least).map(|bit| (name.clone(), bit, start)));
            start += batch.len();
        }
    }
    bits
}

fn without_preallocation(rig: &Rig, name: &str) -> Vec<u8> {
    let mut bytes = rig.node.disk().contents(&path(name)).unwrap();
    bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
    bytes
}

fn at_every_flip(notice: impl Fn(&mut Rig) -> String) {
    for rig in [stopped(true), stopped(false)] {
        for (name, bit, batch_start) in bits_of_batches(&rig) {
            let mut rig = rig.fork();
            rig.node.disk().flip_bit(&path(&name), bit);
            let damaged = without_preallocation(&rig, &name);
            let message = match rig.act(&Open) {
                Ok(()) => notice(&mut rig),
                Err(Stop::Failed(error)) => error.to_string(),
                Err(Stop::Halted) => unreachable!(),
            };
            let context =
                format!("byte {} of the batch at {batch_start} of {name}: {message}", bit / 8 - batch_start);
            assert!(!rig.is_online(), "{context}");
            // Only a checksum over many batches covers an offset or an epoch.
            let is_offset_or_epoch = matches!(bit / 8 - batch_start, 0..8 | 12..16);
            let place = format!("{name} is damaged at byte {batch_start}:");
            assert!(
                message.contains(if is_offset_or_epoch {
                    &place[..place.rfind(' ').unwrap()]
                } else {
                    &place
                }),
                "{context}"
            );
            assert!(without_preallocation(&rig, &name) == damaged, "the file was changed: {context}");
        }
    }
}

#[test]
fn a_flipped_bit_in_acknowledged_data_is_never_served_or_cut() {
    at_every_flip(|rig| rig.audit().err().unwrap_or_default());
}

#[test]
fn the_scrub_finds_a_flipped_bit_that_nobody_reads() {
    at_every_flip(|rig| rig.ask(rig.log().scrub(1 << 30)).err().unwrap_or_default());
}

#[test]
fn the_scrub_keeps_its_pace_and_passes_an_intact_log() {
    let mut rig = stopped(true);
    rig.must(&[Open]);
    let segments = rig.log().state.borrow().segments.iter().filter(|it| it.size_bytes() > 0).count() as i64;
    let began_ms = rig.io.wall_ms();
    rig.ask(rig.log().scrub(256 << 10)).unwrap();
    assert_eq!((rig.io.wall_ms() - began_ms) / 1000, segments);
}

#[test]
fn a_damaged_or_missing_derived_file_changes_no_answer() {
    let mut with_aborts = Rig::new(0, config(Durability::Fsync));
    with_aborts.must(&[transactions(), CheckpointRecoveryPoint, transactions(), Truncate(22), Close]);
    for rig in [stopped(true), stopped(false), with_aborts] {
        for name in rig.file_names().into_iter().filter(|name| !name.ends_with(".log")) {
            let bit_count = 8 * rig.node.disk().contents(&path(&name)).unwrap().len();
            for bit in (0..bit_count).step_by((bit_count / 12) | 1).map(Some).chain([None]) {
                let mut rig = rig.fork();
                match bit {
                    Some(bit) => rig.node.disk().flip_bit(&path(&name), bit),
                    None => rig.node.disk().delete(&path(&name)),
                }
                let result = rig.reopen().and_then(|()| rig.probe_everywhere());
                assert_eq!(result.and_then(|()| rig.retry()), Ok(()), "{name}, bit {bit:?}");
            }
        }
    }
}

#[test]
fn a_log_of_nothing_but_its_segments_gets_its_other_files_back() {
    let mut rig = stopped(true);
    let is_derived = |name: &String| !name.ends_with(".log") && name != "partition.metadata";
    let lasting =
        |rig: &Rig| Vec::from_iter(rig.file_names().into_iter().filter(|it| !it.ends_with(".snapshot")));
    let before = lasting(&rig);
    rig.file_names().into_iter().filter(is_derived).for_each(|name| rig.node.disk().delete(&path(&name)));
    rig.reopen().unwrap();
    rig.probe_everywhere().and_then(|()| rig.retry()).unwrap();
    rig.must(&[Close]);
    assert_eq!(lasting(&rig), before);
}

#[test]
fn a_missing_segment_is_never_skipped() {
    let whole = stopped(true);
    for name in whole.file_names().into_iter().filter(|name| name.ends_with(".log")) {
        let mut rig = whole.fork();
        rig.node.disk().delete(&path(&name));
        let outcome = rig.act(&Open).and_then(|()| rig.run(rig.log().scrub(1 << 30)));
        assert!(matches!(outcome, Err(Stop::Failed(LogError::Damaged { .. }))), "{name}: {outcome:?}");
    }
}
