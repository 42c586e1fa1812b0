//! The words in which a message's shape is written down: just enough to find every length in it.

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Fixed(usize),
    String,
    Bytes,
    Array(&'static Kind),
    Structs(&'static [Field]),
    Struct(&'static [Field]),
}

pub const BOOL: Kind = Kind::Fixed(1);
pub const INT8: Kind = Kind::Fixed(1);
pub const INT16: Kind = Kind::Fixed(2);
pub const INT32: Kind = Kind::Fixed(4);
pub const INT64: Kind = Kind::Fixed(8);
pub const FLOAT64: Kind = Kind::Fixed(8);
pub const UUID: Kind = Kind::Fixed(16);
pub const STRING: Kind = Kind::String;
pub const BYTES: Kind = Kind::Bytes;

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub tag: Option<u32>,
    first_version: i16,
    last_version: i16,
}

pub const fn field(name: &'static str, kind: Kind) -> Field {
    Field { name, kind, tag: None, first_version: 0, last_version: i16::MAX }
}

pub const fn structs(name: &'static str, fields: &'static [Field]) -> Field {
    field(name, Kind::Structs(fields))
}

impl Field {
    pub const fn since(self, first_version: i16) -> Self {
        Self { first_version, ..self }
    }

    /// Up to and including.
    pub const fn until(self, last_version: i16) -> Self {
        Self { last_version, ..self }
    }

    /// Every tag that the decoder knows must be listed. It reads those without regard to their
    /// announced size, so a false size would lead it to counts that the guard never saw.
    pub const fn tagged(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    pub fn is_in(&self, version: i16) -> bool {
        (self.first_version..=self.last_version).contains(&version)
    }
}
