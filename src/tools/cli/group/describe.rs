//! `ringlane group describe`: a group's members, and how far behind it is.

use serde::Serialize;

use super::LAG_TIMEOUT;
use crate::client::{ClusterClient, GroupDescription, PartitionLag};
use crate::tools::cli::output::{CommandError, print, print_stderr};
use crate::tools::cli::table::{cell, table};

#[derive(Serialize)]
struct GroupReport<'a> {
    #[serde(flatten)]
    group: &'a GroupDescription,
    /// The sum of the lags that are known and positive.
    lag: i64,
    /// The highest that is known.
    lag_seconds: Option<f64>,
    partitions: Vec<PartitionLag>,
}

/// Returns whether every partition's end offset could be read.
pub fn show(cluster: &mut ClusterClient, group: &GroupDescription, json: bool) -> Result<bool, CommandError> {
    let positions = cluster.group_positions(&group.summary.group, false)?;
    let partitions = cluster.partition_lags(group, &positions, LAG_TIMEOUT)?;
    let unknown =
        Vec::from_iter(partitions.iter().filter(|it| it.end.is_none()).map(|it| it.name.to_string()));
    if !unknown.is_empty() {
        print_stderr(&format!(
            "warning: some lag is unknown: no leader gave the end of {}",
            unknown.join(", ")
        ));
    }
    let lag = partitions.iter().filter_map(|it| it.lag).filter(|lag| *lag > 0).fold(0, i64::saturating_add);
    let lag_seconds = partitions.iter().filter_map(|it| it.lag_seconds).reduce(f64::max);
    let report = GroupReport { group, lag, lag_seconds, partitions };
    print(&if json { serde_json::to_string(&report)? } else { as_text(&report) })?;
    Ok(unknown.is_empty())
}

pub(super) fn seconds_cell(seconds: Option<f64>) -> String {
    cell(seconds.map(|seconds| format!("{seconds:.1}")))
}

fn as_text(GroupReport { group, lag, partitions, .. }: &GroupReport) -> String {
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
        let rows =
            partitions.iter().map(|PartitionLag { name, committed, end, lag, lag_seconds, member }| {
                [
                    name.topic.clone(),
                    name.partition.to_string(),
                    cell(*committed),
                    cell(*end),
                    cell(*lag),
                    cell(member.as_ref()),
                    seconds_cell(*lag_seconds),
                ]
            });
        parts.push(table(["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER", "LAG-SECONDS"], rows));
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
