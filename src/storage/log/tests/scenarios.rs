//! Short scripts that together take the log through each kind of I/O that it does.

use std::ops::Range;

use super::model::BatchSpec;
use super::rig::Action::{self, *};
use super::rig::{LARGE_MAP_BYTES, Rig, WriteMode};
use crate::config::Durability;
use crate::runtime::io::sim::{DiskStep, Fault};

pub const COMPACT: Action = Compact { map_bytes: LARGE_MAP_BYTES };

/// Batches of two records, over seven keys. Four fill a segment.
pub fn batches(count: u8) -> Action {
    Append((0..count).map(|each| BatchSpec::of([each % 7, (each + 3) % 7], 200)).collect())
}

pub const REUSED_SEGMENT_BYTES: u64 = 9000;

/// Batches of one size, so that new ones start exactly where stale ones do. Six fill a segment of
/// [`REUSED_SEGMENT_BYTES`], and one alone fits the write-ahead log.
pub fn even_batches(count: u8) -> Action {
    Append((0..count).map(|_| BatchSpec::of([1], 1392)).collect())
}

/// Leaves one expired segment, and an active one that the next batch fills.
pub fn expired_segment() -> Vec<Action> {
    vec![even_batches(6), Sleep { ms: 110_000 }, even_batches(5)]
}

