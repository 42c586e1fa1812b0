//! A record as the page gets it: its bytes up to a limit, and what a schema makes of them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;

use super::Session;
use crate::client::{RecordFilter, RegistryClient};
use crate::protocol::types::StoredRecord;
use crate::registry::{RecordPart, SchemaId};

/// Binary data can look like a different schema's id in every record, and each look-up is a request.
const MAX_FAILED_LOOKUPS: usize = 16;
/// The memory to decode one key or value.
const MAX_DECODING_BYTES: usize = 32 << 20;

#[derive(Serialize)]
pub struct RecordView {
    partition: i32,
    offset: i64,
    timestamp: i64,
    key: Option<PartView>,
    value: Option<PartView>,
    headers: Vec<(String, Option<PartView>)>,
    /// Whether nothing was cut.
    is_whole: bool,
}

#[derive(Serialize)]
struct PartView {
    base64: String,
    size_bytes: usize,
    /// JSON text.
    decoded: Option<String>,
}

/// Decodes the keys and values of one topic, where they name a schema that the user may read.
pub struct RecordViewer<'a> {
    session: &'a Session,
    topic: &'a str,
    /// Connected when a record first needs it, and with whether keys have a subject. `Some(None)` means that the
    /// registry is off or does not answer.
    registry: Option<Option<(RegistryClient, bool)>>,
    failed_lookups: usize,
}

impl<'a> RecordViewer<'a> {
    pub fn new(session: &'a Session, topic: &'a str) -> Self {
        Self { session, topic, registry: None, failed_lookups: 0 }
    }

    /// A part that has a schema is searched as JSON.
    pub fn matches(&mut self, filter: &RecordFilter, record: &StoredRecord) -> bool {
        if filter.is_empty() {
            return true;
        }
        let [key, value] = [RecordPart::Key, RecordPart::Value].map(|part| self.decode(record, part));
        let [key, value] = [(&key, &record.key), (&value, &record.value)]
            .map(|(decoded, bytes)| decoded.as_deref().map(str::as_bytes).or(bytes.as_deref()));
        filter.matches(key, value, &record.headers)
    }

    /// The key, the value and all headers together each get `max_bytes`.
    pub fn view(&mut self, partition: i32, record: &StoredRecord, max_bytes: usize) -> RecordView {
        let mut is_whole = true;
        let mut cut = |bytes: &[u8], mut decoded: Option<String>, max_bytes: usize| {
            is_whole &= bytes.len().max(decoded.as_ref().map_or(0, String::len)) <= max_bytes;
            decoded.iter_mut().for_each(|text| text.truncate(text.floor_char_boundary(max_bytes)));
            PartView {
                base64: STANDARD.encode(&bytes[..bytes.len().min(max_bytes)]),
                size_bytes: bytes.len(),
                decoded,
            }
        };
        let [key, value] = [(RecordPart::Key, &record.key), (RecordPart::Value, &record.value)]
            .map(|(part, bytes)| Some(cut(bytes.as_deref()?, self.decode(record, part), max_bytes)));
        let (mut headers, mut left) = (Vec::new(), max_bytes);
        for (name, value) in &record.headers {
            let Some(rest) = left.checked_sub(name.len() + size_of::<PartView>()) else { break };
            headers.push((name.clone(), value.as_deref().map(|bytes| cut(bytes, None, rest))));
            left = rest.saturating_sub(value.as_ref().map_or(0, |bytes| bytes.len()));
        }
        let is_whole = is_whole && headers.len() == record.headers.len();
        RecordView {
            partition,
            offset: record.offset,
            timestamp: record.timestamp,
            key,
            value,
            headers,
            is_whole,
        }
    }

    fn decode(&mut self, record: &StoredRecord, part: RecordPart) -> Option<String> {
        let (header, bytes) = (part.header_of(record), part.bytes_of(record)?);
        let (id, _) = SchemaId::split(header.unwrap_or(bytes))?;
        let connected = self.registry.get_or_insert_with(|| {
            let mut registry = RegistryClient::new(self.session.connect().ok()?);
            let has_key_subject = registry.has_key_subject(self.topic).unwrap_or(false);
            Some((registry, has_key_subject))
        });
        let (registry, has_key_subject) = connected.as_mut()?;
        if !part.may_have_schema(header, *has_key_subject) {
            return None;
        }
        let is_new = registry.has_schema(id).is_none();
        if is_new && self.failed_lookups >= MAX_FAILED_LOOKUPS {
            return None;
        }
        let decoded = registry.decode(bytes, header, MAX_DECODING_BYTES);
        self.failed_lookups += usize::from(is_new && registry.has_schema(id) != Some(true));
        decoded.inspect_err(|_| *connected = None).ok()?.ok()
    }
}
