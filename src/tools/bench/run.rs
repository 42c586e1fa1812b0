//! One benchmark run: find or create the topic, connect, run the producers and consumers, and verify the result.

use std::collections::BTreeMap;
use std::thread;

use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::consumer::{BenchConsumer, EndOffsets};
use super::payload::{ValuePool, WriterId};
use super::producer::BenchProducer;
use super::progress::with_progress;
use super::report::BenchReport;
use super::state::{RunState, Task};
use super::verify::{PartitionVerifier, WrittenRecords};
use super::{BenchError, BenchMode, BenchPlan, ProduceLoad, RunLimits, TopicSpec};
use crate::client::{BrokerConnection, ClusterClient, FetchLimits, NewTopic, OffsetSpec, TopicMetadata};
use crate::protocol::types::Offset;

const DEFAULT_PARTITIONS: i32 = 8;

/// What each writer put into each partition.
type WriteTotals = Vec<(i32, WriterId, WrittenRecords)>;

pub fn run(plan: &BenchPlan) -> Result<BenchReport, BenchError> {
    let mut cluster = ClusterClient::connect(&plan.bootstrap, plan.options.clone())?;
    let topic = match &plan.mode {
        BenchMode::Produce { target, .. } | BenchMode::EndToEnd { target, .. } => {
            ensure_topic(&mut cluster, plan, target)?
        }
        BenchMode::Consume { .. } => cluster.topic(&plan.topic)?,
    };
    let run = Run { plan, id: ChaCha8Rng::from_os_rng().next_u32(), topic, pool: ValuePool::new() };
    let state = match plan.mode {
        BenchMode::Produce { load, .. } => run.produce(&mut cluster, load),
        BenchMode::Consume { fetch, any_records } => run.consume(&cluster, fetch, any_records),
        BenchMode::EndToEnd { load, fetch, readers, .. } => {
            run.end_to_end(&mut cluster, load, fetch, readers)
        }
    }?;
    let (produced, consumed) = state.finish()?;
    BenchReport::new(plan, run.topic.partition_count(), produced, consumed)
}

fn ensure_topic(
    cluster: &mut ClusterClient,
    plan: &BenchPlan,
    target: &TopicSpec,
) -> Result<TopicMetadata, BenchError> {
    let created = cluster.create_topic(&NewTopic {
        name: plan.topic.clone(),
        partitions: target.partitions.unwrap_or(DEFAULT_PARTITIONS),
        replicas: target.replicas,
        configs: target.configs.clone(),
    })?;
    if !created && (target.replicas.is_some() || !target.configs.is_empty()) {
        eprintln!("warning: topic {} exists, so --replicas and --topic-config are not applied", plan.topic);
    }
    let topic = cluster.await_topic(&plan.topic)?;
    match (target.partitions, topic.partition_count()) {
        (Some(wanted), found) if wanted as usize != found => {
            Err(BenchError::Partitions { topic: topic.name, found, wanted })
        }
        _ => Ok(topic),
    }
}

struct Run<'a> {
    plan: &'a BenchPlan,
    id: u32,
    topic: TopicMetadata,
    pool: ValuePool,
}

