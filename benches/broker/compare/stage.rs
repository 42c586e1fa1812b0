//! The two brokers or clusters, the four ways in which they store records, and rounds in which those take turns.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::Result;
use crate::broker::{Broker, Voter, free_address};
use crate::client::Client;
use crate::cluster::until;
use crate::load::{Job, ROUND_BYTES, ROUND_SECONDS, Sample, topic_options};
use crate::rig::{Rig, output, ringlane};

pub const ROUNDS: usize = 3;
/// Prompt retention lets Kafka reuse its page cache, without which it is much slower.
/// A group's first wait would be half of a consumer's time.
/// Kafka would free a deleted topic a minute later, and so stall the disk in a round of another load.
/// One broker's members are silent during the other's turn.
const SETTINGS: [&str; 6] = [
    "log.segment.delete.delay.ms=500",
    "log.retention.check.interval.ms=1000",
    "log.initial.task.delay.ms=1000",
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.session.timeout.ms=3600000",
    "group.consumer.max.session.timeout.ms=3600000",
];
/// A broker is at rest once it has used no more than this CPU time in this long.
const REST: (f64, Duration) = (0.025, Duration::from_millis(250));
const MAX_REST: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Durable,
    Unsynced,
    Kafka,
    KafkaFlushing,
}

impl Way {
    pub const ALL: [Self; 4] = [Self::Durable, Self::Unsynced, Self::Kafka, Self::KafkaFlushing];

    pub fn name(self) -> &'static str {
        match self {
            Self::Durable => "ringlane",
            Self::Unsynced => "ringlane, durability=write",
            Self::Kafka => "Kafka",
            Self::KafkaFlushing => "Kafka, flushing",
        }
    }

    fn is_kafkas(self) -> bool {
        matches!(self, Self::Kafka | Self::KafkaFlushing)
    }

    fn topic_configs(self) -> &'static [&'static str] {
        match self {
            Self::Durable => &[],
            Self::Unsynced => &["durability=write"],
            Self::Kafka => &["file.delete.delay.ms=0"],
            Self::KafkaFlushing => &["file.delete.delay.ms=0", "flush.messages=1"],
        }
    }
}

pub struct Side {
    pub broker: Broker,
    /// The rest of a cluster.
    others: Vec<Broker>,
    /// A cluster has none.
    tls_address: Option<SocketAddr>,
    pub dir: TempDir,
}

impl Side {
    fn one_node(rig: &Rig, launcher: Option<&Path>) -> Result<Self> {
        let (dir, address, tls_address) = (rig.scratch()?, free_address()?, free_address()?);
        let mut listeners = format!("listeners=PLAINTEXT://{address},SSL://{tls_address}");
        let mut settings = SETTINGS.map(String::from).to_vec();
        settings.push(format!("advertised.{listeners}"));
        settings.push(format!("ssl.keystore.location={}", make_certificate(dir.path())?.display()));
        if launcher.is_some() {
            listeners += &format!(",CONTROLLER://{}:{}", address.ip(), address.port() + 1);
            settings.push("ssl.keystore.type=PEM".into());
            // By default, a transaction that directly follows another would wait for 20 ms.
            settings.push("add.partitions.to.txn.retry.backoff.ms=1".into());
        }
        settings.push(listeners);
        let mut broker = Broker::spawn_with(rig, launcher, dir.path(), address, &settings)?;
        broker.await_ready()?;
        Ok(Self { broker, others: Vec::new(), tls_address: Some(tls_address), dir })
    }

    /// Both brokers form a cluster from the same settings.
    fn cluster(rig: &Rig, launcher: Option<&Path>, count: i32) -> Result<Self> {
        let (dir, voters) = (rig.scratch()?, Voter::reserve(count)?);
        let listed: Vec<_> = voters.iter().map(|voter| format!("{}@{}", voter.id, voter.peer)).collect();
        let spawn = |Voter { id, client, peer, .. }: &Voter| {
            let own = [
                format!("node.id={id}"),
                format!("controller.quorum.voters={}", listed.join(",")),
                "controller.listener.names=CONTROLLER".to_owned(),
                format!("listeners=PLAINTEXT://{client},CONTROLLER://{peer}"),
                format!("advertised.listeners=PLAINTEXT://{client}"),
            ];
            let (dir, settings) = (dir.path().join(format!("node-{id}")), SETTINGS.map(String::from));
            fs::create_dir(&dir)?;
            Broker::spawn_with(rig, launcher, &dir, *client, &[&settings[..], &own].concat())
        };
        let mut others = voters.iter().map(spawn).collect::<Result<Vec<_>>>()?;
        others.iter_mut().try_for_each(Broker::await_ready)?;
        let broker = others.remove(0);
        until(
            "every node to join",
            || Ok(Client::connect(&broker)?.layout()?.brokers.len() == voters.len()),
        )?;
        Ok(Self { broker, others, tls_address: None, dir })
    }

    fn cpu_s(&self) -> Result<f64> {
        self.others.iter().chain([&self.broker]).map(Broker::cpu_s).sum()
    }
}

