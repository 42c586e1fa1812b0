//! An idempotent producer, which sends, retries and reports as librdkafka or the Java client does.
//!
//! Both have five requests in flight on a connection, from their very first batch on. They differ in this:
//!
//! | | librdkafka | Java |
//! |---|---|---|
//! | A request has | One batch | One for each partition that the broker leads |
//! | After an error, it sends again | All, once none is in flight | One batch at a time |
//! | A new leader gets batches | Once the old has none in flight, and at times before the last is queued again | At once |
//! | An acknowledgement covers | The earlier batches too | Its own |
//! | Out of order, behind another batch | A new epoch, in which it sends all again | A retry |
//! | Out of order, and the first | The end of the producer | A new epoch for that partition |

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{Either, join, join_all, select};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest, TransactionalId};

use super::connection::{RESPONSE_TIMEOUT, SimConnection};
use super::context::SimClients;
use super::metadata::MetadataCache;
use super::requests::{BROKER_TIMEOUT_MS, PRODUCE_VERSION, check_error_code, topic_name};
use crate::protocol::record::{BatchBuilder, BatchHeader, Codec};
use crate::protocol::types::{self, ErrorCode, NodeId, Offset, ProducerId};
use crate::runtime::io::{Instant, Signal};
use crate::simulation::history::{DATA_LOST, EraId, Observer};
use crate::simulation::plan::{RECREATED_TOPIC, TopicPartition};

const MAX_IN_FLIGHT: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClientLibrary {
    Librdkafka,
    Java,
}

/// A key and a value.
pub type KeyValue = (Option<Vec<u8>>, Option<Vec<u8>>);

struct QueuedBatch {
    /// The batch's sequential number within its partition.
    number: usize,
    timestamp: i64,
    era: Option<EraId>,
    records: Vec<KeyValue>,
    /// Assigned when the batch is first sent.
    sequence: Option<i32>,
    is_in_flight: bool,
}

/// A partition's batches that have not been reported as delivered yet.
struct PartitionQueue {
    batches: VecDeque<QueuedBatch>,
    batches_queued: usize,
    /// The era in which the first batch was queued.
    era: Option<EraId>,
    leader: Option<NodeId>,
    epoch: i16,
    next_sequence: i32,
    must_drain: bool,
    must_renumber: bool,
    /// The number of the batch that failed last and the node it failed on, while the next batch may overtake it.
    late_retry: Option<(usize, NodeId)>,
}

impl PartitionQueue {
    /// The index of the batch that may be sent now.
    fn next(&self, library: ClientLibrary) -> Option<usize> {
        let index = self.batches.iter().position(|batch| !batch.is_in_flight)?;
        let index = index + usize::from(self.is_overtaken(index));
        let (batch, is_idle) = (&self.batches[index], !self.batches.iter().any(|batch| batch.is_in_flight));
        let may_go = match library {
            ClientLibrary::Librdkafka => is_idle || !self.must_drain,
            ClientLibrary::Java => index == 0 || batch.sequence.is_none(),
        };
        let is_in_window = batch.number < self.batches[0].number + MAX_IN_FLIGHT;
        (may_go && is_in_window && (is_idle || !self.must_renumber)).then_some(index)
    }

    fn is_overtaken(&self, index: usize) -> bool {
        self.late_retry
            .is_some_and(|(number, node)| self.batches[index].number == number && self.leader != Some(node))
            && self
                .batches
                .get(index + 1)
                .is_some_and(|next| next.number < self.batches[0].number + MAX_IN_FLIGHT)
            && self.batches.range(index..).all(|batch| !batch.is_in_flight)
            && !self.must_renumber
    }
}

/// One batch in one request.
struct SentBatch {
    node: NodeId,
    partition: TopicPartition,
    header: BatchHeader,
    era: Option<EraId>,
}

pub struct SimProducer {
    clients: Rc<SimClients>,
    library: ClientLibrary,
    id: ProducerId,
    epoch: Cell<i16>,
    transaction: Option<TransactionalId>,
    /// Distinguishes this producer from a later one with the same producer id.
    instance_id: i64,
    queues: RefCell<BTreeMap<TopicPartition, PartitionQueue>>,
    pub metadata: MetadataCache,
    /// Simulates a slow link, so that a partition's state can change between two requests that are in flight.
    pub sending_time: Duration,
    pub produce_version: i16,
    has_failed: Cell<bool>,
    changed: Signal,
}

