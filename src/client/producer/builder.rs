//! A producer's settings.

use std::time::Duration;

use super::Producer;
use crate::client::{Acks, Client, Compression, Partitioner};
use crate::protocol::types::{Error, ErrorCode};

const MAX_BUFFER_BYTES: usize = 1 << 30;

/// The settings of a producer that is yet to connect.
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerBuilder {
    pub(super) client: Client,
    pub(super) topic: String,
    pub(super) acks: Acks,
    pub(super) compression: Compression,
    pub(super) partitioner: Partitioner,
    pub(super) omit_keys: bool,
    pub(super) batch_bytes: usize,
    pub(super) buffer_bytes: usize,
    pub(super) linger: Duration,
    pub(super) delivery_timeout: Duration,
}

impl Client {
    /// Begins a producer for one topic.
    pub fn producer(&self, topic: impl Into<String>) -> ProducerBuilder {
        ProducerBuilder {
            client: self.clone(),
            topic: topic.into(),
            acks: Acks::All,
            compression: Compression::None,
            partitioner: Partitioner::default(),
            omit_keys: false,
            batch_bytes: 256 << 10,
            buffer_bytes: 32 << 20,
            linger: Duration::from_millis(5),
            delivery_timeout: Duration::from_secs(120),
        }
    }
}

impl ProducerBuilder {
    /// Default: [`Acks::All`], the only one under which a retry never stores a record twice.
    pub fn acks(self, acks: Acks) -> Self {
        Self { acks, ..self }
    }

    /// Default: none.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Default: [`Partitioner::Murmur2`].
    pub fn partitioner(self, partitioner: Partitioner) -> Self {
        Self { partitioner, ..self }
    }

    /// Lets a key choose the partition, and then neither sends nor stores it.
    pub fn omit_keys(self, omit_keys: bool) -> Self {
        Self { omit_keys, ..self }
    }

    /// The most that a batch holds before compression, unless one record is larger. Keep it within the
    /// topic's `max.message.bytes`. Default: 256 KiB.
    pub fn batch_bytes(self, batch_bytes: usize) -> Self {
        Self { batch_bytes, ..self }
    }

    /// Sending blocks while this much is unacknowledged. Default: 32 MiB; at most 1 GiB.
    pub fn buffer_bytes(self, buffer_bytes: usize) -> Self {
        Self { buffer_bytes, ..self }
    }

    /// How long a batch that is not full waits for more records. Default: 5 ms.
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }

    /// How long a record is retried, after its linger, before the producer fails. Default: 2 minutes.
    pub fn delivery_timeout(self, delivery_timeout: Duration) -> Self {
        Self { delivery_timeout, ..self }
    }

    /// Connects and finds the topic, which the broker creates if it has `auto.create.topics.enable`.
    pub fn connect(self) -> Result<Producer, Error> {
        if !(1..=MAX_BUFFER_BYTES).contains(&self.buffer_bytes) {
            let problem =
                format!("buffer_bytes must be from 1 to {MAX_BUFFER_BYTES}, not {}", self.buffer_bytes);
            return Err(Error::new(ErrorCode::InvalidConfig, problem));
        }
        Producer::start(self)
    }
}
