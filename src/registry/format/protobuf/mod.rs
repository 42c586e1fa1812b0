//! Protobuf schemas, sent as .proto text or as a base64 `FileDescriptorProto`.
//!
//! A file is read (`source`), linked with its imports (`skeleton`, `types`), has its options encoded
//! (`options`), and is printed (`print`). The printed text is what a schema means from then on.

mod builtin;
mod compatibility;
mod decode;
mod descriptor;
mod encode;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod indexes;
mod limits;
mod options;
mod print;
mod printer;
mod schema;
mod scope;
mod skeleton;
mod source;
#[cfg(test)]
mod tests;
mod types;
mod well_known;

pub use schema::ProtobufSchema;
