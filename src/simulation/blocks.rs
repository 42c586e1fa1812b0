//! The contract of `LogStorage`. Every process runs two writers, which compete for positions, and a reader.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, join};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, TopicName};

use super::client::Clients;
use super::cluster::Cluster;
use super::{REPLICAS, faults};
use crate::config::LOG_STORAGE;
use crate::embed::blocks::{AppendError, Block, Command, Encoded, Replica};
use crate::protocol::types::{NodeId, Offset};
use crate::runtime::io::sim::seeds;
use crate::runtime::io::{mpsc, oneshot};
use crate::shard::ReplicaManager;

const TOPIC: &str = "blocks";
const RETRY_AFTER: Duration = Duration::from_millis(200);

struct Attempt {
    block: Block,
    /// What the same writer appended before it, since it resumed.
    follows: Option<usize>,
    outcome: Option<Result<(), AppendError>>,
}

#[derive(Default)]
struct Witness {
    /// A block's data begins with its place here.
    attempts: RefCell<Vec<Attempt>>,
    /// What any reader has seen.
    log: RefCell<Vec<Block>>,
    read_by: RefCell<BTreeMap<NodeId, usize>>,
    /// What each resume gave, and the attempts that its writer had given up on.
    resumes: RefCell<Vec<(Option<u64>, Vec<usize>)>>,
    is_over: Cell<bool>,
}

impl Witness {
    fn count(&self, is_wanted: impl Fn(&Result<(), AppendError>) -> bool) -> usize {
        self.attempts.borrow().iter().filter(|it| it.outcome.as_ref().is_some_and(&is_wanted)).count()
    }

    fn check(&self) {
        let (attempts, log) = (self.attempts.borrow(), self.log.borrow());
        let number = |block: &Block| usize::from_be_bytes(*block.data.first_chunk().unwrap());
        let stored: BTreeSet<_> = log.iter().map(number).collect();
        for pair in log.windows(2) {
            assert!(pair[0].highest_position < pair[1].lowest_position, "{pair:?} overlap");
        }
        for block in log.iter() {
            let attempt = &attempts[number(block)];
            assert_eq!(*block, attempt.block, "a block is whole");
            assert!(
                attempt.follows.is_none_or(|earlier| stored.contains(&earlier)),
                "a gap before {block:?}"
            );
        }
        for (number, Attempt { block, outcome, .. }) in attempts.iter().enumerate() {
            match outcome {
                Some(Ok(())) => assert!(stored.contains(&number), "the committed {block:?} is lost"),
                Some(Err(AppendError::Refused(why))) => {
                    assert!(!stored.contains(&number), "{block:?}: {why}")
                }
                _ => {}
            }
        }
        for (highest, earlier) in self.resumes.borrow().iter() {
            assert!(highest.is_none_or(|highest| log.iter().any(|it| it.highest_position == highest)));
            for number in earlier.iter().filter(|number| stored.contains(number)) {
                assert!(Some(attempts[*number].block.highest_position) <= *highest, "stored after a resume");
            }
        }
    }
}

fn create_topic(cluster: &mut Cluster) {
    let setting =
        CreatableTopicConfig::default().with_name(LOG_STORAGE.into()).with_value(Some("true".into()));
    let topic = CreatableTopic::default()
        .with_name(TopicName(TOPIC.into()))
        .with_num_partitions(1)
        .with_replication_factor(REPLICAS as i16)
        .with_configs(vec![setting]);
    let request = CreateTopicsRequest::default().with_topics(vec![topic]);
    assert_eq!(cluster.run(cluster.clients.ask_any(4, &request)).unwrap().topics[0].error_code, 0);
    cluster.pass(RETRY_AFTER);
    cluster.await_that("the topic is in sync", Cluster::is_whole);
}

fn start(cluster: &mut Cluster) -> Rc<Witness> {
    create_topic(cluster);
    let (witness, clients) = (Rc::new(Witness::default()), cluster.clients.clone());
    let shared = witness.clone();
    let guest = Rc::new(move |shards: Vec<Rc<ReplicaManager>>| {
        let (witness, clients) = (shared.clone(), clients.clone());
        shards[0].shard.io.clone().spawn("guest", async move {
            let (owner, replica) = open(&shards).await;
            let writer = || write(owner, replica, &witness, &clients);
            join!(writer(), writer(), read(owner, replica, &witness));
        });
    });
    cluster.members.iter_mut().for_each(|member| member.host(guest.clone()));
    witness
}

/// Never comes on a node that has no replica.
async fn open(shards: &[Rc<ReplicaManager>]) -> (&ReplicaManager, Replica) {
    loop {
        match Replica::find(&shards[0], TOPIC, 0) {
            Ok(replica) => return (&shards[replica.owner.0], replica),
            Err(_) => shards[0].shard.io.sleep(RETRY_AFTER).await,
        }
    }
}

