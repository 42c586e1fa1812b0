//! Segments in reused files: stale contents never pass as new, damage still shows, and expired records go.

use super::model::BatchSpec;
use super::rig::Action::*;
use super::rig::{REUSE, Rig, Stop, WriteMode, path};
use super::scenarios::{REUSED_SEGMENT_BYTES, Scenario, even_batches, expired_segment};
use crate::protocol::record::{BatchBuilder, Codec};
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::storage::log::{LogError, MAX_UNSYNCED_BYTES};

const ACTIVE: &str = "00000000000000000012.log";

fn names(rig: &Rig, extension: &str) -> Vec<String> {
    rig.file_names().into_iter().filter(|name| name.ends_with(extension)).collect()
}

fn with_spare(mode: WriteMode) -> Rig {
    let mut rig = Rig::with_mode(0, mode);
    rig.configure(|config| config.segment_bytes = REUSED_SEGMENT_BYTES);
    rig.must(&expired_segment());
    rig.must(&[EnforceRetention]);
    assert_eq!(names(&rig, ".spare").len(), 1);
    rig
}

/// A log whose active segment has `count` batches in a reused file. Returns it with the length of a batch.
fn reusing(count: u8) -> (Rig, usize) {
    let mut rig = with_spare(WriteMode::FSYNC);
    rig.must(&[even_batches(1 + count)]);
    assert_eq!(names(&rig, ".reused"), [ACTIVE.replace("log", "reused")]);
    let batch_bytes = rig.model.entries[0].batch.size_bytes();
    (rig, batch_bytes)
}

fn edit(rig: &Rig, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = rig.node.disk().contents(&path(name)).unwrap();
    change(&mut bytes);
    rig.node.disk().put(&path(name), bytes);
}

/// Whether any file still has the value of the last record of the segment that expired.
fn holds_expired_record(rig: &Rig) -> bool {
    let value = rig.model.entries[5].records[0].value.clone().unwrap();
    let holds =
        |name: &String| memchr::memmem::find(&rig.node.disk().contents(&path(name)).unwrap(), &value[..64]);
    rig.file_names().iter().any(|name| holds(name).is_some())
}

#[test]
fn the_scenarios_of_reuse_do_reuse_a_file() {
    for (scenario, mode) in [Scenario::Reuse, Scenario::EndOfReuse].into_iter().zip(WriteMode::ALL) {
        let steps = scenario.steps(0, mode);
        assert!(steps.iter().any(|(_, step)| step.path.extension().is_some_and(|it| it == "reused")));
    }
}

#[test]
fn stale_contents_are_cut_without_a_torn_tail() {
    let (mut rig, _) = reusing(1);
    assert!(holds_expired_record(&rig));
    rig.cut_power();
    rig.reopen().unwrap();
    assert!(!holds_expired_record(&rig));
    assert!([".torn", ".reused", ".spare"].iter().all(|extension| names(&rig, extension).is_empty()));
}

#[test]
fn a_stale_batch_that_a_torn_write_has_given_the_next_offset_is_not_served() {
    let (mut rig, batch_bytes) = reusing(2);
    rig.node.kill();
    let mut stale = rig.model.entries[2].batch.clone();
    stale.assign_offsets(Offset(14), LeaderEpoch(0));
    edit(&rig, ACTIVE, |bytes| bytes[2 * batch_bytes..3 * batch_bytes].copy_from_slice(&stale.into_bytes()));
    let mut unprotected = rig.fork();
    rig.reopen().unwrap();
    assert_eq!(rig.log().end_offset(), Offset(14));

    unprotected.node.disk().delete(&path(&ACTIVE.replace("log", "reused")));
    assert!(unprotected.reopen().unwrap_err().contains("records came back"));
}

#[test]
fn a_batch_that_a_client_has_hidden_in_an_expired_record_is_not_served() {
    for mode in WriteMode::ALL {
        let mut rig = with_spare(mode);
        let mut forged = BatchBuilder::new(Codec::None);
        forged.push(i64::MAX, Some(&[1]), Some(b"forged"), &[]);
        let mut forged = forged.finish().unwrap();
        forged.assign_offsets(Offset(15), LeaderEpoch(0));
        let (forged, batch_bytes) = (forged.into_bytes(), rig.model.entries[0].batch.size_bytes());
        // Where the third batch of the next segment ends, past the first block.
        let spare = names(&rig, ".spare").remove(0);
        edit(&rig, &spare, |bytes| bytes[3 * batch_bytes..][..forged.len()].copy_from_slice(&forged));
        rig.must(&[(); 4].map(|()| even_batches(1)));
        rig.node.kill();
        rig.reopen().unwrap();
        assert_eq!(rig.log().end_offset(), Offset(15), "{mode:?}");
    }
}

#[test]
fn a_batch_inside_an_intact_stale_one_is_not_taken_for_a_torn_tail() {
    let (mut rig, batch_bytes) = reusing(1);
    rig.node.kill();
    let batch_of = |timestamp, offset, value: &[u8]| {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(timestamp, None, Some(value), &[]);
        let mut batch = builder.finish().unwrap();
        batch.assign_offsets(Offset(offset), LeaderEpoch(0));
        batch.into_bytes()
    };
    let stale = batch_of(0, 3, &batch_of(i64::MAX, 20, b"forged"));
    edit(&rig, ACTIVE, |bytes| bytes[3 * batch_bytes..][..stale.len()].copy_from_slice(&stale));
    rig.reopen().unwrap();
    assert_eq!(names(&rig, ".torn"), [""; 0]);
}

