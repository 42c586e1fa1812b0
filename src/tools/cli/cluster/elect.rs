//! `ringlane cluster elect`: a preferred leader election, or an unclean election, which may lose records.

use crate::client::ClusterClient;
use crate::tools::cli::output::{CommandError, print};
use crate::tools::cli::table::comma_separated;

#[derive(clap::Args)]
pub struct Args {
    /// The topic
    #[arg(long, value_name = "NAME")]
    topic: String,
    /// Only this partition
    #[arg(long, value_name = "NUMBER")]
    partition: Option<i32>,
    /// Elect any running replica for partitions without a leader; records that it lacks are lost
    #[arg(long)]
    unclean: bool,
}

pub fn run(
    cluster: &mut ClusterClient,
    Args { topic, partition, unclean }: Args,
    json: bool,
) -> Result<bool, CommandError> {
    let names = cluster.placements()?.into_keys().filter(|name| name.topic == topic);
    let known: Vec<_> = names.map(|name| name.partition).collect();
    if known.is_empty() {
        return Err(format!("there is no topic {topic:?}").into());
    }
    let (mut elected, mut refused) = (Vec::new(), Vec::new());
    for outcome in cluster.elect_leaders(&topic, partition.map_or(known, |only| vec![only]), unclean)? {
        match outcome {
            Ok(partition) => elected.push(partition),
            Err(error) => refused.push(error.to_string()),
        }
    }
    let summary = match elected.as_slice() {
        [] if refused.is_empty() => "no partition needed an election".to_owned(),
        [] => "no leader was elected".to_owned(),
        _ => format!("elected a leader for partition(s) {}", comma_separated(&elected)),
    };
    let as_json = serde_json::json!({ "elected": elected, "refused": refused });
    print(&if json { as_json.to_string() } else { [&[summary], &refused[..]].concat().join("\n") })?;
    Ok(refused.is_empty())
}
