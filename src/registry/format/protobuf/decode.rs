//! A record as JSON, by proto3's mapping.
//!
//! prost-reflect's own mapping has no bound on nested `Any`s or on defaults, and prints 0.1f as 0.10000000149.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, ReflectMessage, Value as Field};
use serde_json::{Map, Value, json};

use super::super::interface::MAX_NESTING;
use super::limits::{MAX_RECORD_VALUES, Result, at_most, error};
use super::types::Types;
use super::well_known::{ANY, Form, NULL_VALUE, is_special, packed_name};

/// A name counts as one more value for each time that it has this length.
const NAME_BYTES_PER_VALUE: usize = 32;

pub fn decode(types: &Types, message: MessageDescriptor, payload: &[u8]) -> Result<Value> {
    Decoder { types, values: 0 }.message(&read(message, payload)?, 0)
}

fn read(message: MessageDescriptor, bytes: impl prost_reflect::bytes::Buf) -> Result<DynamicMessage> {
    DynamicMessage::decode(message.clone(), bytes)
        .map_err(|e| error(format!("the record is not a valid '{}': {e}", message.full_name())))
}

struct Decoder<'a> {
    types: &'a Types,
    values: usize,
}

impl Decoder<'_> {
    fn count(&mut self, name: &str) -> Result<()> {
        self.values += 1 + name.len() / NAME_BYTES_PER_VALUE;
        at_most(self.values, MAX_RECORD_VALUES, "the record", "values")
    }

    fn message(&mut self, message: &DynamicMessage, depth: usize) -> Result<Value> {
        at_most(depth + 1, MAX_NESTING, "the record", "levels of nesting")?;
        let descriptor = message.descriptor();
        if descriptor.full_name() == ANY
            && let Some(json) = self.any(message, depth)?
        {
            return Ok(json);
        }
        let mut fields = Map::new();
        for field in descriptor.fields() {
            self.count(field.name())?;
            if field.is_list() || message.has_field(&field) || self.types.is_implicit(&field) {
                let value = self.value(&field.kind(), &message.get_field(&field), depth + 1)?;
                fields.insert(field.name().into(), value);
            }
        }
        for (extension, value) in message.extensions() {
            self.count(extension.json_name())?;
            fields.insert(extension.json_name().into(), self.value(&extension.kind(), value, depth + 1)?);
        }
        Ok(match Form::of(descriptor.full_name()) {
            Some(form) => form.fold(fields),
            None => fields.into(),
        })
    }

    fn any(&mut self, any: &DynamicMessage, depth: usize) -> Result<Option<Value>> {
        let (url, bytes) = (any.get_field_by_name("type_url"), any.get_field_by_name("value"));
        let (Some(Field::String(url)), Some(Field::Bytes(bytes))) = (url.as_deref(), bytes.as_deref()) else {
            return Ok(None);
        };
        let Some(packed) = self.types.pool.get_message_by_name(packed_name(url)) else {
            return Ok(Some(json!({"@type": url, "value": STANDARD.encode(bytes)})));
        };
        let mut fields = match self.message(&read(packed.clone(), bytes.clone())?, depth + 1)? {
            Value::Object(fields) if !is_special(packed.full_name()) => fields,
            value => Map::from_iter([("value".to_owned(), value)]),
        };
        fields.insert("@type".into(), url.as_str().into());
        Ok(Some(fields.into()))
    }

    fn list(&mut self, kind: &Kind, items: &[Field], depth: usize) -> Result<Value> {
        let Some((_, key, value)) = self.types.map_of(kind) else {
            return items
                .iter()
                .map(|item| self.count("").and_then(|()| self.value(kind, item, depth)))
                .collect();
        };
        let mut map = Map::new();
        for entry in items.iter().filter_map(Field::as_message) {
            self.count("")?;
            let name = match self.value(&key.kind(), &entry.get_field(&key), depth)? {
                Value::String(text) => text,
                other => other.to_string(),
            };
            map.insert(name, self.value(&value.kind(), &entry.get_field(&value), depth)?);
        }
        Ok(map.into())
    }

    fn value(&mut self, kind: &Kind, value: &Field, depth: usize) -> Result<Value> {
        Ok(match value {
            Field::Bool(value) => json!(value),
            Field::I32(number) => json!(number),
            Field::U32(number) => json!(number),
            Field::I64(number) => number.to_string().into(),
            Field::U64(number) => number.to_string().into(),
            Field::F32(number) => float(number.to_string().parse().unwrap_or(f64::NAN)),
            Field::F64(number) => float(*number),
            Field::String(text) => json!(text),
            Field::Bytes(bytes) => STANDARD.encode(bytes).into(),
            Field::EnumNumber(number) => match kind.as_enum().and_then(|values| values.get_value(*number)) {
                Some(value) if value.parent_enum().full_name() == NULL_VALUE => Value::Null,
                Some(value) => self.count(value.name()).map(|()| value.name().into())?,
                None => json!(number),
            },
            Field::Message(message) => self.message(message, depth)?,
            Field::List(items) => self.list(kind, items, depth + 1)?,
            Field::Map(_) => return Err(error("a map was not linked as a list of entries")),
        })
    }
}

fn float(number: f64) -> Value {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ => number.into(),
    }
}