#[test]
fn a_last_batch_with_a_damaged_header_is_kept_aside_whole() {
    let (mut rig, batch_bytes) = reusing(2);
    rig.node.kill();
    rig.model.min_end = 12;
    edit(&rig, ACTIVE, |bytes| bytes[batch_bytes..][..20].fill(0xa5));
    let damaged = rig.node.disk().contents(&path(ACTIVE)).unwrap()[batch_bytes..2 * batch_bytes].to_vec();
    rig.reopen().unwrap();
    assert!(rig.node.disk().contents(&path("00000000000000000013.torn")).unwrap().starts_with(&damaged));
}

#[test]
fn a_flipped_bit_in_the_last_seconds_of_records_is_never_cut_in_silence() {
    let (mut rig, batch_bytes) = reusing(3);
    rig.node.kill();
    rig.model.min_end = 12;
    for batch in 0..3 {
        // The offset, the length, the format, the checksum, the greatest timestamp and a record.
        for byte in [7, 9, 16, 18, 36, 500] {
            let mut copy = rig.fork();
            copy.node.disk().flip_bit(&path(ACTIVE), 8 * (batch * batch_bytes + byte) + 4);
            copy.reopen().unwrap();
            assert_eq!(names(&copy, ".torn"), [format!("{:020}.torn", 12 + batch)], "byte {byte}");
        }
    }
}

#[test]
fn damage_with_batches_beyond_the_unsynced_limit_is_not_a_torn_tail() {
    let mut rig = Rig::with_mode(0, WriteMode::FSYNC);
    rig.configure(|config| config.segment_bytes = MAX_UNSYNCED_BYTES + (3 << 20));
    let large = |count| Append(vec![BatchSpec::of([1], 1_000_000); count]);
    rig.must(&[large(11), Sleep { ms: 110_000 }, large(1), EnforceRetention, large(20)]);
    let active = names(&rig, ".reused").remove(0).replace("reused", "log");
    rig.node.kill();
    rig.fork().reopen().unwrap();
    edit(&rig, &active, |bytes| bytes[..4096].fill(0));
    assert!(matches!(rig.act(&Open), Err(Stop::Failed(LogError::Damaged { position: 0, .. }))));
}

#[test]
fn a_batch_that_is_no_newer_than_the_stale_ones_survives_a_power_cut() {
    for mode in WriteMode::ALL.into_iter().filter(|mode| mode.durability == WriteMode::FSYNC.durability) {
        let mut rig = with_spare(mode);
        rig.must(&[even_batches(2)]);
        rig.node.jump_clock(-200_000);
        rig.must(&[even_batches(1)]);
        rig.cut_power();
        rig.reopen().unwrap();
    }
}

#[test]
fn small_appends_after_a_failed_one_survive_a_kill() {
    let mut rig = with_spare(WriteMode::FSYNC_AHEAD);
    rig.must(&[even_batches(1), even_batches(3)]);
    rig.configure(|config| config.segment_bytes = 10 * REUSED_SEGMENT_BYTES);
    rig.node.disk().refuse_descriptors_in(Some(path("")));
    let refusal = format!("{:?}", rig.act(&even_batches(4)));
    assert!(refusal.contains(".reused"), "{refusal}");
    rig.node.disk().refuse_descriptors_in(None);
    assert_eq!(
        rig.node.disk().contents(&path(ACTIVE)).unwrap().len() as u64,
        rig.log().active().size_bytes()
    );
    rig.must(&[(); 10].map(|()| even_batches(1)));
    rig.node.kill();
    rig.reopen().unwrap();
    assert_eq!(rig.log().end_offset(), Offset(25));
}

#[test]
fn expired_records_go_in_time_or_when_the_disk_is_full_or_at_a_close() {
    let ends: [fn(&mut Rig); 3] = [
        |rig| rig.must(&[Sleep { ms: REUSE.lifetime.as_millis() as u64 }]),
        |rig| rig.log().manager.spare_pool.note_full_disk(rig.io.now()),
        |rig| rig.must(&[Close]),
    ];
    for end in ends {
        for mut rig in [with_spare(WriteMode::FSYNC), reusing(1).0] {
            assert!(holds_expired_record(&rig) && !rig.log().has_overdue_stale_files());
            end(&mut rig);
            if rig.log().has_overdue_stale_files() {
                rig.run(rig.log().remove_overdue_stale_files()).unwrap();
            }
            assert!(!holds_expired_record(&rig));
            rig.cut_power();
            rig.reopen().unwrap();
        }
    }
}

#[test]
fn a_log_that_is_damaged_at_its_start_keeps_no_spare_file() {
    let mut rig = with_spare(WriteMode::FSYNC);
    rig.node.kill();
    names(&rig, ".log").iter().for_each(|name| rig.node.disk().delete(&path(name)));
    assert!(rig.act(&Open).is_err());
    assert_eq!(names(&rig, ".spare"), [""; 0]);
}

#[test]
fn records_that_are_deleted_before_they_expire_go_at_once() {
    let mut rig = Rig::with_mode(0, WriteMode::FSYNC);
    rig.configure(|config| config.segment_bytes = REUSED_SEGMENT_BYTES);
    rig.must(&[even_batches(11), DeleteRecords(6)]);
    assert!(!holds_expired_record(&rig));
}
