//! A change to one setting of a topic or a broker. Whether the outcome is valid is checked afterwards.

use super::error::{ConfigError, Origin};
use super::live;
use super::table::Setting;
use super::topic::{TopicDefaults, TopicOverrides, by_name, unknown};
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
    /// Known for the operations on lists.
    list: Option<&'static Setting>,
    operation: Operation,
}

impl Setting {
    pub(super) fn is_list(&self) -> bool {
        matches!(self.kind, Kind::SomeOf(_) | Kind::AnyOf(_)) || self.name.ends_with(".throttled.replicas")
    }
}

impl Edit {
    pub fn new(key: &str, operation: Operation, is_for_topic: bool) -> Result<Self, ConfigError> {
        let (Operation::Append(items) | Operation::Subtract(items)) = &operation else {
            return Ok(Self { key: key.to_owned(), list: None, operation });
        };
        let (setting, origin) = match is_for_topic {
            true => (by_name(key).ok_or_else(|| unknown(key))?, Origin::Topic),
            false => (live::changeable(key)?, Origin::Request),
        };
        let invalid = |problem| ConfigError::Invalid { origin, key: key.to_owned(), problem };
        if !setting.is_list() {
            return Err(invalid("it is not a list, so it can only be set or deleted".to_owned()));
        }
        Kind::Text.parse(items).map_err(invalid)?;
        Ok(Self { key: key.to_owned(), list: Some(setting), operation })
    }

    /// A list that is not set starts as the one in effect.
    pub fn apply(self, overrides: &mut TopicOverrides, defaults: &TopicDefaults) {
        let before = overrides.remove(&self.key);
        let list = || {
            before.unwrap_or_else(|| {
                defaults.0.value(self.list.expect("a list's name was checked")).to_string()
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
