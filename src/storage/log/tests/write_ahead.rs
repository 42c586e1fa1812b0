//! Many logs behind the write-ahead logs of several shards.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use futures::future::{join, join_all};

use super::audit::unpack;
use super::model::{BatchSpec, Model};
use crate::config::{Durability, TopicConfig};
use crate::protocol::types::{LeaderEpoch, Offset, TopicId};
use crate::runtime::io::Io;
use crate::runtime::io::sim::{Disk, DiskOp, Fault, Node, Sim, seeds};
use crate::storage::log::{
    Log, LogError, LogManager, LogManagerLimits, ReadLimits, Wal, WalLimits, create_partition_dir, replay_wal,
};

const LOGS: usize = 6;
/// Files of a header and two blocks, and so little memory that logs must flush all the time.
const WAL: WalLimits = WalLimits { size_bytes: 192 << 10, max_append_bytes: 2000 };
const STORE: LogManagerLimits = LogManagerLimits { cache_bytes: 32 << 10, open_files: 64 };

pub struct Host {
    pub node: Node,
    pub io: Io,
    models: Vec<RefCell<Model>>,
    pub logs: Vec<Result<Rc<Log>, LogError>>,
    wals: Vec<Rc<Wal>>,
    limits: WalLimits,
    store: LogManagerLimits,
    segment_bytes: u64,
    _sim: Sim,
}

pub fn partition_dir(index: usize) -> PathBuf {
    format!("/t-{index}").into()
}

impl Host {
    fn new(seed: u64, shards: usize) -> Self {
        Self::with_limits(seed, shards, WAL)
    }

    pub fn with_limits(seed: u64, shards: usize, limits: WalLimits) -> Self {
        let sim = Sim::new(seed);
        let node = sim.node(Disk::default());
        let io = node.boot();
        node.run(async {
            for index in 0..LOGS {
                create_partition_dir(&io, &partition_dir(index), TopicId::from_random(1)).await.unwrap();
            }
            io.sync_dir(Path::new("/")).await.unwrap();
        });
        let models = vec![RefCell::default(); LOGS];
        let (logs, wals) = Default::default();
        let mut host =
            Self { node, io, models, logs, wals, limits, store: STORE, segment_bytes: 40_000, _sim: sim };
        host.start(shards).unwrap();
        host
    }

    /// One shard, whose frames are large enough for the write buffers to keep.
    fn with_large_frames(seed: u64) -> Self {
        let mut host =
            Self::with_limits(seed, 1, WalLimits { size_bytes: 8 << 20, max_append_bytes: 16 << 10 });
        (host.store.cache_bytes, host.segment_bytes) = (2 << 20, 1 << 20);
        host.start(1).unwrap();
        host
    }

    fn kept_frame_bytes(&self) -> usize {
        let mut by_address = BTreeMap::new();
        for index in 0..LOGS {
            let runs = &self.log(index).state.borrow().write_buffer.runs;
            let frames = runs.iter().filter_map(|run| run.frame.as_ref());
            by_address.extend(frames.map(|frame| (frame.bytes.as_ptr(), frame.bytes.len())));
        }
        by_address.values().sum()
    }

    async fn append_to_each(&self, logs: impl Iterator<Item = usize>) {
        join_all(logs.map(async |index| self.append(index, 12_000).await.unwrap())).await;
    }

    pub fn start(&mut self, shards: usize) -> Result<(), LogError> {
        self.io = self.node.boot();
        let (io, root) = (&self.io, Path::new("/"));
        let managers: Vec<_> = (0..shards).map(|_| LogManager::new(io.clone(), self.store)).collect();
        self.wals = (0..shards).map(|_| Wal::new(io.clone(), root.into(), self.limits)).collect();
        let replayed = async { replay_wal(io, root, &io.list_dir(root).await?, |_| true).await };
        let unreplayed = self.node.run(replayed).unwrap()?;
        let open = async |index: usize| {
            unreplayed.ensure_replayed(io, &partition_dir(index)).await?;
            let config = TopicConfig { segment_bytes: self.segment_bytes, ..TopicConfig::default() };
            let log = Log::open(&managers[index % shards], partition_dir(index), config).await?;
            log.attach_wal(&self.wals[index % shards]);
            Ok(log)
        };
        self.logs = self.node.run(join_all((0..LOGS).map(open))).unwrap();
        Ok(())
    }

