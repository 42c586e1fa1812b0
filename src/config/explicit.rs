//! Merges flags, `--set`, the environment and the file into one checked value for each key.

use std::collections::{BTreeMap, BTreeSet};

use super::address::HostPort;
use super::error::{ConfigError, Errors, Origin, ends_key, quoted_key};
use super::providers::{Providers, is_provider_key};
use super::schema::keys::{
    ADDRESS_FLAGS, is_ringlane_variable, key_of_variable, misspelt_key, nearest_key, parse_for_broker,
    replaces, setting_of,
};
use super::schema::listener_keys::without_listener;
use super::schema::value::{Value, ValueType, items};
use super::schema::{kafka_only, table};
use super::sources::{ConfigSources, RawSetting};
use super::{kafka_variables, properties};

/// The commands that talk to a cluster read these. They are no settings of a broker.
pub const BOOTSTRAP_VARIABLE: &str = "RINGLANE_BOOTSTRAP";
pub const CLIENT_CONFIG_VARIABLE: &str = "RINGLANE_CLIENT_CONFIG";
const MAX_SETTINGS: usize = 2000;
const DEV_DEFAULTS: [(&str, &str); 3] = [
    ("group.initial.rebalance.delay.ms", "0"),
    ("admin.listen", "127.0.0.1:9644"),
    ("registry.listen", "127.0.0.1:8081"),
];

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

impl ConfigSources {
    /// In ascending precedence.
    fn raw_settings(&self, errors: &mut Errors, warnings: &mut Vec<String>) -> Vec<RawSetting> {
        let raw =
            |key: &str, text: &str, origin| RawSetting { key: key.to_owned(), text: text.to_owned(), origin };
        let dev = DEV_DEFAULTS.iter().filter(|_| self.is_dev);
        let mut settings: Vec<_> = dev.map(|(key, text)| raw(key, text, Origin::Dev)).collect();
        if let Some((path, bytes)) = &self.file
            && let Some(properties) = errors.note(properties::parse(path, bytes))
        {
            if properties.is_empty() {
                warnings.push(format!("{path:?} holds no settings"));
            }
            let origin = |line| Origin::File { path: path.clone(), line };
            settings.extend(properties.iter().map(|it| raw(&it.key, &it.value, origin(it.line))));
        }
        kafka_variables::apply(self, &mut settings, errors);
        for (name, text) in &self.environment {
            if is_ringlane_variable(name, text)
                && ![BOOTSTRAP_VARIABLE, CLIENT_CONFIG_VARIABLE].contains(&&**name)
            {
                let key = errors.note(key_of_variable(name));
                settings.extend(key.map(|key| raw(&key, text, Origin::Environment(name.clone()))));
            }
        }
        for set in &self.sets {
            match set.split_once('=').filter(|(key, _)| !key.trim().contains(ends_key)) {
                Some((key, text)) => settings.push(raw(key.trim(), text, Origin::Set)),
                None => errors.push(ConfigError::Syntax {
                    origin: Origin::Set,
                    problem: format!("{} is not KEY=VALUE", quoted_key(set.trim())),
                }),
            }
        }
        for (flag, text) in &self.flags {
            let key = match flag.as_str() {
                "node-id" | "json-listen" | "registry-listen" | "admin-listen" => &flag.replace('-', "."),
                _ => flag,
            };
            settings.push(raw(key, text, Origin::Flag(flag.clone())));
        }
        settings
    }
}

impl RawSetting {
    /// A key that is unknown is refused only if it is probably mistyped.
    fn parse(&self, providers: &Providers, is_overridden: bool) -> Result<Option<Entry>, ConfigError> {
        let Self { key, text, origin } = self;
        let value = match setting_of(key) {
            // Whoever overrides a placeholder may do so because it cannot be filled in here.
            Some(_) if is_overridden && text.contains("${") => return Ok(None),
            Some(setting) => providers
                .expand(text, setting.kind == ValueType::Secret)
                .and_then(|text| parse_for_broker(setting, key, &text)),
            None if ADDRESS_FLAGS.contains(&&**key) => ValueType::Text.parse(text),
            None if kafka_only::is_own_jaas_line(key) => providers.expand(text, true).map(Value::Text),
            // The value is not checked, so no error can quote it. It may be a password.
            None if kafka_only::is_known(key) || is_provider_key(key) => {
                Ok(Value::Text(text.trim().to_owned()))
            }
            None => match nearest_key(key) {
                None if is_plausible(key) => Ok(Value::Text(text.trim().to_owned())),
                // It may be a part of a key or a password.
                None if matches!(origin, Origin::File { .. })
                    && !is_plausible(key.split(ends_key).next().unwrap_or(key)) =>
                {
                    let problem =
                        "this is no setting; if it continues a value, end the line before it with \\";
                    return Err(ConfigError::Syntax { origin: origin.clone(), problem: problem.to_owned() });
                }
                nearest => {
                    return Err(ConfigError::Unknown { origin: origin.clone(), key: key.clone(), nearest });
                }
            },
        };
        let value = value.map_err(|problem| self.invalid(problem))?;
        Ok(Some(Entry { key: key.clone(), value, origin: origin.clone() }))
    }
}