impl SimProducer {
    pub async fn start(clients: &Rc<SimClients>) -> Self {
        let (request, metadata) =
            (InitProducerIdRequest::default().with_transactional_id(None), MetadataCache::new(clients));
        loop {
            let granted = |response: kafka_protocol::messages::InitProducerIdResponse| {
                check_error_code(response.error_code, "a broker", "InitProducerId")?;
                Some(types::ProducerIdAndEpoch {
                    id: ProducerId(response.producer_id.0),
                    epoch: response.producer_epoch,
                })
            };
            match metadata.ask(clients, 1, &request, granted).await {
                Some(identity) => return Self::new(clients, identity, None),
                None => clients.back_off().await,
            }
        }
    }

    pub fn new(
        clients: &Rc<SimClients>,
        identity: types::ProducerIdAndEpoch,
        transaction: Option<TransactionalId>,
    ) -> Self {
        Self {
            clients: clients.clone(),
            library: clients.choose(&[ClientLibrary::Librdkafka, ClientLibrary::Java]),
            id: identity.id,
            epoch: Cell::new(identity.epoch),
            transaction,
            instance_id: clients.unique_timestamp(),
            queues: RefCell::default(),
            metadata: MetadataCache::new(clients),
            sending_time: Duration::ZERO,
            produce_version: PRODUCE_VERSION,
            has_failed: Cell::new(false),
            changed: Signal::default(),
        }
    }

    /// Queues one batch, and returns its timestamp.
    pub fn send(&self, partition: TopicPartition, records: Vec<KeyValue>) -> i64 {
        let (timestamp, era) = (self.clients.unique_timestamp(), self.clients.era(partition));
        let mut queues = self.queues.borrow_mut();
        let queue = queues.entry(partition).or_insert_with(|| PartitionQueue {
            batches: VecDeque::new(),
            batches_queued: 0,
            era,
            leader: None,
            epoch: self.epoch.get(),
            next_sequence: 0,
            must_drain: false,
            must_renumber: false,
            late_retry: None,
        });
        let number = queue.batches_queued;
        queue.batches.push_back(QueuedBatch {
            number,
            timestamp,
            era,
            records,
            sequence: None,
            is_in_flight: false,
        });
        queue.batches_queued += 1;
        self.clients.history.borrow_mut().undelivered.insert(timestamp);
        self.changed.raise();
        timestamp
    }

    /// How many of the partition's batches have not been reported as delivered.
    pub fn backlog(&self, partition: TopicPartition) -> usize {
        self.queues.borrow().get(&partition).map_or(0, |queue| queue.batches.len())
    }

    /// Whether every batch of the partition up to this one has been reported delivered.
    pub fn has_delivered(&self, partition: TopicPartition, timestamp: i64) -> bool {
        self.queues.borrow()[&partition].batches.front().is_none_or(|first| first.timestamp > timestamp)
    }

    pub async fn flush(&self) {
        self.changed.until(|| self.queues.borrow().values().all(|queue| queue.batches.is_empty())).await;
    }

    /// Sends and retries batches while `application` runs. Returns `None` if the producer is fenced or fails.
    pub async fn run<T>(&self, application: impl Future<Output = T>) -> Option<T> {
        let work =
            pin!(join(self.follow_leaders(), join_all(self.clients.nodes().map(|it| self.send_to_node(it)))));
        let failure = pin!(self.changed.until(|| self.has_failed.get()));
        match select(pin!(application), select(failure, work)).await {
            Either::Left((outcome, _)) => Some(outcome),
            Either::Right(_) => None,
        }
    }

    async fn follow_leaders(&self) {
        loop {
            let needs_leader = |queue: &PartitionQueue| queue.leader.is_none() && !queue.batches.is_empty();
            self.changed.until(|| self.queues.borrow().values().any(needs_leader)).await;
            let partitions: Vec<_> = self.queues.borrow().keys().copied().collect();
            self.metadata.refresh(&self.clients, &partitions).await;
            for (&partition, queue) in self.queues.borrow_mut().iter_mut() {
                let leader = self.metadata.leader(partition).and_then(|leader| leader.node);
                queue.must_drain |= std::mem::replace(&mut queue.leader, leader) != leader;
            }
            self.changed.raise();
            self.clients.back_off().await;
        }
    }

