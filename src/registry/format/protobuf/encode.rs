//! A record from JSON, by proto3's mapping. Unlike prost-reflect's, it names the field and never rounds.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Display;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use prost_reflect::prost::Message;
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, Value as Field};

use super::super::interface::{FormatError, MAX_NESTING};
use super::super::number;
use super::super::value::Json;
use super::limits::{MAX_RECORD_VALUES, Result, at_most, error};
use super::types::Types;
use super::well_known::{ANY, Form, Members, NULL_VALUE, VALUE, is_special, members, packed_name};

pub fn encode(types: &Types, message: &MessageDescriptor, json: &Json) -> Result<Vec<u8>> {
    let mut encoder = Encoder { types, path: message.name().into(), values: 0 };
    Ok(encoder.message(message, json, 0)?.encode_to_vec())
}

struct Encoder<'a> {
    types: &'a Types,
    /// Of the value that is being encoded.
    path: String,
    values: usize,
}

impl Encoder<'_> {
    fn refuse(&self, rule: impl Display) -> FormatError {
        error(format!("{}: {rule}", self.path))
    }

    fn at<T>(&mut self, step: impl Display, encode: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let length = self.path.len();
        self.path.push_str(&step.to_string());
        let encoded = encode(self)?;
        self.path.truncate(length);
        Ok(encoded)
    }

    fn message(&mut self, message: &MessageDescriptor, json: &Json, depth: usize) -> Result<DynamicMessage> {
        let members = match (Form::of(message.full_name()), json) {
            (Some(form), _) => form.unfold(json).map_err(|rule| self.refuse(rule))?,
            (None, Json::Object(fields)) => members(fields),
            (None, _) => return Err(self.refuse("expected an object")),
        };
        let members = if message.full_name() == ANY { self.pack(members, depth)? } else { members };
        self.fields(message, members, depth)
    }

    /// The fields of an `Any`. A message that the schema lacks is given in base64, as "value".
    fn pack<'j>(&mut self, mut members: Members<'j>, depth: usize) -> Result<Members<'j>> {
        let Some(position) = members.iter().position(|(name, _)| *name == "@type") else {
            return Ok(members);
        };
        let (_, url) = members.remove(position);
        if let Some(packed) =
            url.as_str().and_then(|url| self.types.pool.get_message_by_name(packed_name(url)))
        {
            at_most(depth + 1, MAX_NESTING, &self.path, "levels of nesting")?;
            let message = match &members[..] {
                _ if !is_special(packed.full_name()) => self.fields(&packed, members, depth + 1)?,
                [("value", json)] => self.message(&packed, json, depth + 1)?,
                _ => return Err(self.refuse("expected just \"@type\" and \"value\"")),
            };
            members =
                vec![("value", Cow::Owned(Json::String(STANDARD_NO_PAD.encode(message.encode_to_vec()))))];
        } else if members.iter().any(|(name, _)| *name != "value") {
            return Err(self.refuse(format!("the schema has no message {url}")));
        }
        members.push(("type_url", url));
        Ok(members)
    }

    fn fields(
        &mut self,
        descriptor: &MessageDescriptor,
        members: Members,
        depth: usize,
    ) -> Result<DynamicMessage> {
        at_most(depth + 1, MAX_NESTING, &self.path, "levels of nesting")?;
        self.values += descriptor.fields().len();
        at_most(self.values, MAX_RECORD_VALUES, "the record", "values")?;
        let mut message = DynamicMessage::new(descriptor.clone());
        let (mut numbers, mut oneofs) = (BTreeSet::new(), BTreeSet::new());
        for (name, json) in members {
            self.at(format_args!(".{name}"), |this| {
                let field =
                    descriptor.get_field_by_name(name).or_else(|| descriptor.get_field_by_json_name(name));
                let Some(field) = field else {
                    let extension = descriptor.get_extension_by_json_name(name);
                    let extension = extension.ok_or_else(|| this.refuse("the message has no such field"))?;
                    if let Some(value) =
                        this.field(&extension.kind(), extension.is_list(), &json, depth + 1)?
                    {
                        message.set_extension(&extension, value);
                    }
                    return Ok(());
                };
                if !numbers.insert(field.number()) {
                    return Err(this.refuse("the field is given under both of its names"));
                }
                let Some(value) = this.field(&field.kind(), field.is_list(), &json, depth + 1)? else {
                    return Ok(());
                };
                if let Some(oneof) =
                    field.containing_oneof().filter(|oneof| !oneofs.insert(oneof.name().to_owned()))
                {
                    return Err(this.refuse(format!("another field of the oneof '{}' is set", oneof.name())));
                }
                // -0.0 equals the default, but is written.
                let is_negative =
                    value.as_f64().or(value.as_f32().map(f64::from)).is_some_and(f64::is_sign_negative);
                if is_negative || !this.types.is_implicit(&field) || !value.is_default_for_field(&field) {
                    message.set_field(&field, value);
                }
                Ok(())
            })?;
        }
        match descriptor.fields().find(|field| field.is_required() && !message.has_field(field)) {
            Some(field) => Err(self.refuse(format!("the required field '{}' is missing", field.name()))),
            None => Ok(message),
        }
    }

    /// None for a null that means "not set".
    fn field(&mut self, kind: &Kind, is_list: bool, json: &Json, depth: usize) -> Result<Option<Field>> {
        let holds_null = match kind {
            Kind::Message(message) => message.full_name() == VALUE,
            kind => kind.as_enum().is_some_and(|values| values.full_name() == NULL_VALUE),
        };
        let mut items = Vec::new();
        match (json, self.types.map_of(kind)) {
            (Json::Null, _) if is_list || !holds_null => return Ok(None),
            _ if !is_list => return self.value(kind, json, depth).map(Some),
            (Json::Array(array), None) => {
                for (index, json) in array.iter().enumerate() {
                    items.push(self.at(format_args!("[{index}]"), |this| this.value(kind, json, depth + 1))?);
                }
            }
            (Json::Object(map), Some((entry, key, value))) => {
                for (name, json) in map {
                    let mut item = DynamicMessage::new(entry.clone());
                    self.at(format_args!("[{name:?}]"), |this| {
                        item.set_field(&key, this.key(&key.kind(), name)?);
                        item.set_field(&value, this.value(&value.kind(), json, depth + 1)?);
                        Ok(())
                    })?;
                    items.push(Field::Message(item));
                }
            }
            (_, None) => return Err(self.refuse("expected an array")),
            (_, Some(_)) => return Err(self.refuse("expected an object")),
        }
        Ok(Some(Field::List(items)))
    }

    /// Only one spelling of each key is accepted, so that no entry replaces another.
    fn key(&mut self, kind: &Kind, name: &str) -> Result<Field> {
        let json = match kind {
            Kind::String => Some(Json::text(name)),
            Kind::Bool => name.parse().ok().map(Json::Bool),
            _ => {
                name.parse::<i128>().is_ok_and(|number| number.to_string() == name).then(|| Json::text(name))
            }
        };
        self.value(kind, &json.ok_or_else(|| self.refuse(format!("expected a key of type {kind:?}")))?, 0)
    }

    fn value(&mut self, kind: &Kind, json: &Json, depth: usize) -> Result<Field> {
        let value = match kind {
            Kind::Message(message) => Some(Field::Message(self.message(message, json, depth)?)),
            Kind::Bool => {
                if let Json::Bool(value) = json {
                    Some(Field::Bool(*value))
                } else {
                    None
                }
            }
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => integer(json).map(Field::I32),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => integer(json).map(Field::I64),
            Kind::Uint32 | Kind::Fixed32 => integer(json).map(Field::U32),
            Kind::Uint64 | Kind::Fixed64 => integer(json).map(Field::U64),
            Kind::Double => json.spelling().and_then(number::float).map(Field::F64),
            Kind::Float => json.spelling().and_then(number::float).map(Field::F32),
            Kind::String => json.as_str().map(|text| Field::String(text.into())),
            Kind::Bytes => json.as_str().and_then(|text| {
                let standard = text.trim_end_matches('=').replace('-', "+").replace('_', "/");
                Some(Field::Bytes(STANDARD_NO_PAD.decode(standard).ok()?.into()))
            }),
            Kind::Enum(values) => match json {
                Json::String(name) => values.get_value_by_name(name).map(|value| value.number()),
                Json::Null => (values.full_name() == NULL_VALUE).then_some(0),
                _ => integer(json),
            }
            .map(Field::EnumNumber),
        };
        value.ok_or_else(|| match (json, kind) {
            (Json::Array(_) | Json::Object(_), _) => self.refuse(format!("expected one {kind:?}")),
            (_, Kind::Bytes) => self.refuse("expected bytes in base64"),
            _ => self.refuse(format!("{kind:?} cannot hold exactly {json}")),
        })
    }
}

fn integer<T: std::str::FromStr>(json: &Json) -> Option<T> {
    number::integer(json.spelling()?)
}
