//! Reads the fields of a message in the Kafka protocol's flexible encoding.

use bytes::Buf;
use uuid::Uuid;

use crate::protocol::varint;

/// Each method gives `None` if the message is cut short.
pub struct FieldReader<'a>(pub &'a [u8]);

impl<'a> FieldReader<'a> {
    pub fn unsigned(&mut self) -> Option<u32> {
        varint::take_unsigned(&mut self.0)
    }

    pub fn code(&mut self) -> Option<i8> {
        self.0.try_get_i8().ok()
    }

    pub fn int(&mut self) -> Option<i32> {
        self.0.try_get_i32().ok()
    }

    pub fn id(&mut self) -> Option<Uuid> {
        self.0.try_get_u128().ok().map(Uuid::from_u128)
    }

    pub fn bytes(&mut self) -> Option<Option<&'a [u8]>> {
        let Some(len) = self.unsigned()?.checked_sub(1) else { return Some(None) };
        self.0.split_off(..len as usize).map(Some)
    }

    pub fn text(&mut self) -> Option<Option<String>> {
        Some(self.bytes()?.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }

    /// Skips an array of 32-bit integers, and returns its length.
    pub fn skip_ints(&mut self) -> Option<u32> {
        let count = self.unsigned()?.saturating_sub(1);
        self.0.split_off(..count as usize * size_of::<i32>()).map(|_| count)
    }

    /// The tagged fields that end a structure.
    pub fn tags(&mut self) -> Option<Vec<(u32, Self)>> {
        let count = self.unsigned()?;
        let tag = |_| {
            let (tag, len) = (self.unsigned()?, self.unsigned()?);
            Some((tag, Self(self.0.split_off(..len as usize)?)))
        };
        (0..count).map(tag).collect()
    }
}
