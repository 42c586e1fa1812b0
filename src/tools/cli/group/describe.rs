//! `ringlane group describe`: a group's members, and how far behind it is.

use std::collections::BTreeMap;

use serde::Serialize;

use super::selection::{by_topic, partition_name};
use crate::client::{ClusterClient, GroupDescription, OffsetSpec, PartitionName};
use crate::protocol::types::Offset;
use crate::tools::cli::output::{CommandError, print, print_stderr};
use crate::tools::cli::table::{cell, table};

#[derive(Serialize)]
struct GroupReport<'a> {
    #[serde(flatten)]
    group: &'a GroupDescription,
    /// The sum of the lags that are known and positive.
    lag: i64,
    partitions: Vec<PartitionLag<'a>>,
}

#[derive(Serialize)]
struct PartitionLag<'a> {
    #[serde(flatten)]
    name: PartitionName,
    committed: Option<Offset>,
    end: Option<Offset>,
    lag: Option<i64>,
    member: Option<&'a str>,
}

/// Returns whether every partition's end offset could be read.
pub fn show(cluster: &mut ClusterClient, group: &GroupDescription, json: bool) -> Result<bool, CommandError> {
    // Read committed offsets before end offsets, or a fast consumer could appear to be past the end.
    let committed = cluster.committed_offsets(&group.summary.group)?;
    let mut owners = BTreeMap::new();
    for member in &group.members {
        owners.extend(member.assignment.iter().flatten().map(|name| (name, member.id.as_str())));
    }
    let (mut partitions, mut is_complete) = (Vec::new(), true);
    for (topic, indexes) in by_topic(committed.keys().chain(owners.keys().copied()))? {
        let (ends, failures) = match cluster.reachable_offsets(&topic, &indexes, OffsetSpec::Latest) {
            Err(refusal) if refusal.code().is_some() => (BTreeMap::new(), vec![refusal]),
            outcome => outcome?,
        };
        failures.iter().for_each(|failure| print_stderr(&format!("warning: some lag is unknown: {failure}")));
        is_complete &= failures.is_empty();
        partitions.extend(indexes.into_iter().map(|index| {
            let name = partition_name(&topic, index);
            let (committed, end) = (committed.get(&name).copied(), ends.get(&index).copied());
            let lag = end.zip(committed).map(|(end, committed)| end.0.saturating_sub(committed.0));
            PartitionLag { member: owners.get(&name).copied(), name, committed, end, lag }
        }));
    }
    let lag = partitions.iter().filter_map(|it| it.lag).filter(|lag| *lag > 0).fold(0, i64::saturating_add);
    let report = GroupReport { group, lag, partitions };
    print(&if json { serde_json::to_string(&report)? } else { as_text(&report) })?;
    Ok(is_complete)
}

fn as_text(GroupReport { group, lag, partitions }: &GroupReport) -> String {
    let GroupDescription { summary, protocol, members } = group;
    let protocol = match &*summary.group_protocol {
        _ if protocol.is_empty() => String::new(),
        "consumer" => format!(", consumer protocol with assignor {protocol}"),
        _ => format!(", protocol {protocol}"),
    };
    let heading = format!(
        "group {}: {}, coordinator {}, {} member(s){protocol}, lag {lag}",
        summary.group,
        summary.state,
        summary.coordinator,
        members.len()
    );
    let mut parts = vec![heading.escape_debug().to_string()];
    parts.extend(members_table(group));
    if !partitions.is_empty() {
        let rows = partitions.iter().map(|PartitionLag { name, committed, end, lag, member }| {
            [
                name.topic.clone(),
                name.partition.to_string(),
                cell(*committed),
                cell(*end),
                cell(*lag),
                cell(*member),
            ]
        });
        parts.push(table(["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"], rows));
    }
    parts.join("\n\n")
}

pub(super) fn members_table(GroupDescription { members, .. }: &GroupDescription) -> Option<String> {
    let rows = members.iter().map(|it| {
        let count = it.assignment.as_ref().map(|partitions| partitions.len());
        [it.id.clone(), cell(it.instance.as_ref()), it.client_id.clone(), it.host.clone(), cell(count)]
    });
    (!members.is_empty()).then(|| table(["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"], rows))
}
