//! Parses a schema together with all that it refers to.

use std::borrow::Borrow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use super::error::{RegistryError, RegistryErrorCode};
use super::format::{Dependency, Incompatibility, MAX_REFERENCED_BYTES, MAX_REFERENCES, ParsedSchema, Steps};
use super::schema::Schema;
use super::state::{Spellings, State, VersionEntry};
use super::subject::{self, VersionKey};

/// Of all the schemas that one request has parsed.
const MAX_PARSED_BYTES: usize = 32 << 20;

/// Parses `schema`, which belongs to `subject`. `look_up` is asked once for each name that it refers to, directly or not.
pub fn parse_with<S: Borrow<Schema>, E: From<RegistryError>>(
    subject: &str,
    schema: &Schema,
    look_up: impl FnMut(&VersionKey) -> Result<S, E>,
) -> Result<ParsedSchema, E> {
    let found = gather(subject, schema, look_up, |_, _, _| Ok(()))?;
    let dependencies =
        found.iter().map(|(name, it): &(String, S)| Dependency { name, text: &it.borrow().text });
    ParsedSchema::parse(schema.schema_type, &schema.text, &Vec::from_iter(dependencies))
        .map_err(|error| invalid(schema, error).into())
}

/// What `schema` refers to, by name, each after its own references. Of the indirect references that share a name, the
/// first wins, and `on_repeat` is given the name, the winner and each other one.
fn gather<S: Borrow<Schema>, E: From<RegistryError>>(
    subject: &str,
    schema: &Schema,
    mut look_up: impl FnMut(&VersionKey) -> Result<S, E>,
    on_repeat: impl Fn(&str, &VersionKey, &VersionKey) -> Result<(), E>,
) -> Result<Vec<(String, S)>, E> {
    let references_of = |subject: &str, schema: &Schema| -> Vec<(String, VersionKey)> {
        let references = schema.references.iter().rev();
        references.map(|it| (it.name.clone(), (subject::qualify(&it.subject, subject), it.version))).collect()
    };
    // Where two references have one name, the schema's own wins.
    let own = BTreeMap::from_iter(references_of(subject, schema));
    let (mut seen, mut size_bytes, mut found) = (BTreeMap::new(), 0, Vec::new());
    let mut path = vec![(None, references_of(subject, schema))];
    while let Some((_, unvisited)) = path.last_mut() {
        let Some((name, key)) = unvisited.pop() else {
            found.extend(path.pop().and_then(|(dependency, _)| dependency));
            continue;
        };
        let key = own.get(&name).unwrap_or(&key);
        if let Some(winner) = seen.get(&name) {
            on_repeat(&name, winner, key)?;
            continue;
        }
        seen.insert(name.clone(), key.clone());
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
    Ok(found)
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
    steps: RefCell<Steps>,
}

impl<'a> Parser<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, parsed_bytes: Cell::new(0), steps: RefCell::default() }
    }

    pub fn parse(&self, subject: &str, schema: &Schema) -> Result<ParsedSchema, RegistryError> {
        self.charge(schema)?;
        parse_with(subject, schema, |key| {
            let (_, version) = self.state.version(key).ok_or_else(|| missing_reference(key))?;
            self.charge(&version.registered.schema).map(|()| &version.registered.schema)
        })
    }

    /// Refuses indirect references that give one name to different schemas. Versions of one subject may share it.
    pub fn check_indirect_names(&self, subject: &str, schema: &Schema) -> Result<(), RegistryError> {
        let registered = |key: &VersionKey| {
            self.state.version(key).map(|(_, it)| &it.registered).ok_or_else(|| missing_reference(key))
        };
        let on_repeat = |name: &str, first: &VersionKey, other: &VersionKey| {
            let (a, b) = (&first.0, &other.0);
            let is_same = a == b
                || subject::context_of(a) == subject::context_of(b)
                    && registered(first)?.id == registered(other)?.id;
            is_same.then_some(()).ok_or_else(|| {
                let cause = format!(
                    "its references use the name {name:?} for both '{a}' and '{b}'. To choose one, add a reference \
                     of that name"
                );
                invalid(schema, cause)
            })
        };
        gather(subject, schema, |key| registered(key).map(|it| &it.schema), on_repeat).map(drop)
    }

    pub fn compare(&self, reader: &ParsedSchema, writer: &ParsedSchema) -> Vec<Incompatibility> {
        reader.incompatibilities(writer, &mut self.steps.borrow_mut())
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
