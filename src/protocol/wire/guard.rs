//! The length guard: walks a message by its layout, and allocates nothing.
//!
//! After a successful walk, every array is known to hold as many elements as it declares, and a request's
//! total is bounded.

use bytes::Buf;
use kafka_protocol::messages::ApiKey;

use super::WireError;
use super::error::FieldError;
use super::layout::{Field, FieldType};
use super::limits::MAX_ELEMENTS;
use crate::protocol::varint;

pub struct LengthGuard<'a> {
    api: ApiKey,
    version: i16,
    /// Flexible versions have varint lengths and tagged fields.
    flexible: bool,
    rest: &'a [u8],
    element_count: usize,
    max_elements: usize,
    /// Where the walk is, for the error message.
    field: &'static str,
}

impl<'a> LengthGuard<'a> {
    /// `rest` is the frame from the client id on.
    pub fn new(api: ApiKey, version: i16, rest: &'a [u8]) -> Self {
        let flexible = api.request_header_version(version) >= 2;
        Self {
            api,
            version,
            flexible,
            rest,
            element_count: 0,
            max_elements: MAX_ELEMENTS,
            field: "client_id",
        }
    }

    /// Walks a response's body. It may hold any number of elements, since the client chose what to request.
    pub fn response(api: ApiKey, version: i16, body: &'a [u8], layout: &[Field]) -> Result<(), WireError> {
        let mut guard = Self { max_elements: usize::MAX, ..Self::new(api, version, body) };
        guard.fields(layout).map_err(|fault| WireError::MalformedResponse {
            api,
            version,
            field: guard.field,
            fault,
        })
    }

    pub fn unread_bytes(&self) -> usize {
        self.rest.len()
    }

    pub fn element_count(&self) -> usize {
        self.element_count
    }

    /// Walks the rest of the header, and gives the client id.
    pub fn header(&mut self) -> Result<Option<&'a [u8]>, WireError> {
        self.client_id_and_tags().map_err(|fault| self.malformed(fault))
    }

    pub fn body(&mut self, layout: &[Field]) -> Result<(), WireError> {
        self.fields(layout).map_err(|fault| self.malformed(fault))
    }

    fn malformed(&self, fault: FieldError) -> WireError {
        WireError::Malformed { api: self.api, version: self.version, field: self.field, fault }
    }

    fn client_id_and_tags(&mut self) -> Result<Option<&'a [u8]>, FieldError> {
        // This one string keeps its old form in flexible versions.
        let client_id = self.fixed_length(size_of::<i16>())?.map(|length| self.take(length)).transpose()?;
        self.tagged_fields(&[])?;
        Ok(client_id)
    }

    fn fields(&mut self, layout: &[Field]) -> Result<(), FieldError> {
        for field in layout {
            if field.tag.is_none() && field.is_in(self.version) {
                self.field = field.name;
                self.value(field.kind)?;
            }
        }
        self.tagged_fields(layout)
    }

    fn value(&mut self, kind: FieldType) -> Result<(), FieldError> {
        let size_bytes = match kind {
            FieldType::Fixed(size_bytes) => size_bytes,
            // As in Kafka, the flexible form allows no longer string than the plain one.
            FieldType::String => match self.length(size_of::<i16>())? {
                length if length > i16::MAX as usize && length <= self.rest.len() => {
                    return Err(FieldError::LongString);
                }
                length => length,
            },
            FieldType::Bytes => self.length(size_of::<i32>())?,
            FieldType::Array(element) => return self.array(*element),
            FieldType::Structs(layout) => return self.array(FieldType::Struct(layout)),
            FieldType::Struct(layout) => return self.fields(layout),
            // The decoder takes any other marker for null.
            FieldType::NullableStruct(layout) => {
                return if self.take(1)? == [1] { self.fields(layout) } else { Ok(()) };
            }
        };
        self.take(size_bytes).map(drop)
    }

    fn array(&mut self, element: FieldType) -> Result<(), FieldError> {
        let count = self.length(size_of::<i32>())?;
        self.count_elements(count)?;
        (0..count).try_for_each(|_| self.value(element))
    }

    fn tagged_fields(&mut self, layout: &[Field]) -> Result<(), FieldError> {
        if !self.flexible {
            return Ok(());
        }
        self.field = "the list of tagged fields";
        let count = self.varint()? as usize;
        self.count_elements(count)?;
        for _ in 0..count {
            self.field = "a tagged field";
            let tag = self.varint()?;
            let size_bytes = self.varint()? as usize;
            let content = self.take(size_bytes)?;
            if let Some(known) =
                layout.iter().find(|field| field.tag == Some(tag) && field.is_in(self.version))
            {
                self.known_tag(known, content)?;
            }
        }
        Ok(())
    }

    /// The value must fill its declared size exactly, or the decoder would read different bytes from this
    /// walk.
    fn known_tag(&mut self, known: &Field, content: &'a [u8]) -> Result<(), FieldError> {
        let after = std::mem::replace(&mut self.rest, content);
        self.field = known.name;
        self.value(known.kind)?;
        if !self.rest.is_empty() {
            self.field = known.name;
            return Err(FieldError::Length);
        }
        self.rest = after;
        Ok(())
    }

    fn count_elements(&mut self, count: usize) -> Result<(), FieldError> {
        if count > self.rest.len() {
            return Err(FieldError::Truncated);
        }
        self.element_count += count;
        if self.element_count > self.max_elements { Err(FieldError::TooManyElements) } else { Ok(()) }
    }

    /// Null counts as empty. Whether it is allowed is left to the decoder.
    fn length(&mut self, fixed_width: usize) -> Result<usize, FieldError> {
        if self.flexible {
            return Ok(self.varint()?.saturating_sub(1) as usize);
        }
        Ok(self.fixed_length(fixed_width)?.unwrap_or(0))
    }

    fn fixed_length(&mut self, width: usize) -> Result<Option<usize>, FieldError> {
        match self.take(width)?.get_int(width) {
            -1 => Ok(None),
            length => usize::try_from(length).map(Some).map_err(|_| FieldError::Length),
        }
    }

    fn varint(&mut self) -> Result<u32, FieldError> {
        let fault =
            if self.rest.len() < varint::MAX_INT_BYTES { FieldError::Truncated } else { FieldError::Length };
        varint::take_unsigned(&mut self.rest).ok_or(fault)
    }

    fn take(&mut self, size_bytes: usize) -> Result<&'a [u8], FieldError> {
        self.rest.split_off(..size_bytes).ok_or(FieldError::Truncated)
    }
}
