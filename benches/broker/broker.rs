//! A broker's process: starting it, reading its costs from `/proc`, stopping it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use crate::Result;
use crate::rig::{Rig, output, ringlane};

pub const TIMEOUT: Duration = Duration::from_secs(90);
/// The default `memory.limit.bytes` of one shard.
pub const BUDGET_MIB: f64 = 256.0;
const POLL: Duration = Duration::from_micros(500);
const LOG_TAIL_LINES: usize = 15;

/// A voter's id and addresses.
pub struct Voter {
    pub id: i32,
    pub client: SocketAddr,
    pub peer: SocketAddr,
    _reserved: [Socket; 2],
}

impl Voter {
    /// The ports stay bound without listening, so that a node can bind them and no connection is handed them.
    pub fn reserve(count: i32) -> Result<Vec<Self>> {
        let reserve = || -> Result<(SocketAddr, Socket)> {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
            Ok((socket.local_addr()?.as_socket().ok_or("a socket has no address")?, socket))
        };
        let voter = |id| {
            let (client, peer) = (reserve()?, reserve()?);
            Ok(Self { id, client: client.0, peer: peer.0, _reserved: [client.1, peer.1] })
        };
        (1..=count).map(voter).collect()
    }
}

/// Dropping it kills the process.
pub struct Broker {
    child: Child,
    log: PathBuf,
    ticks_per_s: f64,
    pub address: SocketAddr,
    pub started: Instant,
    /// From `exec` until the first ApiVersions response.
    pub ready_after: Duration,
}

impl Broker {
    pub fn ringlane(rig: &Rig, dir: &Path, settings: &[&str]) -> Result<Self> {
        Self::serve(rig, rig.on_broker_cpu(ringlane()), &[rig.broker_cpu], dir, settings)
    }

    /// The hard limit is set too, since the broker raises its soft limit to that.
    pub fn with_file_limit(rig: &Rig, dir: &Path, open_files: usize) -> Result<Self> {
        let mut command = rig.on_broker_cpu("prlimit");
        command.arg(format!("--nofile={open_files}:{open_files}")).arg(ringlane());
        Self::serve(rig, command, &[rig.broker_cpu], dir, &[])
    }

    /// The second shard shares the load's core.
    pub fn with_two_shards(rig: &Rig, dir: &Path, settings: &[&str]) -> Result<Self> {
        let cpus = [rig.broker_cpu, rig.load_cpu];
        let mut command = Command::new("taskset");
        command.args(["-c", &listed(&cpus)]).arg(ringlane());
        Self::serve(rig, command, &cpus, dir, settings)
    }

    pub fn serve(
        rig: &Rig,
        mut command: Command,
        cpus: &[usize],
        dir: &Path,
        settings: &[&str],
    ) -> Result<Self> {
        let address = free_address()?;
        add_serve_arguments(&mut command, cpus, dir, settings);
        command.args(["--listen", &address.to_string()]);
        let mut broker = Self::spawn(rig, command, dir, address)?;
        broker.await_ready().map(|()| broker)
    }

    /// Does not wait: a voter becomes ready only with the others.
    pub fn spawn_voter(rig: &Rig, dir: &Path, voter: &Voter, all: &[Voter]) -> Result<Self> {
        let (dir, mut command) = (dir.join(format!("node-{}", voter.id)), rig.on_broker_cpu(ringlane()));
        fs::create_dir_all(&dir)?;
        add_serve_arguments(&mut command, &[rig.broker_cpu], &dir, &[] as &[&str]);
        command.args(["--listen", &voter.client.to_string()]);
        let voters: Vec<_> = all.iter().map(|each| format!("{}@{}", each.id, each.peer)).collect();
        command.args(["--node-id", &voter.id.to_string(), "--voters", &voters.join(",")]);
        Self::spawn(rig, command, &dir, voter.client)
    }

    /// Starts Kafka if there is a `launcher`, and does not wait. `settings` give the listeners, of which one is at
    /// `address`. The launcher must `exec` the JVM, or the costs read here are those of a shell.
    pub fn spawn_with(
        rig: &Rig,
        launcher: Option<&Path>,
        dir: &Path,
        address: SocketAddr,
        settings: &[String],
    ) -> Result<Self> {
        let mut command = rig.on_broker_cpu(launcher.map_or(Ok(ringlane()), std::path::absolute)?);
        match launcher {
            Some(_) => _ = command.arg(dir.join("data")).arg(address.port().to_string()).args(settings),
            None => add_serve_arguments(&mut command, &[rig.broker_cpu], dir, settings),
        }
        Self::spawn(rig, command, dir, address)
    }

