//! An idempotent producer, which sends, retries and reports as librdkafka or the Java client does.
//!
//! Both have five requests in flight on a connection, from their very first batch on. They differ in this:
//!
//! | | librdkafka | Java |
//! |---|---|---|
//! | A request has | One batch | One for each partition that the broker leads |
//! | After an error, it sends again | All, once none is in flight | One batch at a time |
//! | A new leader gets batches | Once the old has none in flight | At once |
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

use super::client::{Clients, Connection, REPLY_PATIENCE, name};
use super::history::{EraId, LOST, Witness};
use super::locator::Locator;
use super::plan::TopicPartition;
use super::workload::{BROKER_PATIENCE_MS, PRODUCE_VERSION, check};
use crate::protocol::record::{BatchBuilder, BatchHeader, Codec};
use crate::protocol::types::{self, ErrorCode, NodeId, Offset, ProducerId};
use crate::runtime::io::{Instant, Signal};

const MAX_IN_FLIGHT: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    Librdkafka,
    Java,
}

/// A key and a value.
pub type Record = (Option<Vec<u8>>, Option<Vec<u8>>);

struct Batch {
    /// Counts the partition's batches.
    number: usize,
    timestamp: i64,
    era: Option<EraId>,
    records: Vec<Record>,
    /// From its first sending on.
    sequence: Option<i32>,
    is_in_flight: bool,
}

/// A partition's batches that have not been reported yet.
struct Queue {
    batches: VecDeque<Batch>,
    made: usize,
    /// In which its first was made.
    era: Option<EraId>,
    leader: Option<NodeId>,
    epoch: i16,
    next_sequence: i32,
    must_drain: bool,
    must_renumber: bool,
}

impl Queue {
    /// The place of the batch that may be sent now.
    fn next(&self, library: Library) -> Option<usize> {
        let place = self.batches.iter().position(|batch| !batch.is_in_flight)?;
        let (batch, is_idle) = (&self.batches[place], !self.batches.iter().any(|batch| batch.is_in_flight));
        let may_go = match library {
            Library::Librdkafka => is_idle || !self.must_drain,
            Library::Java => place == 0 || batch.sequence.is_none(),
        };
        let is_in_window = batch.number < self.batches[0].number + MAX_IN_FLIGHT;
        (may_go && is_in_window && (is_idle || !self.must_renumber)).then_some(place)
    }
}

/// One batch in one request.
struct Attempt {
    partition: TopicPartition,
    header: BatchHeader,
    era: Option<EraId>,
}

pub struct Producer {
    clients: Rc<Clients>,
    library: Library,
    id: ProducerId,
    epoch: Cell<i16>,
    transaction: Option<TransactionalId>,
    /// Tells it from a successor with the same id.
    birth: i64,
    queues: RefCell<BTreeMap<TopicPartition, Queue>>,
    pub locator: Locator,
    /// How long each request takes on a slow link, so that a partition may change between two that are in flight.
    pub sending_time: Duration,
    has_failed: Cell<bool>,
    changed: Signal,
}

impl Producer {
    pub async fn start(clients: &Rc<Clients>) -> Self {
        let (request, locator) =
            (InitProducerIdRequest::default().with_transactional_id(None), Locator::new(clients));
        loop {
            let granted = |reply: kafka_protocol::messages::InitProducerIdResponse| {
                check(reply.error_code, "a broker", "InitProducerId")?;
                Some(types::Producer { id: ProducerId(reply.producer_id.0), epoch: reply.producer_epoch })
            };
            match locator.ask(clients, 1, &request, granted).await {
                Some(identity) => return Self::new(clients, identity, None),
                None => clients.back_off().await,
            }
        }
    }

    pub fn new(
        clients: &Rc<Clients>,
        identity: types::Producer,
        transaction: Option<TransactionalId>,
    ) -> Self {
        Self {
            clients: clients.clone(),
            library: clients.any(&[Library::Librdkafka, Library::Java]),
            id: identity.id,
            epoch: Cell::new(identity.epoch),
            transaction,
            birth: clients.unique_timestamp(),
            queues: RefCell::default(),
            locator: Locator::new(clients),
            sending_time: Duration::ZERO,
            has_failed: Cell::new(false),
            changed: Signal::default(),
        }
    }

