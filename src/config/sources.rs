//! Merges flags, `--set`, the environment and the file into one checked value for each key.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::address::HostPort;
use super::error::{ConfigError, Origin, ends_key, quoted_key};
use super::properties;
use super::schema::keys::{
    ADDRESS_FLAGS, is_ringlane_variable, key_of_variable, nearest_key, parse_for_broker, replaces, setting_of,
};
use super::schema::value::{Value, ValueType, items};
use super::schema::{kafka_only, table};

/// The inputs that a broker's static settings come from, highest precedence first.
#[derive(Clone, Default)]
pub struct ConfigSources {
    /// Flags by name, without the leading dashes: `data-dir`.
    pub flags: Vec<(String, String)>,
    /// Each `KEY=VALUE`.
    pub sets: Vec<String>,
    /// Variables that do not start with `RINGLANE_` are ignored.
    pub environment: Vec<(String, String)>,
    pub file: Option<(PathBuf, Vec<u8>)>,
}

/// One setting's key and parsed value, and where it was set.
#[derive(Clone)]
pub(super) struct Entry {
    pub key: String,
    pub value: Value,
    pub origin: Origin,
}

/// The settings that were set explicitly: for each key, the entry with the highest precedence.
#[derive(Default)]
pub(super) struct ExplicitSettings {
    entries: BTreeMap<String, Entry>,
}

impl Entry {
    pub fn invalid(&self, problem: impl ToString) -> ConfigError {
        ConfigError::Invalid {
            origin: self.origin.clone(),
            key: self.key.clone(),
            problem: problem.to_string(),
        }
    }

    /// Parses `text`, which is this entry's value or a part of it.
    pub fn address(&self, text: &str) -> Result<HostPort, ConfigError> {
        text.parse().map_err(|error| self.invalid(error))
    }

    pub fn insecure(&self) -> ConfigError {
        ConfigError::Insecure { origin: self.origin.clone(), key: self.key.clone() }
    }

    pub fn outranks(&self, other: &Self) -> bool {
        self.origin.precedence() > other.origin.precedence()
    }

    /// A warning if this entry changes the value of `earlier`. It omits the values, which may be secrets.
    fn override_warning(&self, earlier: &Self) -> Option<String> {
        let Self { key, origin, value } = self;
        (*value != earlier.value)
            .then(|| format!("{origin}: {key} replaces the value from {}", earlier.origin))
    }
}

impl ExplicitSettings {
    pub fn gather(sources: &ConfigSources, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        let mut explicit = Self::default();
        if let Some((path, bytes)) = &sources.file {
            for property in properties::parse(path, bytes)? {
                let origin = Origin::File { path: path.clone(), line: property.line };
                let earlier = explicit.add(&property.key, &property.value, origin)?;
                warnings.extend(
                    earlier.and_then(|earlier| explicit.entries[&earlier.key].override_warning(&earlier)),
                );
            }
            if explicit.entries.is_empty() {
                warnings.push(format!("{path:?} holds no settings"));
            }
        }
        let from_file: Vec<_> = explicit.entries.values().cloned().collect();
        for (name, text) in &sources.environment {
            if is_ringlane_variable(name, text) {
                let key = key_of_variable(name)?;
                explicit.add(&key, text, Origin::Environment(name.clone()))?;
                // Whoever reads the file cannot see that a variable overrides it, so warn.
                let replaced = from_file.iter().filter(|earlier| replaces(&key, &earlier.key));
                warnings
                    .extend(replaced.filter_map(|earlier| explicit.entries[&key].override_warning(earlier)));
            }
        }
        for set in &sources.sets {
            let parts = set.split_once('=').filter(|(key, _)| !key.trim().contains(ends_key));
            let (key, text) = parts.ok_or_else(|| ConfigError::Syntax {
                origin: Origin::Set,
                problem: format!("{} is not KEY=VALUE", quoted_key(set.trim())),
            })?;
            explicit.add(key.trim(), text, Origin::Set)?;
        }
        for (flag, text) in &sources.flags {
            let key = match flag.as_str() {
                "node-id" => "node.id",
                "json-listen" => "json.listen",
                "registry-listen" => "registry.listen",
                "admin-listen" => "admin.listen",
                other => other,
            };
            explicit.add(key, text, Origin::Flag(flag.clone()))?;
        }
        warnings.extend(explicit.check_ignored()?);
        Ok(explicit)
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key)
    }

    /// Like `get`, for a text setting that an empty value turns off.
    pub fn non_empty(&self, key: &str) -> Option<&Entry> {
        self.get(key).filter(|entry| !entry.value.text().is_empty())
    }

    /// The items of a list setting. Empty if it is not set, even if it has a default.
    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        items(self.get(key).map_or("", |entry| entry.value.text()))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// Among synonyms, the entry with the highest precedence. Within one source, the earliest in `keys` wins.
    pub fn highest_precedence(&self, keys: &[&str]) -> Option<&Entry> {
        keys.iter().rev().filter_map(|key| self.get(key)).max_by_key(|entry| entry.origin.precedence())
    }

    pub fn or_default(&self, key: &str) -> Value {
        let explicit = self.get(key).map(|entry| entry.value.clone());
        explicit
            .or_else(|| table::by_broker_key(key)?.default_value())
            .unwrap_or_else(|| panic!("the table has no default for {key}"))
    }

    /// Returns the entry that this one replaces.
    fn add(&mut self, key: &str, text: &str, origin: Origin) -> Result<Option<Entry>, ConfigError> {
        let value = match setting_of(key) {
            Some(setting) => parse_for_broker(setting, key, text),
            None if ADDRESS_FLAGS.contains(&key) => ValueType::Text.parse(text),
            // The value is not checked, so no error can quote it. It may be a password.
            None if kafka_only::is_known(key) => Ok(Value::Text(text.trim().to_owned())),
            None => {
                return Err(ConfigError::Unknown { origin, key: key.to_owned(), nearest: nearest_key(key) });
            }
        };
        let key = key.to_owned();
        match value {
            Ok(value) => Ok(self.entries.insert(key.clone(), Entry { key, value, origin })),
            Err(problem) => Err(ConfigError::Invalid { origin, key, problem }),
        }
    }

    /// Returns one warning that lists the settings without effect, or an error if ignoring one would weaken
    /// security.
    fn check_ignored(&self) -> Result<Option<String>, ConfigError> {
        let mut keys = Vec::new();
        for entry @ Entry { key, value, .. } in self.entries.values() {
            let ignored = match setting_of(key) {
                Some(setting) => !setting.honoured && setting.default_value().as_ref() != Some(value),
                None if kafka_only::is_unsafe_to_ignore(key, value.text()) => return Err(entry.insecure()),
                None => kafka_only::is_known(key),
            };
            if ignored {
                keys.push(key.as_str());
            }
        }
        Ok((!keys.is_empty())
            .then(|| format!("ignoring settings that have no effect here: {}", keys.join(", "))))
    }
}
