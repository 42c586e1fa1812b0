//! Describes a message's layout, in just enough detail to find every length in it.

#[derive(Clone, Copy, Debug)]
pub enum FieldType {
    Fixed(usize),
    String,
    Bytes,
    Array(&'static FieldType),
    Structs(&'static [Field]),
    Struct(&'static [Field]),
    NullableStruct(&'static [Field]),
}

pub const BOOL: FieldType = FieldType::Fixed(1);
pub const INT8: FieldType = FieldType::Fixed(1);
pub const INT16: FieldType = FieldType::Fixed(2);
pub const INT32: FieldType = FieldType::Fixed(4);
pub const INT64: FieldType = FieldType::Fixed(8);
pub const FLOAT64: FieldType = FieldType::Fixed(8);
pub const UUID: FieldType = FieldType::Fixed(16);
pub const STRING: FieldType = FieldType::String;
pub const BYTES: FieldType = FieldType::Bytes;

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub kind: FieldType,
    pub tag: Option<u32>,
    first_version: i16,
    last_version: i16,
}

pub const fn field(name: &'static str, kind: FieldType) -> Field {
    Field { name, kind, tag: None, first_version: 0, last_version: i16::MAX }
}

pub const fn structs(name: &'static str, fields: &'static [Field]) -> Field {
    field(name, FieldType::Structs(fields))
}

impl Field {
    pub const fn since(self, first_version: i16) -> Self {
        Self { first_version, ..self }
    }

    /// Up to and including.
    pub const fn until(self, last_version: i16) -> Self {
        Self { last_version, ..self }
    }

    /// Every tag that the decoder knows must be listed. The decoder ignores the declared size of those tags,
    /// so a false size could lead it to counts that the guard never checked.
    pub const fn tagged(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    pub fn is_in(&self, version: i16) -> bool {
        (self.first_version..=self.last_version).contains(&version)
    }
}