fn leader(cluster: &Cluster) -> (Rc<ReplicaManager>, Replica) {
    let shards: Vec<_> = cluster.members[cluster.leader_of(TOPIC)].shards().collect();
    let replica = Replica::find(shards[0], TOPIC, 0).unwrap();
    (shards[replica.owner.0].clone(), replica)
}

async fn write(replicas: &ReplicaManager, replica: Replica, witness: &Witness, clients: &Clients) {
    let (commands, queue) = mpsc::unbounded();
    let user = async move {
        let mut unsettled = Vec::new();
        while !witness.is_over.get() {
            replicas.shard.io.sleep(clients.millis(0..400)).await;
            let (answer, answered) = oneshot::channel();
            commands.unbounded_send(Command::Resume(answer)).ok()?;
            let Ok(highest) = answered.await.ok()? else { continue };
            witness.resumes.borrow_mut().push((highest, std::mem::take(&mut unsettled)));
            // It goes on after errors, as a writer does that has yet to hear of them.
            let (mut highest, mut hearing) = (highest.unwrap_or(0), Vec::new());
            for _ in 0..clients.pick(1..12) {
                let lowest = highest + clients.any(&[1, 1, 1, 1, 1, 1, 1, 9, 40, 0]);
                highest = lowest + clients.pick(0..3);
                let number = witness.attempts.borrow().len();
                let data = number.to_be_bytes().repeat(clients.any(&[1, 20, 1100]));
                let (command, progress) = Command::append(
                    Encoded::new(lowest, highest, &data, replicas.shard.io.wall_ms()).unwrap(),
                );
                let block = Block { lowest_position: lowest, highest_position: highest, data: data.into() };
                witness.attempts.borrow_mut().push(Attempt {
                    block,
                    follows: unsettled.last().copied(),
                    outcome: None,
                });
                unsettled.push(number);
                commands.unbounded_send(command).ok()?;
                hearing.push(async move {
                    let outcome = async { progress.written().await?.await }.await;
                    witness.attempts.borrow_mut()[number].outcome = Some(outcome);
                });
                if clients.one_in(2) {
                    let pause = clients.millis(0..clients.any(&[3, 3, 100, 4000]));
                    replicas.shard.io.timeout(pause, clients.rush.listen()).await;
                }
            }
            futures::future::join_all(hearing).await;
        }
        Some(())
    };
    join!(replica.write(replicas, queue), user);
}

/// Reads only when it is told of a commit, so news that is not given shows as a reader left behind.
async fn read(replicas: &ReplicaManager, replica: Replica, witness: &Witness) {
    let (news, mut commits) = mpsc::channel(0);
    let user = async {
        let (node, mut place) = (replicas.shard.identity().node, 0);
        witness.read_by.borrow_mut().insert(node, 0);
        while commits.next().await.is_some() {
            while let Ok(mut blocks) = replica.read(replicas, Some(Offset(place as i64))).await
                && !blocks.is_empty()
            {
                while let Some(block) = blocks.take().unwrap() {
                    let mut log = witness.log.borrow_mut();
                    match log.get(place) {
                        Some(seen) => assert_eq!(block, *seen, "node {node} has another block {place}"),
                        None => log.push(block),
                    }
                    place += 1;
                    witness.read_by.borrow_mut().insert(node, place);
                }
            }
        }
    };
    join!(replica.watch(replicas, Offset(0), news), user);
}

fn finish(mut cluster: Cluster, witness: &Witness) {
    let committed = witness.count(Result::is_ok);
    cluster.await_that("a new block is committed", |_| witness.count(Result::is_ok) > committed);
    cluster.await_that("every replica is back in sync", Cluster::is_whole);
    witness.is_over.set(true);
    cluster.pass(Duration::from_secs(5));
    cluster.await_that("every replica's reader has every block", |cluster| {
        let (owner, replica) = leader(cluster);
        let end = replica.partition(&owner).unwrap().log().unwrap().end_offset();
        witness.read_by.borrow().values().filter(|&&count| count as i64 == end.0).count() == REPLICAS
    });
    witness.check();
}

#[test]
fn blocks_keep_their_contract_through_every_kind_of_fault() {
    let mut unknown = 0;
    for seed in seeds(8) {
        println!("seed {seed}");
        // Even seeds have no coordinators.
        let mut cluster = Cluster::start(2 * seed, None);
        let witness = start(&mut cluster);
        faults::storm(&mut cluster, Duration::from_secs(20));
        finish(cluster, &witness);
        unknown += witness.count(|outcome| matches!(outcome, Err(AppendError::Unknown(_))));
    }
    assert!(unknown > 0 || seeds(8).count() == 1, "no fault struck a block on its way");
}

