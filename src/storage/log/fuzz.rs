//! The small files beside a segment: any bytes are refused or read, and what is read can be written again.

use super::checkpoint::Checkpoint;
use super::epochs::Epochs;
use super::index::{self, Entry};
use super::names::Kind;
use super::summary::{Indexer, Summary, unwrap, wrap};
use super::wal::contents::Contents;
use super::wal::frame::{self, Frame, Place, Role, Trailer};
use crate::protocol::record::{BatchBuilder, BatchHeader, Codec, HEADER_BYTES};
use crate::protocol::types::Offset;
use crate::storage::producer_state::Producers;

const BASE: Offset = Offset(1000);
const TRAILER: Trailer = Trailer {
    role: Role::Batches,
    generation: 1,
    last_durable: Place { file_id: 0, generation: 1, position: 0 },
    file_bytes: 0,
};

pub fn index_seeds() -> Vec<Vec<u8>> {
    vec![Summary::empty(BASE).to_file(), (0..=255).collect()]
}

pub fn index(bytes: &[u8]) {
    for (kind, base) in [(Kind::Index, Offset(i64::MAX - 9)), (Kind::TimeIndex, BASE)] {
        assert!(entries(kind, base, bytes).iter().all(|entry| entry.offset >= base));
    }
    for summary in Summary::from_file(bytes).into_iter().chain(Summary::get(&mut &*bytes).ok()) {
        assert_eq!(Summary::from_file(&summary.to_file()), Some(summary));
    }
    index_batches_shaped_by(bytes);
}

/// Both indexes must rise, and each position must be where a batch starts.
fn index_batches_shaped_by(bytes: &[u8]) {
    let mut model = BatchBuilder::new(Codec::None);
    model.push(0, None, None, &[]);
    let model = *model.finish().expect("it has a record").header();
    let (mut indexer, mut base_offset, mut starts) =
        (Indexer::resume(Summary::empty(BASE)), BASE, Vec::new());
    for &[size, count, time] in bytes.as_chunks().0 {
        let (size_bytes, max_timestamp) = (HEADER_BYTES + usize::from(size), i64::from(time) - 1);
        let batch =
            BatchHeader { base_offset, size_bytes, last_offset_delta: count.into(), max_timestamp, ..model };
        starts.push(indexer.summary.size_bytes as i64);
        indexer.observe(&batch, 200);
        base_offset = batch.next_offset();
    }
    for kind in [Kind::Index, Kind::TimeIndex] {
        let entries = entries(kind, BASE, indexer.unwritten(kind));
        assert!(entries.is_sorted_by(|one, next| one.offset < next.offset && one.value < next.value));
        assert!(
            kind == Kind::TimeIndex || entries.iter().all(|entry| starts.binary_search(&entry.value).is_ok())
        );
    }
}

fn entries(kind: Kind, base: Offset, bytes: &[u8]) -> Vec<Entry> {
    bytes
        .chunks(index::entry_bytes(kind) as usize)
        .filter_map(|entry| index::decode(kind, base, entry))
        .collect()
}

pub fn checkpoint_seeds() -> Vec<Vec<u8>> {
    let body = Checkpoint::starting_at(BASE).encode();
    vec![
        wrap(1, &body),
        body,
        b"0\n2\n1 0\n4 77\n".to_vec(),
        Producers::default().encode(),
        vec![1; 92],
        wal_seed(),
    ]
}

fn wal_seed() -> Vec<u8> {
    let (folder, batches) = ("t-0".into(), "batches".into());
    let entry = frame::Entry { folder, stamp: 1, segment: BASE, position: 2, next: BASE, batches };
    let size_bytes = frame::FRAME_BYTES + entry.size_bytes();
    frame::encode(0, &[entry], TRAILER)[12..size_bytes - 4].to_vec()
}

pub fn checkpoints(bytes: &[u8]) {
    let head = [&[0; 8][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat();
    for file in [bytes.to_vec(), [&head[..], &crc32c::crc32c(&head).to_be_bytes()].concat()] {
        for Frame { entries, .. } in
            Contents::of(0, &file.into(), &[TRAILER.last_durable]).frames.into_values()
        {
            let again = Frame::decode(0, &frame::encode(0, &entries, TRAILER));
            assert_eq!(again.map(|frame| frame.entries), Some(entries));
        }
    }
    if let Ok(checkpoint) = Checkpoint::decode(unwrap(bytes).map_or(bytes, |(_, body)| body)) {
        assert_eq!(Checkpoint::decode(&checkpoint.encode()).ok(), Some(checkpoint));
    }
    if let Some(mut epochs) = str::from_utf8(bytes).ok().and_then(Epochs::parse) {
        epochs.crc_before(BASE);
        epochs.truncate(BASE);
    }
    for snapshot in [bytes, &as_snapshot(bytes)] {
        if let Ok(producers) = Producers::decode(snapshot, 0) {
            let again = Producers::decode(&producers.encode(), 0).expect("a snapshot can be read back");
            assert_eq!(again.count(), producers.count());
        }
    }
}

/// Under a header with the right count and checksum.
fn as_snapshot(entries: &[u8]) -> Vec<u8> {
    let (whole, _) = entries.as_chunks::<46>();
    let checked = [&(whole.len() as u32).to_be_bytes(), whole.as_flattened()].concat();
    [&[0, 1][..], &crc32c::crc32c(&checked).to_be_bytes(), &checked].concat()
}
