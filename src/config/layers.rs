//! Where a value comes from: a request, the broker's start, or the table.

use std::collections::BTreeMap;

use super::sources::Given;
use super::table::{SETTINGS, Setting};
use super::value::{Kind, Value};

/// Checked values, by their names in the table.
pub(super) type Values = BTreeMap<&'static str, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic,
    LiveBroker,
    LiveCluster,
    Broker,
    Default,
}

impl Source {
    /// The protocol's `config_source`.
    pub fn code(self) -> i8 {
        match self {
            Self::Topic => 1,
            Self::LiveBroker => 2,
            Self::LiveCluster => 3,
            Self::Broker => 4,
            Self::Default => 5,
        }
    }
}

/// The strongest first. A secret that was given is held as empty text, so that it cannot be shown.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Layers(pub Vec<(Source, Values)>);

impl Layers {
    pub fn at_start(given: &Given) -> Self {
        let values = SETTINGS.iter().filter_map(|setting| {
            let value = &given.strongest(setting.broker_keys())?.value;
            Some((
                setting.name,
                if setting.kind == Kind::Secret { Value::Text(String::new()) } else { value.clone() },
            ))
        });
        Self(vec![(Source::Broker, values.collect())])
    }

    /// Adds defaults that depend on the host, the cluster or the topic, in place of the table's.
    pub fn with_defaults(mut self, defaults: impl IntoIterator<Item = (&'static str, usize)>) -> Self {
        let values = defaults.into_iter().map(|(name, number)| (name, Value::Number(number as i64)));
        self.0.push((Source::Default, values.collect()));
        self
    }

    /// Every value that the setting has, down to its default.
    pub fn of<'a>(&'a self, setting: &'a Setting) -> impl Iterator<Item = (Value, Source)> + 'a {
        let given =
            self.0.iter().filter_map(|(source, values)| Some((values.get(setting.name)?.clone(), *source)));
        let is_computed = || {
            self.0
                .iter()
                .any(|(source, values)| *source == Source::Default && values.contains_key(setting.name))
        };
        let default = move || Some((setting.default_value().filter(|_| !is_computed())?, Source::Default));
        given.chain(std::iter::once_with(default).flatten())
    }

    pub fn first(&self, setting: &Setting) -> Option<Value> {
        self.of(setting).next().map(|(value, _)| value)
    }

    pub fn value(&self, setting: &Setting) -> Value {
        self.first(setting).unwrap_or_else(|| panic!("the table has no default for {}", setting.name))
    }
}