#[test]
fn blocks_survive_power_cuts_at_each_step_of_a_write_and_changes_of_leader() {
    let mut cluster = Cluster::start(0, None);
    let (witness, mut leaders) = (start(&mut cluster), BTreeSet::new());
    let steps =
        |cluster: &Cluster| cluster.members.iter().map(|it| it.node.disk().steps().len()).sum::<usize>();
    for (step, is_everyone) in (0..12).flat_map(|step| [(step, false), (step, true)]) {
        let committed = witness.count(Result::is_ok);
        cluster.await_that("blocks are committed", |it| {
            it.is_whole() && witness.count(Result::is_ok) > committed
        });
        let attempts = witness.attempts.borrow().len();
        while witness.attempts.borrow().len() == attempts {
            cluster.pass(Duration::from_micros(100));
        }
        let (before, leader) = (steps(&cluster), cluster.leader_of(TOPIC));
        while steps(&cluster) < before + step {
            cluster.pass(Duration::from_micros(100));
        }
        let victims = if is_everyone { 0..cluster.members.len() } else { leader..leader + 1 };
        victims.clone().for_each(|place| cluster.members[place].cut_power());
        if !is_everyone {
            cluster.pass(Duration::from_secs(5));
            leaders.insert(cluster.leader_of(TOPIC));
        }
        victims.for_each(|place| cluster.members[place].boot());
    }
    assert!(leaders.len() > 1, "{leaders:?}");
    finish(cluster, &witness);
}

#[test]
fn a_leader_that_returns_without_its_last_block_stores_none_behind_it() {
    let mut cluster = Cluster::start(0, None);
    create_topic(&mut cluster);
    let ((replicas, replica), place) = (leader(&cluster), cluster.leader_of(TOPIC));
    let (commands, queue) = mpsc::unbounded();
    replicas.shard.io.clone().spawn("writer", async move { replica.write(&replicas, queue).await });
    let append = |position| {
        let (command, progress) = Command::append(Encoded::new(position, position, b"", 0).unwrap());
        commands.unbounded_send(command).unwrap();
        progress.written()
    };
    assert_eq!(cluster.run(async { append(1).await?.await }), Ok(()));

    let own = cluster.members[place].node.host;
    for other in cluster.members.iter().map(|member| member.node.host).filter(|&host| host != own) {
        cluster.sim.network().block(own, other);
    }
    let commit = cluster.run(append(2)).unwrap();
    cluster.await_that("another node leads", |it| it.leader_of(TOPIC) != place);
    cluster.sim.network().unblock_all();
    cluster.await_that("the lead has returned", |it| it.leader_of(TOPIC) == place && it.is_whole());
    cluster.pass(RETRY_AFTER);
    assert!(matches!(cluster.run(commit), Err(AppendError::Unknown(_))));
    let Err(AppendError::Refused(why)) = cluster.run(append(3)) else { panic!("3 is stored without 2") };
    assert_eq!(why.name(), "FENCED_LEADER_EPOCH");

    let (answer, answered) = oneshot::channel();
    commands.unbounded_send(Command::Resume(answer)).unwrap();
    assert_eq!(cluster.run(answered).unwrap(), Ok(Some(1)));
    assert_eq!(cluster.run(async { append(2).await?.await }), Ok(()));
}

#[test]
fn a_seek_reads_a_logarithm_of_the_blocks() {
    const BLOCKS: u64 = 4096;
    let mut cluster = Cluster::start(0, None);
    create_topic(&mut cluster);
    let (replicas, replica) = leader(&cluster);
    cluster.finish("every seek has landed", async move {
        let ((commands, queue), (answer, answered)) = (mpsc::unbounded(), oneshot::channel());
        for number in 1..=BLOCKS {
            let block = Encoded::new(10 * number, 10 * number + 5, b"data", 0).unwrap();
            commands.unbounded_send(Command::append(block).0).unwrap();
        }
        commands.unbounded_send(Command::Resume(answer)).unwrap();
        drop(commands);
        replica.write(&replicas, queue).await;
        assert_eq!(answered.await.unwrap(), Ok(Some(10 * BLOCKS + 5)));
        let partition = replica.partition(&replicas).unwrap();
        for position in (0..10 * BLOCKS + 1000).step_by(397) {
            let found = replica.seek(&replicas, position).await.unwrap();
            assert_eq!(found.0 as u64, (position / 10).clamp(1, BLOCKS) - 1);
            assert_eq!(partition.batches_read.take(), i64::from(BLOCKS.ilog2()));
        }
    });
}
