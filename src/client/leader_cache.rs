//! A cache of the leader of each partition of one topic, which a producer or a consumer refreshes.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::requests::cluster_client::RETRY_BACKOFF;
use super::{Client, ClusterClient, TopicMetadata};
use crate::protocol::types::{Error, ErrorCode, TopicName};

/// A request that has had no response for this long triggers a check of whether its broker still leads.
pub const RESPONSE_OVERDUE_AFTER: Duration = Duration::from_secs(1);
/// The interval between refreshes while a leader is unknown or unresponsive.
const URGENT_REFRESH_INTERVAL: Duration = Duration::from_millis(50);
/// The interval otherwise, which decides how soon new partitions are noticed.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// How long a topic that was just created may take to show on every broker.
const PROPAGATION_TIMEOUT: Duration = Duration::from_millis(500);
/// The same, for a topic that the lookup itself auto-creates.
const AUTO_CREATE_TIMEOUT: Duration = Duration::from_secs(3);
/// A broker that is cut off from the cluster returns stale metadata, so after this many urgent refreshes in a
/// row another broker is asked.
const URGENT_REFRESHES_PER_BROKER: u32 = 40;

pub struct LeaderCache {
    pub cluster: ClusterClient,
    pub topic: Arc<TopicMetadata>,
    /// By partition number. It never shrinks.
    pub leaders: Vec<Option<Arc<str>>>,
    refreshed_at: Instant,
    urgent_refreshes: u32,
}

impl LeaderCache {
    /// With `create`, a broker that creates topics on first use does so.
    pub fn open(client: &Client, name: &str, create: bool) -> Result<Self, Error> {
        let name =
            TopicName::new(name).map_err(|error| Error::new(ErrorCode::InvalidTopicException, error))?;
        let (mut cluster, started) = (ClusterClient::connect_with_fast_failover(client)?, Instant::now());
        loop {
            match cluster.reconnecting(|cluster| cluster.look_up(&name, create)) {
                Ok((topic, offline)) if topic.partition_count() + offline.len() > 0 => {
                    let leaders = leaders(&topic, topic.partition_count() + offline.len());
                    return Ok(Self {
                        cluster,
                        topic: topic.into(),
                        leaders,
                        refreshed_at: Instant::now(),
                        urgent_refreshes: 0,
                    });
                }
                Err(error) if error.code() != Some(ErrorCode::UnknownTopicOrPartition) => {
                    return Err(error.into());
                }
                _ if started.elapsed() < if create { AUTO_CREATE_TIMEOUT } else { PROPAGATION_TIMEOUT } => {
                    thread::sleep(RETRY_BACKOFF)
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

    pub fn leader_of(&self, partition: i32) -> Option<Arc<str>> {
        self.leaders.get(partition as usize).cloned().flatten()
    }

    /// How long until [`Self::refresh`] is due. `is_urgent` means that a leader is unknown or unresponsive.
    pub fn due_in(&self, is_urgent: bool) -> Duration {
        (if is_urgent { URGENT_REFRESH_INTERVAL } else { REFRESH_INTERVAL })
            .saturating_sub(self.refreshed_at.elapsed())
    }

    /// Sends one Metadata request. After an error, the cached leaders are kept.
    pub fn refresh(&mut self, is_urgent: bool) -> Result<(), Error> {
        self.urgent_refreshes = if is_urgent { self.urgent_refreshes + 1 } else { 0 };
        if self.urgent_refreshes == URGENT_REFRESHES_PER_BROKER {
            self.urgent_refreshes = 0;
            self.cluster.switch_broker();
        } else if !is_urgent {
            self.cluster.return_to_in_process_broker();
        }
        let outcome = self.cluster.attempt_once(|cluster| cluster.look_up(&self.topic.name, false));
        self.refreshed_at = Instant::now();
        let (topic, offline) = outcome?;
        if topic.id != self.topic.id {
            return Err(Error::new(
                ErrorCode::InvalidTopicException,
                format!("topic {} was deleted and created again while in use", topic.name),
            ));
        }
        let mut leaders = leaders(&topic, self.leaders.len().max(topic.partition_count() + offline.len()));
        // The broker that was asked may be cut off, and know less than the last one did.
        for (new, working) in leaders.iter_mut().zip(&self.leaders).filter(|_| !is_urgent) {
            *new = new.take().or_else(|| working.clone());
        }
        self.leaders = leaders;
        self.topic = topic.into();
        Ok(())
    }
}

fn leaders(topic: &TopicMetadata, count: usize) -> Vec<Option<Arc<str>>> {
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

pub fn no_leader(topic: &TopicMetadata, partition: i32) -> Error {
    Error::new(
        ErrorCode::LeaderNotAvailable,
        format!("{} has no leader that answers", topic.label(partition)),
    )
}
