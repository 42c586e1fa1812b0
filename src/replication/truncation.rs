//! Finding where two logs part, by leader epoch and never by high watermark (KIP-101, KIP-279).
//!
//! One epoch has one leader, so two logs that hold the same epoch at an offset agree up to there.

use serde::{Deserialize, Serialize};

use crate::protocol::types::{LeaderEpoch, Offset};

/// Where a log ends, and the epoch of its last batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tail {
    pub end: Offset,
    pub epoch: Option<LeaderEpoch>,
}

/// The greatest epoch up to a given one that wrote to a log, and the offset after its last record.
pub type EpochEnd = Option<(LeaderEpoch, Offset)>;

/// How far the leader's log could agree with a follower's that it does not contain. `in_leader` is
/// the leader's answer for the follower's last epoch.
pub fn divergence(follower: Tail, in_leader: EpochEnd, leader_start: Offset) -> Option<Tail> {
    match in_leader {
        Some((epoch, end)) if Some(epoch) == follower.epoch && follower.end <= end => None,
        Some((epoch, end)) => Some(Tail { end, epoch: Some(epoch) }),
        // The leader knows nothing so old, and can vouch for nothing that it still serves.
        None => (follower.end > leader_start).then_some(Tail { end: leader_start, epoch: None }),
    }
}

/// Where the follower cuts before it asks again. `in_follower` is its own answer for that epoch.
pub fn truncation_point(leader: Tail, in_follower: EpochEnd) -> Offset {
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
                let tail = Tail { end: Offset(follower.len() as i64), epoch: follower.last().copied().map(LeaderEpoch) };
                let Some(parting) = divergence(tail, end_of(&leader, tail.epoch), Offset(0)) else { break };
                let to = truncation_point(parting, end_of(&follower, parting.epoch));
                prop_assert!(to < tail.end);
                follower.truncate(to.0 as usize);
            }
            prop_assert_eq!(follower, common);
        }
    }
}
