//! Listing, describing, creating, changing and deleting topics.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{CallError, CallResult, Session, done, respond};
use crate::client::{
    ClientError, ClusterClient, NewTopic, OffsetSpec, PartitionName, SettingsOwner, TopicChange,
    TopicDescription, TopicSummary,
};
use crate::config::without_unit;
use crate::protocol::types::{ErrorCode, Offset, TopicName};

#[derive(Deserialize)]
struct TopicArguments {
    topic: String,
    partitions: Option<i32>,
    replicas: Option<i16>,
    /// `None` resets a setting.
    #[serde(default)]
    settings: BTreeMap<String, Option<String>>,
}

#[derive(Serialize)]
struct TopicRow {
    #[serde(flatten)]
    summary: TopicSummary,
    /// The ends of the partitions less their starts.
    offsets: Option<i64>,
}

type Offsets = BTreeMap<PartitionName, Offset>;

pub fn topic_name(name: &str) -> Result<TopicName, CallError> {
    TopicName::new(name).map_err(CallError::invalid)
}

impl TopicArguments {
    fn settings(&self) -> Result<Vec<(String, Option<String>)>, CallError> {
        let plain = |(key, value): (&String, &Option<String>)| {
            let value = value.as_ref().map(|value| without_unit(key, value)).transpose();
            Ok((key.clone(), value.map_err(CallError::invalid)?))
        };
        self.settings.iter().map(plain).collect()
    }
}

fn starts_and_ends(
    cluster: &mut ClusterClient,
    topics: &[TopicDescription],
) -> Result<[Offsets; 2], ClientError> {
    let names = topics.iter().map(|topic| &*topic.name).collect();
    Ok([
        cluster.offsets_of_topics(&names, OffsetSpec::Earliest)?,
        cluster.offsets_of_topics(&names, OffsetSpec::Latest)?,
    ])
}

fn row(
    topic: &TopicDescription,
    sizes: &BTreeMap<PartitionName, u64>,
    [starts, ends]: &[Offsets; 2],
) -> TopicRow {
    let offsets = topic.partition_names().map(|name| Some(ends.get(&name)?.0 - starts.get(&name)?.0));
    TopicRow { summary: topic.summary(sizes), offsets: offsets.sum() }
}

pub fn list(session: &Session) -> CallResult {
    let mut cluster = session.connect()?;
    let (topics, sizes) = (cluster.describe_topics(None)?, cluster.partition_sizes(None)?);
    let offsets = starts_and_ends(&mut cluster, &topics)?;
    respond(&Vec::from_iter(topics.iter().map(|topic| row(topic, &sizes, &offsets))))
}

pub fn describe(session: &Session) -> CallResult {
    let (name, mut cluster) =
        (topic_name(&session.arguments::<TopicArguments>()?.topic)?, session.connect()?);
    let topics = cluster.describe_topics(Some(&name))?;
    let topic = topics.first().ok_or_else(|| CallError::missing(format!("There is no topic {name}.")))?;
    let sizes = cluster.partition_sizes(Some(topic))?;
    let offsets @ [starts, ends] = &starts_and_ends(&mut cluster, &topics)?;
    let partitions = topic.partition_names().zip(topic.partitions.values()).map(|(name, placement)| {
        json!({
            "partition": name.partition, "leader": placement.leader, "replicas": placement.replicas, "isr": placement.isr,
            "start": starts.get(&name), "end": ends.get(&name), "size_bytes": sizes.get(&name),
        })
    });
    let settings = match cluster.settings(SettingsOwner::Topic(&name)) {
        Err(error) if error.code() == Some(ErrorCode::TopicAuthorizationFailed) => None,
        settings => Some(settings?),
    };
    let notes = settings.as_ref().map(|settings| cluster.without_effect(settings)).transpose()?;
    let settings = settings.map(|settings| {
        let rows = settings
            .into_iter()
            .map(|(key, it)| json!({ "key": key, "value": it.value, "own": it.own, "help": it.help }));
        Vec::from_iter(rows)
    });
    respond(&json!({
        "summary": row(topic, &sizes, offsets),
        "partitions": Vec::from_iter(partitions),
        "settings": settings,
        "notes": notes.unwrap_or_default(),
    }))
}

pub fn create(session: &Session) -> CallResult {
    let (arguments, mut cluster) = (session.arguments::<TopicArguments>()?, session.connect()?);
    let topic = NewTopic {
        name: topic_name(&arguments.topic)?,
        partitions: arguments.partitions.unwrap_or(-1),
        replicas: arguments.replicas,
        configs: arguments.settings()?.into_iter().filter_map(|(key, value)| Some((key, value?))).collect(),
    };
    if !cluster.create_topic(&topic)? {
        return Err(CallError::invalid(format!("The topic {} already exists.", topic.name)));
    }
    // A user may be allowed to create a topic and not to look at it.
    drop(cluster.await_topic(&topic.name));
    done()
}

pub fn alter(session: &Session) -> CallResult {
    let arguments: TopicArguments = session.arguments()?;
    let change = TopicChange { partitions: arguments.partitions, settings: arguments.settings()? };
    session.connect()?.alter_topic(&topic_name(&arguments.topic)?, &change)?;
    done()
}

pub fn delete(session: &Session) -> CallResult {
    session.connect()?.delete_topic(&topic_name(&session.arguments::<TopicArguments>()?.topic)?)?;
    done()
}
