//! `ringlane group delete`: a whole group, or some of its offsets.

use serde_json::json;

use super::selection::{TopicSelection, partition_name, resolve};
use super::{name, require_group};
use crate::client::{ClusterClient, PartitionName};
use crate::protocol::types::ErrorCode;
use crate::tools::cli::output::{CommandError, print};

#[derive(clap::Args)]
pub struct Args {
    /// The group's id
    #[arg(value_parser = name)]
    group: String,
    /// Delete only the offsets of this topic, or of these partitions of it; may be repeated
    #[arg(long, value_name = "NAME[:P,P...]", value_parser = TopicSelection::parse)]
    topic: Vec<TopicSelection>,
}

pub fn run(
    cluster: &mut ClusterClient,
    Args { group, topic }: &Args,
    json: bool,
) -> Result<bool, CommandError> {
    let found = require_group(cluster, group)?;
    let committed = cluster.group_positions(group, found.is_share_group())?;
    let is_whole = topic.is_empty();
    let deleted: Vec<_> = if is_whole {
        found.check_no_members()?;
        cluster.delete_group(group)?;
        committed.into_keys().collect()
    } else {
        let chosen = resolve(cluster, topic)?;
        let names =
            chosen.iter().flat_map(|(topic, each)| each.iter().map(|&index| partition_name(topic, index)));
        let names: Vec<_> = names.filter(|name| committed.contains_key(name)).collect();
        let deleted = if found.is_share_group() {
            let topics = PartitionName::by_topic(names.iter())?;
            if committed
                .keys()
                .any(|name| topics.contains_key(&*name.topic) && names.binary_search(name).is_err())
            {
                return Err("a share group's offsets can be deleted only for whole topics".into());
            }
            cluster.delete_share_offsets(group, topics.keys())
        } else {
            cluster.delete_offsets(group, &names)
        };
        deleted.map_err(|error| match error.code() {
            Some(ErrorCode::GroupSubscribedToTopic | ErrorCode::NonEmptyGroup) => {
                format!("{error}; stop the members that read the topic first").into()
            }
            _ => CommandError::from(error),
        })?;
        names
    };
    print(&match (json, is_whole) {
        (true, _) => {
            json!({ "group": group, "group_deleted": is_whole, "offsets_deleted": deleted }).to_string()
        }
        (false, true) => format!("deleted group {group:?} and its {} offset(s)", deleted.len()),
        (false, false) => format!("deleted {} offset(s) of group {group:?}", deleted.len()),
    })?;
    Ok(true)
}
