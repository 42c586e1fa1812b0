//! Walks the batches of a buffer and the records of a batch, without copying.

use super::{BatchError, BatchHeader, HEADER_BYTES, Inflater};
use crate::protocol::types::Offset;
use crate::protocol::varint;

/// The complete batches in `bytes`. A truncated last batch, which a fetch response may end with, is skipped.
/// An invalid header ends the iteration with an error. Checksums are not checked.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<(BatchHeader, &[u8]), BatchError>> {
    std::iter::from_fn(move || match BatchHeader::parse(bytes) {
        Ok(header) => Some(Ok((header, bytes.split_off(..header.size_bytes)?))),
        Err(BatchError::Truncated { .. }) => None,
        Err(error) => {
            bytes = &[];
            Some(Err(error))
        }
    })
}

/// The records of the batch at the start of `batch`. Its checksum is not checked.
pub fn records<'a>(
    batch: &'a [u8],
    inflater: &'a mut Inflater,
    max_inflated_bytes: usize,
) -> Result<Records<'a>, BatchError> {
    let header = BatchHeader::parse(batch)?;
    let body = &header.batch_bytes(batch)?[HEADER_BYTES..];
    Records::new(header, body, inflater, max_inflated_bytes)
}

/// A record that borrows from its batch.
#[derive(Clone, Debug)]
pub struct RecordView<'a> {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    /// The encoded fields that follow the timestamp.
    pub(super) after_timestamp: &'a [u8],
}

impl RecordView<'_> {
    /// The size of its key, its value and its headers, as they are encoded.
    pub fn size_bytes(&self) -> usize {
        self.after_timestamp.len()
    }
}

/// A record's headers in their order, as names and nullable values. Their framing is already checked.
#[derive(Clone, Debug)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((varint::take_bytes(&mut self.0)??, varint::take_bytes(&mut self.0)?))
    }
}

/// Ends after its first error. Compaction may have left gaps between offsets, or no record at all.
#[derive(Debug)]
pub struct Records<'a> {
    header: BatchHeader,
    rest: &'a [u8],
    index: i32,
}

impl<'a> Records<'a> {
    pub(super) fn new(
        header: BatchHeader,
        body: &'a [u8],
        inflater: &'a mut Inflater,
        max_inflated_bytes: usize,
    ) -> Result<Self, BatchError> {
        let codec = header.codec()?;
        // A batch that compaction has emptied may still name a codec.
        let rest = if body.is_empty() { body } else { inflater.inflate(codec, body, max_inflated_bytes)? };
        Ok(Self::of_inflated(header, rest))
    }

    pub(super) fn of_inflated(header: BatchHeader, rest: &'a [u8]) -> Self {
        Self { header, rest, index: 0 }
    }

    #[inline(always)]
    fn take_record(&mut self) -> Result<RecordView<'a>, &'static str> {
        const TRUNCATED: &str = "its fields do not fit its length";
        if self.index == self.header.record_count {
            return Err("it lies beyond the batch's record count");
        }
        let mut fields = varint::take_bytes(&mut self.rest).flatten().ok_or("it is missing or cut short")?;
        let _unused_attributes = fields.split_off_first().ok_or(TRUNCATED)?;
        let timestamp_delta = varint::take_long(&mut fields).ok_or(TRUNCATED)?;
        let after_timestamp = fields;
        let offset_delta = varint::take_int(&mut fields).ok_or(TRUNCATED)?;
        let key = varint::take_bytes(&mut fields).ok_or(TRUNCATED)?;
        let value = varint::take_bytes(&mut fields).ok_or(TRUNCATED)?;
        let header_count = varint::take_int(&mut fields).filter(|&count| count >= 0).ok_or(TRUNCATED)?;
        let mut unread = Headers(fields);
        for _ in 0..header_count {
            unread.next().ok_or("a header is cut short or has a null name")?;
        }
        if !unread.0.is_empty() {
            return Err("bytes follow its last field");
        }
        if !(0..=self.header.last_offset_delta).contains(&offset_delta) {
            return Err("its offset is outside the batch's range");
        }
        Ok(RecordView {
            offset: Offset(self.header.base_offset.0 + i64::from(offset_delta)),
            timestamp: if self.header.has_log_append_time() {
                self.header.max_timestamp
            } else {
                self.header.base_timestamp.wrapping_add(timestamp_delta)
            },
            key,
            value,
            headers: Headers(fields),
            after_timestamp,
        })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<RecordView<'a>, BatchError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let index = self.index;
        if index == self.header.record_count && self.rest.is_empty() {
            return None;
        }
        match self.take_record() {
            Ok(record) => {
                self.index += 1;
                Some(Ok(record))
            }
            Err(problem) => {
                (self.index, self.rest) = (self.header.record_count, &[]);
                Some(Err(BatchError::Record { index, problem }))
            }
        }
    }
}
