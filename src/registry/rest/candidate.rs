//! The schema in a request's body, and how it compares with a subject's versions.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::call::Call;
use crate::registry::error::{RegistryError, RegistryErrorCode as Code};
use crate::registry::format::{Incompatibility, MAX_REFERENCES, MAX_SCHEMA_BYTES, ParsedSchema, SchemaType};
use crate::registry::parser::{digest, invalid, missing_reference, too_many_references};
use crate::registry::schema::Schema;
use crate::registry::settings::Config;
use crate::registry::state::VersionEntry;
use crate::registry::subject;
use crate::security::Operation;

/// Of a schema's references, metadata and rules together, by [`Schema::size_bytes`].
const MAX_EXTRA_BYTES: usize = 1_000_000;

#[derive(Deserialize)]
struct Numbers {
    id: Option<i32>,
    version: Option<i32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Extras {
    schema: Option<IgnoredAny>,
    metadata: Option<Map<String, Value>>,
    rule_set: Option<Map<String, Value>>,
}

pub struct Candidate {
    /// With the text that would be stored.
    pub schema: Schema,
    pub id: Option<i32>,
    /// -1 asks for a new version unless the latest is the same.
    pub version: Option<i32>,
    pub config: Config,
    parsed: ParsedSchema,
    is_normalized: bool,
}

impl Candidate {
    pub fn of(call: &Call, subject: &str) -> Result<Self, RegistryError> {
        Self::of_schema(call, subject, call.body(Code::InvalidSchema)?)
    }

    /// A registration without a text gives new metadata or rules to the latest version's.
    pub fn to_register(call: &Call, subject: &str) -> Result<Self, RegistryError> {
        let Extras { schema: text, metadata, rule_set } = call.body(Code::InvalidSchema)?;
        match call.state.live_versions_of(subject).next_back().filter(|_| text.is_none()) {
            Some((_, latest)) => Self::of_schema(
                call,
                subject,
                Schema { metadata, rule_set, ..latest.registered.schema.clone() },
            ),
            None => Self::of(call, subject),
        }
    }

    fn of_schema(call: &Call, subject: &str, mut schema: Schema) -> Result<Self, RegistryError> {
        let Numbers { id, version } = call.body(Code::InvalidSchema)?;
        let config = call.state.config_for(subject);
        let is_normalized = call.flag("normalize") || config.normalize == Some(true);
        check_size(&schema)?;
        for reference in &mut schema.references {
            let mut key = (subject::qualify(&reference.subject, subject), reference.version);
            if reference.version == -1 || !call.access.may_read(call.state, &key) {
                call.access.require(Operation::Describe, &key.0)?;
            }
            if reference.version == -1 {
                key.1 =
                    call.state.live_versions_of(&key.0).next_back().map_or(-1, |((_, latest), _)| *latest);
            }
            reference.version = key.1;
        }
        // Their order would decide, which normalizing changes and equality ignores. An import stays as it was.
        if is_normalized || id.is_none_or(|id| id < 0) {
            check_direct_names(subject, &schema)?;
        }
        let parsed = call.parser.parse(subject, &schema)?;
        if is_normalized {
            schema.references.sort();
            schema.references.dedup();
        }
        let id = id.filter(|id| *id >= 0);
        schema.text = match parsed.text_of_descriptor(is_normalized) {
            Some(text) => text,
            None if is_normalized => parsed.normalized(),
            // An import keeps its text, so that the guid stays the same too.
            None if id.is_some() => schema.text,
            None => parsed.canonical(),
        };
        check_size(&schema)?;
        Ok(Self { schema, id, version: version.filter(|it| *it != 0), config, parsed, is_normalized })
    }

    /// Among other things, a new version may refer only to versions that are not deleted.
    pub fn validate_new(&self, call: &Call, subject: &str) -> Result<(), RegistryError> {
        self.parsed.validate_new().map_err(|error| invalid(&self.schema, error))?;
        call.parser.check_indirect_names(subject, &self.schema)?;
        let mut keys =
            self.schema.references.iter().map(|it| (subject::qualify(&it.subject, subject), it.version));
        keys.find(|key| call.state.version(key).is_none_or(|(_, it)| it.is_deleted))
            .map_or(Ok(()), |key| Err(missing_reference(&key)))
    }

