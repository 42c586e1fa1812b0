//! What the records of `_schemas` add up to. The maps are persistent, so a copy for another thread costs nothing.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::{Arc, OnceLock};

use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};
use uuid::Uuid;

use super::records::{Change, StoredVersion};
use super::schema::Schema;
use super::schema_id::SchemaId;
use super::settings::{Config, Mode};
use super::subject::{self, VersionKey};

/// What a version's or a setting's entries in the maps take.
pub const ENTRY_BYTES: usize = 700;

/// A schema with an id. The versions that have this id share it.
#[derive(Debug)]
pub struct Registered {
    pub id: i32,
    pub guid: Uuid,
    pub schema: Schema,
    /// Found when first needed, since another registry may have spelled the text differently.
    pub spellings: OnceLock<Spellings>,
    pub record_names: OnceLock<Vec<String>>,
}

/// Digests of the texts that stand for one schema.
#[derive(Debug)]
pub struct Spellings {
    pub canonical: u128,
    pub normalized: u128,
    /// With its references inlined.
    pub resolved: Option<u128>,
}

#[derive(Clone, Debug)]
pub struct Version {
    pub registered: Arc<Registered>,
    pub is_deleted: bool,
    /// Another registry wrote it.
    pub is_foreign: bool,
}

pub type VersionEntry<'a> = (&'a VersionKey, &'a Version);

/// The versions that have each value of `K`.
#[derive(Clone)]
struct Index<K: Ord>(RedBlackTreeSetSync<(K, VersionKey)>);

impl<K: Ord> Default for Index<K> {
    fn default() -> Self {
        Self(RedBlackTreeSetSync::default())
    }
}

impl<K: Ord + Clone> Index<K> {
    fn set(&mut self, value: K, key: &VersionKey, is_present: bool) {
        match is_present {
            true => self.0.insert_mut((value, key.clone())),
            false => _ = self.0.remove_mut(&(value, key.clone())),
        }
    }

    fn get(&self, value: K) -> impl Iterator<Item = &VersionKey> {
        self.get_from(value, Arc::default())
    }

    fn get_from(&self, value: K, subject: Arc<str>) -> impl Iterator<Item = &VersionKey> {
        let from = (value.clone(), (subject, i32::MIN));
        self.0.range(from..).take_while(move |(other, _)| *other == value).map(|(_, key)| key)
    }
}

#[derive(Clone, Default)]
pub struct State {
    versions: RedBlackTreeMapSync<VersionKey, Version>,
    by_id: Index<i32>,
    by_guid: Index<Uuid>,
    by_reference: Index<VersionKey>,
    /// By subject or context. "" has those of the whole registry.
    pub configs: RedBlackTreeMapSync<String, Config>,
    pub modes: RedBlackTreeMapSync<String, Mode>,
    /// Of all schemas that ever were, in any context.
    pub highest_id: i32,
    versions_bytes: usize,
    /// Once [`Self::size_bytes`] has reached this, requests may add nothing. Records always apply.
    pub capacity_bytes: usize,
}

impl State {
    /// An upper estimate of its memory.
    pub fn size_bytes(&self) -> usize {
        self.versions_bytes
            + (self.configs.size() + self.modes.size()) * (ENTRY_BYTES + 2 * subject::MAX_SUBJECT_BYTES)
    }

