//! The fields of Kafka's journal records, in their plain and flexible forms.

use bytes::{Buf, BufMut, TryGetError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("a record is cut short or malformed")]
    Malformed,
    #[error("a record has version {0}, which only a newer broker can read")]
    Version(i16),
}

impl From<TryGetError> for FormatError {
    fn from(_: TryGetError) -> Self {
        Self::Malformed
    }
}

pub struct Reader<'a> {
    rest: &'a [u8],
    is_flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], is_flexible: bool) -> Self {
        Self { rest: bytes, is_flexible }
    }

    /// For a value that starts with its version, and is flexible in its `newest`.
    pub fn versioned(mut bytes: &'a [u8], newest: i16) -> Result<(i16, Self), FormatError> {
        match bytes.try_get_i16()? {
            version if (0..=newest).contains(&version) => Ok((version, Self::new(bytes, version == newest))),
            version => Err(FormatError::Version(version)),
        }
    }

    pub fn int8(&mut self) -> Result<i8, FormatError> {
        Ok(self.rest.try_get_i8()?)
    }

    pub fn int16(&mut self) -> Result<i16, FormatError> {
        Ok(self.rest.try_get_i16()?)
    }

    pub fn int32(&mut self) -> Result<i32, FormatError> {
        Ok(self.rest.try_get_i32()?)
    }

    pub fn int64(&mut self) -> Result<i64, FormatError> {
        Ok(self.rest.try_get_i64()?)
    }

    pub fn unsigned(&mut self) -> Result<u32, FormatError> {
        let mut number = 0;
        for shift in (0..u32::BITS).step_by(7) {
            let byte = self.rest.try_get_u8()?;
            number |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(FormatError::Malformed)
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8], FormatError> {
        self.rest.split_off(..len).ok_or(FormatError::Malformed)
    }

    /// Of an array or of bytes. Null counts as empty.
    pub fn count(&mut self) -> Result<usize, FormatError> {
        let count = if self.is_flexible { i64::from(self.unsigned()?) - 1 } else { self.int32()?.into() };
        Ok(count.max(0) as usize)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], FormatError> {
        let len = self.count()?;
        self.take(len)
    }

    pub fn nullable_text(&mut self) -> Result<Option<String>, FormatError> {
        let len = if self.is_flexible { i64::from(self.unsigned()?) - 1 } else { self.int16()?.into() };
        let Ok(len) = usize::try_from(len) else { return Ok(None) };
        Ok(Some(str::from_utf8(self.take(len)?).map_err(|_| FormatError::Malformed)?.to_owned()))
    }

    pub fn text(&mut self) -> Result<String, FormatError> {
        Ok(self.nullable_text()?.unwrap_or_default())
    }

    /// The end of a structure.
    pub fn skip_tags(&mut self) -> Result<(), FormatError> {
        for _ in 0..if self.is_flexible { self.unsigned()? } else { 0 } {
            let (_tag, len) = (self.unsigned()?, self.unsigned()?);
            self.take(len as usize)?;
        }
        Ok(())
    }
}

/// Writes the plain form only.
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn versioned(version: i16) -> Self {
        Self(Vec::with_capacity(64)).int16(version)
    }

    pub fn int8(mut self, number: i8) -> Self {
        self.0.put_i8(number);
        self
    }

    pub fn int16(mut self, number: i16) -> Self {
        self.0.put_i16(number);
        self
    }

    pub fn int32(mut self, number: i32) -> Self {
        self.0.put_i32(number);
        self
    }

    pub fn int64(mut self, number: i64) -> Self {
        self.0.put_i64(number);
        self
    }

    pub fn array<T>(
        self,
        items: impl ExactSizeIterator<Item = T>,
        write: impl FnMut(Self, T) -> Self,
    ) -> Self {
        let counted = self.int32(items.len() as i32);
        items.fold(counted, write)
    }

    pub fn bytes(self, bytes: &[u8]) -> Self {
        self.int32(bytes.len() as i32).raw(bytes)
    }

    pub fn text(self, text: &str) -> Self {
        self.int16(text.len().try_into().expect("the wire allows no longer string")).raw(text.as_bytes())
    }

    pub fn nullable_text(self, text: Option<&str>) -> Self {
        match text {
            Some(text) => self.text(text),
            None => self.int16(-1),
        }
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }
}
