//! Groups of the consumer protocol: what a join to a large one costs and pauses, and what a heartbeat costs.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::stage::{ROUNDS, Stage, Way};
use super::throughput::PAIR;
use crate::Result;
use crate::broker::Broker;
use crate::client::{Client, check};
use crate::cluster::until;
use crate::table::{Table, Target, ratios};

const HEARTBEAT: i16 = 1;
const LEAVING_EPOCH: i32 = -1;
const REBALANCE_TIMEOUT_MS: i32 = 600_000;
/// The large group has this many times the members and partitions of a small one.
const SMALL_GROUPS: f64 = 100.0;
const SMALL_GROUP: usize = 10;
const PARTITIONS_EACH: usize = 10;
const TOPICS: usize = 10;
const JOINS: usize = 20;
const BEATS: usize = 100;

type Partition = (Uuid, i32);

struct Member {
    client: Client,
    request: ConsumerGroupHeartbeatRequest,
    owned: BTreeSet<Partition>,
}

/// Members that heartbeat together, each on its own connection, and give partitions up at once.
#[derive(Default)]
struct Members {
    all: Vec<Member>,
    /// The partitions that some member had to give up.
    paused: BTreeSet<Partition>,
}

#[derive(Default)]
struct Figures {
    join_ms: Vec<f64>,
    moved: Vec<f64>,
    paused_in_vain: Vec<f64>,
    small_beat_us: Vec<f64>,
    large_beat_us: Vec<f64>,
}

struct Contestant<'a> {
    broker: &'a Broker,
    large: Members,
    small: Members,
    partitions: usize,
    figures: Figures,
}

pub fn measure(stage: &Stage, table: &mut Table) -> Result<()> {
    let small_groups = (SMALL_GROUPS * stage.scale).ceil() as usize;
    let members = small_groups * SMALL_GROUP;
    let name = format!("{members} members and {} partitions", members * PARTITIONS_EACH);
    eprintln!("{name}");
    stage.rig.allow_open_files(4 * members + 1024)?;
    let [ours, kafka] = PAIR.map(|way| Contestant::form(stage, way, small_groups));
    let mut both = [ours?, kafka?];
    for each in &mut both {
        (0..ROUNDS).try_for_each(|_| each.round(stage))?;
        each.figures = Figures::default();
    }
    for _ in 0..ROUNDS {
        both.iter_mut().try_for_each(|each| each.round(stage))?;
    }
    let [ours, kafka] = both.map(|each| each.figures);
    for (way, figures) in PAIR.into_iter().zip([&ours, &kafka]) {
        let mut add = |what, rounds: &[f64], target: Option<Target>| {
            table.add(
                &format!("{name}: {}, {what}", way.name()),
                rounds,
                target.filter(|_| way != Way::Kafka),
            );
        };
        add("CPU for a join, ms", &figures.join_ms, None);
        add("partitions that a join moves", &figures.moved, None);
        add("partitions paused and not moved, in all", &figures.paused_in_vain, Some(Target::AtMost(0.0)));
        add("CPU for a heartbeat, µs", &figures.large_beat_us, None);
        add("the same in groups of ten", &figures.small_beat_us, None);
        let growth = ratios(&figures.large_beat_us, &figures.small_beat_us);
        add("the first over the second", &growth, Some(Target::Under(1.25)));
    }
    let less = ratios(&kafka.join_ms, &ours.join_ms);
    table.add(&format!("{name}: times less CPU for a join"), &less, Some(Target::AtLeast(1.0)));
    Ok(())
}

impl<'a> Contestant<'a> {
    fn form(stage: &'a Stage, way: Way, small_groups: usize) -> Result<Self> {
        let (broker, members) = (&stage.side(way).broker, small_groups * SMALL_GROUP);
        let (partitions, few) = (members * PARTITIONS_EACH, SMALL_GROUP * PARTITIONS_EACH);
        let create = |topic: &str, count: usize| {
            stage.topic_command(way, &["create", topic, "--partitions", &count.to_string()])?;
            stage.rest()
        };
        large_topics().iter().try_for_each(|topic| create(topic, partitions / TOPICS))?;
        create("small", few)?;
        Client::connect(broker)?.await_coordinators()?;
        let (mut large, mut small) = (Members::default(), Members::default());
        for place in 0..members {
            large.join(broker, "large".into(), large_topics())?;
            small.join(broker, format!("small-{}", place / SMALL_GROUP), vec![TopicName("small".into())])?;
        }
        large.settle(partitions)?;
        small.settle(small_groups * few)?;
        Ok(Self { broker, large, small, partitions, figures: Figures::default() })
    }

