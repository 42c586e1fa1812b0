//! The parameters of a benchmark run.

use std::time::Duration;

use crate::client::{Acks, ConnectOptions, FetchLimits};
use crate::protocol::record::Codec;
use crate::protocol::types::TopicName;

pub struct BenchPlan {
    pub bootstrap: String,
    pub topic: TopicName,
    pub options: ConnectOptions,
    /// The number of producing connections, and of consuming connections, to each broker.
    pub connections: usize,
    pub run_limits: RunLimits,
    pub mode: BenchMode,
}

pub enum BenchMode {
    Produce { target: TopicSpec, load: ProduceLoad },
    Consume { fetch: FetchLimits, any_records: bool },
    EndToEnd { target: TopicSpec, load: ProduceLoad, fetch: FetchLimits, readers: usize },
}

/// How long a run lasts. Both limits count from the end of the warm-up; the first reached ends it.
#[derive(Clone, Copy, Default)]
pub struct RunLimits {
    pub warmup: Duration,
    pub duration: Option<Duration>,
    pub bytes: Option<u64>,
}

/// How to create the topic if it is missing.
pub struct TopicSpec {
    /// `None` accepts an existing topic as it is.
    pub partitions: Option<i32>,
    pub replicas: Option<i16>,
    pub configs: Vec<(String, String)>,
}

#[derive(Clone, Copy)]
pub struct ProduceLoad {
    /// Key and value together.
    pub record_bytes: usize,
    pub batch_records: usize,
    pub request_batches: usize,
    pub in_flight: usize,
    pub acks: Acks,
    pub codec: Codec,
    pub idempotent: bool,
    /// The number of producer ids for each connection, with idempotence.
    pub producer_ids: usize,
    /// The total rate of all connections. `None` means as fast as possible.
    pub records_per_s: Option<u64>,
}
