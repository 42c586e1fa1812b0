//! Injects random faults and repairs them later. Faults overlap, and most occur while writes are in flight.
//!
//! Only faults that no design could survive are left out: losing a second copy of the data before the first is rebuilt,
//! and losing the only copy. The exception is a wiped disk, after which the operator forces an unclean election.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::protocol::types::OFFSETS_TOPIC;
use crate::runtime::io::sim::{self, BucketFaults, ConnectionFault, NetworkFaults};
use crate::simulation::client::admin;
use crate::simulation::cluster::SimCluster;
use crate::simulation::plan::{
    COMPACTED_PARTITION, JOBS_TOPIC, LATE_TOPIC, MAIN_TOPIC, PARTITIONS, RECREATED_TOPIC, TopicPartition,
    TopicPlan,
};
use crate::simulation::workload::topic_changes;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    KillAll,
    CutPower,
    CutAllPower,
    Wipe,
    /// Wipes a node that is the only ISR member of some partition.
    WipeOnlyCopy,
    /// Keeps a replica of the compacted topic down for longer than tombstones are retained.
    OutlastTombstones,
    Restart,
    Pause,
    SlowDisk,
    HangDisk,
    FillDisk,
    FailDisk,
    CorruptBatch,
    JumpClock,
    /// Cuts a node off from the other nodes. Clients still reach it.
    Isolate,
    BlockInbound,
    BlockOutbound,
    /// Blocks a random subset of the paths between nodes.
    BlockRandomPaths,
    Break(ConnectionFault),
    Reassign,
    /// Moves the leader's log start offset past lagging followers.
    DeleteRecords,
    RecreateTopic,
    /// Deletes and recreates a topic while the group coordinator is down.
    RecreateTopicWithoutCoordinator,
}

const FAULTS: [Fault; 28] = [
    Fault::Kill,
    Fault::Kill,
    Fault::KillAll,
    Fault::CutPower,
    Fault::CutPower,
    Fault::CutAllPower,
    Fault::Wipe,
    Fault::WipeOnlyCopy,
    Fault::OutlastTombstones,
    Fault::HangDisk,
    Fault::JumpClock,
    Fault::RecreateTopic,
    Fault::RecreateTopicWithoutCoordinator,
    Fault::Restart,
    Fault::Pause,
    Fault::SlowDisk,
    Fault::FillDisk,
    Fault::FailDisk,
    Fault::CorruptBatch,
    Fault::DeleteRecords,
    Fault::Isolate,
    Fault::Isolate,
    Fault::BlockInbound,
    Fault::BlockOutbound,
    Fault::BlockRandomPaths,
    Fault::Break(ConnectionFault::Reset),
    Fault::Break(ConnectionFault::Blackhole),
    Fault::Reassign,
];

/// The action that ends a fault. The number is the index of a broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Repair {
    Boot(usize),
    Resume(usize),
    RestoreDiskSpeed(usize),
    ClearDiskFault(usize),
    ReleaseDisk(usize),
    Unblock,
}

struct FaultInjector<'a> {
    cluster: &'a mut SimCluster,
    /// The pending repairs, each with the time at which it is due.
    repairs: BTreeMap<Repair, Duration>,
    /// The broker that has lost acknowledged data. Cleared once the cluster is healthy again.
    broker_with_lost_data: Option<usize>,
    /// Corruption may stay undetected indefinitely, so no other broker may lose data afterwards.
    has_corruption: bool,
    clock_jumps: Vec<(usize, i64)>,
}

