//! Damage in the write-ahead files, and telling it from torn writes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::write_ahead::{Host, partition_dir};
use crate::config::{Durability, TopicConfig};
use crate::protocol::types::{Offset, TopicId};
use crate::runtime::io::BLOCK_BYTES;
use crate::runtime::io::sim::seeds;
use crate::storage::log::{LogError, WalLimits, create_partition_dir, replay_wal, verify_wal};

/// A header and seven frames.
const WAL: WalLimits = WalLimits { size_bytes: 512 << 10, max_append_bytes: 2000 };
const VALUE_BYTES: usize = 1000;
const FRAME_BYTES: usize = 1154;

/// Log 0 has a frame for each of its records, and log 1 has the frame before those.
fn with_records(count: usize) -> (Host, PathBuf) {
    let host = Host::with_limits(0, 1, WAL);
    host.node.run(host.append(1, VALUE_BYTES)).unwrap().unwrap();
    let file = host.wal_files().remove(0);
    (0..count).for_each(|_| host.node.run(host.append(0, VALUE_BYTES)).unwrap().unwrap());
    (host, file)
}

fn frame_of(record: usize) -> usize {
    (2 + record) * BLOCK_BYTES
}

fn overwrite(host: &Host, file: &Path, position: usize, bytes: &[u8]) {
    let mut contents = host.node.disk().contents(file).unwrap();
    contents[position..][..bytes.len()].copy_from_slice(bytes);
    host.node.disk().put(file, contents);
}

/// Restarts, and returns the logs that are offline. A verification beforehand must have named the same logs.
fn offline(host: &mut Host) -> Vec<usize> {
    host.io = host.node.boot();
    let findings = host.node.run(verify_wal(&host.io, Path::new("/"))).unwrap().unwrap();
    host.start(1).unwrap();
    let is_damaged = |index: &usize| matches!(host.logs[*index], Err(LogError::Damaged { .. }));
    let offline: Vec<_> = (0..host.logs.len()).filter(is_damaged).collect();
    let named: BTreeSet<_> = findings.into_iter().flat_map(|finding| finding.affected).collect();
    assert_eq!(named, offline.iter().copied().map(partition_dir).collect());
    offline
}

#[test]
fn a_flipped_bit_anywhere_takes_its_log_offline_and_a_salvage_loses_nothing() {
    let bytes = (0..60).step_by(3).chain([600]).chain((FRAME_BYTES - 33..FRAME_BYTES).step_by(2));
    for (record, byte) in bytes.flat_map(|byte| [(1, byte), (4, byte)]) {
        let (mut host, file) = with_records(5);
        host.node.disk().flip_bit(&file, 8 * (frame_of(record) + byte) + byte % 8);
        for _ in 0..2 {
            assert_eq!(offline(&mut host), [0], "byte {byte} of record {record}");
            assert_eq!(host.wal_files(), std::slice::from_ref(&file));
            host.audit(1);
        }
        let (io, root) = (&host.io, Path::new("/"));
        let salvage = async {
            let left = replay_wal(io, root, &io.list_dir(root).await?, |_| true).await?;
            assert_eq!(left.is_restorable(&partition_dir(0)), Some(true));
            left.salvage(io, &[partition_dir(0)].into()).await
        };
        host.node.run(salvage).unwrap().unwrap();
        assert!(offline(&mut host).is_empty() && host.wal_files().is_empty());
        host.audit(0);
    }
}

#[test]
fn garbage_in_a_batch_takes_only_its_log_offline_even_in_the_last_frame() {
    for record in [0, 4] {
        let (mut host, file) = with_records(5);
        overwrite(&host, &file, frame_of(record) + 500, &[0xa5; 100]);
        assert_eq!(offline(&mut host), [0]);
        host.audit(1);
    }
}

