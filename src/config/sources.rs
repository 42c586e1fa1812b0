//! Merges flags, `--set`, the environment and the file into one checked value for each key.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::address::HostPort;
use super::error::{ConfigError, Origin, ends_key, quoted_key};
use super::keys::{
    ADDRESS_FLAGS, is_own_variable, key_of_variable, nearest_key, parse_for_broker, replaces, setting_of,
};
use super::value::{Kind, Value, items};
use super::{foreign, properties, table};

/// Everything that a broker's settings come from, the strongest first.
#[derive(Clone, Default)]
pub struct Sources {
    /// By their names without the dashes in front: `data-dir`.
    pub flags: Vec<(String, String)>,
    /// Each `KEY=VALUE`.
    pub sets: Vec<String>,
    /// Variables that do not start with `RINGLANE_` are passed over.
    pub environment: Vec<(String, String)>,
    pub file: Option<(PathBuf, Vec<u8>)>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub key: String,
    pub value: Value,
    pub origin: Origin,
}

/// The winning entry of each key that was given.
#[derive(Default)]
pub(super) struct Given {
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

    /// `text` is the value or a part of it.
    pub fn address(&self, text: &str) -> Result<HostPort, ConfigError> {
        text.parse().map_err(|error| self.invalid(error))
    }

    pub fn insecure(&self) -> ConfigError {
        ConfigError::Insecure { origin: self.origin.clone(), key: self.key.clone() }
    }

    pub fn outranks(&self, other: &Self) -> bool {
        self.origin.precedence() > other.origin.precedence()
    }

    /// Without the values, which may be secrets.
    fn contradiction(&self, earlier: &Self) -> Option<String> {
        let Self { key, origin, value } = self;
        (*value != earlier.value)
            .then(|| format!("{origin}: {key} replaces the value from {}", earlier.origin))
    }
}

impl Given {
    pub fn gather(sources: &Sources, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        let mut given = Self::default();
        if let Some((path, bytes)) = &sources.file {
            for property in properties::parse(path, bytes)? {
                let origin = Origin::File { path: path.clone(), line: property.line };
                let earlier = given.add(&property.key, &property.value, origin)?;
                warnings
                    .extend(earlier.and_then(|earlier| given.entries[&earlier.key].contradiction(&earlier)));
            }
            if given.entries.is_empty() {
                warnings.push(format!("{path:?} holds no settings"));
            }
        }
        let filed: Vec<_> = given.entries.values().cloned().collect();
        for (name, text) in &sources.environment {
            if is_own_variable(name, text) {
                let key = key_of_variable(name)?;
                given.add(&key, text, Origin::Environment(name.clone()))?;
                // Whoever reads the file cannot see that a variable overrides it, so warn.
                let replaced = filed.iter().filter(|earlier| replaces(&key, &earlier.key));
                warnings.extend(replaced.filter_map(|earlier| given.entries[&key].contradiction(earlier)));
            }
        }
        for set in &sources.sets {
            let parts = set.split_once('=').filter(|(key, _)| !key.trim().contains(ends_key));
            let (key, text) = parts.ok_or_else(|| ConfigError::Syntax {
                origin: Origin::Set,
                problem: format!("{} is not KEY=VALUE", quoted_key(set.trim())),
            })?;
            given.add(key.trim(), text, Origin::Set)?;
        }
        for (flag, text) in &sources.flags {
            let key = match flag.as_str() {
                "node-id" => "node.id",
                "json-listen" => "json.listen",
                "admin-listen" => "admin.listen",
                other => other,
            };
            given.add(key, text, Origin::Flag(flag.clone()))?;
        }
        warnings.extend(given.ignored()?);
        Ok(given)
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key)
    }

    /// For a text setting, which an empty value switches off.
    pub fn non_empty(&self, key: &str) -> Option<&Entry> {
        self.get(key).filter(|entry| !entry.value.text().is_empty())
    }

    /// The items that were given; none of the default's.
    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        items(self.get(key).map_or("", |entry| entry.value.text()))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// Of keys that mean the same, the one from the strongest source; within a source, the first.
    pub fn strongest(&self, keys: &[&str]) -> Option<&Entry> {
        keys.iter().rev().filter_map(|key| self.get(key)).max_by_key(|entry| entry.origin.precedence())
    }

    pub fn or_default(&self, key: &str) -> Value {
        let given = self.get(key).map(|entry| entry.value.clone());
        given
            .or_else(|| table::by_broker_key(key)?.default_value())
            .unwrap_or_else(|| panic!("the table has no default for {key}"))
    }

    /// Returns the entry that this one replaces.
    fn add(&mut self, key: &str, text: &str, origin: Origin) -> Result<Option<Entry>, ConfigError> {
        let value = match setting_of(key) {
            Some(setting) => parse_for_broker(setting, key, text),
            None if ADDRESS_FLAGS.contains(&key) => Kind::Text.parse(text),
            // Never checked, so never shown: it may be a password.
            None if foreign::is_known(key) => Ok(Value::Text(text.trim().to_owned())),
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

    /// One warning for all that has no effect, or an error if ignoring a setting would weaken security.
    fn ignored(&self) -> Result<Option<String>, ConfigError> {
        let mut keys = Vec::new();
        for entry @ Entry { key, value, .. } in self.entries.values() {
            let ignored = match setting_of(key) {
                Some(setting) => !setting.honoured && setting.default_value().as_ref() != Some(value),
                None if foreign::protects(key, value.text()) => return Err(entry.insecure()),
                None => foreign::is_known(key),
            };
            if ignored {
                keys.push(key.as_str());
            }
        }
        Ok((!keys.is_empty())
            .then(|| format!("ignoring settings that have no effect here: {}", keys.join(", "))))
    }
}
