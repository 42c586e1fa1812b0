//! `ringlane topic trim`: shows which of a topic's oldest records would go, and deletes them if told to.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::explain_error;
use crate::client::{ClusterClient, OffsetSpec, ResetTarget, SettingsOwner};
use crate::protocol::types::TopicName;
use crate::tools::cli::output::{CommandError, print};
use crate::tools::cli::parse;
use crate::tools::cli::table::table;

#[derive(clap::Args)]
pub struct Args {
    /// The topic's name
    #[arg(value_parser = TopicName::new)]
    name: TopicName,
    #[command(flatten)]
    cut: Cut,
    /// Only this partition; may be repeated
    #[arg(long, value_name = "N")]
    partition: Vec<i32>,
    /// Delete the records; without this nothing changes
    #[arg(long)]
    execute: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Cut {
    /// The records before this offset
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(0..))]
    before_offset: Option<i64>,
    /// The records before the first one at or after this time: an age such as 7d, RFC 3339, or epoch milliseconds
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    before_time: Option<i64>,
    /// Every record
    #[arg(long)]
    all: bool,
}

pub fn run(
    cluster: &mut ClusterClient,
    Args { name, cut, partition, execute }: &Args,
    json: bool,
) -> Result<bool, CommandError> {
    let all = cluster.partitions(name).map_err(|error| explain_error(error, name))?;
    let partitions =
        if partition.is_empty() { all.clone() } else { BTreeSet::from_iter(partition.iter().copied()) };
    if let Some(absent) = partitions.difference(&all).next() {
        return Err(format!("topic {name} has no partition {absent}; it has {}, from 0", all.len()).into());
    }
    // The broker has the last word, also for a user who may not read the settings.
    let policy = cluster
        .settings(SettingsOwner::Topic(name))
        .ok()
        .and_then(|mut all| all.remove("cleanup.policy")?.value);
    if policy.is_some_and(|policy| !policy.contains("delete")) {
        return Err("only a topic whose cleanup.policy has delete can be trimmed".into());
    }
    let target = cut.before_offset.map(ResetTarget::Offset).or(cut.before_time.map(ResetTarget::Time));
    let starts = cluster.await_offsets(name, &partitions, OffsetSpec::Earliest)?;
    let plan =
        cluster.plan_offsets((name, &partitions), &BTreeMap::new(), target.unwrap_or(ResetTarget::Latest))?;
    let new_starts = BTreeMap::from_iter(plan.iter().map(|it| (it.name.partition, it.new)));
    if *execute {
        cluster.delete_records(name, &new_starts)?;
    }
    let rows = new_starts
        .iter()
        .map(|(index, new)| [i64::from(*index), starts[index].0, new.0, new.0 - starts[index].0]);
    print(&if json {
        let rows = rows
            .map(|[partition, start, new, _]| json!({ "partition": partition, "start": start, "new": new }));
        json!({ "topic": &**name, "executed": execute, "partitions": Vec::from_iter(rows) }).to_string()
    } else {
        let outcome = if *execute {
            "deleted these records"
        } else {
            "nothing has changed; add --execute to delete these records"
        };
        let rows = rows.map(|row| row.map(|number| number.to_string()));
        format!("{}\n{outcome}", table(["PARTITION", "START", "NEW-START", "OFFSETS-REMOVED"], rows))
    })?;
    Ok(true)
}