#[test]
fn a_frame_that_is_gone_takes_every_log_offline_that_was_open_until_it_is_replaced() {
    // Only the next file's header records that the first file's last frame was durable.
    for (record, fill) in [(1, 0), (5, 0), (1, 0xa5)] {
        let (mut host, file) = with_records(7);
        host.node.run(async {
            host.append(2, 10).await.unwrap();
            host.log(2).close().await.unwrap();
        });
        overwrite(&host, &file, frame_of(record), &[fill; BLOCK_BYTES]);
        assert_eq!(offline(&mut host), [0, 1, 3, 4, 5]);
        host.node.run(async {
            host.io.remove(&partition_dir(1)).await.unwrap();
            create_partition_dir(&host.io, &partition_dir(1), TopicId::from_random(1)).await.unwrap();
        });
        assert_eq!(offline(&mut host), [0, 3, 4, 5]);
    }
}

#[test]
fn a_file_that_was_cut_short_is_damaged_unless_its_frames_end_before_the_cut() {
    for (len, is_damaged) in [(frame_of(2), true), (frame_of(2) + 600, true), (frame_of(4), false)] {
        let (mut host, file) = with_records(3);
        let contents = host.node.disk().contents(&file).unwrap();
        host.node.disk().put(&file, contents[..len].to_vec());
        for _ in 0..2 {
            assert_eq!(offline(&mut host).contains(&0), is_damaged, "{len}");
        }
    }
}

#[test]
fn a_file_is_not_overwritten_while_its_header_marks_a_needed_frame_as_durable() {
    let (mut host, file) = with_records(6);
    for _ in 0..20 {
        host.node.run(host.append(2, VALUE_BYTES)).unwrap().unwrap();
        host.node.run(host.log(2).flush_and_sync_active_segment()).unwrap().unwrap();
    }
    overwrite(&host, &file, frame_of(5), &[0; BLOCK_BYTES]);
    assert!(offline(&mut host).contains(&0));
}

#[test]
fn damage_to_a_file_header_or_to_what_the_segments_have_costs_nothing() {
    for position in [20, frame_of(1) + 500] {
        let (mut host, file) = with_records(5);
        if position > BLOCK_BYTES {
            host.node.run(host.log(0).checkpoint_durable_end()).unwrap().unwrap();
        }
        overwrite(&host, &file, position, &[0xa5; 10]);
        assert!(offline(&mut host).is_empty());
        (0..2).for_each(|index| host.audit(index));
    }
}

#[test]
fn a_last_frame_that_lacks_any_one_sector_is_torn() {
    for sector in 0..FRAME_BYTES.div_ceil(512) {
        let (mut host, file) = with_records(5);
        overwrite(&host, &file, frame_of(4) + 512 * sector, &[0; 512]);
        assert!(offline(&mut host).is_empty());
        assert_eq!(host.log(0).end_offset(), Offset(4));
    }
}

#[test]
fn a_bit_that_a_torn_write_could_explain_is_corrected() {
    let (mut host, file) = with_records(6);
    host.node.run(futures::future::try_join(
        host.log(0).flush_and_sync_active_segment(),
        host.log(1).flush_and_sync_active_segment(),
    ));
    host.node.run(host.append(0, VALUE_BYTES)).unwrap().unwrap();
    assert_eq!(host.wal_files(), std::slice::from_ref(&file));
    host.node.disk().flip_bit(&file, 8 * (BLOCK_BYTES + 600));
    assert!(offline(&mut host).is_empty());
    host.audit(0);
}

#[test]
fn a_power_cut_among_volatile_and_durable_frames_is_no_damage() {
    for seed in seeds(40) {
        let mut host = Host::with_limits(seed, 1, WAL);
        host.log(0).set_config(TopicConfig { durability: Durability::Write, ..host.log(0).config() });
        for _ in 0..60 {
            let (index, value_bytes) = (host.io.random() as usize % 2, host.io.random() as usize % 1800);
            host.node.run(host.append(index, value_bytes)).unwrap().unwrap();
        }
        host.node.cut_power();
        assert!(offline(&mut host).is_empty());
        host.audit(1);
    }
}