    /// Queues one batch, and returns its timestamp.
    pub fn send(&self, partition: TopicPartition, records: Vec<Record>) -> i64 {
        let (timestamp, era) = (self.clients.unique_timestamp(), self.clients.era(partition));
        let mut queues = self.queues.borrow_mut();
        let queue = queues.entry(partition).or_insert_with(|| Queue {
            batches: VecDeque::new(),
            made: 0,
            era,
            leader: None,
            epoch: self.epoch.get(),
            next_sequence: 0,
            must_drain: false,
            must_renumber: false,
        });
        let number = queue.made;
        queue.batches.push_back(Batch {
            number,
            timestamp,
            era,
            records,
            sequence: None,
            is_in_flight: false,
        });
        queue.made += 1;
        self.clients.history.borrow_mut().unsettled.insert(timestamp);
        self.changed.raise();
        timestamp
    }

    /// How many of the partition's batches have not been reported.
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

    /// Does the client's work for as long as `application` runs. `None` if the producer is fenced, or fails.
    pub async fn run<T>(&self, application: impl Future<Output = T>) -> Option<T> {
        let work = pin!(join(self.follow_leaders(), join_all(self.clients.nodes().map(|it| self.serve(it)))));
        let failure = pin!(self.changed.until(|| self.has_failed.get()));
        match select(pin!(application), select(failure, work)).await {
            Either::Left((outcome, _)) => Some(outcome),
            Either::Right(_) => None,
        }
    }

    async fn follow_leaders(&self) {
        loop {
            let is_lost = |queue: &Queue| queue.leader.is_none() && !queue.batches.is_empty();
            self.changed.until(|| self.queues.borrow().values().any(is_lost)).await;
            let partitions: Vec<_> = self.queues.borrow().keys().copied().collect();
            self.locator.refresh(&self.clients, &partitions).await;
            for (&partition, queue) in self.queues.borrow_mut().iter_mut() {
                let leader = self.locator.leader(partition).and_then(|leader| leader.node);
                queue.must_drain |= std::mem::replace(&mut queue.leader, leader) != leader;
            }
            self.changed.raise();
            self.clients.back_off().await;
        }
    }

    async fn serve(&self, node: NodeId) {
        loop {
            let is_due = |queue: &Queue| queue.leader == Some(node) && queue.next(self.library).is_some();
            self.changed.until(|| self.queues.borrow().values().any(is_due)).await;
            let mut in_flight = VecDeque::new();
            if let Some(connection) = self.clients.connect(node).await {
                self.converse(connection, &mut in_flight).await;
            }
            for attempt in in_flight.into_iter().flat_map(|(_, attempts)| attempts) {
                self.conclude(&attempt, ErrorCode::NetworkException.code(), Offset(-1));
            }
            self.queues.borrow_mut().values_mut().for_each(|it| _ = it.leader.take_if(|it| *it == node));
            self.locator.turn_from(&self.clients, node);
            self.changed.raise();
        }
    }

    /// Ends when the connection does, or a reply is overdue.
    async fn converse(
        &self,
        mut connection: Connection,
        in_flight: &mut VecDeque<(Instant, Vec<Attempt>)>,
    ) -> Option<()> {
        let (io, node) = (&self.clients.io, connection.node);
        loop {
            let changed = self.changed.listen();
            while in_flight.len() < MAX_IN_FLIGHT
                && let Some((request, attempts)) = self.next_request(node)
            {
                in_flight.push_back((io.now() + REPLY_PATIENCE, attempts));
                connection.send(PRODUCE_VERSION, &request).await?;
                if !self.sending_time.is_zero() {
                    io.sleep(self.sending_time).await;
                }
            }
            let Some((deadline, attempts)) = in_flight.front() else {
                changed.await;
                continue;
            };
            let has_reply =
                async { matches!(select(pin!(connection.readable()), changed).await, Either::Left(_)) };
            if !io.timeout(deadline.saturating_duration_since(io.now()), has_reply).await? {
                continue;
            }
            let reply = connection.receive::<ProduceRequest>(PRODUCE_VERSION).await?;
            let replies: Vec<_> =
                reply.responses.iter().flat_map(|topic| &topic.partition_responses).collect();
            assert_eq!(replies.len(), attempts.len(), "{reply:?}");
            for (attempt, reply) in attempts.iter().zip(replies) {
                self.conclude(attempt, reply.error_code, Offset(reply.base_offset));
                if reply.error_code != 0 {
                    self.locator.stay_with(node);
                }
            }
            in_flight.pop_front();
            self.changed.raise();
        }
    }

