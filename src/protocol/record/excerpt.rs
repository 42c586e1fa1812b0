//! A batch with only some of another batch's records, made without copying them.

use std::ops::Range;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};

use super::{BatchHeader, CRC_INPUT_START, Codec, HEADER_BYTES};
use crate::protocol::varint;

/// A new header, followed by the slices of `batch` that hold the offsets in `wanted`. Those must ascend and lie
/// within the batch. To a client the result looks like a compacted batch.
///
/// `None` for a batch that is compressed or has gaps.
pub fn excerpt(header: &BatchHeader, batch: &Bytes, wanted: &[Range<i64>]) -> Option<Vec<Bytes>> {
    if header.codec() != Ok(Codec::None) || header.record_count - 1 != header.last_offset_delta {
        return None;
    }
    let (mut rest, mut next) = (batch.get(HEADER_BYTES..)?, header.base_offset.0);
    let mut position_of = |offset| {
        for _ in std::mem::replace(&mut next, offset)..offset {
            varint::take_bytes(&mut rest)?;
        }
        Some(batch.len() - rest.len())
    };
    let (mut excerpt, mut chunks) =
        (BatchHeader { size_bytes: HEADER_BYTES, record_count: 0, ..*header }, Vec::new());
    for offsets in wanted {
        let records = batch.slice(position_of(offsets.start)?..position_of(offsets.end)?);
        excerpt.size_bytes += records.len();
        excerpt.record_count += (offsets.end - offsets.start) as i32;
        chunks.push(records);
    }
    let mut crc = Digest::new(CrcAlgorithm::Crc32Iscsi);
    crc.update(&excerpt.encode()[CRC_INPUT_START..]);
    chunks.iter().for_each(|records| crc.update(records));
    excerpt.crc = crc.finalize() as u32;
    chunks.insert(0, Bytes::copy_from_slice(&excerpt.encode()));
    Some(chunks)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::record::{BatchBuilder, Inflater, records};

    fn batch_of_ten(codec: Codec) -> (BatchHeader, Bytes) {
        let mut builder = BatchBuilder::new(codec);
        (0..10).for_each(|n| builder.push(100 + i64::from(n), None, Some(&vec![n; 30 * n as usize]), &[]));
        let batch = builder.finish().unwrap();
        (*batch.header(), batch.into_bytes())
    }

    #[test]
    fn an_excerpt_is_a_valid_batch_of_the_wanted_records_in_the_same_memory() {
        let (header, batch) = batch_of_ten(Codec::None);
        let chunks = excerpt(&header, &batch, &[1..3, 9..10]).unwrap();
        assert!(chunks[1..].iter().all(|chunk| batch.as_ptr_range().contains(&chunk.as_ptr())));
        let (bytes, mut inflater) = (chunks.concat(), Inflater::default());
        BatchHeader::parse(&bytes).unwrap().check_crc(&bytes).unwrap();
        let found = records(&bytes, &mut inflater, 0).unwrap().map(Result::unwrap);
        let found: Vec<_> = found.map(|it| (it.offset.0, it.timestamp, it.value.unwrap().len())).collect();
        assert_eq!(found, [(1, 101, 30), (2, 102, 60), (9, 109, 270)]);
    }

    #[test]
    fn a_compressed_batch_has_no_excerpts() {
        let (header, batch) = batch_of_ten(Codec::Lz4);
        assert!(excerpt(&header, &batch, &[1..2, 3..4]).is_none());
    }
}
