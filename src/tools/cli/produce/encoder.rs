//! `produce --schema`: encodes JSON by a subject's schema, as Confluent's serializers frame it.

use crate::client::{RegistryClient, SchemaVersion};
use crate::registry::SchemaId;
use crate::registry::format::ParsedSchema;
use crate::tools::cli::online::ConnectionArgs;
use crate::tools::cli::output::CommandError;

pub struct Encoder {
    id: i32,
    schema: ParsedSchema,
    message: Option<String>,
}

impl Encoder {
    pub fn load(
        online: &ConnectionArgs,
        subject: &str,
        version: Option<i32>,
        message: Option<String>,
    ) -> Result<Self, CommandError> {
        let mut registry = RegistryClient::new(online.connect()?);
        let found: SchemaVersion = registry.version(subject, version)?;
        Ok(Self { id: found.id, schema: registry.parse(&found)?, message })
    }

    /// As in the serializers, null stays null: it is a tombstone, or no key.
    pub fn encode(&self, json: &[u8]) -> Result<Option<Vec<u8>>, CommandError> {
        let json = str::from_utf8(json).map_err(|error| format!("it is not JSON: {error}"))?;
        let is_null = json.trim_start_matches('\u{feff}').trim_ascii() == "null";
        let payload = (!is_null).then(|| self.schema.encode(json, self.message.as_deref())).transpose()?;
        Ok(payload.map(|payload| SchemaId::prepend(self.id, &payload)))
    }
}
