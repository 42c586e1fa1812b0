//! `ringlane topic describe`: where each partition is, what it holds, and the topic's settings.

use serde_json::json;

use super::explain_error;
use crate::client::{ClusterClient, OffsetSpec, PartitionName, SettingsOwner, TopicSummary};
use crate::protocol::types::TopicName;
use crate::tools::cli::output::{CommandError, print, print_stderr, size};
use crate::tools::cli::table::{cell, comma_separated, table};

pub fn show(
    cluster: &mut ClusterClient,
    name: &TopicName,
    all_configs: bool,
    json: bool,
) -> Result<bool, CommandError> {
    let topic = cluster.describe_topics(Some(name)).map_err(|error| explain_error(error, name))?.pop();
    let topic = topic.ok_or_else(|| format!("the broker's response omits topic {name}"))?;
    let mut settings = cluster.settings(SettingsOwner::Topic(name))?;
    let (notes, sizes) = (cluster.without_effect(&settings)?, cluster.partition_sizes(Some(&topic))?);
    let size_of =
        |&partition: &i32| sizes.get(&PartitionName { topic: name.to_string(), partition }).copied();
    settings.retain(|_, setting| all_configs || setting.own);
    let (ends, mut failures) =
        cluster.reachable_offsets(name, &topic.partitions.keys().copied().collect(), OffsetSpec::Latest)?;
    // Ask only the leaders that responded, to avoid a second timeout.
    let (starts, more) =
        cluster.reachable_offsets(name, &ends.keys().copied().collect(), OffsetSpec::Earliest)?;
    failures.extend(more);
    let partitions = topic.partitions.iter().map(|(index, placement)| {
        (index, placement, starts.get(index).map(|it| it.0), ends.get(index).map(|it| it.0))
    });
    print(&if json {
        let partitions = partitions.map(|(index, it, start, end)| {
            json!({
                "partition": index, "leader": it.leader, "replicas": it.replicas, "isr": it.isr,
                "start": start, "end": end, "size_bytes": size_of(index),
            })
        });
        json!({ "topic": topic.name, "partitions": partitions.collect::<Vec<_>>(), "configs": settings })
            .to_string()
    } else {
        let TopicSummary { partitions: count, replicas, .. } = topic.summary(&sizes);
        let rows = partitions.map(|(index, it, start, end)| {
            [
                index.to_string(),
                cell(it.leader),
                comma_separated(&it.replicas),
                comma_separated(&it.isr),
                cell(start),
                cell(end),
                cell(size_of(index).map(size)),
            ]
        });
        let mut parts = vec![
            format!("topic {name}: {count} partition(s), {replicas} replica(s)"),
            table(["PARTITION", "LEADER", "REPLICAS", "ISR", "START", "END", "SIZE"], rows),
        ];
        if !settings.is_empty() {
            let rows = settings
                .into_iter()
                .map(|(key, it)| [key, cell(it.value), if it.own { "topic" } else { "broker" }.to_owned()]);
            parts.push(table(["CONFIG", "VALUE", "FROM"], rows));
        }
        parts.join("\n\n")
    })?;
    notes.iter().for_each(|note| print_stderr(&format!("warning: {note}")));
    failures.iter().for_each(|failure| print_stderr(&format!("warning: {failure}")));
    Ok(failures.is_empty())
}
