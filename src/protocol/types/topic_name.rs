//! Topic names, checked once so that they are safe in paths and logs.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// To clients, it is an ordinary topic.
pub const SCHEMAS_TOPIC: &str = "_schemas";
const MAX_LENGTH: usize = 249;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TopicName(Arc<str>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicNameError {
    #[error("a topic name cannot be empty, \".\" or \"..\"")]
    Reserved,
    #[error("a topic name has at most {MAX_LENGTH} characters; this one has {0}")]
    TooLong(usize),
    #[error("a topic name has only ASCII letters, digits, '.', '_' and '-'; this one has {0:?}")]
    Character(char),
}

impl TopicName {
    pub fn new(name: &str) -> Result<Self, TopicNameError> {
        if matches!(name, "" | "." | "..") {
            return Err(TopicNameError::Reserved);
        }
        if let Some(bad) = name.chars().find(|c| !c.is_ascii_alphanumeric() && !"._-".contains(*c)) {
            return Err(TopicNameError::Character(bad));
        }
        if name.len() > MAX_LENGTH {
            return Err(TopicNameError::TooLong(name.len()));
        }
        Ok(Self(name.into()))
    }

    /// Whether Kafka gives this topic a meaning, and a layout of its own.
    pub fn is_internal(&self) -> bool {
        matches!(&**self, OFFSETS_TOPIC | TRANSACTIONS_TOPIC | "__cluster_metadata")
    }
}

impl TryFrom<String> for TopicName {
    type Error = TopicNameError;

    fn try_from(name: String) -> Result<Self, TopicNameError> {
        Self::new(&name)
    }
}

impl From<TopicName> for String {
    fn from(name: TopicName) -> Self {
        name.to_string()
    }
}

impl Deref for TopicName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for TopicName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
