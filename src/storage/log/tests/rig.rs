//! One log on one simulated node, with the model that follows it.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::model::{BatchSpec, Model};
use crate::config::{Durability, TopicConfig};
use crate::protocol::types::{LeaderEpoch, Offset, TopicId};
use crate::runtime::io::Io;
use crate::runtime::io::sim::{Disk, Node, Sim};
use crate::storage::log::file_names::FileKind;
use crate::storage::log::{
    CompactionLimits, Log, LogError, LogManager, LogManagerLimits, RetentionHold, ReuseLimits, Wal,
    WalLimits, create_partition_dir, replay_wal,
};

pub const DIR: &str = "/t-0";
pub const MAX_INFLATED_BYTES: usize = 16 << 20;
pub const LARGE_MAP_BYTES: usize = 1 << 20;
/// Files of a header and two blocks, and appends of up to three of the scenarios' batches.
pub const SMALL_WAL: WalLimits = WalLimits { size_bytes: 192 << 10, max_append_bytes: 1500 };

pub const REUSE: ReuseLimits =
    ReuseLimits { size_bytes: 1 << 30, lifetime: Duration::from_secs(600), min_file_bytes: 0 };

/// How appends get to the disk.
#[derive(Clone, Copy, Debug)]
pub struct WriteMode {
    pub durability: Durability,
    pub writes_ahead: bool,
}

impl WriteMode {
    pub const FSYNC: Self = Self { durability: Durability::Fsync, writes_ahead: false };
    pub const WRITE: Self = Self { durability: Durability::Write, writes_ahead: false };
    pub const FSYNC_AHEAD: Self = Self { writes_ahead: true, ..Self::FSYNC };
    pub const WRITE_AHEAD: Self = Self { writes_ahead: true, ..Self::WRITE };
    pub const ALL: [Self; 4] = [Self::FSYNC, Self::WRITE, Self::FSYNC_AHEAD, Self::WRITE_AHEAD];
}

#[derive(Clone, Debug)]
pub enum Action {
    Append(Vec<BatchSpec>),
    NewEpoch,
    SetDurability(Durability),
    Sleep {
        ms: u64,
    },
    /// Waits until the durable end is due, and checkpoints.
    CheckpointDurableEnd,
    /// Waits until the recovery point is due, and checkpoints.
    CheckpointRecoveryPoint,
    Close,
    /// In a new process.
    Open,
    Truncate(i64),
    DeleteRecords(i64),
    EnforceRetention,
    Compact {
        map_bytes: usize,
    },
}

#[derive(Debug)]
pub enum Stop {
    Halted,
    Failed(LogError),
}

/// Small segments with dense indexes, so that a few records reach everything.
pub fn config(durability: Durability) -> TopicConfig {
    TopicConfig {
        durability,
        segment_bytes: 2000,
        index_interval_bytes: 300,
        retention_ms: Some(100_000),
        compact: true,
        delete_retention_ms: 50_000,
        min_cleanable_dirty_ratio: 0.0,
        ..TopicConfig::default()
    }
}

pub fn path(name: &str) -> PathBuf {
    Path::new(DIR).join(name)
}

pub struct Rig {
    pub model: Model,
    pub config: TopicConfig,
    pub limits: LogManagerLimits,
    pub io: Io,
    pub node: Node,
    writes_ahead: bool,
    log: Option<(Rc<Log>, Rc<Wal>)>,
    sim: Rc<Sim>,
}

impl Rig {
    pub fn new(seed: u64, config: TopicConfig) -> Self {
        Self::start(seed, config, false)
    }

    pub fn with_mode(seed: u64, mode: WriteMode) -> Self {
        Self::start(seed, config(mode.durability), mode.writes_ahead)
    }

    fn start(seed: u64, config: TopicConfig, writes_ahead: bool) -> Self {
        let sim = Rc::new(Sim::new(seed));
        let node = sim.node(Disk::default());
        let io = node.boot();
        node.run(async {
            create_partition_dir(&io, Path::new(DIR), TopicId::from_random(1)).await.unwrap();
            io.sync_dir(Path::new("/")).await.unwrap();
        });
        let limits = LogManagerLimits { cache_bytes: 1 << 20, open_files: 64 };
        let mut rig =
            Self { model: Model::default(), config, limits, io, node, writes_ahead, log: None, sim };
        rig.must(&[Action::Open]);
        rig
    }

    /// A copy of the disk and the model, as if the process had been killed now.
    pub fn fork(&self) -> Self {
        let node = self.sim.node(self.node.disk().clone());
        Self { model: self.model.clone(), io: node.boot(), node, log: None, sim: self.sim.clone(), ..*self }
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log.as_ref().expect("the log is open").0
    }

