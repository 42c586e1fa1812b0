//! A transactional id's state, and its record in Kafka's format.

use std::collections::BTreeSet;

use super::LAST_EPOCH;
use crate::coordinator::state_machine::{FieldReader, FieldWriter, RecordFormatError, StateRecord};
use crate::protocol::types::{
    NO_TIMESTAMP, ProducerId, ProducerIdAndEpoch, TopicName, TopicPartition, group_by_topic,
};

const KEY_VERSION: i16 = 0;
const FLEXIBLE: i16 = 1;
const PREVIOUS_PRODUCER_ID_TAG: u32 = 0;
const NEXT_PRODUCER_ID_TAG: u32 = 1;
const TRANSACTION_VERSION_TAG: u32 = 2;
const EPOCH_BUMP_VERSION: i16 = 2;
/// This tag is ringlane's own, far from those that Kafka assigns. Kafka skips it.
const PREVIOUS_PRODUCER_TAG: u32 = 10_000;
const DEAD: i8 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStatus {
    Empty,
    Ongoing,
    Prepare { is_commit: bool },
    Complete { is_commit: bool },
}

/// In the order of their numbers in the record.
const STATES: [(TransactionStatus, &str); 6] = [
    (TransactionStatus::Empty, "Empty"),
    (TransactionStatus::Ongoing, "Ongoing"),
    (TransactionStatus::Prepare { is_commit: true }, "PrepareCommit"),
    (TransactionStatus::Prepare { is_commit: false }, "PrepareAbort"),
    (TransactionStatus::Complete { is_commit: true }, "CompleteCommit"),
    (TransactionStatus::Complete { is_commit: false }, "CompleteAbort"),
];

