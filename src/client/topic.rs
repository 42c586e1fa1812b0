//! A topic as a Metadata reply describes it.

use std::collections::BTreeMap;

use kafka_protocol::messages;
use kafka_protocol::protocol::StrBytes;

use crate::types::{TopicId, TopicName};

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    pub id: TopicId,
    /// The partitions that each broker leads, by its `HOST:PORT`. Every partition appears once.
    pub leaders: BTreeMap<String, Vec<i32>>,
}

impl Topic {
    pub fn partition_count(&self) -> usize {
        self.leaders.values().map(Vec::len).sum()
    }

    /// Names a partition in messages.
    pub(super) fn label(&self, partition: i32) -> String {
        format!("{}-{partition}", self.name)
    }
}

pub(super) fn wire_name(name: &TopicName) -> messages::TopicName {
    StrBytes::from_string(name.to_string()).into()
}