    async fn send_to_node(&self, node: NodeId) {
        loop {
            let is_due =
                |queue: &PartitionQueue| queue.leader == Some(node) && queue.next(self.library).is_some();
            self.changed.until(|| self.queues.borrow().values().any(is_due)).await;
            let mut in_flight = VecDeque::new();
            if let Some(connection) = self.clients.connect(node).await {
                self.run_connection(connection, &mut in_flight).await;
            }
            for attempt in in_flight.into_iter().flat_map(|(_, attempts)| attempts) {
                self.handle_batch_result(&attempt, ErrorCode::NetworkException.code(), Offset(-1));
            }
            self.queues.borrow_mut().values_mut().for_each(|it| _ = it.leader.take_if(|it| *it == node));
            self.metadata.switch_from(&self.clients, node);
            self.changed.raise();
        }
    }

    /// Sends requests and handles responses until the connection closes or a response times out.
    async fn run_connection(
        &self,
        mut connection: SimConnection,
        in_flight: &mut VecDeque<(Instant, Vec<SentBatch>)>,
    ) -> Option<()> {
        let (io, node) = (&self.clients.io, connection.node);
        loop {
            let changed = self.changed.listen();
            while in_flight.len() < MAX_IN_FLIGHT
                && let Some((request, attempts)) = self.next_request(node)
            {
                in_flight.push_back((io.now() + RESPONSE_TIMEOUT, attempts));
                connection.send(self.produce_version, &request).await?;
                if !self.sending_time.is_zero() {
                    io.sleep(self.sending_time).await;
                }
            }
            let Some((deadline, attempts)) = in_flight.front() else {
                changed.await;
                continue;
            };
            let has_response =
                async { matches!(select(pin!(connection.readable()), changed).await, Either::Left(_)) };
            if !io.timeout(deadline.saturating_duration_since(io.now()), has_response).await? {
                continue;
            }
            let response = connection.receive::<ProduceRequest>(self.produce_version).await?;
            let responses: Vec<_> =
                response.responses.iter().flat_map(|topic| &topic.partition_responses).collect();
            assert_eq!(responses.len(), attempts.len(), "{response:?}");
            for (attempt, response) in attempts.iter().zip(responses) {
                self.handle_batch_result(attempt, response.error_code, Offset(response.base_offset));
                if response.error_code != 0 {
                    self.metadata.switch_to(node);
                }
            }
            in_flight.pop_front();
            self.changed.raise();
        }
    }

    fn next_request(&self, node: NodeId) -> Option<(ProduceRequest, Vec<SentBatch>)> {
        let (mut topics, mut attempts) = (Vec::<TopicProduceData>::new(), Vec::new());
        for (&partition, queue) in self.queues.borrow_mut().iter_mut() {
            let Some(index) = queue.next(self.library).filter(|_| queue.leader == Some(node)) else {
                continue;
            };
            let batch = self.encode(queue, index).finish().unwrap();
            attempts.push(SentBatch {
                node,
                partition,
                header: *batch.header(),
                era: self.clients.era(partition),
            });
            if topics.last().is_none_or(|last| last.name != topic_name(partition.topic)) {
                topics.push(TopicProduceData::default().with_name(topic_name(partition.topic)));
            }
            let data = PartitionProduceData::default().with_index(partition.index as i32);
            topics.last_mut()?.partition_data.push(data.with_records(Some(batch.into_bytes())));
            if self.library == ClientLibrary::Librdkafka {
                break;
            }
        }
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(BROKER_TIMEOUT_MS);
        (!attempts.is_empty()).then(|| {
            (request.with_transactional_id(self.transaction.clone()).with_topic_data(topics), attempts)
        })
    }

