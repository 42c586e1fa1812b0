//! Tests of the `LogStorage` contract. Every process runs a reader and two writers that compete for positions.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, join};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, TopicName};

use crate::config::LOG_STORAGE;
use crate::embed::blocks::{AppendError, Block, BlockReplica, EncodedBlock, WriterCommand};
use crate::protocol::types::{NodeId, Offset};
use crate::runtime::io::sim::seeds;
use crate::runtime::io::{mpsc, oneshot};
use crate::shard::ReplicaManager;
use crate::simulation::client::context::SimClients;
use crate::simulation::cluster::SimCluster;
use crate::simulation::faults::storm;
use crate::simulation::plan::REPLICAS;

const TOPIC: &str = "blocks";
const RETRY_AFTER: Duration = Duration::from_millis(200);

struct Attempt {
    block: Block,
    /// The index of the same writer's previous attempt, if it has made one since it last resumed.
    follows: Option<usize>,
    outcome: Option<Result<(), AppendError>>,
}

#[derive(Default)]
struct BlockHistory {
    /// Each block's data begins with its index in this list.
    attempts: RefCell<Vec<Attempt>>,
    /// The blocks that any reader has seen.
    log: RefCell<Vec<Block>>,
    read_by: RefCell<BTreeMap<NodeId, usize>>,
    /// The highest position that each resume returned, with the writer's attempts since its previous resume.
    resumes: RefCell<Vec<(Option<u64>, Vec<usize>)>>,
    is_over: Cell<bool>,
}

