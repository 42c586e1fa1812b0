//! A change to one of a topic's settings. Whether the outcome is valid is for `resolve` to say.

use super::error::ConfigError;
use super::table::Setting;
use super::topic::{TopicDefaults, TopicOverrides, by_name, invalid, unknown};
use super::value::{Kind, items};

#[derive(Clone)]
pub enum Operation {
    Set(String),
    Delete,
    /// Adds those of these items that a list lacks.
    Append(String),
    Subtract(String),
}

#[derive(Clone)]
pub struct Edit {
    key: String,
    operation: Operation,
}

impl Setting {
    pub(super) fn is_list(&self) -> bool {
        matches!(self.kind, Kind::SomeOf(_)) || self.name.ends_with(".throttled.replicas")
    }
}

impl Edit {
    pub fn new(key: &str, operation: Operation) -> Result<Self, ConfigError> {
        if let Operation::Append(list) | Operation::Subtract(list) = &operation {
            if !by_name(key).ok_or_else(|| unknown(key))?.is_list() {
                return Err(invalid(key, "it is not a list, so it can only be set or deleted".to_owned()));
            }
            Kind::Text.parse(list).map_err(|problem| invalid(key, problem))?;
        }
        Ok(Self { key: key.to_owned(), operation })
    }

    /// A list that the topic has not set starts as the one in effect.
    pub fn apply(self, overrides: &mut TopicOverrides, defaults: &TopicDefaults) {
        let before = overrides.remove(&self.key);
        let list = || {
            before.unwrap_or_else(|| {
                let setting = by_name(&self.key).expect("a list's name was checked");
                defaults.look_up(&Default::default(), setting).0.to_string()
            })
        };
        let after = match self.operation {
            Operation::Set(value) => value,
            Operation::Delete => return,
            Operation::Append(more) => items(&more).fold(list(), |list, item| match holds(&list, item) {
                true => list,
                false => items(&list).chain([item]).collect::<Vec<_>>().join(","),
            }),
            Operation::Subtract(fewer) => {
                items(&list()).filter(|item| !holds(&fewer, item)).collect::<Vec<_>>().join(",")
            }
        };
        overrides.insert(self.key, after);
    }
}

fn holds(list: &str, wanted: &str) -> bool {
    items(list).any(|item| item.eq_ignore_ascii_case(wanted))
}