impl TransactionStatus {
    pub fn name(self) -> &'static str {
        STATES[self.number()].1
    }

    /// Whether no transaction is open or awaits its markers.
    pub(super) fn is_idle(self) -> bool {
        matches!(self, Self::Empty | Self::Complete { .. })
    }

    /// Whether the last transaction commits, if it is decided.
    pub(super) fn decision(self) -> Option<bool> {
        match self {
            Self::Prepare { is_commit } | Self::Complete { is_commit } => Some(is_commit),
            Self::Empty | Self::Ongoing => None,
        }
    }

    /// Kafka has two more states, which are transient there and never occur here.
    pub fn is_known_name(name: &str) -> bool {
        STATES.iter().any(|(_, known)| *known == name) || matches!(name, "Dead" | "PrepareEpochFence")
    }

    fn number(self) -> usize {
        STATES.iter().position(|(status, _)| *status == self).expect("every status is listed")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionMetadata {
    pub producer: ProducerIdAndEpoch,
    /// The producer id and epoch that asked for this epoch. That producer may have missed the response, and
    /// may ask again.
    pub previous_producer: Option<ProducerIdAndEpoch>,
    /// The producer whose transaction was decided under a new epoch, until the next transaction begins. It may
    /// not know the new epoch yet.
    pub(super) ended_producer: Option<ProducerIdAndEpoch>,
    /// Takes over once the markers, which carry the old id's highest epoch, are written.
    pub(super) next_producer_id: Option<ProducerId>,
    pub timeout_ms: i32,
    pub status: TransactionStatus,
    pub partitions: BTreeSet<TopicPartition>,
    pub updated_ms: i64,
    pub start_ms: i64,
    /// The same two times by the steady clock. They are not stored.
    pub(super) steady_updated_ms: i64,
    pub(super) steady_start_ms: i64,
}

impl TransactionMetadata {
    pub(super) fn idle(
        producer: ProducerIdAndEpoch,
        previous_producer: Option<ProducerIdAndEpoch>,
        timeout_ms: i32,
    ) -> Self {
        let (status, partitions) = (TransactionStatus::Empty, BTreeSet::new());
        Self {
            producer,
            previous_producer,
            ended_producer: None,
            next_producer_id: None,
            timeout_ms,
            status,
            partitions,
            updated_ms: NO_TIMESTAMP,
            start_ms: NO_TIMESTAMP,
            steady_updated_ms: NO_TIMESTAMP,
            steady_start_ms: NO_TIMESTAMP,
        }
    }

    /// The id and epoch that the producer's next request must have.
    pub(super) fn current_producer(&self) -> ProducerIdAndEpoch {
        self.next_producer_id.map_or(self.producer, |id| ProducerIdAndEpoch { id, epoch: 0 })
    }

    /// Returns `None` for a transactional id that has expired.
    pub(super) fn read(value: &[u8]) -> Result<Option<Self>, RecordFormatError> {
        let producer = |fields: &mut FieldReader<'_>| {
            Ok::<_, RecordFormatError>(ProducerIdAndEpoch {
                id: ProducerId(fields.int64()?),
                epoch: fields.int16()?,
            })
        };
        let (_, mut value) = FieldReader::versioned(value, FLEXIBLE)?;
        let mut transaction = Self::idle(producer(&mut value)?, None, value.int32()?);
        transaction.status = match value.int8()? {
            DEAD => return Ok(None),
            number => STATES.get(number as usize).ok_or(RecordFormatError::Malformed)?.0,
        };
        for _ in 0..value.count()? {
            let topic = TopicName::new(&value.text()?).map_err(|_| RecordFormatError::Malformed)?;
            for _ in 0..value.count()? {
                transaction.partitions.insert((topic.clone(), value.int32()?));
            }
            value.skip_tags()?;
        }
        (transaction.updated_ms, transaction.start_ms) = (value.int64()?, value.int64()?);
        let [previous_id, next_id, version, mut previous_producer] = value.tags([
            PREVIOUS_PRODUCER_ID_TAG,
            NEXT_PRODUCER_ID_TAG,
            TRANSACTION_VERSION_TAG,
            PREVIOUS_PRODUCER_TAG,
        ])?;
        transaction.previous_producer = previous_producer.as_mut().map(producer).transpose()?;
        let id = |tag: Option<FieldReader<'_>>| tag.map(|mut it| it.int64().map(ProducerId)).transpose();
        let is_bumped = version.map(|mut it| it.int16()).transpose()? >= Some(EPOCH_BUMP_VERSION);
        if is_bumped && transaction.status.decision().is_some() {
            transaction.ended_producer = match transaction.producer.epoch {
                ..=0 => id(previous_id)?.map(|id| ProducerIdAndEpoch { id, epoch: LAST_EPOCH }),
                epoch => Some(ProducerIdAndEpoch { epoch: epoch - 1, ..transaction.producer }),
            };
            transaction.next_producer_id = id(next_id)?;
        }
        // Kafka may leave the partitions in a completed transaction's record.
        if transaction.status.is_idle() {
            transaction.partitions.clear();
        }
        Ok(Some(transaction))
    }

    fn write(&self) -> Vec<u8> {
        let producer = |fields: FieldWriter, producer: ProducerIdAndEpoch| {
            fields.int64(producer.id.0).int16(producer.epoch)
        };
        let field = FieldWriter::default;
        let replaced = self.ended_producer.filter(|ended| ended.id != self.producer.id);
        let tags = [
            replaced.map(|it| (PREVIOUS_PRODUCER_ID_TAG, field().int64(it.id.0))),
            self.next_producer_id.map(|id| (NEXT_PRODUCER_ID_TAG, field().int64(id.0))),
            self.ended_producer.map(|_| (TRANSACTION_VERSION_TAG, field().int16(EPOCH_BUMP_VERSION))),
            self.previous_producer.map(|it| (PREVIOUS_PRODUCER_TAG, producer(field(), it))),
        ];
        producer(FieldWriter::versioned(FLEXIBLE).flexible(), self.producer)
            .int32(self.timeout_ms)
            .int8(self.status.number() as i8)
            .array(group_by_topic(&self.partitions).into_iter(), |value, (topic, indexes)| {
                value.text(topic).array(indexes.into_iter(), FieldWriter::int32).tags(None)
            })
            .int64(self.updated_ms)
            .int64(self.start_ms)
            .tags(tags.into_iter().flatten())
            .finish()
    }
}

pub(super) fn entry(id: &str, transaction: Option<&TransactionMetadata>) -> StateRecord {
    StateRecord {
        key: FieldWriter::versioned(KEY_VERSION).text(id).finish(),
        value: transaction.map(TransactionMetadata::write),
        topic_id: None,
    }
}

/// Returns `None` for a kind of key that only a newer broker knows.
pub(super) fn read_key(key: &[u8]) -> Result<Option<String>, RecordFormatError> {
    let mut key = FieldReader::new(key, false);
    (key.int16()? == KEY_VERSION).then(|| key.text()).transpose()
}
