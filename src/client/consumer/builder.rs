//! A consumer's settings.

use std::time::Duration;

use super::Consumer;
use crate::client::{Client, OffsetStore};
use crate::protocol::types::{Error, ErrorCode};

/// A position in a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartPosition {
    /// The oldest record that is kept, which need not be at offset 0.
    #[default]
    Earliest,
    /// The end: only what is written from now on.
    Latest,
    /// This offset. If the log does not have it, reading fails with `OFFSET_OUT_OF_RANGE`.
    At(i64),
    /// The first record at or after this time, in milliseconds since 1970, else the end.
    Time(i64),
}

/// How the members of a group share its partitions. Members of both kinds can be in one group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum GroupProtocol {
    /// Every member stops reading while the group rebalances.
    #[default]
    Classic,
    /// The broker assigns the partitions, and only those that move are paused. It also sets the session timeout.
    Consumer,
}

/// The settings of a consumer that is yet to connect.
#[must_use]
pub struct ConsumerBuilder {
    pub(super) client: Client,
    pub(super) topic: String,
    pub(super) start: StartPosition,
    pub(super) partitions: Option<Vec<i32>>,
    pub(super) group: Option<String>,
    pub(super) group_protocol: GroupProtocol,
    pub(super) store: Option<Box<dyn OffsetStore>>,
    pub(super) until_end: bool,
    pub(super) read_uncommitted: bool,
    pub(super) batch_records: usize,
    pub(super) session_timeout: Duration,
    pub(super) rebalance_timeout: Duration,
}

impl Client {
    /// Begins a consumer of one topic.
    pub fn consumer(&self, topic: impl Into<String>) -> ConsumerBuilder {
        ConsumerBuilder {
            client: self.clone(),
            topic: topic.into(),
            start: StartPosition::default(),
            partitions: None,
            group: None,
            group_protocol: GroupProtocol::default(),
            store: None,
            until_end: false,
            read_uncommitted: false,
            batch_records: 500,
            session_timeout: Duration::from_secs(10),
            rebalance_timeout: Duration::from_secs(300),
        }
    }
}

impl ConsumerBuilder {
    /// Where a partition with no saved position starts. One that is added later starts at its first record.
    pub fn start(self, start: StartPosition) -> Self {
        Self { start, ..self }
    }

    /// Reads only these partitions, rather than all. Not for a member of a group.
    pub fn partitions(self, partitions: impl IntoIterator<Item = i32>) -> Self {
        Self { partitions: Some(partitions.into_iter().collect()), ..self }
    }

    /// Shares the partitions with this group's other members, and keeps its positions in the group.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Default: [`GroupProtocol::Classic`].
    pub fn group_protocol(self, group_protocol: GroupProtocol) -> Self {
        Self { group_protocol, ..self }
    }

    /// Keeps its positions here. Not for a member of a group.
    pub fn offset_store(self, store: impl OffsetStore + 'static) -> Self {
        Self { store: Some(Box::new(store)), ..self }
    }

    /// Reads only up to the end offsets that the topic had on connecting. See [`Consumer::is_finished`].
    pub fn until_end(self, until_end: bool) -> Self {
        Self { until_end, ..self }
    }

    /// Also reads the records of open and aborted transactions.
    pub fn read_uncommitted(self, read_uncommitted: bool) -> Self {
        Self { read_uncommitted, ..self }
    }

    /// The most records in a [`Batch`](super::Batch). Default: 500.
    pub fn batch_records(self, batch_records: usize) -> Self {
        Self { batch_records, ..self }
    }

    /// How long the group keeps this member after its process has died, under the classic protocol. Default: 10 s.
    pub fn session_timeout(self, session_timeout: Duration) -> Self {
        Self { session_timeout, ..self }
    }

    /// How long a rebalance waits for this member to finish its batch and poll again. Default: 5 minutes.
    pub fn rebalance_timeout(self, rebalance_timeout: Duration) -> Self {
        Self { rebalance_timeout, ..self }
    }

    /// Connects and finds its positions. A member of a group joins, and finds them, when it polls.
    pub fn connect(self) -> Result<Consumer, Error> {
        let problem = match &self.group {
            Some(_) if self.store.is_some() => "a consumer has a group or an offset store, not both",
            Some(_) if self.partitions.is_some() => "the group chooses the partitions of its members",
            Some(name) if !(1..=i16::MAX as usize).contains(&name.len()) => {
                "a group's name has 1 to 32767 bytes"
            }
            _ if self.batch_records == 0 => "batch_records must be at least 1",
            _ => return Consumer::start(self),
        };
        Err(Error::new(ErrorCode::InvalidConfig, problem))
    }
}