    fn encode(&self, queue: &mut PartitionQueue, index: usize) -> BatchBuilder {
        let may_move_on = queue.epoch != self.epoch.get() && queue.batches[0].sequence.is_none();
        if std::mem::take(&mut queue.must_renumber) || may_move_on {
            (queue.epoch, queue.next_sequence, queue.late_retry) = (self.epoch.get(), 0, None);
            queue.batches.iter_mut().for_each(|batch| batch.sequence = None);
        }
        queue.must_drain = index > 0 && queue.is_overtaken(index - 1);
        queue.late_retry = queue.late_retry.filter(|&(number, _)| number > queue.batches[index].number);
        let batch = &mut queue.batches[index];
        batch.is_in_flight = true;
        let sequence = *batch.sequence.get_or_insert(queue.next_sequence);
        queue.next_sequence = queue.next_sequence.max(sequence + batch.records.len() as i32);
        let mut builder = BatchBuilder::new(Codec::None).with_producer(self.id, queue.epoch, sequence);
        if self.transaction.is_some() {
            builder = builder.in_transaction();
        }
        for (key, value) in &batch.records {
            builder.push(batch.timestamp, key.as_deref(), value.as_deref(), &[]);
        }
        builder
    }

    fn handle_batch_result(&self, attempt: &SentBatch, code: i16, base_offset: Offset) {
        let (SentBatch { node, partition, header, era }, mut queues) = (attempt, self.queues.borrow_mut());
        let queue = queues.get_mut(partition).expect("it was sent from there");
        let index = queue.batches.iter().position(|batch| batch.timestamp == header.max_timestamp);
        let index = index.expect("a batch in flight is not reported");
        queue.batches[index].is_in_flight = false;
        let mut history = self.clients.history.borrow_mut();
        let Some(error) = ErrorCode::try_from_code(code) else {
            let first = if self.library == ClientLibrary::Librdkafka { 0 } else { index };
            let reported: Vec<_> = queue.batches.drain(first..=index).collect();
            reported.iter().for_each(|batch| _ = history.undelivered.remove(&batch.timestamp));
            if let Some(current) = history.unchanged_era(*partition, *era) {
                current.observe(&BatchHeader { base_offset, ..*header }, Observer::Acknowledgement);
                for batch in reported.iter().filter(|batch| batch.era == *era) {
                    current.note_delivery(self.instance_id, batch.timestamp);
                }
            }
            return;
        };
        tracing::info!("producer {} gets {error:?} for {partition}: {header:?}", self.id);
        // A documented limit: the first leader of a recreated topic refuses a gap at once, as Kafka does.
        let is_tolerated = index == 0 || partition.topic != RECREATED_TOPIC;
        let is_race = self.library == ClientLibrary::Librdkafka && is_tolerated && self.clients.one_in(2);
        (queue.leader, queue.must_drain) = (None, true);
        queue.late_retry = is_race.then_some((queue.batches[index].number, *node));
        let is_transactional = self.transaction.is_some();
        match error {
            // The response to an earlier batch has already caused an epoch bump.
            ErrorCode::OutOfOrderSequenceNumber if queue.must_renumber => {}
            ErrorCode::OutOfOrderSequenceNumber => {
                assert!(
                    index > 0 || history.unchanged_era(*partition, queue.era).is_none(),
                    "{DATA_LOST}: {partition} answers the first batch in line with {error:?}: {header:?}"
                );
                match (self.library, index) {
                    (ClientLibrary::Java, 1..) => return,
                    (ClientLibrary::Librdkafka, 0) => return self.has_failed.set(true),
                    _ if is_transactional => return self.has_failed.set(true),
                    (ClientLibrary::Java, 0) => queue.must_renumber = true,
                    (ClientLibrary::Librdkafka, 1..) => {
                        queues.values_mut().for_each(|it| it.must_renumber = true)
                    }
                }
                self.epoch.update(|epoch| epoch + 1);
            }
            ErrorCode::ProducerFenced | ErrorCode::InvalidProducerEpoch if is_transactional => {
                self.has_failed.set(true)
            }
            _ => _ = check_error_code(code, partition, "a write"),
        }
    }
}

impl Drop for SimProducer {
    fn drop(&mut self) {
        // During a panic, the failed check may still be borrowing the history.
        let Ok(mut history) = self.clients.history.try_borrow_mut() else { return };
        for batch in self.queues.get_mut().values().flat_map(|queue| &queue.batches) {
            history.undelivered.remove(&batch.timestamp);
        }
    }
}
