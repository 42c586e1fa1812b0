//! Merges flags, `--set`, the environment and the file into one checked value for each key.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::error::{ConfigError, Origin, ends_key, nearest, quoted_key};
use super::table::{self, SETTINGS, Setting};
use super::value::{Kind, Value};
use super::{foreign, live, properties, protection};

const VARIABLE_PREFIX: &str = "RINGLANE_";
/// Flags whose values are not written as those of Kafka's settings. They are keys of their own.
const ADDRESS_FLAGS: [&str; 5] = ["data-dir", "listen", "advertise", "peer-listen", "voters"];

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
            if name.starts_with(VARIABLE_PREFIX) && !is_service_link(name, text) {
                let key = key_of_variable(name)?;
                given.add(&key, text, Origin::Environment(name.clone()))?;
                // Nobody who reads the file can see that it does not hold.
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

    /// One warning for all that has no effect.
    fn ignored(&self) -> Result<Option<String>, ConfigError> {
        let mut keys = Vec::new();
        for Entry { key, value, origin } in self.entries.values() {
            let ignored = match setting_of(key) {
                Some(setting) => !setting.honoured && setting.default_value().as_ref() != Some(value),
                None if foreign::protects(key, value.text()) => {
                    return Err(ConfigError::Insecure { origin: origin.clone(), key: key.clone() });
                }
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

/// Whether a value for `key` takes the place of one for `other` from a weaker source.
fn replaces(key: &str, other: &str) -> bool {
    let name = |key| match key {
        "data-dir" | "log.dir" => "log.dirs",
        "voters" => "controller.quorum.voters",
        _ => table::by_broker_key(key).map_or(key, |setting| setting.name),
    };
    name(key) == name(other)
        || matches!((key, other), ("listen", "listeners") | ("advertise", "advertised.listeners"))
}

fn setting_of(key: &str) -> Option<&'static Setting> {
    table::by_broker_key(protection::for_listener(key).map_or(key, |(_listener, key)| key))
}

/// Gives the value in the topic setting's unit: Kafka has `.hours` and `.minutes` forms of some `.ms` keys.
pub(super) fn parse_for_broker(setting: &Setting, key: &str, text: &str) -> Result<Value, String> {
    let unit_ms = match key.rsplit('.').next() {
        _ if !setting.name.ends_with(".ms") => 1,
        Some("hours") => 3_600_000,
        Some("minutes") => 60_000,
        _ => 1,
    };
    if setting.name == "retention.ms" {
        // At the broker, any negative time means "for ever".
        let time: i64 = Kind::Number(i64::MIN, i64::MAX).parse(text)?.number();
        return match time {
            0 => Err("0 would delete every record at once; -1 keeps them for ever".to_owned()),
            _ => Ok(Value::Number(time.saturating_mul(unit_ms).max(-1))),
        };
    }
    if key == live::LIMITS_BY_ADDRESS {
        live::limits_by_address(text)?;
    }
    Ok(match setting.kind.parse(text)? {
        Value::Number(number) => Value::Number(number.saturating_mul(unit_ms)),
        other => other,
    })
}

fn known_keys() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().flat_map(Setting::broker_keys).copied().chain(ADDRESS_FLAGS).chain(foreign::names())
}

/// A topic's name for a setting leads to the broker's, however unlike they look.
pub(super) fn nearest_key(key: &str) -> String {
    let for_topics = table::topic_settings().find(|setting| setting.name == key);
    match for_topics.and_then(|setting| setting.broker_keys().first()) {
        Some(broker_key) => (*broker_key).to_owned(),
        None => nearest(key, known_keys().map(str::to_owned)),
    }
}

fn variable_of(key: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", key.to_ascii_uppercase().replace(['.', '-'], "_"))
}

fn key_of_variable(name: &str) -> Result<String, ConfigError> {
    let dotted = name[VARIABLE_PREFIX.len()..].to_ascii_lowercase().replace('_', ".");
    match known_keys().find(|key| variable_of(key) == name) {
        Some(key) => Ok(key.to_owned()),
        None if foreign::is_known(&dotted) => Ok(dotted),
        None => Err(ConfigError::Unknown {
            origin: Origin::Environment(name.to_owned()),
            key: dotted.clone(),
            nearest: variable_of(&nearest_key(&dotted)),
        }),
    }
}

/// Kubernetes sets such variables in every pod once a service's name starts with "ringlane".
fn is_service_link(name: &str, value: &str) -> bool {
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || (name.ends_with("_PORT") && value.starts_with("tcp://"))
        || (name.contains("_PORT_") && name.contains("_TCP"))
}
