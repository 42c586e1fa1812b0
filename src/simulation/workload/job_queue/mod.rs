//! A share group with a retry pause, scheduled jobs and dead letters. Its workers die, stall and lose their answers.

mod checker;
mod worker;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use checker::JobChecker;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeShareGroupOffsetsRequest, GroupId, IncrementalAlterConfigsRequest};

use crate::protocol::record::{BatchBuilder, Codec, Inflater, RecordView, batches, records};
use crate::protocol::types::Offset;
use crate::protocol::wire::ShareBacklog;
use crate::runtime::io::{Flag, unless};
use crate::simulation::client::context::SimClients;
use crate::simulation::client::coordinator::CoordinatorClient;
use crate::simulation::client::fetcher::PartitionFetcher;
use crate::simulation::client::metadata::MetadataCache;
use crate::simulation::client::requests::PRODUCE_VERSION;
use crate::simulation::client::requests::produce_request;
use crate::simulation::plan::{DEAD_LETTER_TOPIC, JOBS_TOPIC, TopicPartition};

const GROUP: &str = "workers";
const JOBS: TopicPartition = TopicPartition { topic: JOBS_TOPIC, index: 0 };
const WORKERS: usize = 3;
const TOPIC_RESOURCE: i8 = 2;
const GROUP_RESOURCE: i8 = 32;

pub struct JobQueue {
    checker: RefCell<JobChecker>,
    last_job: Cell<Option<i64>>,
    is_over: Flag,
}

impl JobQueue {
    pub fn start(clients: &Rc<SimClients>) -> Rc<Self> {
        let (delivery_limit, backoff_ms) = (clients.choose(&[2, 3, 5]), clients.choose(&[0, 100, 300]));
        let queue = Rc::new(Self {
            checker: RefCell::new(JobChecker::new(delivery_limit, backoff_ms)),
            last_job: Cell::new(None),
            is_over: Flag::default(),
        });
        let settings = [
            ("share.auto.offset.reset", "earliest".to_owned()),
            ("share.delivery.count.limit", delivery_limit.to_string()),
            ("share.retry.backoff.ms", backoff_ms.to_string()),
            ("share.schedule.by.timestamp", "true".to_owned()),
            ("errors.deadletterqueue.topic.name", DEAD_LETTER_TOPIC.to_owned()),
            ("errors.deadletterqueue.copy.record.enable", "true".to_owned()),
        ];
        let (clients, this) = (clients.clone(), queue.clone());
        clients.running_producers.update(|count| count + 1);
        clients.io.clone().spawn("job queue", async move {
            configure(&clients, GROUP_RESOURCE, GROUP, &settings).await;
            clients.io.spawn("dead-letter topic", open_dead_letter_topic(clients.clone()));
            for _ in 0..WORKERS {
                let (clients, this) = (clients.clone(), this.clone());
                clients.io.clone().spawn("worker", async move {
                    unless(this.is_over.wait(), worker::work(&clients, &this.checker)).await;
                });
            }
            this.last_job.set(Some(produce_jobs(&clients).await));
            clients.running_producers.update(|count| count - 1);
        });
        queue
    }