    fn round(&mut self, stage: &Stage) -> Result<()> {
        stage.rest()?;
        self.joins()?;
        let figures = &mut self.figures;
        for (members, costs_us) in
            [(&mut self.large, &mut figures.large_beat_us), (&mut self.small, &mut figures.small_beat_us)]
        {
            stage.rest()?;
            let before_s = self.broker.cpu_s()?;
            (0..BEATS).try_for_each(|_| members.beat().map(drop))?;
            costs_us.push((self.broker.cpu_s()? - before_s) * 1e6 / (BEATS * members.all.len()) as f64);
        }
        Ok(())
    }

    /// A join's cost includes every member's heartbeats until the group is stable again.
    fn joins(&mut self) -> Result<()> {
        let (before_s, mut moved, mut paused_in_vain) = (self.broker.cpu_s()?, 0, 0);
        for _ in 0..JOINS {
            let before = self.large.owners()?;
            self.large.paused.clear();
            self.large.join(self.broker, "large".into(), large_topics())?;
            self.large.settle(self.partitions)?;
            let after = self.large.owners()?;
            moved += before.iter().filter(|&(partition, owner)| after[partition] != *owner).count();
            paused_in_vain += self.large.paused.iter().filter(|&it| before[it] == after[it]).count();
        }
        self.figures.join_ms.push((self.broker.cpu_s()? - before_s) * 1e3 / JOINS as f64);
        self.figures.moved.push(moved as f64 / JOINS as f64);
        self.figures.paused_in_vain.push(paused_in_vain as f64);
        for mut member in self.large.all.split_off(self.large.all.len() - JOINS) {
            let request = member.request.with_member_epoch(LEAVING_EPOCH);
            check(member.client.call(&request, HEARTBEAT)?.error_code)?;
        }
        self.large.settle(self.partitions)
    }
}

impl Members {
    /// The member asks to join with the next beat.
    fn join(&mut self, broker: &Broker, group: String, topics: Vec<TopicName>) -> Result<()> {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(StrBytes::from(group).into())
            .with_member_id(Uuid::from_u128(self.all.len() as u128 + 1).to_string().into())
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_subscribed_topic_names(Some(topics))
            .with_topic_partitions(Some(Vec::new()));
        self.all.push(Member { client: Client::connect(broker)?, request, owned: BTreeSet::new() });
        Ok(())
    }

    /// Until a beat brings no news, and each member owns some of the `partitions`.
    fn settle(&mut self, partitions: usize) -> Result<()> {
        until("the group to become stable", || {
            let has_news = self.beat()?;
            let mut counts = self.all.iter().map(|member| member.owned.len());
            Ok(!has_news && counts.clone().sum::<usize>() == partitions && counts.all(|count| count > 0))
        })
    }

    /// Whether any member got a new epoch or assignment.
    fn beat(&mut self) -> Result<bool> {
        self.all.iter_mut().try_for_each(|member| member.client.send(&member.request, HEARTBEAT))?;
        let mut has_news = false;
        for Member { client, request, owned } in &mut self.all {
            let response = client.receive::<ConsumerGroupHeartbeatRequest>(HEARTBEAT)?;
            check(response.error_code)?;
            has_news |= response.member_epoch != request.member_epoch || response.assignment.is_some();
            // As a client does, it sends only what has changed.
            request.member_epoch = response.member_epoch;
            request.rebalance_timeout_ms = -1;
            request.subscribed_topic_names = None;
            request.topic_partitions = None;
            let Some(assignment) = response.assignment else { continue };
            let topics = assignment.topic_partitions.into_iter();
            let topics: Vec<_> = topics
                .map(|it| {
                    TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions)
                })
                .collect();
            let assigned: BTreeSet<_> = topics
                .iter()
                .flat_map(|it| it.partitions.iter().map(|&index| (it.topic_id, index)))
                .collect();
            self.paused.extend(owned.difference(&assigned));
            (*owned, request.topic_partitions) = (assigned, Some(topics));
        }
        Ok(has_news)
    }

    fn owners(&self) -> Result<BTreeMap<Partition, usize>> {
        let mut owners = BTreeMap::new();
        for (place, member) in self.all.iter().enumerate() {
            if member.owned.iter().any(|&partition| owners.insert(partition, place).is_some()) {
                return Err("two members own one partition".into());
            }
        }
        Ok(owners)
    }
}

fn large_topics() -> Vec<TopicName> {
    (0..TOPICS).map(|place| TopicName(format!("large-{place}").into())).collect()
}