/// Injects faults for `length`. Every fault has been repaired when this returns.
pub fn inject_faults(cluster: &mut SimCluster, length: Duration) {
    let (clients, end) = (cluster.clients.clone(), cluster.sim.elapsed() + length);
    cluster.sim.network().set_faults(NetworkFaults {
        delay_probability: clients.choose(&[0.0, 0.01, 0.1]),
        longest_delay: Duration::from_millis(clients.choose(&[10, 100, 1000])),
        duplicate_probability: clients.choose(&[0.0, 0.05]),
    });
    if clients.plan.has_bucket {
        cluster.sim.bucket.faults.set(BucketFaults {
            longest_delay: Duration::from_millis(clients.choose(&[0, 200, 3000])),
            refusal_probability: clients.choose(&[0.0, 0.0, 0.03, 0.2]),
            lost_answer_probability: clients.choose(&[0.0, 0.03, 0.1]),
            longest_lateness: Duration::from_millis(clients.choose(&[10, 8000])),
        });
    }
    let mut injector = FaultInjector {
        cluster,
        repairs: BTreeMap::new(),
        broker_with_lost_data: None,
        has_corruption: false,
        clock_jumps: Vec::new(),
    };
    if let Some(topic) = clients.plan.topic(LATE_TOPIC) {
        topic_changes::create_later(
            &clients,
            topic,
            length.mul_f64(clients.random_in(0..100) as f64 / 100.0),
        );
    }
    // A run with few kinds of fault explores each more deeply than a run with all kinds.
    let mut faults: Vec<_> = (0..clients.choose(&[3, 6, 50])).map(|_| clients.choose(&FAULTS)).collect();
    // Few plans have both a topic with one replica and group offsets that survive a wipe. Make a wipe likely in those.
    let plan = &clients.plan;
    if plan.has_coordinators
        && plan.is_redundant(|topic| !topic.is_plain())
        && plan.topics.iter().any(|topic| topic.replicas == 1)
    {
        faults.extend(vec![Fault::WipeOnlyCopy; faults.len() / 2]);
    }
    while injector.cluster.sim.elapsed() < end {
        injector.wait(clients.random_millis(0..clients.choose(&[300, 2000, 4000])));
        clients.wake_producers.raise();
        injector
            .cluster
            .advance(Duration::from_micros(clients.random_in(1..clients.choose(&[5000, 30_000]))));
        injector.inject(clients.choose(&faults));
        clients.are_new_writes_paused.set(clients.one_in(3));
    }
    injector.wait(clients.random_millis(0..2000));
    std::mem::take(&mut injector.repairs).into_keys().for_each(|repair| injector.apply_repair(repair));
    // A scheduled job rightly waits for as long as its broker's clock is behind.
    for (node_index, by_ms) in
        injector.clock_jumps.into_iter().filter(|_| clients.plan.topic(JOBS_TOPIC).is_some())
    {
        cluster.brokers[node_index].node.jump_clock(-by_ms);
    }
    cluster.sim.network().set_faults(NetworkFaults::default());
    cluster.sim.bucket.faults.take();
    clients.are_new_writes_paused.set(false);
    clients.wake_producers.raise();
}