/// Whether this could be a setting of a plug-in or a later Kafka. A stray word, or the rest of a value whose
/// line lacks its backslash, is not.
fn is_plausible(key: &str) -> bool {
    let is_dotted = key.starts_with(|c: char| c.is_ascii_lowercase()) && key.contains('.');
    is_dotted && key.len() <= 200 && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

impl Entry {
    pub fn invalid(&self, problem: impl ToString) -> ConfigError {
        self.origin.invalid(&self.key, problem)
    }

    /// Parses `text`, which is this entry's value or a part of it.
    pub fn address(&self, text: &str) -> Result<HostPort, ConfigError> {
        text.parse().map_err(|error| self.invalid(error))
    }

    pub fn insecure(&self) -> ConfigError {
        ConfigError::Insecure { origin: self.origin.clone(), key: self.key.clone() }
    }

    /// For a key that is known only by its prefix, such as `ssl.`.
    fn mistyped(&self) -> Option<ConfigError> {
        let bare = without_listener(&self.key);
        let nearest = misspelt_key(bare).filter(|near| near != bare && setting_of(near).is_some());
        nearest.is_some().then(|| ConfigError::Unknown {
            origin: self.origin.clone(),
            key: self.key.clone(),
            nearest,
        })
    }

    pub fn outranks(&self, other: &Self) -> bool {
        self.origin.precedence() > other.origin.precedence()
    }

    fn is_ignored(&self) -> bool {
        let key = &*self.key;
        match setting_of(key) {
            Some(setting) => !setting.honoured && setting.default_value().as_ref() != Some(&self.value),
            None => !(ADDRESS_FLAGS.contains(&key) || is_provider_key(key) || kafka_only::is_auxiliary(key)),
        }
    }

    /// A warning if this entry changes the value of `earlier`. It omits the values, which may be secrets.
    fn override_warning(&self, earlier: &Self) -> Option<String> {
        let Self { key, origin, value } = self;
        (*value != earlier.value)
            .then(|| format!("{origin}: {key} replaces the value from {}", earlier.origin))
    }
}

impl ExplicitSettings {
    /// A setting that has an error is left out.
    pub fn gather(sources: &ConfigSources, errors: &mut Errors, warnings: &mut Vec<String>) -> Self {
        let (mut explicit, settings) = (Self::default(), sources.raw_settings(errors, warnings));
        if let Some(extra) = settings.get(MAX_SETTINGS) {
            let problem = format!("a broker takes at most {MAX_SETTINGS} settings");
            errors.push(ConfigError::Syntax { origin: extra.origin.clone(), problem });
            return explicit;
        }
        let providers = Providers::new(&settings, sources);
        for (index, raw) in settings.iter().enumerate() {
            let is_overridden = settings[index + 1..].iter().any(|later| later.key == raw.key);
            if let Some(entry) = errors.note(raw.parse(&providers, is_overridden)).flatten() {
                warnings.extend(explicit.override_warnings(&entry));
                explicit.entries.insert(raw.key.clone(), entry);
            }
        }
        explicit.fit_session_to_heartbeat();
        warnings.extend(explicit.list_kafka_variables());
        warnings.extend(kafka_variables::list_lookalikes(sources));
        warnings.extend(explicit.check_ignored(errors));
        explicit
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

    /// Whoever reads the file can easily miss that a later line or a variable overrides a value in it.
    fn override_warnings(&self, entry: &Entry) -> Vec<String> {
        let is_replaced = |earlier: &&Entry| match (&earlier.origin, &entry.origin) {
            (Origin::File { .. }, Origin::File { .. }) => earlier.key == entry.key,
            (Origin::File { .. }, Origin::Environment(_) | Origin::KafkaVariable(_)) => {
                replaces(&entry.key, &earlier.key)
            }
            _ => false,
        };
        self.entries().filter(is_replaced).filter_map(|earlier| entry.override_warning(earlier)).collect()
    }

    /// Kafka's usual heartbeat interval is longer than the default session here, so it gets Kafka's proportion.
    fn fit_session_to_heartbeat(&mut self) {
        let key = "broker.session.timeout.ms";
        let Some(Entry { value, origin, .. }) = self.get("broker.heartbeat.interval.ms").cloned() else {
            return;
        };
        if self.get(key).is_none() && value.number::<i64>() >= self.or_default(key).number() {
            let value = Value::Number((value.number::<i64>() * 9 / 2).min(i32::MAX.into()));
            self.entries.insert(key.to_owned(), Entry { key: key.to_owned(), value, origin });
        }
    }

    /// Such a variable may have been meant for another program.
    fn list_kafka_variables(&self) -> Option<String> {
        let taken = self.entries().filter_map(|entry| match &entry.origin {
            Origin::KafkaVariable(name) if !entry.is_ignored() => Some(name.as_str()),
            _ => None,
        });
        let taken = Vec::from_iter(taken.collect::<BTreeSet<_>>());
        (!taken.is_empty()).then(|| format!("taking settings from the variables {}", taken.join(", ")))
    }

    /// Returns one warning that lists the settings without effect. Where ignoring one would weaken security, that
    /// is an error.
    fn check_ignored(&self, errors: &mut Errors) -> Option<String> {
        let mut keys = Vec::new();
        for entry @ Entry { key, value, .. } in self.entries() {
            if setting_of(key).is_none()
                && kafka_only::is_known(key)
                && kafka_only::is_unsafe_to_ignore(key, value.text())
            {
                errors.push(entry.mistyped().unwrap_or_else(|| entry.insecure()));
            } else if entry.is_ignored() {
                keys.push(key.as_str());
            }
        }
        (!keys.is_empty()).then(|| format!("ignoring settings that have no effect here: {}", keys.join(", ")))
    }
}