    pub async fn drain_and_check(&self, clients: &SimClients) {
        let wanted = DescribeShareGroupOffsetsRequestGroup::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_topics(None);
        let (request, mut coordinator) = (
            DescribeShareGroupOffsetsRequest::default().with_groups(vec![wanted]),
            CoordinatorClient::of_group(clients, GROUP),
        );
        let last_job = self.last_job.get().expect("the producers have ended");
        let end = loop {
            let response = coordinator.call(0, &request, |response| response.groups[0].error_code).await;
            let partition = response.groups[0].topics.first().map(|topic| &topic.partitions[0]);
            let is_drained = |it: &&_| ShareBacklog::of(it).is_some_and(|backlog| backlog.lag == Some(0));
            match partition.filter(is_drained).filter(|it| it.start_offset > last_job) {
                Some(partition) => break partition.start_offset,
                None => clients.back_off().await,
            }
        };
        self.is_over.set();
        let jobs = read_all(clients, JOBS_TOPIC, |job| (job.offset.0, job.value.unwrap().to_vec())).await;
        let dead_letters = read_all(clients, DEAD_LETTER_TOPIC, |letter| {
            let (_, offset) =
                letter.headers.clone().find(|(name, _)| *name == b"__dlq.errors.offset").unwrap();
            (str::from_utf8(offset.unwrap()).unwrap().parse().unwrap(), letter.value.unwrap().to_vec())
        });
        let dead_letters = dead_letters.await;
        self.checker
            .borrow()
            .check_ends(&jobs.into_iter().filter(|(offset, _)| *offset < end).collect(), &dead_letters);
    }
}

async fn configure(clients: &SimClients, kind: i8, name: &'static str, settings: &[(&'static str, String)]) {
    let configs = settings.iter().map(|(key, value)| {
        AlterableConfig::default().with_name((*key).into()).with_value(Some(value.clone().into()))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.into())
        .with_configs(configs.collect());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    while clients
        .call_any_broker(1, &request)
        .await
        .is_none_or(|response| response.responses[0].error_code != 0)
    {
        clients.back_off().await;
    }
}

/// Until then it refuses dead letters.
async fn open_dead_letter_topic(clients: Rc<SimClients>) {
    clients.io.sleep(clients.random_millis(0..clients.choose(&[1, 8000]))).await;
    configure(
        &clients,
        TOPIC_RESOURCE,
        DEAD_LETTER_TOPIC,
        &[("errors.deadletterqueue.group.enable", "true".to_owned())],
    )
    .await;
}

/// A batch is never sent twice, so each job's value is unique. It ends with a batch that is acknowledged, and
/// returns the offset of its last job.
async fn produce_jobs(clients: &SimClients) -> i64 {
    let (metadata, mut timestamps) = (MetadataCache::new(clients), BTreeSet::new());
    loop {
        clients.wait_between_writes(500).await;
        let (is_last, mut batch) = (clients.winding_down.is_set(), BatchBuilder::new(Codec::None));
        let (mut leader, _) = metadata.find_leader(clients, JOBS).await;
        let count = clients.random_in(1..8);
        for _ in 0..count {
            let mut due_ms =
                clients.io.wall_ms() + clients.random_in(0..clients.choose(&[1, 1, 3000])) as i64;
            while !timestamps.insert(due_ms) {
                due_ms -= 1;
            }
            batch.push(due_ms, None, Some(format!("{due_ms:0$}", clients.choose(&[1, 600])).as_bytes()), &[]);
        }
        let response = leader.call(PRODUCE_VERSION, &produce_request(JOBS, batch, -1)).await;
        let stored = response.map(|mut it| it.responses.remove(0).partition_responses.remove(0));
        if let Some(stored) = stored.filter(|it| is_last && it.error_code == 0) {
            return stored.base_offset + count as i64 - 1;
        }
    }
}

async fn read_all<T>(
    clients: &SimClients,
    topic: &'static str,
    describe: impl Fn(RecordView<'_>) -> T,
) -> Vec<T> {
    let (mut fetcher, mut position, mut all) =
        (PartitionFetcher::new(clients, TopicPartition { topic, index: 0 }), Offset(0), Vec::new());
    while fetcher.end_offset().await.is_none_or(|end| position < end) {
        fetcher.max_wait_ms = 0;
        let bytes =
            fetcher.fetch(position, 1 << 20).await.and_then(|response| response.records).unwrap_or_default();
        for (header, batch) in batches(&bytes).map(Result::unwrap) {
            all.extend(
                records(batch, &mut Inflater::default(), 0).unwrap().map(|record| describe(record.unwrap())),
            );
            position = header.next_offset();
        }
        clients.back_off().await;
    }
    all
}
