//! The three schema formats behind one type.

pub mod avro;
mod interface;
pub mod json;
mod number;
pub mod protobuf;
#[cfg(test)]
mod tests;
mod value;
mod wording;

use avro::AvroSchema;
use interface::Format;
pub use interface::{
    Dependency, FormatError, Incompatibility, MAX_REFERENCED_BYTES, MAX_REFERENCES, MAX_SCHEMA_BYTES,
    STACK_BYTES, Steps,
};
use json::JsonSchema;
use protobuf::ProtobufSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum SchemaType {
    #[default]
    Avro,
    Protobuf,
    Json,
}

impl SchemaType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
            Self::Json => "JSON Schema",
        }
    }
}

pub enum ParsedSchema {
    Avro(Box<AvroSchema>),
    Protobuf(Box<ProtobufSchema>),
    Json(Box<JsonSchema>),
}

macro_rules! dispatch {
    ($parsed:expr, $schema:ident => $call:expr) => {
        match $parsed {
            ParsedSchema::Avro($schema) => $call,
            ParsedSchema::Protobuf($schema) => $call,
            ParsedSchema::Json($schema) => $call,
        }
    };
}

/// See [`Format`]. The caller's thread needs [`STACK_BYTES`] of stack.
impl ParsedSchema {
    pub fn parse(kind: SchemaType, text: &str, dependencies: &[Dependency]) -> Result<Self, FormatError> {
        Ok(match kind {
            SchemaType::Avro => Self::Avro(Box::new(Format::parse(text, dependencies)?)),
            SchemaType::Protobuf => Self::Protobuf(Box::new(Format::parse(text, dependencies)?)),
            SchemaType::Json => Self::Json(Box::new(Format::parse(text, dependencies)?)),
        })
    }

    /// The rules that only a new schema must follow. One that is stored or imported may be older than they are.
    pub fn validate_new(&self) -> Result<(), FormatError> {
        if let Self::Avro(schema) = self { schema.validate_new() } else { Ok(()) }
    }

    pub fn canonical(&self) -> String {
        dispatch!(self, schema => schema.canonical())
    }

    pub fn normalized(&self) -> String {
        dispatch!(self, schema => schema.normalized())
    }

    /// `None` unless the schema came as a Protobuf descriptor.
    pub fn text_of_descriptor(&self, is_normalized: bool) -> Option<String> {
        if let Self::Protobuf(schema) = self { schema.text_of_descriptor(is_normalized) } else { None }
    }

    pub fn formatted(&self, form: &str) -> Option<String> {
        dispatch!(self, schema => schema.formatted(form))
    }

    pub fn record_names(&self) -> Vec<String> {
        dispatch!(self, schema => schema.record_names())
    }

    pub fn incompatibilities(&self, writer: &Self, steps: &mut Steps) -> Vec<Incompatibility> {
        steps.start_comparison();
        match (self, writer) {
            (Self::Avro(reader), Self::Avro(writer)) => reader.incompatibilities(writer, steps),
            (Self::Protobuf(reader), Self::Protobuf(writer)) => reader.incompatibilities(writer, steps),
            (Self::Json(reader), Self::Json(writer)) => reader.incompatibilities(writer, steps),
            _ => vec![Incompatibility {
                rule: "SCHEMA_TYPE_CHANGED",
                description: "The reader and the writer have different values of schemaType.".to_owned(),
            }],
        }
    }

    pub fn decode(&self, payload: &[u8], max_bytes: usize) -> Result<String, FormatError> {
        dispatch!(self, schema => schema.decode(payload, max_bytes))
    }

    pub fn encode(&self, json: &str, message: Option<&str>) -> Result<Vec<u8>, FormatError> {
        dispatch!(self, schema => schema.encode(json, message))
    }
}
