//! Consumer groups and share groups: their lag, and resetting and deleting them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::topics::topic_name;
use super::{CallError, CallResult, Session, done, respond};
use crate::client::{
    ByTopic, ClusterClient, GroupDescription, GroupSummary, OffsetChange, PartitionName, ResetTarget,
};

/// What is not found in this time is shown as unknown.
const LAG_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct GroupArguments {
    group: String,
    /// Without it, a reset is for every topic in which the group has offsets.
    topic: Option<String>,
    target: Option<ResetTarget>,
    /// What the preview showed.
    #[serde(default)]
    changes: Vec<OffsetChange>,
}

#[derive(Serialize)]
struct GroupRow {
    #[serde(flatten)]
    summary: GroupSummary,
    lag: Option<i64>,
}

fn find(session: &Session) -> Result<(ClusterClient, GroupDescription, GroupArguments), CallError> {
    let (arguments, mut cluster) = (session.arguments::<GroupArguments>()?, session.connect()?);
    let group = cluster.describe_group(&arguments.group)?;
    let group =
        group.ok_or_else(|| CallError::missing(format!("There is no group {:?}.", arguments.group)))?;
    Ok((cluster, group, arguments))
}

pub fn list(session: &Session) -> CallResult {
    let mut cluster = session.connect()?;
    let groups = cluster.list_groups()?;
    let lags = cluster.total_lags(&groups, LAG_TIMEOUT)?;
    respond(&Vec::from_iter(groups.into_iter().zip(lags).map(|(summary, lag)| GroupRow { summary, lag })))
}

pub fn describe(session: &Session) -> CallResult {
    let (mut cluster, group, _) = find(session)?;
    let positions = cluster.group_positions(&group.summary.group, group.is_share_group())?;
    let partitions = cluster.partition_lags(&group, &positions, LAG_TIMEOUT)?;
    let backlogs = positions.into_iter().filter_map(|(name, position)| {
        let it = position.backlog?;
        Some(json!({
            "topic": name.topic, "partition": name.partition, "in_flight": it.in_flight, "waiting": it.waiting,
            "dead_letters": it.dead_letters, "problem": it.problem,
        }))
    });
    respond(&json!({ "group": group, "partitions": partitions, "backlogs": Vec::from_iter(backlogs) }))
}

pub fn preview_reset(session: &Session) -> CallResult {
    let (mut cluster, group, GroupArguments { topic, target, .. }) = find(session)?;
    let target = target.ok_or_else(|| CallError::invalid("A reset needs a target."))?;
    let committed = cluster.group_positions(&group.summary.group, group.is_share_group())?;
    let chosen = match topic.as_deref().map(topic_name).transpose()? {
        Some(topic) => ByTopic::from([(topic.clone(), cluster.partitions(&topic)?)]),
        None => PartitionName::by_topic(committed.keys()).map_err(CallError::invalid)?,
    };
    let mut changes = Vec::new();
    for of_topic in &chosen {
        changes.extend(cluster.plan_offsets(of_topic, &committed, target)?);
    }
    respond(&changes)
}

pub fn reset(session: &Session) -> CallResult {
    let (mut cluster, group, arguments) = find(session)?;
    group.check_no_members().map_err(CallError::invalid)?;
    cluster.reset_offsets(&arguments.group, group.is_share_group(), &arguments.changes)?;
    done()
}

pub fn delete(session: &Session) -> CallResult {
    let (mut cluster, group, arguments) = find(session)?;
    group.check_no_members().map_err(CallError::invalid)?;
    cluster.delete_group(&arguments.group)?;
    done()
}
