//! One IncrementalAlterConfigs operation on a setting of a topic or a broker. The caller validates the
//! resulting settings.

use super::dynamic;
use super::error::{ConfigError, Origin};
use super::schema::table::Setting;
use super::schema::value::{ValueType, items};
use super::topic::{TopicDefaults, TopicOverrides, topic_setting, unknown_topic_setting};

#[derive(Clone)]
pub enum EditOperation {
    Set(String),
    Delete,
    /// Adds the items that the list does not have yet.
    Append(String),
    Subtract(String),
}

#[derive(Clone)]
pub struct SettingEdit {
    key: String,
    /// The setting's table row. It is present only for `Append` and `Subtract`.
    list: Option<&'static Setting>,
    operation: EditOperation,
}

impl SettingEdit {
    pub fn new(key: &str, operation: EditOperation, is_for_topic: bool) -> Result<Self, ConfigError> {
        let (EditOperation::Append(items) | EditOperation::Subtract(items)) = &operation else {
            return Ok(Self { key: key.to_owned(), list: None, operation });
        };
        let (setting, origin) = match is_for_topic {
            true => (topic_setting(key).ok_or_else(|| unknown_topic_setting(key))?, Origin::Topic),
            false => (dynamic::dynamic_setting(key)?, Origin::Request),
        };
        let invalid = |problem: String| origin.invalid(key, problem);
        if !setting.is_list() {
            return Err(invalid("it is not a list, so it can only be set or deleted".to_owned()));
        }
        ValueType::Text.parse(items).map_err(invalid)?;
        Ok(Self { key: key.to_owned(), list: Some(setting), operation })
    }

    /// Appending to or subtracting from a list that is not set starts from its effective value.
    pub fn apply(self, overrides: &mut TopicOverrides, defaults: &TopicDefaults) {
        let before = overrides.remove(&self.key);
        let list = || {
            before.unwrap_or_else(|| {
                defaults.0.value(self.list.expect("a list's name was checked")).to_string()
            })
        };
        let after = match self.operation {
            EditOperation::Set(value) => value,
            EditOperation::Delete => return,
            EditOperation::Append(added) => {
                items(&added).fold(list(), |list, item| match list_contains(&list, item) {
                    true => list,
                    false => items(&list).chain([item]).collect::<Vec<_>>().join(","),
                })
            }
            EditOperation::Subtract(removed) => {
                items(&list()).filter(|item| !list_contains(&removed, item)).collect::<Vec<_>>().join(",")
            }
        };
        overrides.insert(self.key, after);
    }
}

fn list_contains(list: &str, wanted: &str) -> bool {
    items(list).any(|item| item.eq_ignore_ascii_case(wanted))
}
