//! `consume --decode`: turns keys and values into JSON, by the schemas that they name.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::client::RegistryClient;
use crate::protocol::types::StoredRecord;
use crate::registry::RecordPart;
use crate::tools::cli::online::ConnectionArgs;
use crate::tools::cli::output::{CommandError, print_stderr};

pub struct Decoder {
    registry: RegistryClient,
    has_key_subject: bool,
    pub failure_count: u64,
}

impl Decoder {
    pub fn connect(online: &ConnectionArgs, topic: &str) -> Result<Self, CommandError> {
        let mut registry = RegistryClient::new(online.connect()?);
        let has_key_subject = registry.has_key_subject(topic)?;
        Ok(Self { registry, has_key_subject, failure_count: 0 })
    }

    /// JSON text or the reason why there is none, or `None` for a key without a schema.
    pub fn try_decode(
        &mut self,
        record: &StoredRecord,
        part: RecordPart,
    ) -> Result<Option<Result<String, String>>, CommandError> {
        let header = part.header_of(record);
        if !part.may_have_schema(header, self.has_key_subject) {
            return Ok(None);
        }
        let decoded =
            part.bytes_of(record).map(|bytes| self.registry.decode(bytes, header, usize::MAX)).transpose()?;
        Ok(Some(decoded.unwrap_or_else(|| Ok("null".to_owned()))))
    }

    /// Like [`Self::try_decode`], but what cannot be decoded is kept, in an object that says why.
    pub fn decode(
        &mut self,
        partition: i32,
        record: &StoredRecord,
        part: RecordPart,
    ) -> Result<Option<String>, CommandError> {
        let Some(decoded) = self.try_decode(record, part)? else { return Ok(None) };
        let bytes = part.bytes_of(record).unwrap_or_default();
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
