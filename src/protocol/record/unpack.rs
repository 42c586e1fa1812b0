//! Decodes the batches of a fetch response into the records that a consumer should see, leaving out
//! transaction markers and aborted records.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::read::Records;
use super::{BatchError, Codec, HEADER_BYTES, Inflater, TransactionMarker, batches};
use crate::protocol::types::{Offset, ProducerId, StoredRecord};

const MAX_CHEAP_BYTES: usize = 32 << 10;

#[derive(Debug)]
pub struct Unpacked {
    pub records: Vec<StoredRecord>,
    /// The next offset to fetch. It skips any markers, aborted records and gaps after the last record.
    pub next: Offset,
}

pub struct RecordUnpacker {
    /// The offset that was asked for.
    pub from: Offset,
    /// Each aborted transaction's producer and first offset.
    pub aborted: Vec<(ProducerId, Offset)>,
    /// Unpacking stops once the records use this much memory, but always returns the first record.
    pub max_bytes: usize,
    pub max_inflated_bytes: usize,
}

impl RecordUnpacker {
    /// Whether unpacking is fast enough to run on a shard's thread.
    pub fn is_cheap(&self, bytes: &[u8]) -> bool {
        bytes.len() <= MAX_CHEAP_BYTES
            && batches(bytes).flatten().all(|(header, _)| matches!(header.codec(), Ok(Codec::None)))
    }

    /// Checks each batch's checksum. Keys and values are slices of `bytes`, unless they were compressed.
    pub fn unpack(mut self, bytes: &Bytes) -> Result<Unpacked, BatchError> {
        let (mut out, mut size_bytes) = (Unpacked { records: Vec::new(), next: self.from }, 0);
        let mut inflater = Inflater::default();
        // The producers with an aborted transaction that has begun and has not reached its marker yet.
        let mut aborting = BTreeSet::new();
        self.aborted.sort_unstable_by_key(|(_, first)| std::cmp::Reverse(*first));
        for batch in batches(bytes) {
            let (header, batch) = batch?;
            header.check_crc(batch)?;
            while let Some((producer, _)) = self.aborted.pop_if(|(_, first)| *first <= header.last_offset()) {
                aborting.insert(producer);
            }
            if TransactionMarker::parse(&header, batch).is_some_and(|marker| !marker.is_commit) {
                aborting.remove(&header.producer_id);
            }
            let is_hidden =
                header.is_control() || header.is_transactional() && aborting.contains(&header.producer_id);
            if !is_hidden && header.record_count > 0 {
                let body = match header.codec()? {
                    Codec::None => bytes.slice_ref(&batch[HEADER_BYTES..]),
                    codec => Bytes::copy_from_slice(inflater.inflate(
                        codec,
                        &batch[HEADER_BYTES..],
                        self.max_inflated_bytes,
                    )?),
                };
                let slice_of = |field: Option<&[u8]>| field.map(|field| body.slice_ref(field));
                for record in Records::of_inflated(header, &body) {
                    let record = record?;
                    if record.offset < out.next {
                        continue;
                    }
                    if size_bytes >= self.max_bytes && !out.records.is_empty() {
                        return Ok(out);
                    }
                    let headers = record
                        .headers
                        .map(|(name, value)| (String::from_utf8_lossy(name).into_owned(), slice_of(value)));
                    let (offset, timestamp, headers) =
                        (record.offset.0, record.timestamp, headers.collect::<Vec<_>>());
                    size_bytes +=
                        size_of::<StoredRecord>() + size_of_val(&headers[..]) + record.after_timestamp.len();
                    out.records.push(StoredRecord {
                        offset,
                        timestamp,
                        key: slice_of(record.key),
                        value: slice_of(record.value),
                        headers,
                    });
                    out.next = Offset(offset + 1);
                }
            }
            out.next = out.next.max(header.next_offset());
        }
        Ok(out)
    }
}