    /// The first of `versions` that is this schema. Metadata and rules count only if the request has them.
    pub fn find_among<'a>(
        &self,
        call: &Call,
        versions: impl Iterator<Item = VersionEntry<'a>>,
    ) -> Result<Option<VersionEntry<'a>>, RegistryError> {
        let (own, references) = (&self.schema, BTreeSet::from_iter(&self.schema.references));
        let (canonical, normalized) =
            (digest(&self.parsed.canonical()), LazyCell::new(|| digest(&self.parsed.normalized())));
        for entry in versions {
            let other = &entry.1.registered.schema;
            let has_same_references = references == BTreeSet::from_iter(&other.references);
            if own.schema_type != other.schema_type
                || !has_same_references && !references.is_empty()
                || own.metadata.is_some() && own.metadata != other.metadata
                || own.rule_set.is_some() && own.rule_set != other.rule_set
            {
                continue;
            }
            if has_same_references && own.text == other.text {
                return Ok(Some(entry));
            }
            let spellings = call.parser.spellings(entry)?;
            // Karapace stores keys in sorted order. In Protobuf, the order decides how records name their message.
            let ignores_order =
                self.is_normalized || entry.1.is_foreign && own.schema_type != SchemaType::Protobuf;
            let is_same = match has_same_references {
                true => {
                    spellings.canonical == canonical || ignores_order && spellings.normalized == *normalized
                }
                // Java's Avro serializer sends its references inlined.
                false => spellings.resolved == Some(canonical),
            };
            if is_same {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    /// Why it may not follow `versions`, which are in ascending order. It reports the latest version that it fails with.
    pub fn incompatibilities<'a>(
        &self,
        call: &Call,
        versions: impl DoubleEndedIterator<Item = VersionEntry<'a>>,
    ) -> Result<Vec<String>, RegistryError> {
        let (level, group) =
            (self.config.compatibility_level.unwrap_or_default(), self.config.compatibility_group.as_deref());
        let is_in_group = |(_, it): &VersionEntry| {
            group.is_none_or(|name| it.registered.schema.property(name) == self.schema.property(name))
        };
        let count = match level.is_backward() || level.is_forward() {
            true if level.is_transitive() => usize::MAX,
            is_checked => is_checked.into(),
        };
        for entry in versions.rev().filter(is_in_group).take(count) {
            let (earlier, number, mut found) = (call.parser.parse_stored(entry)?, entry.0.1, Vec::new());
            let mut compare = |reader: &ParsedSchema, writer, roles: String| {
                let describe = |Incompatibility { rule, description }| {
                    format!("{rule}: {} ({roles})", description.trim_end_matches('.'))
                };
                found.extend(call.parser.compare(reader, writer).into_iter().map(describe));
            };
            if level.is_backward() {
                compare(&self.parsed, &earlier, format!("the new schema reads, and version {number} writes"));
            }
            if level.is_forward() {
                compare(&earlier, &self.parsed, format!("version {number} reads, and the new schema writes"));
            }
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }
}

/// Refuses a schema whose own references give one name to different versions.
fn check_direct_names(subject: &str, schema: &Schema) -> Result<(), RegistryError> {
    let mut targets = BTreeMap::new();
    for reference in &schema.references {
        let key = (subject::qualify(&reference.subject, subject), reference.version);
        if *targets.entry(&reference.name).or_insert_with(|| key.clone()) != key {
            return Err(invalid(schema, format!("two different references are named {:?}", reference.name)));
        }
    }
    Ok(())
}

fn check_size(schema: &Schema) -> Result<(), RegistryError> {
    let refuse = |limit: String| Err(Code::TooLarge.because(limit));
    match schema.text.len() {
        _ if schema.references.len() > MAX_REFERENCES => Err(too_many_references()),
        size if size > MAX_SCHEMA_BYTES => refuse(format!(
            "The schema has {size} bytes, as sent or as it would be stored, and may have {MAX_SCHEMA_BYTES}."
        )),
        size if schema.size_bytes() - size > MAX_EXTRA_BYTES => refuse(format!(
            "A schema's references, metadata and rules may take {MAX_EXTRA_BYTES} bytes of memory."
        )),
        _ => Ok(()),
    }
}
