//! Finds where a follower's log diverges from the leader's, by leader epoch and never by high watermark
//! (KIP-101, KIP-279).
//!
//! Each epoch has one leader, so two logs that hold the same epoch at an offset agree up to that offset.

use serde::{Deserialize, Serialize};

use crate::protocol::types::{LeaderEpoch, Offset};

/// Where a log ends, and the epoch of its last batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogTail {
    pub end: Offset,
    pub epoch: Option<LeaderEpoch>,
}

/// The greatest epoch up to a given one that wrote to a log, and the offset after its last record.
pub type EpochEnd = Option<(LeaderEpoch, Offset)>;

/// `None` if the follower's log is a prefix of the leader's. Otherwise the last point up to which the two
/// could agree. `in_leader` is where the follower's last epoch ends in the leader's log.
pub fn divergence(follower: LogTail, in_leader: EpochEnd, leader_start: Offset) -> Option<LogTail> {
    match in_leader {
        Some((epoch, end)) if Some(epoch) == follower.epoch && follower.end <= end => None,
        Some((epoch, end)) => Some(LogTail { end, epoch: Some(epoch) }),
        // The leader has no epoch that old, so no follower record from the leader's log start on can be
        // trusted.
        None => (follower.end > leader_start).then_some(LogTail { end: leader_start, epoch: None }),
    }
}

/// The offset to which the follower truncates before it fetches again. `in_follower` is where the epoch in
/// `leader` ends in the follower's log.
pub fn truncation_point(leader: LogTail, in_follower: EpochEnd) -> Offset {
    match (leader.epoch, in_follower) {
        (None, _) => leader.end,
        (Some(_), Some((_, own_end))) => leader.end.min(own_end),
        (Some(_), None) => Offset(0),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A log is the epoch of each of its records.
    fn end_of(log: &[i32], epoch: Option<LeaderEpoch>) -> EpochEnd {
        let count = log.partition_point(|&each| Some(LeaderEpoch(each)) <= epoch);
        Some((LeaderEpoch(*log[..count].last()?), Offset(count as i64)))
    }

    proptest! {
        #[test]
        fn a_follower_ends_up_with_exactly_the_common_prefix(
            common in prop::collection::vec(0..4_i32, 0..8),
            extra in 0..3_usize,
            tails in prop::collection::vec((4..12_i32, any::<bool>()), 0..10),
            follower_has_extra: bool,
        ) {
            let mut common = common;
            common.sort_unstable();
            // One of them may hold more of the last common epoch; later epochs wrote to one log only.
            let log = |is_follower: bool| {
                let more = common.last().into_iter().cycle().take(extra * usize::from(is_follower == follower_has_extra));
                let own = tails.iter().filter(|(epoch, _)| (epoch % 2 == 0) == is_follower).map(|(epoch, _)| epoch);
                let mut log: Vec<i32> = common.iter().chain(more).chain(own).copied().collect();
                log.sort_unstable();
                log
            };
            let (leader, mut follower) = (log(false), log(true));
            loop {
                let tail = LogTail { end: Offset(follower.len() as i64), epoch: follower.last().copied().map(LeaderEpoch) };
                let Some(diverging) = divergence(tail, end_of(&leader, tail.epoch), Offset(0)) else { break };
                let to = truncation_point(diverging, end_of(&follower, diverging.epoch));
                prop_assert!(to < tail.end);
                follower.truncate(to.0 as usize);
            }
            prop_assert_eq!(follower, common);
        }
    }
}