impl FaultInjector<'_> {
    fn wait(&mut self, duration: Duration) {
        let end = self.cluster.sim.elapsed() + duration;
        while let Some((&repair, &due)) = self.repairs.iter().filter(|it| *it.1 < end).min_by_key(|it| it.1) {
            self.cluster.advance(due.saturating_sub(self.cluster.sim.elapsed()));
            self.repairs.remove(&repair);
            self.apply_repair(repair);
        }
        self.cluster.advance(end.saturating_sub(self.cluster.sim.elapsed()));
    }

    /// Schedules a repair, sometimes before the cluster has noticed the fault and sometimes long after.
    fn schedule_repair(&mut self, repair: Repair) {
        let clients = &self.cluster.clients;
        let due = self.cluster.sim.elapsed() + clients.random_millis(0..clients.choose(&[200, 2500, 6000]));
        self.repairs.insert(repair, due);
    }

    fn apply_repair(&mut self, repair: Repair) {
        tracing::info!("{:?}: {repair:?}", self.cluster.sim.elapsed());
        match repair {
            Repair::Boot(node_index) => self.cluster.brokers[node_index].boot(),
            Repair::Resume(node_index) => self.cluster.brokers[node_index].set_paused(false),
            Repair::RestoreDiskSpeed(node_index) => {
                self.cluster.brokers[node_index].node.disk().set_sync_delay(Duration::ZERO)
            }
            Repair::ClearDiskFault(node_index) => self.cluster.brokers[node_index].repair_disk(),
            Repair::ReleaseDisk(node_index) => self.cluster.brokers[node_index].node.release_disk(),
            Repair::Unblock => self.cluster.sim.network().unblock_all(),
        }
    }

    fn inject(&mut self, fault: Fault) {
        let (node_index, clients) = (self.cluster.victim(), self.cluster.clients.clone());
        let (everyone, broker) = (0..self.cluster.brokers.len(), &mut self.cluster.brokers[node_index]);
        tracing::info!("{:?}: {fault:?}, node {}", self.cluster.sim.elapsed(), broker.id);
        match fault {
            Fault::Kill => self.kill(node_index),
            Fault::KillAll => everyone.for_each(|node_index| self.kill(node_index)),
            Fault::CutPower => self.cut_power(node_index),
            Fault::CutAllPower => everyone
                .cycle()
                .skip(node_index)
                .take(self.cluster.brokers.len())
                .for_each(|node_index| self.cut_power(node_index)),
            Fault::Wipe => self.wipe(node_index),
            Fault::WipeOnlyCopy => {
                let only = self.cluster.checked_partitions().find(|(_, _, state)| state.isr.len() == 1);
                self.wipe(only.map_or(node_index, |(_, _, state)| state.isr[0].0 as usize - 1));
            }
            Fault::OutlastTombstones => {
                let replicas =
                    admin::partition_state(&clients, COMPACTED_PARTITION).map(|state| state.replicas);
                let node_index =
                    replicas.map_or(node_index, |replicas| clients.choose(&replicas).0 as usize - 1);
                self.cluster.brokers[node_index].kill();
                self.repairs.insert(
                    Repair::Boot(node_index),
                    self.cluster.sim.elapsed() + clients.random_millis(4000..7000),
                );
            }
            Fault::HangDisk => {
                broker.node.hang_disk();
                let due =
                    self.cluster.sim.elapsed() + clients.random_millis(0..clients.choose(&[2000, 14_000]));
                self.repairs.insert(Repair::ReleaseDisk(node_index), due);
            }
            // The jump stays well below one day, after which producer state expires.
            Fault::JumpClock => {
                let by_ms = clients.choose(&[-1, 1]) * clients.choose(&[1000, 60_000, 3_600_000]);
                broker.node.jump_clock(by_ms);
                clients.has_clock_jumped.set(true);
                self.clock_jumps.push((node_index, by_ms));
            }
            Fault::RecreateTopic => self.recreate_topic(),
            Fault::RecreateTopicWithoutCoordinator => {
                let offsets = self.cluster.image().topic(OFFSETS_TOPIC);
                let coordinator = offsets.and_then(|topic| topic.partitions[0].leader);
                self.kill(coordinator.map_or(node_index, |node| node.0 as usize - 1));
                self.recreate_topic();
            }
            Fault::Restart => broker.request_restart(),
            Fault::Pause => {
                broker.set_paused(true);
                self.schedule_repair(Repair::Resume(node_index));
            }
            Fault::SlowDisk => {
                broker.node.disk().set_sync_delay(Duration::from_millis(clients.choose(&[30, 300, 2000])));
                self.schedule_repair(Repair::RestoreDiskSpeed(node_index));
            }
            Fault::FillDisk => self.inject_disk_fault(node_index, sim::Fault::Full),
            // With `durability=write`, a failed sync loses acknowledged data, and a later crash hides the loss.
            Fault::FailDisk => {
                if clients.plan.syncs && self.may_lose_data(node_index, |_| true) {
                    self.inject_disk_fault(node_index, sim::Fault::Eio);
                }
            }
            Fault::CorruptBatch => self.corrupt_batch(node_index),
            Fault::DeleteRecords => {
                let index = clients.random_in(0..PARTITIONS as u64) as usize;
                admin::delete_records(&clients, TopicPartition { topic: MAIN_TOPIC, index });
            }
            Fault::Isolate => self.block(|from, to| from == node_index || to == node_index),
            Fault::BlockInbound => self.block(|_, to| to == node_index),
            Fault::BlockOutbound => self.block(|from, _| from == node_index),
            Fault::BlockRandomPaths => self.block(|_, _| clients.one_in(3)),
            Fault::Break(how) => self.cluster.sim.network().break_connections(broker.node.host, 0.6, how),
            Fault::Reassign => self.reassign(),
        }
    }

    fn kill(&mut self, node_index: usize) {
        self.cluster.brokers[node_index].kill();
        self.schedule_repair(Repair::Boot(node_index));
    }

    fn cut_power(&mut self, node_index: usize) {
        if self.cluster.clients.plan.syncs || self.may_lose_data(node_index, |_| true) {
            self.cluster.brokers[node_index].cut_power();
        }
        self.kill(node_index);
    }

    /// Wipes at most once in a run, or a second voter could be lost before the first is replaced.
    fn wipe(&mut self, node_index: usize) {
        if !self.cluster.has_wiped && self.may_lose_data(node_index, |topic| !topic.is_plain()) {
            self.cluster.has_wiped = true;
            self.cluster.brokers[node_index].wipe();
        }
        self.kill(node_index);
    }

    fn inject_disk_fault(&mut self, node_index: usize, fault: sim::Fault) {
        let after_steps = self.cluster.clients.random_in(0..10) as usize;
        self.cluster.brokers[node_index].inject_disk_fault(after_steps, fault);
        self.schedule_repair(Repair::ClearDiskFault(node_index));
    }

    fn corrupt_batch(&mut self, node_index: usize) {
        self.kill(node_index);
        if !self.has_corruption && self.may_lose_data(node_index, |topic| topic.name == MAIN_TOPIC) {
            self.has_corruption = true;
            self.cluster.brokers[node_index]
                .corrupt_first_batch(self.cluster.clients.random_in(0..PARTITIONS as u64));
        }
    }

    /// Whether this broker may lose data now. `at_stake` selects the topics that must survive the loss.
    fn may_lose_data(&mut self, node_index: usize, at_stake: impl Fn(&TopicPlan) -> bool) -> bool {
        if !self.cluster.clients.plan.is_redundant(at_stake) {
            return false;
        }
        let is_still_failing = |node_index| {
            self.has_corruption || self.repairs.contains_key(&Repair::ClearDiskFault(node_index))
        };
        self.broker_with_lost_data
            .take_if(|&mut node_index| !is_still_failing(node_index) && self.cluster.is_healthy());
        *self.broker_with_lost_data.get_or_insert(node_index) == node_index
    }

    fn block(&mut self, is_blocked: impl Fn(usize, usize) -> bool) {
        self.cluster.block(is_blocked);
        self.schedule_repair(Repair::Unblock);
    }

    fn recreate_topic(&self) {
        let clients = &self.cluster.clients;
        if let Some(topic) =
            clients.plan.topic(clients.choose(&[RECREATED_TOPIC, RECREATED_TOPIC, LATE_TOPIC]))
        {
            topic_changes::delete_and_create(clients, topic);
        }
    }

    fn reassign(&self) {
        let clients = self.cluster.clients.clone();
        let topic = clients.choose(&clients.plan.topics);
        let partition = clients.choose(&Vec::from_iter(topic.partitions()));
        let mut target: Vec<_> = clients.nodes().collect();
        target.sort_by_cached_key(|_| clients.io.random());
        target.truncate(topic.replicas);
        let is_cancelling = clients.one_in(5);
        self.cluster.clients.io.spawn("operator", async move {
            admin::reassign(&clients, partition, (!is_cancelling).then_some(&target)).await;
        });
    }
}
