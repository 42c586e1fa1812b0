//! Parses a schema together with all that it refers to.

use std::borrow::Borrow;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use super::error::{RegistryError, RegistryErrorCode};
use super::format::{Dependency, MAX_REFERENCED_BYTES, MAX_REFERENCES, ParsedSchema};
use super::schema::Schema;
use super::state::{Spellings, State, VersionEntry};
use super::subject::{self, VersionKey};

/// Of all the schemas that one request has parsed.
const MAX_PARSED_BYTES: usize = 128 << 20;

/// Parses `schema`, which belongs to `subject`. `look_up` is asked once for each name that it refers to, directly or not.
pub fn parse_with<S: Borrow<Schema>, E: From<RegistryError>>(
    subject: &str,
    schema: &Schema,
    mut look_up: impl FnMut(&VersionKey) -> Result<S, E>,
) -> Result<ParsedSchema, E> {
    let references_of = |subject: &str, schema: &Schema| -> Vec<(String, VersionKey)> {
        let references = schema.references.iter().rev();
        references.map(|it| (it.name.clone(), (subject::qualify(&it.subject, subject), it.version))).collect()
    };
    // Where two references have one name, the schema's own wins.
    let own = BTreeMap::from_iter(references_of(subject, schema));
    let (mut seen, mut size_bytes, mut found) = (BTreeSet::new(), 0, Vec::new());
    let mut path = vec![(None, references_of(subject, schema))];
    while let Some((_, unvisited)) = path.last_mut() {
        let Some((name, key)) = unvisited.pop() else {
            found.extend(path.pop().and_then(|(dependency, _)| dependency));
            continue;
        };
        if !seen.insert(name.clone()) {
            continue;
        }
        let key = own.get(&name).unwrap_or(&key);
        let dependency = look_up(key)?;
        size_bytes += dependency.borrow().text.len();
        if seen.len() > MAX_REFERENCES || size_bytes > MAX_REFERENCED_BYTES {
            return Err(too_many_references().into());
        }
        if dependency.borrow().schema_type != schema.schema_type {
            return Err(
                invalid(schema, format!("the reference {name:?} is to another type of schema")).into()
            );
        }
        let unvisited = references_of(&key.0, dependency.borrow());
        path.push((Some((name, dependency)), unvisited));
    }
    let dependencies =
        found.iter().map(|(name, it): &(String, S)| Dependency { name, text: &it.borrow().text });
    ParsedSchema::parse(schema.schema_type, &schema.text, &Vec::from_iter(dependencies))
        .map_err(|error| invalid(schema, error).into())
}

pub fn too_many_references() -> RegistryError {
    RegistryErrorCode::TooLarge.because(format!(
        "A schema may refer to {MAX_REFERENCES} others, directly or not, with {MAX_REFERENCED_BYTES} bytes in all."
    ))
}

pub fn invalid(schema: &Schema, cause: impl std::fmt::Display) -> RegistryError {
    RegistryErrorCode::InvalidSchema
        .because(format!("Invalid schema, read as {}: {cause}", schema.schema_type.name()))
}

pub fn digest(text: &str) -> u128 {
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    u128::from_be_bytes(*digest.as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
}

/// Parses for one request, and bounds its work.
pub struct Parser<'a> {
    state: &'a State,
    parsed_bytes: Cell<usize>,
}

impl<'a> Parser<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, parsed_bytes: Cell::new(0) }
    }

    pub fn parse(&self, subject: &str, schema: &Schema) -> Result<ParsedSchema, RegistryError> {
        self.charge(schema)?;
        parse_with(subject, schema, |key| {
            let (_, version) = self.state.version(key).ok_or_else(|| missing_reference(key))?;
            self.charge(&version.registered.schema).map(|()| &version.registered.schema)
        })
    }

    /// An error names the version, since the client may not have sent it.
    pub fn parse_stored(
        &self,
        ((subject, number), version): VersionEntry,
    ) -> Result<ParsedSchema, RegistryError> {
        self.parse(subject, &version.registered.schema)
            .map_err(|error| error.code.because(format!("In version {number} of '{subject}': {error}")))
    }

    /// A stored schema that does not parse has only its own text.
    pub fn spellings<'b>(&self, entry: VersionEntry<'b>) -> Result<&'b Spellings, RegistryError> {
        let registered = &entry.1.registered;
        if let Some(known) = registered.spellings.get() {
            return Ok(known);
        }
        let own = digest(&registered.schema.text);
        let found = match self.parse_stored(entry) {
            Ok(parsed) => Spellings {
                canonical: digest(&parsed.canonical()),
                normalized: digest(&parsed.normalized()),
                resolved: (!registered.schema.references.is_empty())
                    .then(|| parsed.formatted("resolved"))
                    .flatten()
                    .and_then(|text| ParsedSchema::parse(registered.schema.schema_type, &text, &[]).ok())
                    .map(|resolved| digest(&resolved.canonical())),
            },
            Err(error) if self.parsed_bytes.get() > MAX_PARSED_BYTES => return Err(error),
            Err(_) => Spellings { canonical: own, normalized: own, resolved: None },
        };
        Ok(registered.spellings.get_or_init(|| found))
    }

    fn charge(&self, schema: &Schema) -> Result<(), RegistryError> {
        self.parsed_bytes.update(|bytes| bytes + schema.size_bytes());
        (self.parsed_bytes.get() <= MAX_PARSED_BYTES).then_some(()).ok_or_else(|| {
            RegistryErrorCode::TooLarge.because(format!(
                "The request needs more than {MAX_PARSED_BYTES} bytes of schemas. Delete old versions, or use a \
                 compatibility level that is not transitive."
            ))
        })
    }
}

pub fn missing_reference((subject, version): &VersionKey) -> RegistryError {
    let message =
        format!("Invalid schema: it refers to version {version} of '{subject}', which is not registered.");
    RegistryErrorCode::InvalidSchema.because(message)
}
