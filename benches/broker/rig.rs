//! The two cores and the disk, and running and timing programs on them.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::Instant;

use tempfile::TempDir;

use crate::Result;

/// The binary under test: this build's, unless `BENCH_BINARY` names another.
pub fn ringlane() -> PathBuf {
    std::env::var_os("BENCH_BINARY").unwrap_or(env!("CARGO_BIN_EXE_ringlane").into()).into()
}

pub struct Rig {
    dir: PathBuf,
    pub broker_cpu: usize,
    pub load_cpu: usize,
    pub ticks_per_s: f64,
}

impl Rig {
    /// Moves this process, and so every child not pinned elsewhere, to the load's core.
    pub fn new(dir: &Path, broker_cpu: usize, load_cpu: usize) -> Result<Self> {
        if broker_cpu == load_cpu {
            return Err("--broker-cpu and --load-cpu must differ".into());
        }
        fs::create_dir_all(dir).map_err(|error| format!("cannot create {dir:?}: {error}"))?;
        output(Command::new("taskset").args(["-pc", &load_cpu.to_string(), &process::id().to_string()]))?;
        let ticks_per_s = output(Command::new("getconf").arg("CLK_TCK"))?.trim().parse()?;
        Ok(Self { dir: dir.canonicalize()?, broker_cpu, load_cpu, ticks_per_s })
    }

    /// A directory that goes when dropped. The disk first finishes what earlier steps left it.
    pub fn scratch(&self) -> Result<TempDir> {
        self.sync()?;
        Ok(TempDir::with_prefix_in("ringlane-bench-", &self.dir)?)
    }

    pub fn sync(&self) -> Result<()> {
        output(Command::new("sync").arg("--file-system").arg(&self.dir)).map(drop)
    }

    /// Takes the segments under `dir` out of the page cache.
    pub fn evict(&self, dir: &Path) -> Result<()> {
        self.sync()?;
        let each = ["-name", "*.log", "-exec", "dd", "if={}", "iflag=nocache", "count=0", "status=none", ";"];
        output(Command::new("find").arg(dir).args(["-name", "*-delete", "-prune", "-o"]).args(each)).map(drop)
    }

    /// For this process.
    pub fn allow_open_files(&self, count: usize) -> Result<()> {
        output(
            Command::new("prlimit").args([format!("--pid={}", process::id()), format!("--nofile={count}:")]),
        )
        .map(drop)
    }

    /// A command whose every thread stays on the broker's core.
    pub fn on_broker_cpu(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("taskset");
        command.args(["-c", &self.broker_cpu.to_string()]).arg(program);
        command
    }
}

/// Runs a command to its end, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{command:?} failed ({}):\n{}", output.status, said.trim_end()).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

pub fn ms_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}
