//! Works out where a reset would move a group's offsets, and moves them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::client::{ClientError, ClusterClient, GroupPositions, OffsetSpec, PartitionName};
use crate::protocol::types::{ErrorCode, Offset, TopicName};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResetTarget {
    Earliest,
    Latest,
    Offset(i64),
    /// The first record at or after this time, in milliseconds since 1970.
    Time(i64),
    /// This many offsets from the group's own.
    Shift(i64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Clamped {
    Start,
    End,
}

#[derive(Serialize, Deserialize)]
pub struct OffsetChange {
    #[serde(flatten)]
    pub name: PartitionName,
    pub committed: Option<Offset>,
    pub new: Offset,
    pub clamped: Option<Clamped>,
}

impl ClusterClient {
    /// Where `target` lies in each of `partitions`. It changes nothing.
    pub fn plan_offsets(
        &mut self,
        (topic, partitions): (&TopicName, &BTreeSet<i32>),
        committed: &GroupPositions,
        target: ResetTarget,
    ) -> Result<Vec<OffsetChange>, ClientError> {
        // The ends come first, so that a record which arrives during a search by time is not skipped.
        let ends = self.await_offsets(topic, partitions, OffsetSpec::Latest)?;
        let spec = match target {
            ResetTarget::Time(epoch_ms) => OffsetSpec::Time { epoch_ms: epoch_ms.max(0) },
            _ => OffsetSpec::Earliest,
        };
        let firsts = self.await_offsets(topic, partitions, spec)?;
        let changes = ends.into_iter().map(|(partition, end)| {
            let name = PartitionName { topic: topic.to_string(), partition };
            let (committed, first) = (committed.get(&name).map(|it| it.start), firsts[&partition]);
            let clamp = |offset| match Offset(offset) {
                wanted if wanted < first => (first, Some(Clamped::Start)),
                wanted if wanted > end => (end, Some(Clamped::End)),
                wanted => (wanted, None),
            };
            let (new, clamped) = match target {
                ResetTarget::Offset(offset) => clamp(offset),
                ResetTarget::Shift(count) => {
                    let unknown = || ClientError::Refused {
                        action: format!("shifting {name}"),
                        code: ErrorCode::InvalidRequest,
                        message: Some("the group has no offset there to shift from".to_owned()),
                    };
                    clamp(committed.ok_or_else(unknown)?.0.saturating_add(count))
                }
                ResetTarget::Time(_) if first.0 < 0 => (end, Some(Clamped::End)),
                ResetTarget::Time(_) | ResetTarget::Earliest => (first, None),
                ResetTarget::Latest => (end, None),
            };
            Ok(OffsetChange { name, committed, new, clamped })
        });
        changes.collect()
    }

    /// After an error, some of the offsets may have changed.
    pub fn reset_offsets(
        &mut self,
        group: &str,
        is_share_group: bool,
        changes: &[OffsetChange],
    ) -> Result<(), ClientError> {
        let offsets: Vec<_> = changes.iter().map(|change| (&change.name, change.new)).collect();
        if is_share_group {
            self.reset_share_offsets(group, &offsets)
        } else {
            self.commit_offsets(group, &offsets)
        }
    }
}
