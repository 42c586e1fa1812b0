//! `ringlane cluster elect`: a preferred leader election, or an unclean election, which may lose records.

use serde_json::json;

use crate::client::ClusterClient;
use crate::tools::cli::output::{CommandError, print};
use crate::tools::cli::table::comma_separated;

#[derive(clap::Args)]
pub struct Args {
    /// Only this topic [default: every topic, in a preferred election]
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Only this partition
    #[arg(long, value_name = "NUMBER", requires = "topic")]
    partition: Option<i32>,
    /// Elect any running replica for the topic's partitions without a leader; records that it lacks are lost
    #[arg(long, requires = "topic")]
    unclean: bool,
}

pub fn run(
    cluster: &mut ClusterClient,
    Args { topic, partition, unclean }: Args,
    json: bool,
) -> Result<bool, CommandError> {
    let placements = cluster.placements()?;
    // Of all topics, only the partitions that need an election are named, so that the requests stay few.
    let chosen = placements.iter().filter(|(name, placement)| match &topic {
        Some(topic) => name.topic == *topic,
        None => placement.leader != placement.replicas.first().copied(),
    });
    let chosen = Vec::from_iter(chosen.map(|(name, _)| name));
    if let Some(topic) = topic.as_ref().filter(|_| chosen.is_empty()) {
        return Err(format!("there is no topic {topic:?}").into());
    }
    let (mut elected, mut refused) = (Vec::new(), Vec::new());
    for of_topic in chosen.chunk_by(|one, other| one.topic == other.topic) {
        let name = &of_topic[0].topic;
        let partitions =
            partition.map_or_else(|| of_topic.iter().map(|it| it.partition).collect(), |only| vec![only]);
        for outcome in cluster.elect_leaders(name, partitions, unclean)? {
            match outcome {
                Ok(partition) if topic.is_some() => elected.push(json!(partition)),
                Ok(partition) => elected.push(json!(format!("{name}-{partition}"))),
                Err(error) => refused.push(error.to_string()),
            }
        }
    }
    let summary = match elected.as_slice() {
        [] if refused.is_empty() => "no partition needed an election".to_owned(),
        [] => "no leader was elected".to_owned(),
        _ => format!("elected a leader for partition(s) {}", comma_separated(&elected).replace('"', "")),
    };
    let as_json = json!({ "elected": elected, "refused": refused });
    print(&if json { as_json.to_string() } else { [&[summary], &refused[..]].concat().join("\n") })?;
    Ok(refused.is_empty())
}
