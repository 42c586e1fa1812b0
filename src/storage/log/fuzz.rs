//! Fuzz targets for the log's small files. Any bytes must be rejected or decoded, and what is decoded must
//! survive being encoded again.

use super::checkpoint::Checkpoint;
use super::envelope::{unwrap_envelope, wrap_envelope};
use super::file_names::FileKind;
use super::leader_epochs::LeaderEpochCache;
use super::segment::index_format::{self, IndexEntry};
use super::segment::indexer::SegmentIndexer;
use super::segment::summary::SegmentSummary;
use super::wal::contents::WalFileContents;
use super::wal::frame::{self, Frame, FrameKind, FrameLocation, FrameTrailer};
use crate::protocol::record::{BatchBuilder, BatchHeader, Codec, HEADER_BYTES};
use crate::protocol::types::Offset;
use crate::storage::producer_state::ProducerStateTable;

const BASE: Offset = Offset(1000);
const TRAILER: FrameTrailer = FrameTrailer {
    kind: FrameKind::Batches,
    generation: 1,
    last_durable: FrameLocation { file_id: 0, generation: 1, position: 0 },
    file_bytes: 0,
};

pub fn index_seeds() -> Vec<Vec<u8>> {
    vec![SegmentSummary::empty(BASE).to_file(), (0..=255).collect()]
}

pub fn index(bytes: &[u8]) {
    for (kind, base) in [(FileKind::Index, Offset(i64::MAX - 9)), (FileKind::TimeIndex, BASE)] {
        assert!(entries(kind, base, bytes).iter().all(|entry| entry.offset >= base));
    }
    for summary in SegmentSummary::from_file(bytes).into_iter().chain(SegmentSummary::get(&mut &*bytes).ok())
    {
        assert_eq!(SegmentSummary::from_file(&summary.to_file()), Some(summary));
    }
    index_batches_shaped_by(bytes);
}

/// Both indexes must rise, and each position must be where a batch starts.
fn index_batches_shaped_by(bytes: &[u8]) {
    let mut model = BatchBuilder::new(Codec::None);
    model.push(0, None, None, &[]);
    let model = *model.finish().expect("it has a record").header();
    let (mut indexer, mut base_offset, mut starts) = (SegmentIndexer::new(BASE), BASE, Vec::new());
    for &[size, count, time] in bytes.as_chunks().0 {
        let (size_bytes, max_timestamp) = (HEADER_BYTES + usize::from(size), i64::from(time) - 1);
        let batch =
            BatchHeader { base_offset, size_bytes, last_offset_delta: count.into(), max_timestamp, ..model };
        starts.push(indexer.summary.size_bytes as i64);
        indexer.observe(&batch, 200);
        base_offset = batch.next_offset();
    }
    for kind in [FileKind::Index, FileKind::TimeIndex] {
        let entries = entries(kind, BASE, indexer.unwritten(kind));
        assert!(entries.is_sorted_by(|one, next| one.offset < next.offset && one.value < next.value));
        assert!(
            kind == FileKind::TimeIndex
                || entries.iter().all(|entry| starts.binary_search(&entry.value).is_ok())
        );
    }
}

fn entries(kind: FileKind, base: Offset, bytes: &[u8]) -> Vec<IndexEntry> {
    bytes
        .chunks(index_format::entry_bytes(kind) as usize)
        .filter_map(|entry| index_format::decode(kind, base, entry))
        .collect()
}

pub fn checkpoint_seeds() -> Vec<Vec<u8>> {
    let body = Checkpoint::starting_at(BASE).encode();
    vec![
        wrap_envelope(1, &body),
        body,
        b"0\n2\n1 0\n4 77\n".to_vec(),
        ProducerStateTable::default().encode(),
        vec![1; 92],
        wal_seed(),
    ]
}

fn wal_seed() -> Vec<u8> {
    let (dir_name, batches) = ("t-0".into(), bytes::Bytes::from("batches"));
    let entry = frame::WalEntry { dir_name, nonce: 1, segment: BASE, position: 2, next: BASE, batches };
    let size_bytes = frame::FRAME_BYTES + entry.size_bytes();
    frame::encode(0, &[entry], TRAILER)[12..size_bytes - 4].to_vec()
}

pub fn checkpoints(bytes: &[u8]) {
    let head = [&[0; 8][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat();
    for file in [bytes.to_vec(), [&head[..], &crc32c::crc32c(&head).to_be_bytes()].concat()] {
        for Frame { entries, .. } in
            WalFileContents::of(0, &file.into(), &[TRAILER.last_durable]).frames.into_values()
        {
            let again = Frame::decode(0, &frame::encode(0, &entries, TRAILER));
            assert_eq!(again.map(|frame| frame.entries), Some(entries));
        }
    }
    if let Ok(checkpoint) = Checkpoint::decode(unwrap_envelope(bytes).map_or(bytes, |(_, body)| body)) {
        assert_eq!(Checkpoint::decode(&checkpoint.encode()).ok(), Some(checkpoint));
    }
    if let Some(mut epochs) = str::from_utf8(bytes).ok().and_then(LeaderEpochCache::parse) {
        epochs.crc_before(BASE);
        epochs.truncate(BASE);
    }
    for snapshot in [bytes, &as_snapshot(bytes)] {
        if let Ok(producers) = ProducerStateTable::decode(snapshot, 0) {
            let again =
                ProducerStateTable::decode(&producers.encode(), 0).expect("a snapshot can be read back");
            assert_eq!(again.count(), producers.count());
        }
    }
}

/// Puts `entries` under a snapshot header with the right count and checksum.
fn as_snapshot(entries: &[u8]) -> Vec<u8> {
    let (whole, _) = entries.as_chunks::<46>();
    let checked = [&(whole.len() as u32).to_be_bytes(), whole.as_flattened()].concat();
    [&[0, 1][..], &crc32c::crc32c(&checked).to_be_bytes(), &checked].concat()
}
