//! The entries of Kafka's three index files: `.index`, `.timeindex` and `.txnindex`.

use bytes::{Buf, BufMut};

use crate::protocol::types::{Offset, ProducerId};
use crate::storage::log::file_names::FileKind;
use crate::storage::producer_state::CompletedTxn;

pub const OFFSET_ENTRY_BYTES: usize = 8;
pub const TIME_ENTRY_BYTES: usize = 12;
pub const ABORT_ENTRY_BYTES: usize = 34;
const TXN_INDEX_VERSION: i16 = 0;
pub const INDEXES: [FileKind; 3] = [FileKind::Index, FileKind::TimeIndex, FileKind::TxnIndex];
pub const PAGE_ENTRIES: u64 = 512;

/// An offset with its batch's position (`.index`) or the greatest timestamp up to it (`.timeindex`). Both
/// increase along an index.
#[derive(Clone, Copy)]
pub struct IndexEntry {
    pub offset: Offset,
    pub value: i64,
}

pub(in crate::storage) fn entry_bytes(index: FileKind) -> u64 {
    (match index {
        FileKind::Index => OFFSET_ENTRY_BYTES,
        FileKind::TimeIndex => TIME_ENTRY_BYTES,
        _ => ABORT_ENTRY_BYTES,
    }) as u64
}

pub(in crate::storage) fn decode(index: FileKind, base: Offset, mut bytes: &[u8]) -> Option<IndexEntry> {
    let (relative, value) = if index == FileKind::Index {
        (bytes.try_get_u32().ok()?, bytes.try_get_u32().ok()?.into())
    } else {
        let timestamp = bytes.try_get_i64().ok()?;
        (bytes.try_get_u32().ok()?, timestamp)
    };
    Some(IndexEntry { offset: base.checked_add(relative.into())?, value })
}

/// One entry of a `.txnindex`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTxn {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
    /// The last stable offset at the marker. No transaction that is aborted later has records before it.
    pub(in crate::storage) stable: Offset,
}

impl AbortedTxn {
    pub(in crate::storage) fn of(
        CompletedTxn { producer, first, marker, stable, is_commit }: CompletedTxn,
    ) -> Option<Self> {
        (!is_commit).then_some(Self { producer, first, marker, stable })
    }

    /// The contents of a `.txnindex`.
    pub fn encode_all<'a>(all: impl Iterator<Item = &'a Self>) -> Vec<u8> {
        let mut bytes = Vec::new();
        all.for_each(|aborted| aborted.put(&mut bytes));
        bytes
    }

    pub(in crate::storage) fn put(&self, out: &mut Vec<u8>) {
        out.put_i16(TXN_INDEX_VERSION);
        for number in [self.producer.0, self.first.0, self.marker.0, self.stable.0] {
            out.put_i64(number);
        }
    }

    pub(in crate::storage) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.get(size_of_val(&TXN_INDEX_VERSION)..ABORT_ENTRY_BYTES)?;
        let producer = ProducerId(fields.get_i64());
        let [first, marker, stable] = [(); 3].map(|()| Offset(fields.get_i64()));
        Some(Self { producer, first, marker, stable })
    }
}
