//! A record as JSON, by proto3's mapping.
//!
//! prost-reflect's own mapping has no bound on nested `Any`s or on defaults, and prints 0.1f as 0.10000000149.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, ReflectMessage, Value as Field};

use super::super::interface::MAX_NESTING;
use super::super::number::float_json;
use super::super::value::Json;
use super::limits::{MAX_RECORD_VALUES, Result, at_most, error};
use super::types::Types;
use super::well_known::{ANY, Form, NULL_VALUE, is_special, packed_name};

/// A name counts as one more value for each time that it has this length.
const NAME_BYTES_PER_VALUE: usize = 32;
const BYTES_PER_VALUE: usize = size_of::<(String, Json)>() + NAME_BYTES_PER_VALUE;

pub fn decode(types: &Types, message: MessageDescriptor, payload: &[u8], max_bytes: usize) -> Result<Json> {
    Decoder { types, values: 0, max_values: MAX_RECORD_VALUES.min(max_bytes / BYTES_PER_VALUE) }
        .message(&read(message, payload)?, 0)
}

fn read(message: MessageDescriptor, bytes: impl prost_reflect::bytes::Buf) -> Result<DynamicMessage> {
    DynamicMessage::decode(message.clone(), bytes)
        .map_err(|e| error(format!("the record is not a valid '{}': {e}", message.full_name())))
}

struct Decoder<'a> {
    types: &'a Types,
    values: usize,
    max_values: usize,
}

impl Decoder<'_> {
    fn count(&mut self, name: &str) -> Result<()> {
        self.values += 1 + name.len() / NAME_BYTES_PER_VALUE;
        at_most(self.values, self.max_values, "the record", "values")
    }

    fn message(&mut self, message: &DynamicMessage, depth: usize) -> Result<Json> {
        at_most(depth + 1, MAX_NESTING, "the record", "levels of nesting")?;
        let descriptor = message.descriptor();
        if descriptor.full_name() == ANY
            && let Some(json) = self.any(message, depth)?
        {
            return Ok(json);
        }
        let mut fields = Vec::new();
        let declared = &descriptor.descriptor_proto().field;
        for field in declared.iter().filter_map(|field| descriptor.get_field(field.number() as u32)) {
            self.count(field.name())?;
            if field.is_list() || message.has_field(&field) || self.types.is_implicit(&field) {
                let value = self.value(&field.kind(), &message.get_field(&field), depth + 1)?;
                fields.push((field.name().into(), value));
            }
        }
        for (extension, value) in message.extensions() {
            self.count(extension.json_name())?;
            fields.push((extension.json_name().into(), self.value(&extension.kind(), value, depth + 1)?));
        }
        Ok(match Form::of(descriptor.full_name()) {
            Some(form) => form.fold(fields),
            None => Json::Object(fields),
        })
    }

    fn any(&mut self, any: &DynamicMessage, depth: usize) -> Result<Option<Json>> {
        let (url, bytes) = (any.get_field_by_name("type_url"), any.get_field_by_name("value"));
        let (Some(Field::String(url)), Some(Field::Bytes(bytes))) = (url.as_deref(), bytes.as_deref()) else {
            return Ok(None);
        };
        let mut members = vec![("@type".to_owned(), Json::text(url))];
        let Some(packed) = self.types.pool.get_message_by_name(packed_name(url)) else {
            members.push(("value".into(), Json::String(STANDARD.encode(bytes))));
            return Ok(Some(Json::Object(members)));
        };
        match self.message(&read(packed.clone(), bytes.clone())?, depth + 1)? {
            Json::Object(fields) if !is_special(packed.full_name()) => members.extend(fields),
            value => members.push(("value".into(), value)),
        }
        Ok(Some(Json::Object(members)))
    }

    fn list(&mut self, kind: &Kind, items: &[Field], depth: usize) -> Result<Json> {
        let Some((_, key, value)) = self.types.map_of(kind) else {
            return items
                .iter()
                .map(|item| self.count("").and_then(|()| self.value(kind, item, depth)))
                .collect::<Result<_>>()
                .map(Json::Array);
        };
        let mut map = Vec::new();
        for entry in items.iter().filter_map(Field::as_message) {
            self.count("")?;
            let name = match self.value(&key.kind(), &entry.get_field(&key), depth)? {
                Json::String(text) => text,
                other => other.to_string(),
            };
            map.push((name, self.value(&value.kind(), &entry.get_field(&value), depth)?));
        }
        Ok(Json::object(map))
    }

    fn value(&mut self, kind: &Kind, value: &Field, depth: usize) -> Result<Json> {
        Ok(match value {
            Field::Bool(value) => Json::Bool(*value),
            Field::I32(number) => Json::number(*number),
            Field::U32(number) => Json::number(*number),
            Field::I64(number) => Json::text(number),
            Field::U64(number) => Json::text(number),
            Field::F32(number) => float_json(*number),
            Field::F64(number) => float_json(*number),
            Field::String(text) => Json::text(text),
            Field::Bytes(bytes) => Json::String(STANDARD.encode(bytes)),
            Field::EnumNumber(number) => match kind.as_enum().and_then(|values| values.get_value(*number)) {
                Some(value) if value.parent_enum().full_name() == NULL_VALUE => Json::Null,
                Some(value) => self.count(value.name()).map(|()| Json::text(value.name()))?,
                None => Json::number(*number),
            },
            Field::Message(message) => self.message(message, depth)?,
            Field::List(items) => self.list(kind, items, depth + 1)?,
            Field::Map(_) => return Err(error("a map was not linked as a list of entries")),
        })
    }
}