impl Run<'_> {
    fn produce(&self, cluster: &mut ClusterClient, load: ProduceLoad) -> Result<RunState, BenchError> {
        let producers = self.producers(cluster, load)?;
        Ok(self.timed(|state| drop(run_producers(producers, state))))
    }

    fn consume(
        &self,
        cluster: &ClusterClient,
        fetch: FetchLimits,
        any_records: bool,
    ) -> Result<RunState, BenchError> {
        let starts = cluster.offsets(&self.topic, OffsetSpec::Earliest)?;
        let ends = cluster.offsets(&self.topic, OffsetSpec::Latest)?;
        if starts == ends {
            return Err(BenchError::EmptyTopic(self.topic.name.clone()));
        }
        let consumers = self.consumers(cluster, &starts, fetch, (!any_records).then_some(&self.pool))?;
        let ends = EndOffsets::from(ends);
        Ok(self.timed(|state| {
            thread::scope(|scope| {
                for consumer in consumers {
                    state.spawn(scope, || consumer.run(&ends, state));
                }
            });
        }))
    }

    fn end_to_end(
        &self,
        cluster: &mut ClusterClient,
        load: ProduceLoad,
        fetch: FetchLimits,
        readers: usize,
    ) -> Result<RunState, BenchError> {
        let starts = cluster.offsets(&self.topic, OffsetSpec::Latest)?;
        let reader = |_| self.consumers(cluster, &starts, fetch, Some(&self.pool));
        let readers = (0..readers).map(reader).collect::<Result<Vec<_>, _>>()?;
        let producers = self.producers(cluster, load)?;
        let ends = EndOffsets::new();
        Ok(self.timed(|state| {
            thread::scope(|scope| {
                let start = |consumer| state.spawn(scope, || BenchConsumer::run(consumer, &ends, state));
                let readers: Vec<Vec<_>> =
                    readers.into_iter().map(|it| it.into_iter().map(start).collect()).collect();
                let totals = run_producers(producers, state);
                if !state.has_failed()
                    && let Some(latest) =
                        state.check(cluster.offsets(&self.topic, OffsetSpec::Latest).map_err(Into::into))
                {
                    ends.get_or_init(|| expected_ends(starts, &latest, &totals));
                }
                for consumers in readers {
                    let verifiers = consumers.into_iter().filter_map(Task::join).flatten().collect();
                    if !state.has_failed() {
                        state.check(confirm(&verifiers, &totals));
                    }
                }
            });
        }))
    }

    fn timed(&self, work: impl FnOnce(&RunState)) -> RunState {
        let state = RunState::start(self.id, self.topic.clone(), self.plan.run_limits);
        with_progress(&state, || work(&state));
        state
    }

    fn producers(
        &self,
        cluster: &mut ClusterClient,
        load: ProduceLoad,
    ) -> Result<Vec<(BenchProducer<'_>, BrokerConnection)>, BenchError> {
        let writers = self.topic.leaders.len() * self.plan.connections;
        let leaders = self.topic.leaders.iter().cycle().take(writers);
        let connect = |((address, partitions), connection): ((&String, _), _)| {
            let ids = if load.idempotent { load.producer_ids } else { 0 };
            let identities = (0..ids).map(|_| cluster.init_producer_id()).collect::<Result<_, _>>()?;
            let writer = WriterId { run: self.id, connection };
            let partitions = Vec::as_slice(partitions);
            Ok((
                BenchProducer { writer, writers, identities, partitions, load, pool: &self.pool },
                cluster.open(address)?,
            ))
        };
        leaders.zip(0..).map(connect).collect()
    }

    /// Distributes each broker's partitions over its connections.
    fn consumers<'a>(
        &self,
        cluster: &ClusterClient,
        starts: &BTreeMap<i32, Offset>,
        limits: FetchLimits,
        pool: Option<&'a ValuePool>,
    ) -> Result<Vec<BenchConsumer<'a>>, BenchError> {
        let mut consumers = Vec::new();
        for (address, partitions) in &self.topic.leaders {
            for first in 0..self.plan.connections.min(partitions.len()) {
                let share = partitions[first..].iter().step_by(self.plan.connections);
                consumers.push(BenchConsumer {
                    connection: cluster.open(address)?,
                    verifiers: share
                        .map(|&index| (index, PartitionVerifier::new(index, starts[&index], pool)))
                        .collect(),
                    limits,
                    stall_timeout: self.plan.options.timeout,
                    follows_producers: matches!(self.plan.mode, BenchMode::EndToEnd { .. }),
                });
            }
        }
        Ok(consumers)
    }
}

fn run_producers(producers: Vec<(BenchProducer<'_>, BrokerConnection)>, state: &RunState) -> WriteTotals {
    let mut totals = WriteTotals::new();
    thread::scope(|scope| {
        let mut tasks = Vec::new();
        for (producer, connection) in producers {
            tasks.push((producer.writer, state.spawn(scope, move || producer.run(connection, state))));
        }
        for (writer, task) in tasks {
            let partitions = task.join().unwrap_or_default();
            totals.extend(partitions.into_iter().map(|(partition, written)| (partition, writer, written)));
        }
    });
    // At a low rate, the last request is sent well before the end. Stopping the measurement there would overstate the
    // rate.
    if let RunLimits { warmup, duration: Some(duration), bytes: None } = state.run_limits {
        state.produced().extend_to(warmup + duration);
        state.consumed().extend_to(warmup + duration);
    }
    totals
}

/// The offsets that consumers must reach. These cover everything that was written, and also the rest of the broker's
/// log, which could hold duplicates.
fn expected_ends(
    starts: BTreeMap<i32, Offset>,
    latest: &BTreeMap<i32, Offset>,
    totals: &WriteTotals,
) -> BTreeMap<i32, Offset> {
    let mut ends = starts;
    for (partition, _, written) in totals {
        ends.entry(*partition).and_modify(|end| end.0 = end.0.saturating_add_unsigned(written.records));
    }
    ends.into_iter().map(|(partition, end)| (partition, end.max(latest[&partition]))).collect()
}

fn confirm(verifiers: &BTreeMap<i32, PartitionVerifier<'_>>, totals: &WriteTotals) -> Result<(), BenchError> {
    totals.iter().try_for_each(|&(partition, writer, written)| {
        let outcome = verifiers[&partition].confirm(writer, written);
        outcome.map_err(|violation| BenchError::Verification { partition, violation })
    })
}
