//! How requests refer to a topic and to a partition.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use kafka_protocol::messages;
use kafka_protocol::protocol::StrBytes;
use serde::{Deserialize, Serialize};

use crate::protocol::types::{TopicId, TopicName, TopicNameError};

#[derive(Clone, Debug)]
pub struct TopicMetadata {
    pub name: TopicName,
    pub id: TopicId,
    /// The partitions that each broker leads, by its `HOST:PORT`. One without a leader is absent.
    pub leaders: BTreeMap<String, Vec<i32>>,
}

impl TopicMetadata {
    pub fn partition_count(&self) -> usize {
        self.leaders.values().map(Vec::len).sum()
    }

    /// Names a partition in messages.
    pub(in crate::client) fn label(&self, partition: i32) -> String {
        format!("{}-{partition}", self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionName {
    pub topic: String,
    pub partition: i32,
}

pub type ByTopic = BTreeMap<TopicName, BTreeSet<i32>>;

impl PartitionName {
    pub fn by_topic<'a>(names: impl Iterator<Item = &'a Self>) -> Result<ByTopic, TopicNameError> {
        let mut topics = ByTopic::new();
        for name in names {
            topics.entry(TopicName::new(&name.topic)?).or_default().insert(name.partition);
        }
        Ok(topics)
    }
}

impl fmt::Display for PartitionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic.escape_debug(), self.partition)
    }
}

pub(in crate::client) fn wire_name(name: &TopicName) -> messages::TopicName {
    StrBytes::from_string(name.to_string()).into()
}
