//! Reads and writes the fields of Kafka's coordinator records, in their plain and flexible encodings.

use bytes::{Buf, TryGetError};

use crate::protocol::varint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordFormatError {
    #[error("a record is cut short or malformed")]
    Malformed,
    #[error("a record has version {0}, which only a newer broker can read")]
    Version(i16),
}

impl From<TryGetError> for RecordFormatError {
    fn from(_: TryGetError) -> Self {
        Self::Malformed
    }
}

pub struct FieldReader<'a> {
    rest: &'a [u8],
    is_flexible: bool,
}

impl<'a> FieldReader<'a> {
    pub fn new(bytes: &'a [u8], is_flexible: bool) -> Self {
        Self { rest: bytes, is_flexible }
    }

    /// Reads a value that starts with its version. Only version `newest` is flexible.
    pub fn versioned(mut bytes: &'a [u8], newest: i16) -> Result<(i16, Self), RecordFormatError> {
        match bytes.try_get_i16()? {
            version if (0..=newest).contains(&version) => Ok((version, Self::new(bytes, version == newest))),
            version => Err(RecordFormatError::Version(version)),
        }
    }

    pub fn int8(&mut self) -> Result<i8, RecordFormatError> {
        Ok(self.rest.try_get_i8()?)
    }

    pub fn int16(&mut self) -> Result<i16, RecordFormatError> {
        Ok(self.rest.try_get_i16()?)
    }

    pub fn int32(&mut self) -> Result<i32, RecordFormatError> {
        Ok(self.rest.try_get_i32()?)
    }

    pub fn int64(&mut self) -> Result<i64, RecordFormatError> {
        Ok(self.rest.try_get_i64()?)
    }

    pub fn uuid(&mut self) -> Result<uuid::Uuid, RecordFormatError> {
        Ok(uuid::Uuid::from_u128(self.rest.try_get_u128()?))
    }

    fn unsigned(&mut self) -> Result<u32, RecordFormatError> {
        varint::take_unsigned(&mut self.rest).ok_or(RecordFormatError::Malformed)
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], RecordFormatError> {
        self.rest.split_off(..len).ok_or(RecordFormatError::Malformed)
    }

    /// Reads the length of an array or of a byte string. Null counts as empty.
    pub fn count(&mut self) -> Result<usize, RecordFormatError> {
        let count = if self.is_flexible { i64::from(self.unsigned()?) - 1 } else { self.int32()?.into() };
        Ok(count.max(0) as usize)
    }

    pub fn array<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T, RecordFormatError>,
    ) -> Result<Vec<T>, RecordFormatError> {
        (0..self.count()?).map(|_| read(self)).collect()
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], RecordFormatError> {
        let len = self.count()?;
        self.take(len)
    }

    pub fn nullable_text(&mut self) -> Result<Option<String>, RecordFormatError> {
        let len = if self.is_flexible { i64::from(self.unsigned()?) - 1 } else { self.int16()?.into() };
        let Ok(len) = usize::try_from(len) else { return Ok(None) };
        Ok(Some(str::from_utf8(self.take(len)?).map_err(|_| RecordFormatError::Malformed)?.to_owned()))
    }

    pub fn text(&mut self) -> Result<String, RecordFormatError> {
        Ok(self.nullable_text()?.unwrap_or_default())
    }

    pub fn skip_tags(&mut self) -> Result<(), RecordFormatError> {
        self.tag(u32::MAX).map(drop)
    }

    /// Reads the tagged fields that end a structure, and returns the one with tag `wanted`.
    pub fn tag(&mut self, wanted: u32) -> Result<Option<Self>, RecordFormatError> {
        self.tags([wanted]).map(|[found]| found)
    }

    pub fn tags<const N: usize>(&mut self, wanted: [u32; N]) -> Result<[Option<Self>; N], RecordFormatError> {
        let mut found = [const { None }; N];
        for _ in 0..if self.is_flexible { self.unsigned()? } else { 0 } {
            let (tag, len) = (self.unsigned()?, self.unsigned()?);
            let field = Self::new(self.take(len as usize)?, true);
            if let Some(at) = wanted.iter().position(|&it| it == tag) {
                found[at].get_or_insert(field);
            }
        }
        Ok(found)
    }
}

#[derive(Default)]
pub struct FieldWriter {
    bytes: Vec<u8>,
    is_flexible: bool,
}

impl FieldWriter {
    pub fn versioned(version: i16) -> Self {
        Self { bytes: Vec::with_capacity(64), is_flexible: false }.int16(version)
    }

    pub fn flexible(self) -> Self {
        Self { is_flexible: true, ..self }
    }

    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }

    pub fn int8(self, number: i8) -> Self {
        self.raw(&number.to_be_bytes())
    }

    pub fn int16(self, number: i16) -> Self {
        self.raw(&number.to_be_bytes())
    }

    pub fn int32(self, number: i32) -> Self {
        self.raw(&number.to_be_bytes())
    }

    pub fn int64(self, number: i64) -> Self {
        self.raw(&number.to_be_bytes())
    }

    pub fn uuid(self, id: uuid::Uuid) -> Self {
        self.raw(id.as_bytes())
    }

    pub fn array<T>(
        self,
        items: impl ExactSizeIterator<Item = T>,
        write: impl FnMut(Self, T) -> Self,
    ) -> Self {
        let counted = self.count(items.len());
        items.fold(counted, write)
    }

    pub fn bytes(self, bytes: &[u8]) -> Self {
        self.count(bytes.len()).raw(bytes)
    }

    pub fn text(self, text: &str) -> Self {
        self.nullable_text(Some(text))
    }

    pub fn nullable_text(self, text: Option<&str>) -> Self {
        let len =
            text.map_or(-1, |text| i16::try_from(text.len()).expect("the wire allows no longer string"));
        let counted =
            if self.is_flexible { self.unsigned((i32::from(len) + 1) as usize) } else { self.int16(len) };
        counted.raw(text.unwrap_or_default().as_bytes())
    }

    /// Ends a flexible structure. The tags must ascend.
    pub fn tags(self, fields: impl IntoIterator<Item = (u32, Self)>) -> Self {
        let fields = Vec::from_iter(fields);
        fields.iter().fold(self.unsigned(fields.len()), |out, (tag, field)| {
            out.unsigned(*tag as usize).unsigned(field.bytes.len()).raw(&field.bytes)
        })
    }

    fn count(self, count: usize) -> Self {
        if self.is_flexible { self.unsigned(count + 1) } else { self.int32(count as i32) }
    }

    fn unsigned(mut self, number: usize) -> Self {
        varint::put_unsigned(&mut self.bytes, number);
        self
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend_from_slice(bytes);
        self
    }
}
