//! Who leads each partition of one topic, kept current for a producer or a consumer.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::cluster::RETRY_PAUSE;
use super::{Client, Cluster, Topic};
use crate::protocol::types::{Error, ErrorCode, TopicName};

/// A request with no answer for this long is a reason to ask whether its broker still leads.
pub const OVERDUE: Duration = Duration::from_secs(1);
/// The pause between look-ups while a leader is in doubt.
const MIN_AGE: Duration = Duration::from_millis(50);
/// How soon new partitions are noticed.
const MAX_AGE: Duration = Duration::from_secs(5);
/// How long a topic that was just created may take to show on every broker.
const SPREADING: Duration = Duration::from_millis(500);
/// The same for one that this look-up has the broker create.
const CREATING: Duration = Duration::from_secs(3);
/// A broker that is cut off from the others repeats old news, so after this many doubts another is asked.
const DOUBTS_PER_BROKER: u32 = 40;

pub struct Directory {
    pub cluster: Cluster,
    pub topic: Arc<Topic>,
    /// By partition number. It never shrinks.
    pub leaders: Vec<Option<Arc<str>>>,
    asked: Instant,
    doubts: u32,
}

impl Directory {
    /// With `create`, a broker that creates topics on first use does so.
    pub fn open(client: &Client, name: &str, create: bool) -> Result<Self, Error> {
        let name =
            TopicName::new(name).map_err(|error| Error::new(ErrorCode::InvalidTopicException, error))?;
        let (mut cluster, started) = (Cluster::watchful(client)?, Instant::now());
        loop {
            match cluster.reconnecting(|cluster| cluster.look_up(&name, create)) {
                Ok((topic, offline)) if topic.partition_count() + offline.len() > 0 => {
                    let leaders = leaders(&topic, topic.partition_count() + offline.len());
                    return Ok(Self {
                        cluster,
                        topic: topic.into(),
                        leaders,
                        asked: Instant::now(),
                        doubts: 0,
                    });
                }
                Err(error) if error.code() != Some(ErrorCode::UnknownTopicOrPartition) => {
                    return Err(error.into());
                }
                _ if started.elapsed() < if create { CREATING } else { SPREADING } => {
                    thread::sleep(RETRY_PAUSE)
                }
                _ => {
                    return Err(Error::new(
                        ErrorCode::UnknownTopicOrPartition,
                        format!("topic {name} does not exist"),
                    ));
                }
            }
        }
    }

    /// How long until [`Self::refresh`] is due.
    pub fn due_in(&self, is_in_doubt: bool) -> Duration {
        (if is_in_doubt { MIN_AGE } else { MAX_AGE }).saturating_sub(self.asked.elapsed())
    }

    /// Asks once. After an error, what was known still stands.
    pub fn refresh(&mut self, is_in_doubt: bool) -> Result<(), Error> {
        self.doubts = if is_in_doubt { self.doubts + 1 } else { 0 };
        if self.doubts == DOUBTS_PER_BROKER {
            self.doubts = 0;
            self.cluster.distrust();
        }
        let outcome = self.cluster.once(|cluster| cluster.look_up(&self.topic.name, false));
        self.asked = Instant::now();
        let (topic, offline) = outcome?;
        if topic.id != self.topic.id {
            return Err(Error::new(
                ErrorCode::InvalidTopicException,
                format!("topic {} was deleted and created again while in use", topic.name),
            ));
        }
        self.leaders = leaders(&topic, self.leaders.len().max(topic.partition_count() + offline.len()));
        self.topic = topic.into();
        Ok(())
    }
}

fn leaders(topic: &Topic, count: usize) -> Vec<Option<Arc<str>>> {
    let mut leaders = vec![None; count];
    for (address, partitions) in &topic.leaders {
        let address = Arc::<str>::from(address.as_str());
        for partition in partitions {
            if let Some(leader) = usize::try_from(*partition).ok().and_then(|index| leaders.get_mut(index)) {
                *leader = Some(address.clone());
            }
        }
    }
    leaders
}

pub fn no_partition(topic: &str, partition: i32, count: usize) -> Error {
    Error::new(
        ErrorCode::UnknownTopicOrPartition,
        format!("topic {topic} has no partition {partition}; its last is {}", count - 1),
    )
}

pub fn no_leader(topic: &Topic, partition: i32) -> Error {
    Error::new(
        ErrorCode::LeaderNotAvailable,
        format!("{} has no leader that answers", topic.label(partition)),
    )
}