    pub fn log(&self, index: usize) -> &Rc<Log> {
        self.logs[index].as_ref().unwrap()
    }

    pub async fn append(&self, index: usize, value_bytes: usize) -> Result<(), LogError> {
        let batch = self.models[index].borrow_mut().push(&BatchSpec::of([1], value_bytes), self.io.wall_ms());
        let appended = self.log(index).append(&[batch], LeaderEpoch(0)).await.remove(0)?;
        self.models[index].borrow_mut().min_end = appended.base_offset.0 + 1;
        Ok(())
    }

    /// Writes to every log at once. The first soon stops, and now and then a batch is too large to buffer.
    async fn write(&self, rounds: usize) {
        let writer = async |index: usize| {
            for _ in 0..if index == 0 { 1 } else { rounds } {
                let value_bytes = if self.io.random().is_multiple_of(16) { 5000 } else { 600 };
                self.append(index, value_bytes).await.unwrap();
            }
        };
        join_all((0..LOGS).map(writer)).await;
    }

    /// Checks that the log has all that it acknowledged, and nothing that was not sent.
    pub fn audit(&self, index: usize) {
        let (log, mut model, mut found) = (self.log(index), self.models[index].borrow_mut(), Vec::new());
        while (found.len() as i64) < log.end_offset().0 {
            let read =
                self.node.run(log.read(Offset(found.len() as i64), ReadLimits::STEP)).unwrap().unwrap();
            found.extend(unpack(&read).into_iter().flat_map(|(_, records)| records));
        }
        model.accept_bounds(0, log.end_offset().0).and_then(|()| model.accept_records(&found)).unwrap();
    }

    pub fn wal_files(&self) -> Vec<PathBuf> {
        let names = self.node.disk().list(Path::new("/")).unwrap().into_iter().map(|entry| entry.name);
        names.filter(|name| name.ends_with(".wal")).map(|name| Path::new("/").join(name)).collect()
    }

    fn next_step(&self) -> usize {
        self.node.disk().steps().len()
    }

    fn count_writes(&self, extension: &str) -> usize {
        let disk = self.node.disk();
        let writes =
            disk.steps().iter().filter(|step| matches!(step.op, DiskOp::Write | DiskOp::DurableWrite));
        writes.filter(|step| step.path.extension().is_some_and(|it| it == extension)).count()
    }
}

#[test]
fn acknowledged_appends_survive_power_cuts_whatever_the_next_number_of_shards() {
    for seed in seeds(40) {
        let mut host = Host::new(seed, 2);
        for shards in [3, 1, 2] {
            let halt = host.next_step() + host.io.random() as usize % 400;
            host.node.disk().schedule_fault(halt, Fault::Halt);
            assert!(host.node.run(host.write(1000)).is_none());
            host.node.cut_power();
            host.start(shards).unwrap();
            (0..LOGS).for_each(|index| host.audit(index));
            assert!(host.wal_files().is_empty());
        }
    }
}

#[test]
fn busy_logs_flush_without_reading_their_last_blocks_back() {
    let mut host = Host::with_limits(0, 1, WalLimits { size_bytes: 8 << 20, ..WAL });
    (host.store.cache_bytes, host.segment_bytes) = (256 << 10, 1 << 20);
    host.start(1).unwrap();
    let rounds = async {
        for _ in 0..500 {
            join_all((0..LOGS).map(async |index| host.append(index, 700).await.unwrap())).await;
        }
    };
    let first = host.next_step();
    host.node.run(rounds).unwrap();
    let reads = host.node.disk().steps()[first..].iter().filter(|step| step.op == DiskOp::Read).count();
    assert!(host.count_writes("log") > 50);
    assert_eq!(reads, 0);
    (0..LOGS).for_each(|index| host.audit(index));
}

