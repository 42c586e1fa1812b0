//! `ringlane group describe` for a share group: its workers, its settings, and what is left to do in each partition.

use std::collections::BTreeMap;

use serde::Serialize;

use super::LAG_TIMEOUT;
use super::describe::{members_table, seconds_cell};
use crate::client::{ClusterClient, GroupDescription, GroupPosition, PartitionName, SettingsOwner};
use crate::protocol::types::{ErrorCode, Offset};
use crate::tools::cli::output::{CommandError, print};
use crate::tools::cli::table::{cell, table};

#[derive(Serialize)]
struct ShareReport<'a> {
    #[serde(flatten)]
    group: &'a GroupDescription,
    /// Those that the group has set itself.
    configs: BTreeMap<String, String>,
    /// The sums of the counts that are known.
    #[serde(flatten)]
    counts: Counts,
    partitions: Vec<PartitionReport>,
}

#[derive(Serialize)]
struct PartitionReport {
    #[serde(flatten)]
    name: PartitionName,
    start: Offset,
    #[serde(flatten)]
    counts: Counts,
    /// The age of the oldest record that is not finished.
    lag_seconds: Option<f64>,
    problem: Option<String>,
}

#[derive(Default, Serialize)]
struct Counts {
    /// The sum of the others.
    lag: Option<u64>,
    /// The records that are ready for a worker, or have not been looked at.
    backlog: Option<u64>,
    in_flight: Option<u64>,
    waiting: Option<u64>,
    dead_letters: Option<u64>,
}

/// Returns whether no partition has a problem.
pub fn show(cluster: &mut ClusterClient, group: &GroupDescription, json: bool) -> Result<bool, CommandError> {
    let id = &group.summary.group;
    let positions = cluster.share_positions(id)?;
    let ages = BTreeMap::from_iter(
        cluster
            .partition_lags(group, &positions, LAG_TIMEOUT)?
            .into_iter()
            .map(|it| (it.name, it.lag_seconds)),
    );
    let mut partitions = Vec::from_iter(positions.into_iter().map(PartitionReport::new));
    partitions.iter_mut().for_each(|it| it.lag_seconds = ages.get(&it.name).copied().flatten());
    let configs = match cluster.own_settings(SettingsOwner::Group(id)) {
        Err(error) if error.code() == Some(ErrorCode::GroupAuthorizationFailed) => BTreeMap::new(),
        configs => configs?,
    };
    let sum = |count: fn(&Counts) -> Option<u64>| {
        partitions.iter().filter_map(|it| count(&it.counts)).reduce(u64::saturating_add)
    };
    let counts = Counts {
        lag: sum(|it| it.lag),
        backlog: sum(|it| it.backlog),
        in_flight: sum(|it| it.in_flight),
        waiting: sum(|it| it.waiting),
        dead_letters: sum(|it| it.dead_letters),
    };
    let is_well = partitions.iter().all(|it| it.problem.is_none());
    let report = ShareReport { group, configs, counts, partitions };
    print(&if json { serde_json::to_string(&report)? } else { as_text(&report) })?;
    Ok(is_well)
}

impl PartitionReport {
    fn new((name, GroupPosition { start, backlog }): (PartitionName, GroupPosition)) -> Self {
        let Some(it) = backlog else {
            return Self { name, start, counts: Counts::default(), lag_seconds: None, problem: None };
        };
        let backlog = it.lag.map(|lag| {
            [it.in_flight, it.waiting, it.dead_letters].into_iter().fold(lag, u64::saturating_sub)
        });
        let counts = Counts {
            lag: it.lag,
            backlog,
            in_flight: Some(it.in_flight),
            waiting: Some(it.waiting),
            dead_letters: Some(it.dead_letters),
        };
        let problem =
            it.problem.or_else(|| it.lag.is_none().then(|| "its leader did not respond".to_owned()));
        Self { name, start, counts, lag_seconds: None, problem }
    }
}

fn as_text(ShareReport { group, configs, counts, partitions }: &ShareReport) -> String {
    let GroupDescription { summary, members, .. } = group;
    let totals = [("backlog", counts.backlog), ("in flight", counts.in_flight), ("waiting", counts.waiting)];
    let totals: String =
        totals.into_iter().filter_map(|(name, count)| Some(format!(", {name} {}", count?))).collect();
    let heading = format!(
        "share group {}: {}, coordinator {}, {} member(s){totals}",
        summary.group,
        summary.state,
        summary.coordinator,
        members.len()
    );
    let mut parts = vec![heading.escape_debug().to_string()];
    parts.extend(members_table(group));
    if !partitions.is_empty() {
        let rows = partitions.iter().map(|PartitionReport { name, start, counts, lag_seconds, .. }| {
            let [backlog, in_flight, waiting, dead] =
                [counts.backlog, counts.in_flight, counts.waiting, counts.dead_letters].map(cell);
            [
                name.topic.clone(),
                name.partition.to_string(),
                start.to_string(),
                backlog,
                in_flight,
                waiting,
                dead,
                seconds_cell(*lag_seconds),
            ]
        });
        parts.push(table(
            [
                "TOPIC",
                "PARTITION",
                "START",
                "BACKLOG",
                "IN-FLIGHT",
                "WAITING",
                "UNWRITTEN-DEAD-LETTERS",
                "LAG-SECONDS",
            ],
            rows,
        ));
    }
    if !configs.is_empty() {
        parts.push(table(
            ["SETTING", "VALUE"],
            configs.iter().map(|(key, value)| [key.clone(), value.clone()]),
        ));
    }
    let problems = partitions
        .iter()
        .filter_map(|it| Some(format!("problem in {}: {}", it.name, it.problem.as_ref()?.escape_debug())));
    parts.extend(problems.reduce(|all, next| format!("{all}\n{next}")));
    parts.join("\n\n")
}
