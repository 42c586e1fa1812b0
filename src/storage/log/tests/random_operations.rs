//! Random operations, restarts and power cuts, with caches and file pools too small to hide anything.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::CheckResult;
use super::model::{BatchSpec, TxnPart};
use super::rig::{Action, LARGE_MAP_BYTES, Rig, Stop, WriteMode, path};
use crate::protocol::record::Codec;
use crate::runtime::io::sim::Fault;
use crate::storage::log::LogManagerLimits;
use crate::storage::log::file_names::FileKind;

#[derive(Clone, Debug)]
enum Operation {
    Plain(Action),
    Truncate(Index),
    DeleteRecords(Index),
}

#[derive(Clone, Debug)]
enum Event {
    Do(Operation),
    Probe {
        place: Index,
        max_bytes: usize,
    },
    Restart,
    /// While the log is closed, a derived file goes missing or has a bit flipped.
    Corrupt {
        file: Index,
        bit: Option<Index>,
    },
    FullDisk {
        during: Vec<Operation>,
        restarts: bool,
    },
    Crash {
        during: Operation,
        after_steps: usize,
        loses_power: bool,
    },
}

fn specs() -> impl Strategy<Value = Vec<BatchSpec>> {
    let records = prop::collection::vec((0..12u8, prop::option::weighted(0.85, 0..400usize)), 1..4);
    let codec = prop_oneof![12 => Just(Codec::None), 1 => select(&Codec::ALL[..])];
    let part = prop_oneof![
        Just(None),
        (0..3u8).prop_map(|producer| Some(TxnPart::Data { producer })),
        (0..3u8, any::<bool>()).prop_map(|(producer, is_commit)| Some(TxnPart::End { producer, is_commit })),
    ];
    let spec = (records, codec, any::<bool>(), part);
    let spec = spec.prop_map(|(records, codec, is_idempotent, part)| BatchSpec {
        records,
        codec,
        is_idempotent,
        part,
    });
    prop::collection::vec(spec, 1..8)
}

fn operations() -> impl Strategy<Value = Operation> {
    let compact = select(&[0, 100, LARGE_MAP_BYTES][..]).prop_map(|map_bytes| Action::Compact { map_bytes });
    let maintenance = vec![
        Action::NewEpoch,
        Action::CheckpointDurableEnd,
        Action::CheckpointRecoveryPoint,
        Action::EnforceRetention,
    ];
    prop_oneof![
        8 => specs().prop_map(Action::Append).prop_map(Operation::Plain),
        5 => select(maintenance).prop_map(Operation::Plain),
        2 => compact.prop_map(Operation::Plain),
        2 => any::<Index>().prop_map(Operation::Truncate),
        1 => any::<Index>().prop_map(Operation::DeleteRecords),
    ]
}

fn events() -> impl Strategy<Value = Event> {
    prop_oneof![
        10 => operations().prop_map(Event::Do),
        4 => (any::<Index>(), 0..3000usize).prop_map(|(place, max_bytes)| Event::Probe { place, max_bytes }),
        1 => Just(Event::Restart),
        2 => (any::<Index>(), any::<Option<Index>>()).prop_map(|(file, bit)| Event::Corrupt { file, bit }),
        1 => (prop::collection::vec(operations(), 1..5), any::<bool>())
            .prop_map(|(during, restarts)| Event::FullDisk { during, restarts }),
        2 => (operations(), 0..30usize, any::<bool>())
            .prop_map(|(during, after_steps, loses_power)| Event::Crash { during, after_steps, loses_power }),
    ]
}

fn offset_at(rig: &Rig, place: Index) -> i64 {
    rig.model.min_start + place.index((rig.model.min_end - rig.model.min_start) as usize + 1) as i64
}

fn perform(rig: &mut Rig, operation: &Operation) -> Result<(), Stop> {
    rig.act(&match *operation {
        Operation::Plain(Action::Compact { .. }) if !rig.config.compact => return Ok(()),
        Operation::Plain(ref action) => action.clone(),
        Operation::Truncate(place) => Action::Truncate(offset_at(rig, place)),
        Operation::DeleteRecords(place) => Action::DeleteRecords(offset_at(rig, place)),
    })
}

fn apply_event(rig: &mut Rig, event: &Event) -> CheckResult {
    match *event {
        Event::Do(ref operation) => {
            perform(rig, operation).map_err(|stop| format!("{stop:?}"))?;
            if matches!(operation, Operation::Plain(Action::Compact { .. })) { rig.audit() } else { Ok(()) }
        }
        Event::Probe { place, max_bytes } => {
            rig.probe(offset_at(rig, place), max_bytes).and_then(|()| rig.retry())
        }
        Event::Restart => {
            // No audit, so that what follows meets segments that are still unread.
            rig.play(&[Action::Close, Action::Open]).map_err(|stop| format!("{stop:?}"))
        }
        Event::Corrupt { file, bit } => {
            rig.act(&Action::Close).map_err(|stop| format!("{stop:?}"))?;
            let is_derived =
                |name: &String| FileKind::parse(name).is_some_and(|(kind, _)| kind != FileKind::Log);
            let derived: Vec<_> =
                rig.file_names().into_iter().filter(is_derived).map(|it| path(&it)).collect();
            if !derived.is_empty() {
                let (mut disk, path) = (rig.node.disk(), file.get(&derived));
                match (bit, disk.contents(path).unwrap().len()) {
                    (Some(bit), len @ 1..) => disk.flip_bit(path, bit.index(8 * len)),
                    _ => disk.delete(path),
                }
            }
            rig.act(&Action::Open).map_err(|stop| format!("{stop:?}"))
        }
        Event::FullDisk { ref during, restarts } => {
            rig.node.disk().set_capacity(Some(0));
            for operation in during {
                let outcome = perform(rig, operation);
                let is_refused = matches!(&outcome, Err(Stop::Failed(error)) if error.is_out_of_space());
                ensure!(outcome.is_ok() || is_refused && rig.is_online(), "{outcome:?}");
                rig.audit()?;
            }
            if restarts {
                rig.reopen()?;
            }
            rig.node.disk().set_capacity(None);
            Ok(())
        }
        Event::Crash { ref during, after_steps, loses_power } => {
            rig.plan(rig.next_step() + after_steps, Fault::Halt);
            let outcome = perform(rig, during);
            ensure!(!matches!(outcome, Err(Stop::Failed(_))), "{outcome:?}");
            rig.node.disk().clear_faults();
            if loses_power {
                rig.cut_power();
            }
            rig.reopen()?;
            // Until the log next writes, a power cut may still undo what the kill interrupted.
            if loses_power { Ok(()) } else { rig.write_more() }
        }
    }
}

proptest! {
    #[test]
    fn the_log_matches_its_model_through_random_operations_and_crashes(
        seed: u64,
        mode in select(&WriteMode::ALL[..]),
        compact: bool,
        cache_bytes in select(&[0, 20_000, 1 << 20][..]),
        open_files in select(&[2, 4, 64][..]),
        segment_bytes in select(&[2000, 10_000u64][..]),
        events in prop::collection::vec(events(), 1..50),
    ) {
        let mut rig = Rig::with_mode(seed, mode);
        rig.configure(|config| (config.compact, config.segment_bytes) = (compact, segment_bytes));
        rig.limits = LogManagerLimits { cache_bytes, open_files };
        rig.must(&[Action::Open]);
        for (number, event) in events.iter().enumerate() {
            prop_assert_eq!(apply_event(&mut rig, event), Ok(()), "at event {}", number);
        }
        prop_assert_eq!(rig.audit(), Ok(()));
    }
}