    pub fn spawn(rig: &Rig, mut command: Command, dir: &Path, address: SocketAddr) -> Result<Self> {
        let log = dir.join("broker.log");
        let file = File::create(&log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let started = Instant::now();
        let child = command.spawn().map_err(|error| format!("cannot run {command:?}: {error}"))?;
        Ok(Self { child, log, ticks_per_s: rig.ticks_per_s, address, started, ready_after: Duration::ZERO })
    }

    pub fn await_ready(&mut self) -> Result<()> {
        while ask_api_versions(self.address).is_err() {
            self.check_running()?;
            if self.started.elapsed() > TIMEOUT {
                return Err(self.failure("did not become ready"));
            }
            thread::sleep(POLL);
        }
        self.ready_after = self.started.elapsed();
        Ok(())
    }

    /// User and system time of all its threads, io_uring's workers among them.
    pub fn cpu_s(&self) -> Result<f64> {
        /// `utime`'s place among the fields after the command's name; `stime` follows it.
        const UTIME: usize = 11;
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let (_, fields) = stat.rsplit_once(')').ok_or("a process's stat file has no name")?;
        let ticks = fields.split_whitespace().skip(UTIME).take(2).map(str::parse::<f64>);
        Ok(ticks.sum::<std::result::Result<f64, _>>()? / self.ticks_per_s)
    }

    pub fn resident_mib(&self) -> Result<f64> {
        self.status_mib("VmRSS:")
    }

    /// The most that was resident since it started.
    pub fn peak_mib(&self) -> Result<f64> {
        self.status_mib("VmHWM:")
    }

    fn status_mib(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let kib: f64 =
            line.ok_or_else(|| self.failure("has exited"))?.trim_end_matches("kB").trim().parse()?;
        Ok(kib / 1024.0)
    }

    /// Sends SIGTERM, and expects exit status 0.
    pub fn stop(mut self) -> Result<()> {
        self.check_running()?;
        output(Command::new("sh").args(["-c", "kill -TERM \"$0\"", &self.child.id().to_string()]))?;
        match self.wait()? {
            status if status.success() => Ok(()),
            status => Err(self.failure(&format!("answered SIGTERM with {status}"))),
        }
    }

    /// Sends SIGKILL.
    pub fn kill(mut self) -> Result<()> {
        self.check_running()?;
        self.child.kill()?;
        self.wait().map(drop)
    }

    /// How many passes of compaction it has logged.
    pub fn compactions(&self) -> usize {
        self.log().matches(" compacted ").count()
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    fn wait(&mut self) -> Result<ExitStatus> {
        let started = Instant::now();
        while started.elapsed() < TIMEOUT {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            thread::sleep(POLL);
        }
        Err(self.failure("did not stop"))
    }

    fn check_running(&mut self) -> Result<()> {
        self.child.try_wait()?.map_or(Ok(()), |status| Err(self.failure(&format!("ended early ({status})"))))
    }

    /// Quotes the log, which goes with the scratch directory.
    pub fn failure(&self, what: &str) -> Box<dyn std::error::Error> {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n");
        format!("the broker {what}\nits log ends:\n{tail}").into()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // Both fail only if the process is gone already.
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// A shard on each of `cpus`.
fn add_serve_arguments(command: &mut Command, cpus: &[usize], dir: &Path, settings: &[impl AsRef<str>]) {
    command.args(["serve", "--data-dir"]).arg(dir.join("data"));
    command.args(["--shards", &cpus.len().to_string(), "--cpus", &listed(cpus)]);
    command.args(settings.iter().flat_map(|setting| ["--set", setting.as_ref()]));
}

fn listed(cpus: &[usize]) -> String {
    cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

/// A free port whose successor is free too, for Kafka's controller.
pub fn free_address() -> Result<SocketAddr> {
    for _ in 0..100 {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        if address.port().checked_add(1).is_some_and(|next| TcpListener::bind((address.ip(), next)).is_ok()) {
            return Ok(address);
        }
    }
    Err("found no two adjacent free ports".into())
}

fn ask_api_versions(address: SocketAddr) -> io::Result<()> {
    // The size, key 18, version 0, correlation id 7 and a null client id.
    const REQUEST: [u8; 14] = [0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 7, 0xff, 0xff];
    // After the response's size: the correlation id, and no error.
    const EXPECTED: [u8; 6] = [0, 0, 0, 7, 0, 0];
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.write_all(&REQUEST)?;
    let mut response = [0; 10];
    socket.read_exact(&mut response)?;
    if response.ends_with(&EXPECTED) { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
}
