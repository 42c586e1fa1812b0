//! What the registry and the commands need from a schema format, and the bounds that all formats share.

use serde_json::Value;

/// Of one schema's text.
pub const MAX_SCHEMA_BYTES: usize = 1_000_000;
/// Of brackets in a schema's text, and of values in a record.
pub const MAX_NESTING: usize = 100;
/// The schemas that one refers to, directly or not.
pub const MAX_REFERENCES: usize = 1000;
/// Of their texts together.
pub const MAX_REFERENCED_BYTES: usize = 16_000_000;
/// A comparison reports no more than this.
pub const MAX_INCOMPATIBILITIES: usize = 100;
/// Within these bounds, a format needs no more stack than this.
pub const STACK_BYTES: usize = 64 << 20;

/// One line that names the field, or the line and column, and the rule.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct FormatError(pub String);

/// A schema that another refers to.
#[derive(Clone, Copy)]
pub struct Dependency<'a> {
    /// A full name in Avro, an import's path in Protobuf, and a `$ref`'s URI in JSON Schema.
    pub name: &'a str,
    pub text: &'a str,
}

/// Why a reader cannot read what a writer wrote.
#[derive(Clone, Debug, PartialEq)]
pub struct Incompatibility {
    /// Confluent's name for the rule, such as `READER_FIELD_MISSING_DEFAULT_VALUE`.
    pub rule: &'static str,
    /// A sentence that names the field. It calls the two schemas the reader and the writer.
    pub description: String,
}

/// A parsed schema. Nothing here reaches the network or a file.
pub trait Format: Sized {
    /// `dependencies` has each indirect one too, and each comes after those that it refers to.
    fn parse(text: &str, dependencies: &[Dependency]) -> Result<Self, FormatError>;

    /// The text that is stored. It is the same for schemas that differ only in their spelling.
    fn canonical(&self) -> String;

    /// Like [`Self::canonical`], and also the same for schemas that differ only in an order without meaning.
    fn normalized(&self) -> String;

    /// The text in the form that a request's `format` parameter names, if this format has that form.
    fn formatted(&self, form: &str) -> Option<String>;

    /// The full names that a serializer may derive a subject from.
    fn record_names(&self) -> Vec<String>;

    /// Empty if this schema can read all that `writer` can write.
    fn incompatibilities(&self, writer: &Self) -> Vec<Incompatibility>;

    /// `payload` is what follows the schema's id in a record.
    fn decode(&self, payload: &[u8]) -> Result<Value, FormatError>;

    /// The reverse of [`Self::decode`]. `message` picks one of a Protobuf schema's messages, by default the first.
    fn encode(&self, value: &Value, message: Option<&str>) -> Result<Vec<u8>, FormatError>;
}
