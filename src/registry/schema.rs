//! A schema as it is stored, and its guid.

use md5::{Digest, Md5};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::format::SchemaType;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    pub subject: String,
    pub version: i32,
}

/// Everything that makes two schemas share an id. The fields have Confluent's names, in records and in the API.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Schema {
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub schema_type: SchemaType,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub references: Vec<Reference>,
    /// Clients give these two a meaning. The registry only keeps them.
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "is_default")]
    pub rule_set: Option<Map<String, Value>>,
    #[serde(rename = "schema")]
    pub text: String,
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

impl Schema {
    /// As Confluent derives it, except for a schema with rules. Records name it, so it must never change.
    pub fn guid(&self) -> Uuid {
        let mut digest = Md5::new_with_prefix(&self.text);
        for Reference { name, subject, version } in &self.references {
            [name.as_bytes(), subject.as_bytes(), &version.to_be_bytes()]
                .iter()
                .for_each(|it| digest.update(it));
        }
        if let Some(metadata) = &self.metadata {
            digest.update([1]);
            let parts = ["tags", "properties", "sensitive"].into_iter().filter_map(|name| metadata.get(name));
            parts.for_each(|part| hash_strings(&mut digest, part));
        }
        if let Some(rules) = &self.rule_set {
            digest.update([1]);
            rules.values().for_each(|part| hash_strings(&mut digest, part));
        }
        Uuid::from_bytes(digest.finalize().into())
    }

    /// A property of its metadata.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.metadata.as_ref()?.get("properties")?.get(name)?.as_str()
    }

    /// About what it takes in memory.
    pub fn size_bytes(&self) -> usize {
        let references = self.references.iter().map(|it| NODE_BYTES + it.name.len() + 2 * it.subject.len());
        let extras = [&self.metadata, &self.rule_set].into_iter().flatten().map(size_of_object);
        self.text.len() + references.chain(extras).sum::<usize>()
    }
}

const NODE_BYTES: usize = 200;

fn size_of_object(object: &Map<String, Value>) -> usize {
    3 * NODE_BYTES + object.iter().map(|(key, value)| key.len() + size_of_value(value)).sum::<usize>()
}

fn size_of_value(value: &Value) -> usize {
    2 * size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(size_of_value).sum(),
            Value::Object(object) => size_of_object(object),
            _ => 0,
        }
}

fn hash_strings(digest: &mut Md5, value: &Value) {
    match value {
        Value::String(text) => digest.update(text),
        Value::Array(items) => items.iter().for_each(|item| hash_strings(digest, item)),
        Value::Object(object) => {
            for (key, value) in object {
                digest.update(key);
                hash_strings(digest, value);
            }
        }
        _ => {}
    }
}