#[test]
fn appends_share_their_writes_and_a_silent_log_holds_no_file_for_long() {
    let host = Host::new(0, 1);
    host.node.run(host.write(200)).unwrap();
    let (appends, frames) = (200 * (LOGS - 1), host.count_writes("wal"));
    assert!((200..appends * 3 / 4).contains(&frames), "{frames} frames");
    assert!(host.count_writes("log") < appends / 3, "{} writes to segments", host.count_writes("log"));
    assert!(host.wal_files().len() < 16);
    assert!(host.node.disk().contents(&partition_dir(0).join("00000000000000000000.log")).unwrap()[16] == 2);

    host.node.run(join_all((0..LOGS).map(async |index| host.log(index).close().await.unwrap())));
    host.node.run(host.wals[0].remove_unused_files());
    assert!(host.wal_files().is_empty());
}

#[test]
fn batches_stay_in_their_frame_until_a_reader_needs_them() {
    let host = Host::with_large_frames(0);
    // The first two preallocate, each at its own pace.
    (0..3).for_each(|_| host.node.run(host.append_to_each(0..LOGS)).unwrap());
    let address = |index: usize| {
        host.log(index).state.borrow().write_buffer.runs.back().unwrap().run.buffer.as_ptr_range()
    };
    let mut in_frame: Vec<_> = (0..LOGS).map(address).collect();
    in_frame.sort_by_key(|range| range.start);
    let gaps = in_frame.windows(2).map(|pair| pair[1].start.addr() - pair[0].end.addr());
    assert!(gaps.eq([38 + "t-0".len(); LOGS - 1]), "only an entry's head lies between them: {in_frame:?}");

    let read = || host.node.run(host.log(0).read(Offset(2), ReadLimits::STEP)).unwrap().unwrap();
    let (first, second) = (read(), read());
    assert!(!in_frame.contains(&first.chunks[0].as_ptr_range()));
    assert_eq!(first.chunks[0].as_ptr(), second.chunks[0].as_ptr());
    (0..LOGS).for_each(|index| host.audit(index));
}

#[test]
fn frames_that_logs_keep_stay_within_memory_and_survive_power_cuts() {
    for seed in seeds(8) {
        let mut host = Host::with_large_frames(seed);
        let halt = host.next_step() + 100 + host.io.random() as usize % 200;
        host.node.disk().schedule_fault(halt, Fault::Halt);
        let write = async {
            for round in 0.. {
                // The first log is slow, and would keep a frame for each of its batches.
                host.append_to_each(usize::from(round % 4 > 0)..LOGS).await;
                assert!(
                    host.kept_frame_bytes() <= (2 << 20) / 16 * 9 / 4,
                    "over a quarter of the tail cache"
                );
            }
        };
        assert!(host.node.run(write).is_none());
        assert!(host.count_writes("log") < host.log(1).end_offset().0 as usize * LOGS / 2);
        host.node.cut_power();
        host.start(1).unwrap();
        (0..LOGS).for_each(|index| host.audit(index));
    }
}

#[test]
fn readers_and_the_scrub_see_batches_that_are_being_flushed() {
    for seed in seeds(8) {
        let host = Host::new(seed, 1);
        let (log, mut next) = (host.log(1), Offset(0));
        let reader = async {
            while next.0 < 60 {
                let read = log.read(next, ReadLimits { max_bytes: 2000, ..ReadLimits::STEP }).await.unwrap();
                let offsets = unpack(&read).into_iter().map(|(header, _)| header.base_offset.0);
                assert!(offsets.eq(next.0..read.next.0));
                next = read.next;
                log.scrub(u64::MAX).await.unwrap();
                host.io.sleep(Duration::from_micros(host.io.random() as u64 % 2000)).await;
            }
        };
        host.node.run(join(host.write(60), reader)).unwrap();
        host.audit(1);
    }
}

#[test]
fn a_log_that_goes_offline_gets_its_buffered_batches_back_at_the_next_start() {
    let mut host = Host::new(0, 1);
    host.node.run(host.append(0, 100)).unwrap().unwrap();
    let step = host.next_step();
    host.node.disk().schedule_fault(step, Fault::Eio);
    assert!(host.node.run(host.append(0, 5000)).unwrap().is_err() && host.log(0).health().is_err());
    for _ in 0..100 {
        host.node.run(host.append(1, 100)).unwrap().unwrap();
    }
    host.node.run(host.log(1).close()).unwrap().unwrap();
    host.node.run(host.wals[0].remove_unused_files());
    assert_eq!(host.wal_files().len(), 2, "its file, and the one whose header refers to it");
    host.node.cut_power();
    host.start(1).unwrap();
    (0..2).for_each(|index| host.audit(index));
}