    fn next_request(&self, node: NodeId) -> Option<(ProduceRequest, Vec<Attempt>)> {
        let (mut topics, mut attempts) = (Vec::<TopicProduceData>::new(), Vec::new());
        for (&partition, queue) in self.queues.borrow_mut().iter_mut() {
            let Some(place) = queue.next(self.library).filter(|_| queue.leader == Some(node)) else {
                continue;
            };
            let batch = self.encode(queue, place).finish().unwrap();
            attempts.push(Attempt { partition, header: *batch.header(), era: self.clients.era(partition) });
            if topics.last().is_none_or(|last| last.name != name(partition.topic)) {
                topics.push(TopicProduceData::default().with_name(name(partition.topic)));
            }
            let data = PartitionProduceData::default().with_index(partition.index as i32);
            topics.last_mut()?.partition_data.push(data.with_records(Some(batch.into_bytes())));
            if self.library == Library::Librdkafka {
                break;
            }
        }
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(BROKER_PATIENCE_MS);
        (!attempts.is_empty()).then(|| {
            (request.with_transactional_id(self.transaction.clone()).with_topic_data(topics), attempts)
        })
    }

    fn encode(&self, queue: &mut Queue, place: usize) -> BatchBuilder {
        let may_move_on = queue.epoch != self.epoch.get() && queue.batches[0].sequence.is_none();
        if std::mem::take(&mut queue.must_renumber) || may_move_on {
            (queue.epoch, queue.next_sequence) = (self.epoch.get(), 0);
            queue.batches.iter_mut().for_each(|batch| batch.sequence = None);
        }
        queue.must_drain = false;
        let batch = &mut queue.batches[place];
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

    fn conclude(&self, attempt: &Attempt, code: i16, base_offset: Offset) {
        let (Attempt { partition, header, era }, mut queues) = (attempt, self.queues.borrow_mut());
        let queue = queues.get_mut(partition).expect("it was sent from there");
        let place = queue.batches.iter().position(|batch| batch.timestamp == header.max_timestamp);
        let place = place.expect("a batch in flight is not reported");
        queue.batches[place].is_in_flight = false;
        let mut history = self.clients.history.borrow_mut();
        let Some(error) = ErrorCode::try_from_code(code) else {
            let first = if self.library == Library::Librdkafka { 0 } else { place };
            let reported: Vec<_> = queue.batches.drain(first..=place).collect();
            reported.iter().for_each(|batch| _ = history.unsettled.remove(&batch.timestamp));
            if let Some(lasting) = history.lasting(*partition, *era) {
                lasting.observe(&BatchHeader { base_offset, ..*header }, Witness::Acknowledgement);
                for batch in reported.iter().filter(|batch| batch.era == *era) {
                    lasting.note_delivery(self.birth, batch.timestamp);
                }
            }
            return;
        };
        tracing::info!("producer {} gets {error:?} for {partition}: {header:?}", self.id);
        (queue.leader, queue.must_drain) = (None, true);
        let is_transactional = self.transaction.is_some();
        match error {
            // The answer to an earlier batch has already called for a new epoch.
            ErrorCode::OutOfOrderSequenceNumber if queue.must_renumber => {}
            ErrorCode::OutOfOrderSequenceNumber => {
                assert!(
                    place > 0 || history.lasting(*partition, queue.era).is_none(),
                    "{LOST}: {partition} answers the first batch in line with {error:?}: {header:?}"
                );
                match (self.library, place) {
                    (Library::Java, 1..) => return,
                    (Library::Librdkafka, 0) => return self.has_failed.set(true),
                    _ if is_transactional => return self.has_failed.set(true),
                    (Library::Java, 0) => queue.must_renumber = true,
                    (Library::Librdkafka, 1..) => queues.values_mut().for_each(|it| it.must_renumber = true),
                }
                self.epoch.update(|epoch| epoch + 1);
            }
            ErrorCode::ProducerFenced | ErrorCode::InvalidProducerEpoch if is_transactional => {
                self.has_failed.set(true)
            }
            _ => _ = check(code, partition, "a write"),
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        // A check that fails may still hold the history.
        let Ok(mut history) = self.clients.history.try_borrow_mut() else { return };
        for batch in self.queues.get_mut().values().flat_map(|queue| &queue.batches) {
            history.unsettled.remove(&batch.timestamp);
        }
    }
}
