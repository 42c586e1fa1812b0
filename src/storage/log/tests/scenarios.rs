//! Short stories that between them take the log through each kind of I/O that it does.

use std::ops::Range;

use super::model::Draft;
use super::rig::Action::{self, *};
use super::rig::{ROOMY_MAP_BYTES, Rig, Way};
use crate::runtime::io::sim::{Fault, Step};

pub const COMPACT: Action = Compact { map_bytes: ROOMY_MAP_BYTES };

/// Batches of two records, over seven keys. Four fill a segment.
pub fn batches(count: u8) -> Action {
    Append((0..count).map(|each| Draft::of([each % 7, (each + 3) % 7], 200)).collect())
}

/// Three producers whose transactions overlap and cross segments. It takes 13 offsets, and leaves none open.
pub fn transactions() -> Action {
    let data = |producer, key| Draft::of([key], 600).by(producer);
    Append(vec![
        data(0, 1),
        data(1, 2),
        data(2, 1),
        Draft::end(2, true),
        data(0, 3),
        data(2, 1),
        Draft::end(1, false),
        data(1, 3),
        Draft::end(2, false),
        Draft::end(0, true),
        data(0, 2),
        Draft::end(0, false),
        Draft::end(1, true),
    ])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scenario {
    Appends,
    LargeAppends,
    /// More than may be unsynced at once. Too slow to be among [`Self::ALL`].
    HugeAppends,
    Rolls,
    Flushes,
    Idling,
    Closing,
    Truncation,
    TruncationInTheActiveSegment,
    TruncationAtTheStart,
    TruncationOfDeferredBatches,
    Retention,
    Deletion,
    Compaction,
    Merging,
    Transactions,
    CompactionOfMarkers,
}

impl Scenario {
    pub const ALL: [Self; 16] = [
        Self::Appends,
        Self::LargeAppends,
        Self::Rolls,
        Self::Flushes,
        Self::Idling,
        Self::Closing,
        Self::Truncation,
        Self::TruncationInTheActiveSegment,
        Self::TruncationAtTheStart,
        Self::TruncationOfDeferredBatches,
        Self::Retention,
        Self::Deletion,
        Self::Compaction,
        Self::Merging,
        Self::Transactions,
        Self::CompactionOfMarkers,
    ];

    /// What happens before the faults begin, and what happens among them.
    fn script(self) -> (Vec<Action>, Vec<Action>) {
        let large = |bytes| Append(vec![Draft::of([1, 2], bytes)]);
        let tombstone = Append(vec![Draft::tombstone(1)]);
        match self {
            Self::Appends => (vec![], vec![batches(1), batches(2), NewEpoch, batches(1)]),
            Self::LargeAppends => (vec![batches(1)], vec![large(5000), large(40_000), batches(1)]),
            Self::HugeAppends => (vec![], vec![large(1_500_000), large(4_500_000), batches(1)]),
            Self::Rolls => (vec![batches(3)], vec![batches(7)]),
            Self::Flushes => (vec![batches(1)], vec![Mark, NewEpoch, batches(4), Flush, batches(1), Flush]),
            Self::Idling => (vec![batches(4)], vec![Flush]),
            Self::Closing => (vec![batches(2), Flush, batches(3)], vec![Close, Open, batches(1)]),
            Self::Truncation => (
                vec![batches(6), Flush, NewEpoch, batches(5), Flush, batches(2)],
                vec![Truncate(5), NewEpoch, batches(1), batches(2)],
            ),
            Self::TruncationInTheActiveSegment => {
                (vec![batches(1), Flush, batches(3), Mark], vec![Truncate(2), batches(1)])
            }
            Self::TruncationAtTheStart => (vec![batches(6), DeleteRecords(3)], vec![Truncate(3), batches(1)]),
            Self::TruncationOfDeferredBatches => {
                (vec![batches(1), batches(2)], vec![Truncate(2), batches(1)])
            }
            Self::Retention => (
                vec![batches(9), Sleep { ms: 90_000 }, batches(4)],
                vec![Sleep { ms: 20_000 }, Retain, Sleep { ms: 200_000 }, Retain, batches(1)],
            ),
            Self::Deletion => {
                (vec![batches(9), Flush, batches(2)], vec![DeleteRecords(3), DeleteRecords(21), batches(1)])
            }
            Self::Compaction => (
                vec![batches(6), tombstone, Append(vec![Draft::of([8, 9], 900)]), batches(1)],
                vec![COMPACT, Sleep { ms: 60_000 }, COMPACT],
            ),
            Self::Transactions => (
                vec![transactions()],
                vec![Flush, Truncate(8), Append(vec![Draft::end(0, false), Draft::end(2, true)]), Flush],
            ),
            Self::CompactionOfMarkers => {
                (vec![transactions(), Flush, transactions(), COMPACT, Sleep { ms: 60_000 }], vec![COMPACT])
            }
            Self::Merging => (vec![batches(13), Flush], vec![COMPACT]),
        }
    }

    pub fn prepare(self, seed: u64, way: Way) -> (Rig, Vec<Action>) {
        let (mut rig, (before, during)) = (Rig::by(seed, way), self.script());
        rig.must(&before);
        if matches!(self, Self::LargeAppends | Self::HugeAppends | Self::Merging) {
            rig.configure(|config| (config.segment_bytes, config.max_message_bytes) = (13 << 20, 10 << 20));
        }
        (rig, during)
    }

    /// The steps that it takes when nothing fails, by number.
    pub fn steps(self, seed: u64, way: Way) -> Vec<(usize, Step)> {
        let (mut rig, actions) = self.prepare(seed, way);
        let first = rig.next_step();
        rig.must(&actions);
        rig.steps_in(first..rig.next_step())
    }
}

impl Rig {
    pub fn steps_in(&self, range: Range<usize>) -> Vec<(usize, Step)> {
        range.map(|number| (number, self.node.disk().steps()[number].clone())).collect()
    }

    pub fn plan(&self, step: usize, fault: Fault) {
        self.node.disk().plan(step, fault);
    }
}
