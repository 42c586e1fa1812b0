//! `consume --decode`: turns keys and values into JSON, by the schemas that they name.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::protocol::types::StoredRecord;
use crate::registry::{RecordPart, RegistryErrorCode, SchemaId};
use crate::tools::cli::online::ConnectionArgs;
use crate::tools::cli::output::{CommandError, print_stderr};
use crate::tools::cli::registry::{RegistryClient, escaped, is_refusal};

pub struct Decoder {
    registry: RegistryClient,
    /// A plain key may well look as if it began with an id, so keys are decoded only if they have a subject.
    has_key_subject: bool,
    pub failure_count: u64,
}

impl Decoder {
    pub fn connect(online: &ConnectionArgs, topic: &str) -> Result<Self, CommandError> {
        let mut registry = RegistryClient::connect(online)?;
        let has_key_subject =
            match registry.get::<Value>(format!("/subjects/{}-key/versions?deleted=true", escaped(topic))) {
                Err(error) if is_refusal(&error, RegistryErrorCode::SubjectNotFound) => false,
                other => other.map(|_| true)?,
            };
        Ok(Self { registry, has_key_subject, failure_count: 0 })
    }

    /// JSON text, or `None` for a key without a schema. What cannot be decoded is kept, in an object that says why.
    pub fn decode(
        &mut self,
        partition: i32,
        record: &StoredRecord,
        part: RecordPart,
    ) -> Result<Option<String>, CommandError> {
        let header =
            part.header_among(record.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref())));
        let bytes = match part {
            RecordPart::Key if !self.has_key_subject && header.is_none() => return Ok(None),
            RecordPart::Key => &record.key,
            RecordPart::Value => &record.value,
        };
        let Some(bytes) = bytes else { return Ok(Some("null".to_owned())) };
        let decoded = match SchemaId::split(header.unwrap_or(bytes)) {
            None => Err("it does not start with a schema's id".to_owned()),
            Some((id, rest)) => self.registry.parsed_by_id(id)?.and_then(|schema| {
                // Protobuf's message indexes follow the id, also in a header.
                let payload = if header.is_some() { &[rest, bytes].concat() } else { rest };
                schema.decode(payload).map_err(|error| format!("with schema {id}, {error}"))
            }),
        };
        Ok(Some(decoded.unwrap_or_else(|cause| {
            self.failure_count += 1;
            if self.failure_count.is_power_of_two() {
                let (part, offset, count) = (part.name(), record.offset, self.failure_count);
                print_stderr(&format!("warning: the {part} at offset {offset} of partition {partition} is not decoded: {cause} ({count} so far)"));
            }
            json!({ "$undecoded": cause, "$base64": STANDARD.encode(bytes) }).to_string()
        })))
    }
}
