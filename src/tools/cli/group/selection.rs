//! `--topic NAME[:P,P...]`: the partitions that a command is limited to.

use std::collections::BTreeSet;

use crate::client::{ByTopic, ClusterClient, PartitionName};
use crate::protocol::types::{ErrorCode, TopicName};
use crate::tools::cli::output::CommandError;

#[derive(Clone)]
pub struct TopicSelection {
    topic: TopicName,
    /// `None` means all.
    partitions: Option<BTreeSet<i32>>,
}

impl TopicSelection {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (topic, list) = text.split_once(':').map_or((text, None), |(topic, list)| (topic, Some(list)));
        let number = |text: &str| text.parse().ok().filter(|partition| *partition >= 0);
        let partitions = list.map(|list| {
            let numbers: Option<_> = list.split(',').map(number).collect();
            numbers.ok_or("expected partitions' numbers after the colon, as in orders:0,3")
        });
        Ok(Self {
            topic: TopicName::new(topic).map_err(|error| error.to_string())?,
            partitions: partitions.transpose()?,
        })
    }
}

/// Fails unless every topic and partition exists.
pub fn resolve(cluster: &mut ClusterClient, selections: &[TopicSelection]) -> Result<ByTopic, CommandError> {
    let mut chosen = ByTopic::new();
    for TopicSelection { topic, partitions } in selections {
        let all = cluster.partitions(topic).map_err(|error| match error.code() {
            Some(ErrorCode::UnknownTopicOrPartition) => format!("there is no topic {topic}").into(),
            _ => CommandError::from(error),
        })?;
        let wanted = partitions.as_ref().unwrap_or(&all);
        if let Some(absent) = wanted.difference(&all).next() {
            return Err(
                format!("topic {topic} has no partition {absent}; it has {}, from 0", all.len()).into()
            );
        }
        chosen.entry(topic.clone()).or_default().extend(wanted);
    }
    Ok(chosen)
}

pub fn partition_name(topic: &TopicName, partition: i32) -> PartitionName {
    PartitionName { topic: topic.to_string(), partition }
}
