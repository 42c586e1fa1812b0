//! Why a run failed.

use std::io;

use super::verify::Violation;
use crate::client::ClientError;
use crate::protocol::record::BatchError;
use crate::protocol::types::TopicName;

#[derive(Debug, thiserror::Error)]
pub enum BenchError {
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("verification failed in partition {partition}: {violation}")]
    Verification { partition: i32, violation: Violation },
    #[error("cannot build a batch: {0}")]
    Build(#[from] BatchError),
    #[error("cannot start a thread: {0}; use fewer --connections")]
    Thread(io::Error),
    #[error("topic {topic} exists with {found} partitions, not {wanted}; name another --topic")]
    Partitions { topic: TopicName, found: usize, wanted: i32 },
    #[error("topic {0} holds no records; fill it with `ringlane bench produce`")]
    EmptyTopic(TopicName),
    #[error("no record was sent or read after the warm-up; shorten --warmup or lengthen the run")]
    NothingMeasured,
    #[error("cannot draw the plot: {0}")]
    Plot(String),
}
