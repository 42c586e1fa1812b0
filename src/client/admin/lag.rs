//! How far groups are behind, in records and in time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::client::{
    BorrowedRecord, ClientError, ClusterClient, GroupDescription, GroupPosition, GroupPositions,
    GroupSummary, OffsetSpec, PartitionName, ScanRange, TopicScanner,
};
use crate::protocol::types::{ErrorCode, Offset, TopicName};

#[derive(Serialize)]
pub struct PartitionLag {
    #[serde(flatten)]
    pub name: PartitionName,
    /// In a share group, the offset before which every record is finished.
    pub committed: Option<Offset>,
    pub end: Option<Offset>,
    pub lag: Option<i64>,
    /// The age of the oldest record that is still to be read.
    pub lag_seconds: Option<f64>,
    /// In a share group, the first of those that have the partition.
    pub member: Option<String>,
}

impl ClusterClient {
    /// For each partition that the group has an offset in or reads. Ages are looked up for `age_timeout`.
    ///
    /// The positions come before the ends, or a fast consumer could appear to be past the end.
    pub fn partition_lags(
        &mut self,
        group: &GroupDescription,
        positions: &GroupPositions,
        age_timeout: Duration,
    ) -> Result<Vec<PartitionLag>, ClientError> {
        let mut owners: BTreeMap<_, _> = positions.keys().map(|name| (name, None)).collect();
        for member in group.members.iter().rev() {
            owners.extend(member.assignment.iter().flatten().map(|name| (name, Some(member.id.clone()))));
        }
        let ends =
            self.offsets_of_topics(&owners.keys().map(|name| &*name.topic).collect(), OffsetSpec::Latest)?;
        let lags = owners.into_iter().map(|(name, member)| {
            let (position, end) = (positions.get(name), ends.get(name).copied());
            let (committed, lag) = (position.map(|it| it.start), position.and_then(|it| lag_of(it, end)));
            let lag_seconds = lag.filter(|lag| *lag <= 0).map(|_| 0.0);
            PartitionLag { name: name.clone(), committed, end, lag, lag_seconds, member }
        });
        let (mut lags, deadline) = (Vec::from_iter(lags), Instant::now() + age_timeout);
        for of_topic in lags.chunk_by_mut(|one, other| one.name.topic == other.name.topic) {
            // Ages stay unknown without the right to read the topic.
            drop(self.add_ages(of_topic, deadline));
        }
        Ok(lags)
    }

    fn add_ages(&mut self, of_topic: &mut [PartitionLag], deadline: Instant) -> Result<(), ClientError> {
        let range = |it: &PartitionLag| {
            Some(ScanRange::new(it.name.partition, it.committed?, it.end?))
                .filter(|_| it.lag_seconds.is_none())
        };
        let topic = TopicName::new(&of_topic[0].name.topic).ok();
        let Some(topic) =
            topic.filter(|_| of_topic.iter().any(|it| range(it).is_some()) && Instant::now() < deadline)
        else {
            return Ok(());
        };
        let mut scanner = TopicScanner::new(self, &topic)?;
        // An open transaction holds a consumer back, so its records count.
        scanner.read_committed = false;
        for lag in of_topic.iter_mut().take_while(|_| Instant::now() < deadline) {
            let Some(range) = range(lag) else { continue };
            lag.lag_seconds = match scanner.first(range) {
                Err(error) if error.code() == Some(ErrorCode::TopicAuthorizationFailed) => return Err(error),
                Err(_) => None,
                Ok(None) => Some(0.0),
                Ok(Some(next)) => (next.timestamp >= 0)
                    .then(|| (BorrowedRecord::now_ms() - next.timestamp).max(0) as f64 / 1000.0),
            };
        }
        Ok(())
    }

    /// Each group's lag in records. It is `None` if it is unknown, as for a group without offsets, and for those
    /// that remain after `timeout`.
    pub fn total_lags(
        &mut self,
        groups: &[GroupSummary],
        timeout: Duration,
    ) -> Result<Vec<Option<i64>>, ClientError> {
        let (mut by_coordinator, started) = (Vec::from_iter(groups.iter().enumerate()), Instant::now());
        by_coordinator.sort_by_key(|(_, group)| group.coordinator);
        let mut positions = Vec::from_iter(groups.iter().map(|_| None));
        for (index, group) in by_coordinator.into_iter().take_while(|_| started.elapsed() < timeout) {
            if let Some((known, ..)) =
                self.coordinator.as_mut().filter(|(_, node, _)| *node == group.coordinator)
            {
                known.clone_from(&group.group);
            }
            positions[index] = self
                .group_positions(&group.group, group.is_share_group())
                .ok()
                .filter(|found| !found.is_empty());
        }
        let topics = positions.iter().flatten().flat_map(|it| it.keys()).map(|name| &*name.topic);
        let ends = self.offsets_of_topics(&topics.collect(), OffsetSpec::Latest)?;
        let total = |positions: &GroupPositions| {
            let mut lags = positions.iter().map(|(name, position)| lag_of(position, ends.get(name).copied()));
            lags.try_fold(0_i64, |sum, lag| Some(sum.saturating_add(lag?.max(0))))
        };
        Ok(positions.iter().map(|positions| total(positions.as_ref()?)).collect())
    }
}

fn lag_of(position: &GroupPosition, end: Option<Offset>) -> Option<i64> {
    let counted = position.backlog.as_ref().and_then(|it| it.lag).map(u64::cast_signed);
    counted.or(end.map(|end| end.0.saturating_sub(position.start.0)))
}