impl BlockHistory {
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

fn create_topic(cluster: &mut SimCluster) {
    let setting =
        CreatableTopicConfig::default().with_name(LOG_STORAGE.into()).with_value(Some("true".into()));
    let topic = CreatableTopic::default()
        .with_name(TopicName(TOPIC.into()))
        .with_num_partitions(1)
        .with_replication_factor(REPLICAS as i16)
        .with_configs(vec![setting]);
    let request = CreateTopicsRequest::default().with_topics(vec![topic]);
    assert_eq!(cluster.run(cluster.clients.call_any_broker(4, &request)).unwrap().topics[0].error_code, 0);
    cluster.advance(RETRY_AFTER);
    cluster.await_that("the topic is in sync", SimCluster::is_healthy);
}

fn start(cluster: &mut SimCluster) -> Rc<BlockHistory> {
    create_topic(cluster);
    let (history, clients) = (Rc::new(BlockHistory::default()), cluster.clients.clone());
    let shared = history.clone();
    let app = Rc::new(move |shards: Vec<Rc<ReplicaManager>>| {
        let (history, clients) = (shared.clone(), clients.clone());
        shards[0].shard.io.clone().spawn("embedded app", async move {
            let (owner, replica) = open(&shards).await;
            let writer = || write(owner, replica, &history, &clients);
            join!(writer(), writer(), read(owner, replica, &history));
        });
    });
    cluster.brokers.iter_mut().for_each(|broker| broker.embed(app.clone()));
    history
}

/// Waits until the node has opened a replica of the topic, as `Handle::log_storage` requires. That may be never.
async fn open(shards: &[Rc<ReplicaManager>]) -> (&ReplicaManager, BlockReplica) {
    loop {
        match BlockReplica::find(&shards[0], TOPIC, 0) {
            Ok(replica) if replica.partition(&shards[replica.owner.0]).is_ok() => {
                return (&shards[replica.owner.0], replica);
            }
            _ => shards[0].shard.io.sleep(RETRY_AFTER).await,
        }
    }
}

fn leader(cluster: &SimCluster) -> (Rc<ReplicaManager>, BlockReplica) {
    let shards: Vec<_> = cluster.brokers[cluster.leader_of(TOPIC)].shards().collect();
    let replica = BlockReplica::find(shards[0], TOPIC, 0).unwrap();
    (shards[replica.owner.0].clone(), replica)
}

async fn write(
    replicas: &ReplicaManager,
    replica: BlockReplica,
    history: &BlockHistory,
    clients: &SimClients,
) {
    let (commands, queue) = mpsc::unbounded();
    let user = async move {
        let mut since_resume = Vec::new();
        while !history.is_over.get() {
            replicas.shard.io.sleep(clients.random_millis(0..400)).await;
            let (resume_sender, resumed) = oneshot::channel();
            commands.unbounded_send(WriterCommand::Resume(resume_sender)).ok()?;
            let Ok(highest) = resumed.await.ok()? else { continue };
            history.resumes.borrow_mut().push((highest, std::mem::take(&mut since_resume)));
            // Keep appending after an error, like a writer that has not seen the error yet.
            let (mut highest, mut pending_results) = (highest.unwrap_or(0), Vec::new());
            for _ in 0..clients.random_in(1..12) {
                let lowest = highest + clients.choose(&[1, 1, 1, 1, 1, 1, 1, 9, 40, 0]);
                highest = lowest + clients.random_in(0..3);
                let number = history.attempts.borrow().len();
                let data = number.to_be_bytes().repeat(clients.choose(&[1, 20, 1100]));
                let (command, progress) = WriterCommand::append(
                    EncodedBlock::new(lowest, highest, &data, replicas.shard.io.wall_ms()).unwrap(),
                );
                let block = Block { lowest_position: lowest, highest_position: highest, data: data.into() };
                history.attempts.borrow_mut().push(Attempt {
                    block,
                    follows: since_resume.last().copied(),
                    outcome: None,
                });
                since_resume.push(number);
                commands.unbounded_send(command).ok()?;
                pending_results.push(async move {
                    let outcome = async { progress.written().await?.await }.await;
                    history.attempts.borrow_mut()[number].outcome = Some(outcome);
                });
                if clients.one_in(2) {
                    let pause = clients.random_millis(0..clients.choose(&[3, 3, 100, 4000]));
                    replicas.shard.io.timeout(pause, clients.wake_producers.listen()).await;
                }
            }
            futures::future::join_all(pending_results).await;
        }
        Some(())
    };
    join!(replica.write(replicas, queue), user);
}

/// Reads only after a commit notification, so a missed notification shows up as a reader that falls behind.
async fn read(replicas: &ReplicaManager, replica: BlockReplica, history: &BlockHistory) {
    let (notifier, mut commits) = mpsc::channel(0);
    let user = async {
        let (node, mut index) = (replicas.shard.identity().node, 0);
        history.read_by.borrow_mut().insert(node, 0);
        while commits.next().await.is_some() {
            while let Ok(mut blocks) = replica.read(replicas, Some(Offset(index as i64))).await
                && !blocks.is_empty()
            {
                while let Some(block) = blocks.take().unwrap() {
                    let mut log = history.log.borrow_mut();
                    match log.get(index) {
                        Some(seen) => assert_eq!(block, *seen, "node {node} has another block {index}"),
                        None => log.push(block),
                    }
                    index += 1;
                    history.read_by.borrow_mut().insert(node, index);
                }
            }
        }
    };
    join!(replica.watch(replicas, Offset(0), notifier), user);
}

fn finish(mut cluster: SimCluster, history: &BlockHistory) {
    let committed = history.count(Result::is_ok);
    cluster.await_that("a new block is committed", |_| history.count(Result::is_ok) > committed);
    cluster.await_that("every replica is back in sync", SimCluster::is_healthy);
    history.is_over.set(true);
    cluster.advance(Duration::from_secs(5));
    cluster.await_that("every replica's reader has every block", |cluster| {
        let (owner, replica) = leader(cluster);
        let end = replica.partition(&owner).unwrap().log().unwrap().end_offset();
        history.read_by.borrow().values().filter(|&&count| count as i64 == end.0).count() == REPLICAS
    });
    history.check();
}

#[test]
fn blocks_keep_their_contract_through_every_kind_of_fault() {
    let mut unknown = 0;
    for seed in seeds(8) {
        println!("seed {seed}");
        // Even seeds have no coordinators.
        let mut cluster = SimCluster::start(2 * seed, None);
        let history = start(&mut cluster);
        storm::inject_faults(&mut cluster, Duration::from_secs(20));
        finish(cluster, &history);
        unknown += history.count(|outcome| matches!(outcome, Err(AppendError::Unknown(_))));
    }
    assert!(unknown > 0 || seeds(8).count() == 1, "no fault hit an append in flight");
}

#[test]
fn blocks_survive_power_cuts_at_each_step_of_a_write_and_changes_of_leader() {
    let mut cluster = SimCluster::start(0, None);
    let (history, mut leaders) = (start(&mut cluster), BTreeSet::new());
    let steps =
        |cluster: &SimCluster| cluster.brokers.iter().map(|it| it.node.disk().steps().len()).sum::<usize>();
    for (step, is_everyone) in (0..12).flat_map(|step| [(step, false), (step, true)]) {
        let committed = history.count(Result::is_ok);
        cluster.await_that("blocks are committed", |it| {
            it.is_healthy() && history.count(Result::is_ok) > committed
        });
        let attempts = history.attempts.borrow().len();
        while history.attempts.borrow().len() == attempts {
            cluster.advance(Duration::from_micros(100));
        }
        let (before, leader) = (steps(&cluster), cluster.leader_of(TOPIC));
        while steps(&cluster) < before + step {
            cluster.advance(Duration::from_micros(100));
        }
        let victims = if is_everyone { 0..cluster.brokers.len() } else { leader..leader + 1 };
        victims.clone().for_each(|index| cluster.brokers[index].cut_power());
        if !is_everyone {
            cluster.advance(Duration::from_secs(5));
            leaders.insert(cluster.leader_of(TOPIC));
        }
        victims.for_each(|index| cluster.brokers[index].boot());
    }
    assert!(leaders.len() > 1, "{leaders:?}");
    finish(cluster, &history);
}

#[test]
fn a_leader_that_returns_without_its_last_block_stores_none_behind_it() {
    let mut cluster = SimCluster::start(0, None);
    create_topic(&mut cluster);
    let ((replicas, replica), index) = (leader(&cluster), cluster.leader_of(TOPIC));
    let (commands, queue) = mpsc::unbounded();
    replicas.shard.io.clone().spawn("writer", async move { replica.write(&replicas, queue).await });
    let append = |position| {
        let (command, progress) =
            WriterCommand::append(EncodedBlock::new(position, position, b"", 0).unwrap());
        commands.unbounded_send(command).unwrap();
        progress.written()
    };
    assert_eq!(cluster.run(async { append(1).await?.await }), Ok(()));

    let own = cluster.brokers[index].node.host;
    for other in cluster.brokers.iter().map(|broker| broker.node.host).filter(|&host| host != own) {
        cluster.sim.network().block(own, other);
    }
    let commit = cluster.run(append(2)).unwrap();
    cluster.await_that("another node leads", |it| it.leader_of(TOPIC) != index);
    cluster.sim.network().unblock_all();
    cluster.await_that("the first leader leads again", |it| it.leader_of(TOPIC) == index && it.is_healthy());
    cluster.advance(RETRY_AFTER);
    assert!(matches!(cluster.run(commit), Err(AppendError::Unknown(_))));
    let Err(AppendError::Refused(why)) = cluster.run(append(3)) else { panic!("3 is stored without 2") };
    assert_eq!(why.name(), "FENCED_LEADER_EPOCH");

    let (resume_sender, resumed) = oneshot::channel();
    commands.unbounded_send(WriterCommand::Resume(resume_sender)).unwrap();
    assert_eq!(cluster.run(resumed).unwrap(), Ok(Some(1)));
    assert_eq!(cluster.run(async { append(2).await?.await }), Ok(()));
}

#[test]
fn a_seek_reads_a_logarithmic_number_of_blocks() {
    const BLOCKS: u64 = 4096;
    let mut cluster = SimCluster::start(0, None);
    create_topic(&mut cluster);
    let (replicas, replica) = leader(&cluster);
    cluster.run_checked("every seek has landed", async move {
        let ((commands, queue), (resume_sender, resumed)) = (mpsc::unbounded(), oneshot::channel());
        for number in 1..=BLOCKS {
            let block = EncodedBlock::new(10 * number, 10 * number + 5, b"data", 0).unwrap();
            commands.unbounded_send(WriterCommand::append(block).0).unwrap();
        }
        commands.unbounded_send(WriterCommand::Resume(resume_sender)).unwrap();
        drop(commands);
        replica.write(&replicas, queue).await;
        assert_eq!(resumed.await.unwrap(), Ok(Some(10 * BLOCKS + 5)));
        let partition = replica.partition(&replicas).unwrap();
        for position in (0..10 * BLOCKS + 1000).step_by(397) {
            let found = replica.seek(&replicas, position).await.unwrap();
            assert_eq!(found.0 as u64, (position / 10).clamp(1, BLOCKS) - 1);
            assert_eq!(partition.batches_read.take(), i64::from(BLOCKS.ilog2()));
        }
    });
}