    pub fn is_online(&self) -> bool {
        self.log.as_ref().is_some_and(|(log, _)| log.health().is_ok())
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut TopicConfig)) {
        change(&mut self.config);
        self.log().set_config(self.config);
    }

    pub fn next_step(&self) -> usize {
        self.node.disk().steps().len()
    }

    pub fn file_names(&self) -> Vec<String> {
        self.node.disk().list(Path::new(DIR)).unwrap().into_iter().map(|entry| entry.name).collect()
    }

    pub fn segment_bases(&self) -> Vec<i64> {
        let named = self.file_names().into_iter().filter_map(|name| FileKind::parse(&name));
        named.filter(|(kind, _)| *kind == FileKind::Log).map(|(_, base)| base.0).collect()
    }

    pub fn cut_power(&mut self) {
        self.node.cut_power();
        self.allow_loss_of_unsynced();
    }

    pub fn allow_loss_of_unsynced(&mut self) {
        self.model.min_end = self.model.min_end.min(self.model.durable_end);
    }

    pub fn run<T>(&self, future: impl Future<Output = Result<T, LogError>>) -> Result<T, Stop> {
        self.node.run(future).ok_or(Stop::Halted)?.map_err(Stop::Failed)
    }

    #[track_caller]
    pub fn must(&mut self, actions: &[Action]) {
        self.play(actions).unwrap();
    }

    pub fn play(&mut self, actions: &[Action]) -> Result<(), Stop> {
        actions.iter().try_for_each(|action| self.act(action))
    }

    /// Widens the model's bounds, acts, and narrows them if the log acknowledges.
    pub fn act(&mut self, action: &Action) -> Result<(), Stop> {
        match *action {
            Action::Append(ref specs) => self.append(specs)?,
            Action::NewEpoch => self.model.epoch += 1,
            Action::SetDurability(durability) => self.configure(|config| config.durability = durability),
            Action::Sleep { ms } => {
                self.node.run(self.io.sleep(Duration::from_millis(ms))).ok_or(Stop::Halted)?
            }
            Action::CheckpointDurableEnd | Action::CheckpointRecoveryPoint => {
                self.act(&Action::Sleep {
                    ms: if matches!(action, Action::CheckpointDurableEnd) { 3000 } else { 30_000 },
                })?;
                self.run(self.log().checkpoint_if_due())?;
                self.model.durable_end = self.model.min_end;
            }
            Action::Close => {
                self.run(self.log().close())?;
                self.log
                    .as_ref()
                    .and_then(|(_, wal)| self.node.run(wal.remove_unused_files()))
                    .ok_or(Stop::Halted)?;
                self.model.durable_end = self.model.min_end;
            }
            Action::Open => {
                (self.log, self.io) = (None, self.node.boot());
                self.log = Some(self.run(self.open())?);
                self.model.durable_end = self.model.min_end;
            }
            Action::Truncate(to) => {
                self.model.begin_truncation(to);
                self.run(self.log().truncate(Offset(to)))?;
                self.model.drop_after(to);
                self.accept_bounds();
            }
            Action::DeleteRecords(before) => {
                self.model.max_start = self.model.max_start.max(before);
                self.run(self.log().delete_records(Offset(before)))?;
                self.model.min_start = self.model.min_start.max(before);
            }
            Action::EnforceRetention => {
                // The clock moves a little before the log reads it.
                let oldest_ms = self.config.retention_ms.map_or(0, |limit| self.io.wall_ms() + 20 - limit);
                let young = self.model.records().find(|record| record.timestamp >= oldest_ms);
                self.model.max_start = young.map_or(self.model.max_end(), |record| record.offset);
                self.model.max_start = self.model.max_start.min(*self.model.stable_offsets().end());
                self.run(self.log().enforce_retention(RetentionHold::NONE))?;
                self.accept_bounds();
            }
            Action::Compact { map_bytes } => drop(self.compact(map_bytes)?),
        }
        Ok(())
    }

    async fn open(&self) -> Result<(Rc<Log>, Rc<Wal>), LogError> {
        let (io, root) = (&self.io, Path::new("/"));
        let (manager, wal) =
            (LogManager::new(io.clone(), self.limits), Wal::new(io.clone(), root.into(), SMALL_WAL));
        manager.spare_pool.set_limits(Some(REUSE));
        if self.writes_ahead {
            replay_wal(io, root, &io.list_dir(root).await?, |_| true)
                .await?
                .ensure_replayed(io, Path::new(DIR))
                .await?;
        }
        let log = Log::open(&manager, DIR.into(), self.config).await?;
        if self.writes_ahead {
            log.attach_wal(&wal);
        }
        Ok((log, wal))
    }

    pub fn compact(&mut self, map_bytes: usize) -> Result<bool, Stop> {
        self.model.was_compacted = true;
        self.run(self.log().compact(compaction_limits(map_bytes)))
    }

    fn accept_bounds(&mut self) {
        let (start, end) = (self.log().start_offset().0, self.log().end_offset().0);
        self.model.accept_bounds(start, end).unwrap();
    }

    fn append(&mut self, specs: &[BatchSpec]) -> Result<(), Stop> {
        let (now_ms, epoch) = (self.io.wall_ms(), LeaderEpoch(self.model.epoch));
        let batches: Vec<_> = specs.iter().map(|spec| self.model.push(spec, now_ms)).collect();
        let mut rest = &batches[..];
        while !rest.is_empty() {
            for outcome in self.node.run(self.log().append(rest, epoch)).ok_or(Stop::Halted)? {
                if outcome.as_ref().is_err_and(LogError::is_out_of_space) && self.is_online() {
                    self.model.drop_after(self.model.min_end);
                }
                assert_eq!(outcome.map_err(Stop::Failed)?.base_offset.0, self.model.min_end);
                self.model.min_end += i64::from(rest.split_off_first().unwrap().header().record_count);
                if self.config.durability == Durability::Fsync {
                    self.model.durable_end = self.model.min_end;
                }
            }
        }
        Ok(())
    }
}

pub const fn compaction_limits(map_bytes: usize) -> CompactionLimits {
    CompactionLimits { map_bytes, max_inflated_bytes: MAX_INFLATED_BYTES, hold: RetentionHold::NONE }
}
