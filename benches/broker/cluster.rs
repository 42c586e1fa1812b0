//! Three nodes at default settings: their cost when idle, and how soon writes resume after one dies.

use std::collections::BTreeMap;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;
use crate::broker::{Broker, TIMEOUT, Voter};
use crate::client::Client;
use crate::rig::{Rig, ms_since};
use crate::table::{Table, Target};

const NODES: i32 = 3;
const ROUNDS: usize = 3;
const FEW_PARTITIONS: usize = 10;
const MANY_PARTITIONS: f64 = 3000.0;
/// Longer than the time to a checkpoint, so that the last writes are no longer being paid for.
const QUIET_PERIOD: Duration = Duration::from_secs(7);
const IDLE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

pub struct Cluster<'a> {
    rig: &'a Rig,
    dir: &'a Path,
    voters: Vec<Voter>,
    pub running: BTreeMap<i32, Broker>,
    partitions: usize,
}

pub fn measure(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    for partitions in [FEW_PARTITIONS, (MANY_PARTITIONS * scale) as usize] {
        eprintln!("a cluster with {partitions} partitions");
        let dir = rig.scratch()?;
        let mut cluster = Cluster::form(rig, dir.path(), partitions)?;
        let name = format!("3 nodes, {partitions} partitions");
        let idle = cluster.busiest_idle_percent()?;
        table.add(
            &format!("{name}: idle CPU of the busiest, % of a core"),
            &[idle],
            Some(Target::Under(3.0)),
        );
        for (role, is_controller) in [("a leader", false), ("the controller", true)] {
            let rounds =
                (0..ROUNDS).map(|_| cluster.fail_over_ms(is_controller)).collect::<Result<Vec<_>>>()?;
            let measure = format!("{name}: all written again after kill -9 of {role}, ms");
            table.add(&measure, &rounds, Some(Target::Under(3000.0)));
        }
    }
    Ok(())
}

impl<'a> Cluster<'a> {
    pub fn form(rig: &'a Rig, dir: &'a Path, partitions: usize) -> Result<Self> {
        let voters = Voter::reserve(NODES)?;
        let mut running = BTreeMap::new();
        for voter in &voters {
            running.insert(voter.id, Broker::spawn_voter(rig, dir, voter, &voters)?);
        }
        running.values_mut().try_for_each(Broker::await_ready)?;
        let cluster = Self { rig, dir, voters, running, partitions };
        until("three brokers", || Ok(cluster.client()?.layout()?.brokers.len() == cluster.voters.len()))?;
        cluster.client()?.create_replicated_topic(partitions, NODES as i16)?;
        cluster.await_balance()?;
        cluster.write_to((0..partitions as i32).collect())?;
        Ok(cluster)
    }

    fn client(&self) -> Result<Client> {
        Client::connect(self.running.values().next().ok_or("no node is running")?)
    }

    fn busiest_idle_percent(&self) -> Result<f64> {
        let cpu_s = || self.running.values().map(Broker::cpu_s).collect::<Result<Vec<_>>>();
        thread::sleep(QUIET_PERIOD);
        let before = cpu_s()?;
        thread::sleep(IDLE);
        let most_s = cpu_s()?.iter().zip(before).map(|(after, before)| after - before).fold(0.0, f64::max);
        Ok(100.0 * most_s / IDLE.as_secs_f64())
    }

    /// A node, and the partitions that it leads.
    pub fn choose_victim(&self, is_controller: bool) -> Result<(i32, Vec<i32>)> {
        let controller = self.client()?.controller()?;
        let victim = self.voters.iter().find(|voter| (voter.id == controller) == is_controller);
        let victim = victim.ok_or("the cluster has no controller")?;
        let led: Vec<_> = (self.client()?.partitions()?.iter())
            .filter(|each| each.leader_id.0 == victim.id)
            .map(|each| each.partition_index)
            .collect();
        if led.is_empty() {
            return Err(format!("node {} leads nothing", victim.id).into());
        }
        Ok((victim.id, led))
    }

    /// From the kill until each partition that the node led has acknowledged a write.
    pub fn kill_and_write_ms(&mut self, victim: i32, led: Vec<i32>) -> Result<f64> {
        let killed = Instant::now();
        self.running.remove(&victim).ok_or("a node is missing")?.kill()?;
        self.write_to(led)?;
        Ok(ms_since(killed))
    }

    /// Afterwards the node is brought back.
    fn fail_over_ms(&mut self, is_controller: bool) -> Result<f64> {
        let (victim, led) = self.choose_victim(is_controller)?;
        let time_ms = self.kill_and_write_ms(victim, led)?;

        let victim = self.voters.iter().find(|voter| voter.id == victim).ok_or("a node is missing")?;
        let mut back = Broker::spawn_voter(self.rig, self.dir, victim, &self.voters)?;
        back.await_ready()?;
        self.running.insert(victim.id, back);
        self.await_balance()?;
        Ok(time_ms)
    }

    /// Retries as a producer does, until each partition has acknowledged a record with acks=all.
    fn write_to(&self, mut left: Vec<i32>) -> Result<()> {
        until("writes to be acknowledged", || {
            let leaders: BTreeMap<_, _> = self
                .client()?
                .partitions()?
                .iter()
                .map(|each| (each.partition_index, each.leader_id.0))
                .collect();
            let mut written = thread::scope(|scope| {
                let writers = self.running.iter().map(|(id, broker)| {
                    let led: Vec<_> =
                        left.iter().copied().filter(|index| leaders.get(index) == Some(id)).collect();
                    scope.spawn(move || {
                        Client::connect(broker)
                            .and_then(|mut client| client.write_to(&led))
                            .map_err(|error| error.to_string())
                    })
                });
                let writers: Vec<_> = writers.collect();
                writers
                    .into_iter()
                    .map(|writer| writer.join().expect("a writer panicked"))
                    .collect::<std::result::Result<Vec<_>, _>>()
            })?
            .concat();
            written.sort_unstable();
            left.retain(|index| written.binary_search(index).is_err());
            Ok(left.is_empty())
        })
    }

    /// Until every replica is in sync, and every preferred one leads.
    fn await_balance(&self) -> Result<()> {
        until("every replica to be in sync", || {
            let partitions = self.client()?.partitions()?;
            Ok(partitions.iter().filter(|each| each.isr_nodes.len() == self.voters.len()).count()
                == self.partitions)
        })?;
        until("the preferred leaders", || {
            self.client()?.elect_preferred_leaders()?;
            Ok(self
                .client()?
                .partitions()?
                .iter()
                .all(|each| each.replica_nodes.first() == Some(&each.leader_id)))
        })
    }
}

pub fn until(what: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_done()? {
        if started.elapsed() > TIMEOUT {
            return Err(format!("timed out waiting for {what}").into());
        }
        thread::sleep(POLL);
    }
    Ok(())
}