#[test]
fn entries_are_kept_for_a_missing_directory_and_leave_the_other_logs_alone() {
    let mut host = Host::new(0, 1);
    host.node.run(join(host.append(0, 100), host.append(1, 100))).unwrap().0.unwrap();
    host.node.run(host.io.rename(&partition_dir(0), Path::new("/away"))).unwrap().unwrap();
    host.start(1).unwrap();
    assert!(matches!(host.logs[0], Err(LogError::NoCheckpoint(_))));
    host.audit(1);

    host.node.run(host.log(1).truncate(Offset(0))).unwrap().unwrap();
    host.node.run(host.io.rename(Path::new("/away"), &partition_dir(0))).unwrap().unwrap();
    host.start(2).unwrap();
    host.audit(0);
    assert_eq!((host.log(1).end_offset(), host.wal_files()), (Offset(0), vec![]));
}

#[test]
fn entries_are_kept_for_a_missing_segment() {
    let (mut host, segment) = (Host::new(0, 1), partition_dir(0).join("00000000000000000001.log"));
    for value_bytes in [39_500, 600] {
        host.node.run(host.append(0, value_bytes)).unwrap().unwrap();
    }
    host.node.run(host.io.rename(&segment, Path::new("/away"))).unwrap().unwrap();
    host.start(1).unwrap();
    assert!(matches!(&host.logs[0], Err(LogError::Damaged { path, .. }) if *path == segment));
    host.node.run(host.io.rename(Path::new("/away"), &segment)).unwrap().unwrap();
    host.start(1).unwrap();
    host.audit(0);
}

#[test]
fn a_file_that_has_failed_a_write_is_not_written_again() {
    let host = Host::new(0, 1);
    host.node.run(async {
        host.append(0, 100).await.unwrap();
        host.log(0).flush_and_sync_active_segment().await.unwrap();
    });
    let (failed, step) = (host.wal_files().remove(0), host.next_step());
    host.node.disk().schedule_fault(step, Fault::Eio);
    assert!(host.node.run(host.append(0, 100)).unwrap().is_err());
    assert_eq!(host.node.disk().steps()[step].path, failed);
    host.node.run(host.io.sleep(Duration::from_secs(1)));
    for _ in 0..50 {
        host.node.run(host.append(1, 100)).unwrap().unwrap();
    }
    assert!(host.node.disk().steps()[step + 1..].iter().all(|later| later.path != failed));
}

#[test]
fn a_new_directory_of_the_same_name_gets_none_of_the_old_ones_entries() {
    let mut host = Host::new(0, 1);
    host.node.run(async {
        host.append(0, 100).await.unwrap();
        host.log(0).abandon().await;
        host.io.remove(&partition_dir(0)).await.unwrap();
        create_partition_dir(&host.io, &partition_dir(0), TopicId::from_random(1)).await.unwrap();
    });
    assert_eq!(host.wal_files().len(), 1);
    host.start(1).unwrap();
    assert_eq!(host.log(0).end_offset(), Offset(0));
}

#[test]
fn a_durable_append_makes_the_volatile_ones_before_it_durable() {
    for seed in seeds(8) {
        let mut host = Host::new(seed, 1);
        for durability in [Durability::Write, Durability::Fsync] {
            host.log(0).set_config(TopicConfig { durability, ..host.log(0).config() });
            host.node.run(host.append(0, 100)).unwrap().unwrap();
        }
        host.node.cut_power();
        host.start(1).unwrap();
        host.audit(0);
    }
}

#[test]
fn a_file_of_a_newer_version_is_refused_untouched() {
    let (mut host, newer) = (Host::new(0, 1), Path::new("/0123456789abcdef.v2.wal"));
    host.node.run(host.append(0, 100)).unwrap().unwrap();
    host.node.disk().put(newer, vec![1]);
    assert!(matches!(host.start(1), Err(LogError::NewerFormat { version: 2, .. })));
    assert_eq!(host.wal_files().len(), 2);
}