/// Three producers whose transactions overlap and cross segments. It takes 13 offsets, and leaves none open.
pub fn transactions() -> Action {
    let data = |producer, key| BatchSpec::of([key], 600).by(producer);
    Append(vec![
        data(0, 1),
        data(1, 2),
        data(2, 1),
        BatchSpec::end(2, true),
        data(0, 3),
        data(2, 1),
        BatchSpec::end(1, false),
        data(1, 3),
        BatchSpec::end(2, false),
        BatchSpec::end(0, true),
        data(0, 2),
        BatchSpec::end(0, false),
        BatchSpec::end(1, true),
    ])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scenario {
    Appends,
    LargeAppends,
    /// More than may be unsynced at once. Too slow to be among [`Self::ALL`].
    HugeAppends,
    /// Synced appends follow unsynced ones, both in the segment and in the write-ahead log.
    RaisedDurability,
    Rolls,
    Checkpoints,
    Idling,
    Closing,
    Truncation,
    TruncationInTheActiveSegment,
    TruncationAtTheStart,
    TruncationOfBufferedBatches,
    Retention,
    Deletion,
    Compaction,
    Merging,
    Transactions,
    CompactionOfMarkers,
    Reuse,
    EndOfReuse,
}

impl Scenario {
    pub const ALL: [Self; 19] = [
        Self::Appends,
        Self::LargeAppends,
        Self::RaisedDurability,
        Self::Rolls,
        Self::Checkpoints,
        Self::Idling,
        Self::Closing,
        Self::Truncation,
        Self::TruncationInTheActiveSegment,
        Self::TruncationAtTheStart,
        Self::TruncationOfBufferedBatches,
        Self::Retention,
        Self::Deletion,
        Self::Compaction,
        Self::Merging,
        Self::Transactions,
        Self::CompactionOfMarkers,
        Self::Reuse,
        Self::EndOfReuse,
    ];

    /// The actions before the faults begin, and the actions during which they are injected.
    fn script(self) -> (Vec<Action>, Vec<Action>) {
        let large = |bytes| Append(vec![BatchSpec::of([1, 2], bytes)]);
        let tombstone = Append(vec![BatchSpec::tombstone(1)]);
        match self {
            Self::Appends => (vec![], vec![batches(1), batches(2), NewEpoch, batches(1)]),
            Self::LargeAppends => (vec![batches(1)], vec![large(5000), large(40_000), batches(1)]),
            Self::HugeAppends => (vec![], vec![large(1_500_000), large(4_500_000), batches(1)]),
            Self::RaisedDurability => {
                let [write, fsync] = [Durability::Write, Durability::Fsync].map(SetDurability);
                let pairs = [(200, 200), (5000, 200), (200, 5000), (5000, 5000)];
                let round = |(unsynced, synced)| {
                    [
                        write.clone(),
                        large(unsynced),
                        large(unsynced),
                        fsync.clone(),
                        large(synced),
                        batches(1),
                    ]
                };
                (vec![batches(1)], pairs.into_iter().flat_map(round).collect())
            }
            Self::Rolls => (vec![batches(3)], vec![batches(7)]),
            Self::Checkpoints => (
                vec![batches(1)],
                vec![
                    CheckpointDurableEnd,
                    NewEpoch,
                    batches(4),
                    CheckpointRecoveryPoint,
                    batches(1),
                    CheckpointRecoveryPoint,
                ],
            ),
            Self::Idling => (vec![batches(4)], vec![CheckpointRecoveryPoint]),
            Self::Closing => {
                (vec![batches(2), CheckpointRecoveryPoint, batches(3)], vec![Close, Open, batches(1)])
            }
            Self::Truncation => (
                vec![
                    batches(6),
                    CheckpointRecoveryPoint,
                    NewEpoch,
                    batches(5),
                    CheckpointRecoveryPoint,
                    batches(2),
                ],
                vec![Truncate(5), NewEpoch, batches(1), batches(2)],
            ),
            Self::TruncationInTheActiveSegment => (
                vec![batches(1), CheckpointRecoveryPoint, batches(3), CheckpointDurableEnd],
                vec![Truncate(2), batches(1)],
            ),
            Self::TruncationAtTheStart => (vec![batches(6), DeleteRecords(3)], vec![Truncate(3), batches(1)]),
            Self::TruncationOfBufferedBatches => {
                (vec![batches(1), batches(2)], vec![Truncate(2), batches(1)])
            }
            Self::Retention => (
                vec![batches(9), Sleep { ms: 90_000 }, batches(4)],
                vec![
                    Sleep { ms: 20_000 },
                    EnforceRetention,
                    Sleep { ms: 200_000 },
                    EnforceRetention,
                    batches(1),
                ],
            ),
            Self::Deletion => (
                vec![batches(9), CheckpointRecoveryPoint, batches(2)],
                vec![DeleteRecords(3), DeleteRecords(21), batches(1)],
            ),
            Self::Compaction => (
                vec![batches(6), tombstone, Append(vec![BatchSpec::of([8, 9], 900)]), batches(1)],
                vec![COMPACT, Sleep { ms: 60_000 }, COMPACT],
            ),
            Self::Transactions => (
                vec![transactions()],
                vec![
                    CheckpointRecoveryPoint,
                    Truncate(8),
                    Append(vec![BatchSpec::end(0, false), BatchSpec::end(2, true)]),
                    CheckpointRecoveryPoint,
                ],
            ),
            Self::CompactionOfMarkers => (
                vec![transactions(), CheckpointRecoveryPoint, transactions(), COMPACT, Sleep { ms: 60_000 }],
                vec![COMPACT],
            ),
            Self::Reuse => (
                expired_segment(),
                vec![EnforceRetention, even_batches(2), even_batches(3), even_batches(1), even_batches(2)],
            ),
            Self::EndOfReuse => (
                [expired_segment(), vec![EnforceRetention, even_batches(4)]].concat(),
                vec![Truncate(13), even_batches(2)],
            ),
            Self::Merging => (vec![batches(13), CheckpointRecoveryPoint], vec![COMPACT]),
        }
    }

    pub fn prepare(self, seed: u64, mode: WriteMode) -> (Rig, Vec<Action>) {
        let (mut rig, (before, during)) = (Rig::with_mode(seed, mode), self.script());
        if matches!(self, Self::Reuse | Self::EndOfReuse) {
            rig.configure(|config| config.segment_bytes = REUSED_SEGMENT_BYTES);
        }
        rig.must(&before);
        if matches!(self, Self::LargeAppends | Self::HugeAppends | Self::RaisedDurability | Self::Merging) {
            rig.configure(|config| (config.segment_bytes, config.max_message_bytes) = (13 << 20, 10 << 20));
        }
        (rig, during)
    }

    /// The steps that it takes when nothing fails, by number.
    pub fn steps(self, seed: u64, mode: WriteMode) -> Vec<(usize, DiskStep)> {
        let (mut rig, actions) = self.prepare(seed, mode);
        let first = rig.next_step();
        rig.must(&actions);
        rig.steps_in(first..rig.next_step())
    }
}

impl Rig {
    pub fn steps_in(&self, range: Range<usize>) -> Vec<(usize, DiskStep)> {
        range.map(|number| (number, self.node.disk().steps()[number].clone())).collect()
    }

    pub fn plan(&self, step: usize, fault: Fault) {
        self.node.disk().schedule_fault(step, fault);
    }
}
