//! The bounds that Protobuf adds to the shared ones, and messages of bounded length.

use std::fmt::Display;

use super::super::interface::{FormatError, MAX_SCHEMA_BYTES};
use super::super::wording::clip;

/// Of a full name or an import's path. Every definition holds a copy of its scope.
pub const MAX_NAME_BYTES: usize = 512;
/// A type's name is looked up in each enclosing scope.
pub const MAX_PACKAGE_PARTS: usize = 32;
/// Messages, fields, enum values, imports and the like, in a schema and its imports together.
pub const MAX_DEFINITIONS: usize = 200_000;
/// prost-reflect inserts each into a sorted vector.
pub const MAX_ENUM_VALUES: usize = 20_000;
/// prost-reflect clears the others whenever it reads one.
pub const MAX_ONEOF_FIELDS: usize = 2000;
/// In a schema and its imports together. prost-reflect searches them one by one.
pub const MAX_EXTENSIONS: usize = 2000;
/// Of one message. prost-reflect searches them for each field.
pub const MAX_EXTENSION_RANGES: usize = 100;
/// Of the canonical text, in which names are written in full.
pub const MAX_PRINTED_BYTES: usize = 4 * MAX_SCHEMA_BYTES;
/// The fields, set or not, and list items of one record. Two bytes can stand for a message full of defaults.
pub const MAX_RECORD_VALUES: usize = 5_000_000;
const MAX_MESSAGE_BYTES: usize = 400;

pub type Result<T> = std::result::Result<T, FormatError>;

pub fn one_line(message: impl Display) -> String {
    clip(&message.to_string(), MAX_MESSAGE_BYTES)
}

pub fn error(message: impl Display) -> FormatError {
    FormatError(one_line(message))
}

pub fn at_most(count: usize, limit: usize, owner: &str, what: &str) -> Result<()> {
    if count > limit { Err(error(format!("{owner} has more than {limit} {what}"))) } else { Ok(()) }
}
