//! What goes wrong, and when. Faults overlap, and most strike while writes are under way.
//!
//! Only what no design could survive is left out: the loss of a second copy of the data before the first
//! has been made good, and the loss of an only copy, unless by a wipe that an operator then answers.

use std::collections::BTreeMap;
use std::time::Duration;

use super::cluster::Cluster;
use super::plan::{LATE_TOPIC, PASSING_TOPIC, TopicPartition, TopicPlan};
use super::{PARTITIONS, TOPIC, operator, table};
use crate::protocol::types::OFFSETS_TOPIC;
use crate::runtime::io::sim::{self, Break, Weather};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    KillAll,
    CutPower,
    CutAllPower,
    Wipe,
    /// Of a node that is alone in sync for some partition.
    WipeOnlyCopy,
    /// Of a replica of the compacted topic, for longer than its tombstones are kept.
    Absence,
    Restart,
    Pause,
    SlowDisk,
    HangDisk,
    FillDisk,
    FailDisk,
    Rot,
    JumpClock,
    /// From the other nodes; clients still get through.
    Isolate,
    Deafen,
    Mute,
    /// Blocks a random part of all paths.
    Tangle,
    Break(Break),
    Reassign,
    /// Leaves lagging followers behind the leader's start.
    DeleteRecords,
    RemakeTopic,
    /// While the groups' coordinator is down.
    RemakeTopicUnseen,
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
    Fault::Absence,
    Fault::HangDisk,
    Fault::JumpClock,
    Fault::RemakeTopic,
    Fault::RemakeTopicUnseen,
    Fault::Restart,
    Fault::Pause,
    Fault::SlowDisk,
    Fault::FillDisk,
    Fault::FailDisk,
    Fault::Rot,
    Fault::DeleteRecords,
    Fault::Isolate,
    Fault::Isolate,
    Fault::Deafen,
    Fault::Mute,
    Fault::Tangle,
    Fault::Break(Break::Reset),
    Fault::Break(Break::Silence),
    Fault::Reassign,
];

/// Those with a number name a member by its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Remedy {
    Boot(usize),
    Resume(usize),
    QuickenDisk(usize),
    MendDisk(usize),
    ReleaseDisk(usize),
    Unblock,
}

struct Storm<'a> {
    cluster: &'a mut Cluster,
    /// With the time at which each is due.
    remedies: BTreeMap<Remedy, Duration>,
    /// The member that has lost acknowledged data, until the cluster is whole again.
    bereft: Option<usize>,
    /// Rot may go unnoticed for any time, so no other member may lose data after it.
    has_rot: bool,
}

/// Returns with every fault mended.
pub fn storm(cluster: &mut Cluster, length: Duration) {
    let (clients, end) = (cluster.clients.clone(), cluster.sim.elapsed() + length);
    cluster.sim.network().set_weather(Weather {
        late_odds: clients.any(&[0.0, 0.01, 0.1]),
        longest_delay: Duration::from_millis(clients.any(&[10, 100, 1000])),
        repeat_odds: clients.any(&[0.0, 0.05]),
    });
    let mut storm = Storm { cluster, remedies: BTreeMap::new(), bereft: None, has_rot: false };
    if let Some(topic) = clients.plan.topic(LATE_TOPIC) {
        operator::create_later(&clients, topic, length.mul_f64(clients.pick(0..100) as f64 / 100.0));
    }
    // A run with few kinds of fault gets further into each than one with all.
    let mut faults: Vec<_> = (0..clients.any(&[3, 6, 50])).map(|_| clients.any(&FAULTS)).collect();
    // Few plans have an only copy and keep a group's offsets through a wipe, so those that do should meet one.
    let plan = &clients.plan;
    if plan.has_coordinators
        && plan.is_redundant(|topic| !topic.is_plain())
        && plan.topics.iter().any(|topic| topic.replicas == 1)
    {
        faults.extend(vec![Fault::WipeOnlyCopy; faults.len() / 2]);
    }
    while storm.cluster.sim.elapsed() < end {
        storm.wait(clients.millis(0..clients.any(&[300, 2000, 4000])));
        clients.rush.raise();
        storm.cluster.pass(Duration::from_micros(clients.pick(1..clients.any(&[5000, 30_000]))));
        storm.strike(clients.any(&faults));
        clients.is_lull.set(clients.one_in(3));
    }
    storm.wait(clients.millis(0..2000));
    std::mem::take(&mut storm.remedies).into_keys().for_each(|remedy| storm.mend(remedy));
    cluster.sim.network().set_weather(Weather::default());
    clients.is_lull.set(false);
    clients.rush.raise();
}

