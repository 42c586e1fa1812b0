//! Avro schemas, read, written and compared as Avro's Java library does it for Confluent's registry.
//!
//! The `apache-avro` crate is not used. Its parser drops properties that are part of a schema's identity, refuses
//! schemas that Confluent stores, and takes time exponential in a schema's defaults.

mod compatibility;
mod decimal;
mod decode;
mod encode;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod logical;
mod message;
mod model;
mod parse;
mod print;
mod schema;
#[cfg(test)]
mod tests;
mod validate;

pub use schema::AvroSchema;
