//! What a run is to do.

use std::time::Duration;

use crate::client::{Acks, ConnectOptions, FetchLimits};
use crate::protocol::record::Codec;
use crate::protocol::types::TopicName;

pub struct Plan {
    pub bootstrap: String,
    pub topic: TopicName,
    pub options: ConnectOptions,
    /// To each broker, in each direction.
    pub connections: usize,
    pub extent: Extent,
    pub mode: Mode,
}

pub enum Mode {
    Produce { target: Target, load: Load },
    Consume { fetch: FetchLimits, any_records: bool },
    EndToEnd { target: Target, load: Load, fetch: FetchLimits, readers: usize },
}

/// How long a run lasts. Both limits count from the end of the warm-up; the first reached ends it.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub warmup: Duration,
    pub duration: Option<Duration>,
    pub bytes: Option<u64>,
}

/// How to create the topic if it is missing.
pub struct Target {
    /// `None` accepts an existing topic as it is.
    pub partitions: Option<i32>,
    pub replicas: Option<i16>,
    pub configs: Vec<(String, String)>,
}

#[derive(Clone, Copy)]
pub struct Load {
    /// Key and value together.
    pub record_bytes: usize,
    pub batch_records: usize,
    pub request_batches: usize,
    pub in_flight: usize,
    pub acks: Acks,
    pub codec: Codec,
    pub idempotent: bool,
    /// For each connection, if it is idempotent.
    pub producer_ids: usize,
    /// Over all connections; `None` is flat out.
    pub records_per_s: Option<u64>,
}