    pub fn version(&self, key: &VersionKey) -> Option<VersionEntry<'_>> {
        self.versions.get_key_value(key)
    }

    /// In ascending order. Like all look-ups here, it includes what is soft-deleted.
    pub fn versions_of(&self, subject: &str) -> impl DoubleEndedIterator<Item = VersionEntry<'_>> + use<'_> {
        let subject = Arc::<str>::from(subject);
        self.versions.range((subject.clone(), i32::MIN)..=(subject, i32::MAX))
    }

    pub fn live_versions_of(
        &self,
        subject: &str,
    ) -> impl DoubleEndedIterator<Item = VersionEntry<'_>> + use<'_> {
        self.versions_of(subject).filter(|(_, it)| !it.is_deleted)
    }

    pub fn subjects<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Arc<str>> {
        let first_from =
            |bound| self.versions.range((bound, Unbounded)).next().map(|((subject, _), _)| subject);
        let next = move |subject: &&Arc<str>| first_from(Excluded((Arc::clone(subject), i32::MAX)));
        let first = first_from(Included((prefix.into(), i32::MIN)));
        std::iter::successors(first, next).take_while(move |subject| subject.starts_with(prefix))
    }

    /// The versions that a config or a mode with this name applies to.
    pub fn versions_in<'a>(&'a self, scope: &'a str) -> impl Iterator<Item = VersionEntry<'a>> {
        let subjects =
            self.subjects(scope).filter(move |it| ***it == *scope || subject::context_of(it) == scope);
        subjects.flat_map(|subject| self.versions_of(subject))
    }

    /// In any context.
    pub fn with_id(&self, id: i32) -> impl Iterator<Item = VersionEntry<'_>> {
        self.by_id.get(id).filter_map(|key| self.version(key))
    }

    pub fn with_id_in<'a>(&'a self, id: i32, context: &'a str) -> impl Iterator<Item = VersionEntry<'a>> {
        self.with_id(id).filter(move |((subject, _), _)| subject::context_of(subject) == context)
    }

    /// The versions of `subject` that have this id.
    pub fn with_id_under<'a>(
        &'a self,
        id: SchemaId,
        subject: &str,
    ) -> impl Iterator<Item = VersionEntry<'a>> + use<'a> {
        let subject = Arc::<str>::from(subject);
        let keys: Box<dyn Iterator<Item = _>> = match id {
            SchemaId::Id(id) => Box::new(self.by_id.get_from(id, subject.clone())),
            SchemaId::Guid(guid) => Box::new(self.by_guid.get_from(guid, subject.clone())),
        };
        keys.take_while(move |key| key.0 == subject).filter_map(|key| self.version(key))
    }

    pub fn with_guid(&self, guid: Uuid) -> impl Iterator<Item = VersionEntry<'_>> {
        self.by_guid.get(guid).filter_map(|key| self.version(key))
    }

    pub fn referrers(&self, key: &VersionKey) -> impl Iterator<Item = VersionEntry<'_>> + use<'_> {
        self.by_reference.get(key.clone()).filter_map(|key| self.version(key))
    }

    /// Each field comes from the subject, else from its context, else from the whole registry.
    pub fn config_for(&self, subject: &str) -> Config {
        let configs = scopes(subject).into_iter().filter_map(|scope| self.configs.get(scope).cloned());
        let default = Config { compatibility_level: Some(Default::default()), ..Config::default() };
        configs.fold(Config::default(), Config::or).or(default)
    }

    pub fn mode_for(&self, subject: &str) -> Mode {
        let mut modes = scopes(subject).into_iter().filter_map(|scope| self.modes.get(scope).copied());
        modes.clone().find(|mode| *mode == Mode::ReadOnlyOverride).or(modes.next()).unwrap_or_default()
    }

    /// Refuses a second schema for one id, as Confluent does.
    pub fn apply(&mut self, change: Change) -> Result<(), String> {
        match change {
            Change::Version { subject, version, value } => {
                let known = self.versions_of(&subject).next().map(|((known, _), _)| known.clone());
                let key = (known.unwrap_or_else(|| subject.into()), version);
                let version = value.map(|value| self.register(&key.0, value)).transpose()?;
                self.set_version(key, version);
            }
            Change::Config { subject, value: Some(config) } => self.configs.insert_mut(subject, config),
            Change::Config { subject, value: None } => _ = self.configs.remove_mut(&subject),
            Change::Mode { subject, value: Some(mode) } => self.modes.insert_mut(subject, mode),
            Change::Mode { subject, value: None } => _ = self.modes.remove_mut(&subject),
            Change::DeleteSubject { subject, version } => {
                for (key, old) in self.clone().live_versions_of(&subject).filter(|(key, _)| key.1 <= version)
                {
                    self.versions.insert_mut(key.clone(), Version { is_deleted: true, ..old.clone() });
                }
            }
            Change::ClearSubject { subject } => {
                for (key, _) in self.clone().versions_in(&subject).filter(|(_, it)| it.is_deleted) {
                    self.set_version(key.clone(), None);
                }
            }
            Change::HighestId(id) => self.highest_id = self.highest_id.max(id),
        }
        Ok(())
    }

    fn register(
        &mut self,
        subject: &str,
        StoredVersion { id, schema, deleted, is_foreign }: StoredVersion,
    ) -> Result<Version, String> {
        self.highest_id = self.highest_id.max(id);
        let registered =
            match self.with_id_in(id, subject::context_of(subject)).next().map(|(_, it)| &it.registered) {
                Some(known) if known.schema == schema => known.clone(),
                Some(known) if known.schema.text != schema.text => {
                    return Err(format!("the id {id} belongs to another schema"));
                }
                _ => Arc::new(Registered {
                    id,
                    guid: schema.guid(),
                    schema,
                    spellings: OnceLock::new(),
                    record_names: OnceLock::new(),
                }),
            };
        Ok(Version { registered, is_deleted: deleted, is_foreign })
    }

    fn set_version(&mut self, key: VersionKey, version: Option<Version>) {
        if let Some(old) = self.versions.get(&key).cloned() {
            self.index(&key, &old.registered, false);
            self.versions.remove_mut(&key);
        }
        if let Some(version) = version {
            self.index(&key, &version.registered, true);
            self.versions.insert_mut(key, version);
        }
    }

    fn index(
        &mut self,
        key: &VersionKey,
        Registered { id, guid, schema, .. }: &Registered,
        is_present: bool,
    ) {
        self.by_id.set(*id, key, is_present);
        self.by_guid.set(*guid, key, is_present);
        for reference in &schema.references {
            self.by_reference.set(
                (subject::qualify(&reference.subject, &key.0), reference.version),
                key,
                is_present,
            );
        }
        let size_bytes = ENTRY_BYTES + key.0.len() + schema.size_bytes();
        self.versions_bytes =
            if is_present { self.versions_bytes + size_bytes } else { self.versions_bytes - size_bytes };
    }
}

fn scopes(subject: &str) -> [&str; 3] {
    [subject, subject::context_of(subject), ""]
}
