//! Precedence between layers of values: dynamic settings, then static settings, then defaults.

use std::collections::BTreeMap;

use super::explicit::ExplicitSettings;
use super::schema::table::{SETTINGS, Setting};
use super::schema::value::{Value, ValueType};

/// Checked values, by their names in the table.
pub(super) type Values = BTreeMap<&'static str, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigSource {
    Topic,
    DynamicBroker,
    DynamicCluster,
    StaticBroker,
    Default,
    Logger,
    Group,
}

impl ConfigSource {
    /// The protocol's `config_source`.
    pub fn code(self) -> i8 {
        match self {
            Self::Topic => 1,
            Self::DynamicBroker => 2,
            Self::DynamicCluster => 3,
            Self::StaticBroker => 4,
            Self::Default => 5,
            Self::Logger => 6,
            Self::Group => 8,
        }
    }
}

/// The highest precedence comes first. A secret is held as empty text, so that it cannot be shown.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Layers(pub Vec<(ConfigSource, Values)>);

impl Layers {
    pub fn from_static(explicit: &ExplicitSettings) -> Self {
        let values = SETTINGS.iter().filter_map(|setting| {
            let value = &explicit.highest_precedence(setting.broker_keys())?.value;
            Some((
                setting.name,
                if setting.kind == ValueType::Secret { Value::Text(String::new()) } else { value.clone() },
            ))
        });
        Self(vec![(ConfigSource::StaticBroker, values.collect())])
    }

    /// Adds defaults that depend on the host, the cluster or the topic, in place of the table's.
    pub fn with_defaults(mut self, defaults: impl IntoIterator<Item = (&'static str, usize)>) -> Self {
        let values = defaults.into_iter().map(|(name, number)| (name, Value::Number(number as i64)));
        self.0.push((ConfigSource::Default, values.collect()));
        self
    }

    /// The setting's value in each layer that has one, ending with its default.
    pub fn values_of<'a>(&'a self, setting: &'a Setting) -> impl Iterator<Item = (Value, ConfigSource)> + 'a {
        let explicit =
            self.0.iter().filter_map(|(source, values)| Some((values.get(setting.name)?.clone(), *source)));
        let is_computed = || {
            self.0
                .iter()
                .any(|(source, values)| *source == ConfigSource::Default && values.contains_key(setting.name))
        };
        let default =
            move || Some((setting.default_value().filter(|_| !is_computed())?, ConfigSource::Default));
        explicit.chain(std::iter::once_with(default).flatten())
    }

    pub fn first(&self, setting: &Setting) -> Option<Value> {
        self.values_of(setting).next().map(|(value, _)| value)
    }

    pub fn value(&self, setting: &Setting) -> Value {
        self.first(setting).unwrap_or_else(|| panic!("the table has no default for {}", setting.name))
    }
}