impl Storm<'_> {
    fn wait(&mut self, duration: Duration) {
        let end = self.cluster.sim.elapsed() + duration;
        while let Some((&remedy, &due)) = self.remedies.iter().filter(|it| *it.1 < end).min_by_key(|it| it.1)
        {
            self.cluster.pass(due.saturating_sub(self.cluster.sim.elapsed()));
            self.remedies.remove(&remedy);
            self.mend(remedy);
        }
        self.cluster.pass(end.saturating_sub(self.cluster.sim.elapsed()));
    }

    /// Sometimes before anyone has noticed the fault, and sometimes long after.
    fn plan(&mut self, remedy: Remedy) {
        let clients = &self.cluster.clients;
        let due = self.cluster.sim.elapsed() + clients.millis(0..clients.any(&[200, 2500, 6000]));
        self.remedies.insert(remedy, due);
    }

    fn mend(&mut self, remedy: Remedy) {
        tracing::info!("{:?}: {remedy:?}", self.cluster.sim.elapsed());
        match remedy {
            Remedy::Boot(place) => self.cluster.members[place].boot(),
            Remedy::Resume(place) => self.cluster.members[place].set_paused(false),
            Remedy::QuickenDisk(place) => {
                self.cluster.members[place].node.disk().set_sync_delay(Duration::ZERO)
            }
            Remedy::MendDisk(place) => self.cluster.members[place].mend_disk(),
            Remedy::ReleaseDisk(place) => self.cluster.members[place].node.release_disk(),
            Remedy::Unblock => self.cluster.sim.network().unblock_all(),
        }
    }

    fn strike(&mut self, fault: Fault) {
        let (place, clients) = (self.cluster.victim(), self.cluster.clients.clone());
        let (everyone, member) = (0..self.cluster.members.len(), &mut self.cluster.members[place]);
        tracing::info!("{:?}: {fault:?}, node {}", self.cluster.sim.elapsed(), member.id);
        match fault {
            Fault::Kill => self.kill(place),
            Fault::KillAll => everyone.for_each(|place| self.kill(place)),
            Fault::CutPower => self.cut_power(place),
            Fault::CutAllPower => everyone
                .cycle()
                .skip(place)
                .take(self.cluster.members.len())
                .for_each(|place| self.cut_power(place)),
            Fault::Wipe => self.wipe(place),
            Fault::WipeOnlyCopy => {
                let only = self.cluster.judged_partitions().find(|(_, _, state)| state.isr.len() == 1);
                self.wipe(only.map_or(place, |(_, _, state)| state.isr[0].0 as usize - 1));
            }
            Fault::Absence => {
                let replicas = operator::state_of(&clients, table::PARTITION).map(|state| state.replicas);
                let place = replicas.map_or(place, |replicas| clients.any(&replicas).0 as usize - 1);
                self.cluster.members[place].kill();
                self.remedies
                    .insert(Remedy::Boot(place), self.cluster.sim.elapsed() + clients.millis(4000..7000));
            }
            Fault::HangDisk => {
                member.node.hang_disk();
                let due = self.cluster.sim.elapsed() + clients.millis(0..clients.any(&[2000, 14_000]));
                self.remedies.insert(Remedy::ReleaseDisk(place), due);
            }
            // Short of the day after which producers expire.
            Fault::JumpClock => {
                member.node.jump_clock(clients.any(&[-1, 1]) * clients.any(&[1000, 60_000, 3_600_000]))
            }
            Fault::RemakeTopic => self.remake_topic(),
            Fault::RemakeTopicUnseen => {
                let offsets = self.cluster.image().topic(OFFSETS_TOPIC);
                let coordinator = offsets.and_then(|topic| topic.partitions[0].leader);
                self.kill(coordinator.map_or(place, |node| node.0 as usize - 1));
                self.remake_topic();
            }
            Fault::Restart => member.request_restart(),
            Fault::Pause => {
                member.set_paused(true);
                self.plan(Remedy::Resume(place));
            }
            Fault::SlowDisk => {
                member.node.disk().set_sync_delay(Duration::from_millis(clients.any(&[30, 300, 2000])));
                self.plan(Remedy::QuickenDisk(place));
            }
            Fault::FillDisk => self.spoil_disk(place, sim::Fault::Full),
            // With `write`, a failed sync loses acknowledged data, of which a crash then leaves no trace.
            Fault::FailDisk => {
                if clients.plan.syncs && self.may_lose_data(place, |_| true) {
                    self.spoil_disk(place, sim::Fault::Eio);
                }
            }
            Fault::Rot => self.rot(place),
            Fault::DeleteRecords => {
                let index = clients.pick(0..PARTITIONS as u64) as usize;
                operator::delete_records(&clients, TopicPartition { topic: TOPIC, index });
            }
            Fault::Isolate => self.block(|from, to| from == place || to == place),
            Fault::Deafen => self.block(|_, to| to == place),
            Fault::Mute => self.block(|from, _| from == place),
            Fault::Tangle => self.block(|_, _| clients.one_in(3)),
            Fault::Break(how) => self.cluster.sim.network().break_connections(member.node.host, 0.6, how),
            Fault::Reassign => self.reassign(),
        }
    }

    fn kill(&mut self, place: usize) {
        self.cluster.members[place].kill();
        self.plan(Remedy::Boot(place));
    }

    fn cut_power(&mut self, place: usize) {
        if self.cluster.clients.plan.syncs || self.may_lose_data(place, |_| true) {
            self.cluster.members[place].cut_power();
        }
        self.kill(place);
    }

    /// Only once, since a second voter might go before the first is replaced.
    fn wipe(&mut self, place: usize) {
        if !self.cluster.has_wiped && self.may_lose_data(place, |topic| !topic.is_plain()) {
            self.cluster.has_wiped = true;
            self.cluster.members[place].wipe();
        }
        self.kill(place);
    }

    fn spoil_disk(&mut self, place: usize, fault: sim::Fault) {
        let after_steps = self.cluster.clients.pick(0..10) as usize;
        self.cluster.members[place].spoil_disk(after_steps, fault);
        self.plan(Remedy::MendDisk(place));
    }

    fn rot(&mut self, place: usize) {
        self.kill(place);
        if !self.has_rot && self.may_lose_data(place, |topic| topic.name == TOPIC) {
            self.has_rot = true;
            self.cluster.members[place].rot(self.cluster.clients.pick(0..PARTITIONS as u64));
        }
    }

    /// `at_stake` picks the topics that must outlive the loss.
    fn may_lose_data(&mut self, place: usize, at_stake: impl Fn(&TopicPlan) -> bool) -> bool {
        if !self.cluster.clients.plan.is_redundant(at_stake) {
            return false;
        }
        let is_still_failing = |place| self.has_rot || self.remedies.contains_key(&Remedy::MendDisk(place));
        self.bereft.take_if(|&mut place| !is_still_failing(place) && self.cluster.is_whole());
        *self.bereft.get_or_insert(place) == place
    }

    fn block(&mut self, is_blocked: impl Fn(usize, usize) -> bool) {
        self.cluster.block(is_blocked);
        self.plan(Remedy::Unblock);
    }

    fn remake_topic(&self) {
        let clients = &self.cluster.clients;
        if let Some(topic) = clients.plan.topic(clients.any(&[PASSING_TOPIC, PASSING_TOPIC, LATE_TOPIC])) {
            operator::delete_and_create(clients, topic);
        }
    }

    fn reassign(&self) {
        let clients = self.cluster.clients.clone();
        let topic = clients.any(&clients.plan.topics);
        let partition = clients.any(&Vec::from_iter(topic.partitions()));
        let mut target: Vec<_> = clients.nodes().collect();
        target.sort_by_cached_key(|_| clients.io.random());
        target.truncate(topic.replicas);
        let is_cancelling = clients.one_in(5);
        self.cluster.clients.io.spawn("operator", async move {
            operator::reassign(&clients, partition, (!is_cancelling).then_some(&target)).await;
        });
    }
}