pub struct Stage<'a> {
    pub rig: &'a Rig,
    pub ours: Side,
    pub kafka: Side,
    pub scale: f64,
}

/// A load, with a topic for each way. All ways get the same options, and so the same retention.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub name: &'a str,
    pub mode: &'a str,
    pub options: &'a str,
    pub uses_tls: bool,
    /// Of Kafka, whose JVM has to compile each path while the load keeps its core busy.
    pub warmup_s: u32,
}

/// The rounds of each way that took part.
#[derive(Default)]
pub struct Rounds(pub Vec<(Way, Vec<Sample>)>);

impl Rounds {
    pub fn of(&self, way: Way, figure: fn(&Sample) -> f64) -> Vec<f64> {
        self.0.iter().filter(|(it, _)| *it == way).flat_map(|(_, samples)| samples).map(figure).collect()
    }
}

impl<'a> Stage<'a> {
    pub fn start(rig: &'a Rig, launcher: &Path, nodes: i32, scale: f64) -> Result<Self> {
        let side = |launcher| {
            if nodes == 1 { Side::one_node(rig, launcher) } else { Side::cluster(rig, launcher, nodes) }
        };
        let stage = Self { rig, ours: side(None)?, kafka: side(Some(launcher))?, scale };
        if stage.kafka.broker.cpu_s()? < 0.5 {
            return Err("Kafka's process has used next to no CPU: the launcher must `exec` the JVM".into());
        }
        stage.rest().map(|()| stage)
    }

    pub fn side(&self, way: Way) -> &Side {
        if way.is_kafkas() { &self.kafka } else { &self.ours }
    }

    /// Waits until the last round has left nothing for the next to pay for.
    pub fn rest(&self) -> Result<()> {
        let (started, cpu_s) =
            (Instant::now(), || -> Result<f64> { Ok(self.ours.cpu_s()? + self.kafka.cpu_s()?) });
        self.rig.sync()?;
        loop {
            let before_s = cpu_s()?;
            thread::sleep(REST.1);
            if cpu_s()? - before_s <= REST.0 || started.elapsed() > MAX_REST {
                return Ok(());
            }
        }
    }

    pub fn run(&self, trial: Trial, way: Way, extent: &str) -> Result<Sample> {
        let (side, topic) = (self.side(way), topic_of(trial, way));
        let mut options = format!("{} {extent}", trial.options);
        if trial.mode != "consume" {
            options += &topic_options(way.topic_configs());
        }
        if trial.uses_tls {
            options += &format!(" --client-config {}", side.dir.path().join("client.properties").display());
        }
        let address = side.tls_address.filter(|_| trial.uses_tls).unwrap_or(side.broker.address);
        Job { broker: &side.broker, others: &side.others, address, topic: &topic }.run(trial.mode, &options)
    }

    /// Warms each way up, runs the rounds, and deletes the topics. `before_round` is for what else is timed.
    pub fn contest(
        &self,
        trial: Trial,
        ways: &[Way],
        mut before_round: impl FnMut() -> Result<()>,
    ) -> Result<Rounds> {
        eprintln!("{}", trial.name);
        let lasting =
            |seconds: u32| format!("--duration {}ms", (f64::from(seconds) * self.scale * 1e3).ceil());
        let turn = format!("{} --bytes {ROUND_BYTES}", lasting(ROUND_SECONDS));
        for &way in ways {
            self.run(trial, way, &if way == Way::Kafka { lasting(trial.warmup_s) } else { turn.clone() })?;
        }
        let mut rounds = Rounds(ways.iter().map(|&way| (way, Vec::new())).collect());
        for _ in 0..ROUNDS {
            self.rest()?;
            before_round()?;
            for (way, samples) in &mut rounds.0 {
                self.rest()?;
                samples.push(self.run(trial, *way, &turn)?);
            }
        }
        ways.iter().try_for_each(|&way| self.topic_command(way, &["delete", &topic_of(trial, way)]))?;
        Ok(rounds)
    }

    pub fn topic_command(&self, way: Way, arguments: &[&str]) -> Result<()> {
        let address = self.side(way).broker.address.to_string();
        output(Command::new(ringlane()).arg("topic").args(arguments).args(["--bootstrap", &address]))
            .map(drop)
    }
}

pub fn topic_of(trial: Trial, way: Way) -> String {
    format!("{}-{}", trial.name.replace(|it: char| !it.is_ascii_alphanumeric(), "-"), way as usize)
}

/// Returns a file with the key and its certificate, and leaves the settings for a client beside it.
fn make_certificate(dir: &Path) -> Result<PathBuf> {
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=bench -keyout key.pem -out certificate.pem \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    output(Command::new("openssl").current_dir(dir).args(request.split_whitespace()))?;
    let (certificate, both) = (dir.join("certificate.pem"), dir.join("keystore.pem"));
    fs::write(&both, [fs::read(dir.join("key.pem"))?, fs::read(&certificate)?].concat())?;
    let client = format!("security.protocol=SSL\nssl.ca.location={}\n", certificate.display());
    fs::write(dir.join("client.properties"), client)?;
    Ok(both)
}
