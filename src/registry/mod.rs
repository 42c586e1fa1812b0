//! The schema registry: Confluent's REST API over the records of `_schemas`.
//!
//! All but `service` is free of I/O. `rest::handle` turns a state and a request into a response and the records that
//! must be committed before it is sent. `service` runs that on the leader of `_schemas`, for every node.

mod access;
mod error;
pub mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod messages;
mod parser;
mod records;
mod rest;
mod schema;
mod schema_id;
mod schema_use;
pub mod service;
mod settings;
mod state;
mod subject;
#[cfg(test)]
mod tests;

pub use access::Principal;
pub use error::{RegistryError, RegistryErrorCode};
pub use messages::{MAX_BODY_BYTES, Method, REQUEST_TAG, RegistryRequest, RegistryResponse};
pub use parser::parse_with;
pub use schema::{Reference, Schema};
pub use schema_id::{RecordPart, SchemaId};
pub use schema_use::SchemaUse;
