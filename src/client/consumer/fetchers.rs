//! A fetch thread for each leader, with one fetch in flight, so that an idle or unresponsive leader delays no
//! other.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use crate::client::leader_cache::RESPONSE_OVERDUE_AFTER;
use crate::client::network::options::millis;
use crate::client::requests::fetch::FetchedBatches;
use crate::client::threads::spawn;
use crate::client::{BrokerConnection, ClientError, ConnectOptions, FetchLimits, TopicMetadata};
use crate::protocol::types::{Error, Offset};

const MAX_WAIT: Duration = Duration::from_millis(500);
const MAX_RESPONSE_BYTES: i32 = 8 << 20;
const MAX_PARTITION_BYTES: i32 = 1 << 20;

pub type FetchOffsets = Vec<(i32, Offset)>;

pub struct LeaderResponse {
    pub leader: Arc<str>,
    pub requested: FetchOffsets,
    pub outcome: Result<Vec<FetchedBatches>, ClientError>,
}

struct Fetcher {
    requests: mpsc::Sender<FetchOffsets>,
    busy_since: Option<Instant>,
    rotation: usize,
}

pub struct Fetchers {
    topic: Arc<TopicMetadata>,
    options: ConnectOptions,
    limits: FetchLimits,
    by_leader: BTreeMap<Arc<str>, Fetcher>,
    /// Holds at most one response for each leader.
    responses: (mpsc::Sender<LeaderResponse>, mpsc::Receiver<LeaderResponse>),
}

impl Fetchers {
    pub fn new(topic: Arc<TopicMetadata>, options: ConnectOptions, read_committed: bool) -> Self {
        let limits = FetchLimits {
            max_wait_ms: millis(MAX_WAIT.min(options.timeout / 2)),
            max_bytes: MAX_RESPONSE_BYTES,
            partition_max_bytes: MAX_PARTITION_BYTES,
            read_committed,
        };
        Self { topic, options, limits, by_leader: BTreeMap::new(), responses: mpsc::channel() }
    }

    /// Sends a fetch, unless one is already in flight to that leader.
    pub fn send_fetch(&mut self, leader: &Arc<str>, mut positions: FetchOffsets) -> Result<(), Error> {
        if !self.by_leader.contains_key(leader) {
            self.by_leader.insert(leader.clone(), self.start(leader.clone())?);
        }
        if let Some(fetcher) = self.by_leader.get_mut(leader).filter(|fetcher| fetcher.busy_since.is_none()) {
            fetcher.rotation = (fetcher.rotation + 1) % positions.len();
            positions.rotate_left(fetcher.rotation);
            fetcher.requests.send(positions).expect("a fetcher lasts as long as its queue");
            fetcher.busy_since = Some(Instant::now());
        }
        Ok(())
    }

    pub fn receive(&mut self, timeout: Duration) -> Option<LeaderResponse> {
        let response = self.responses.1.recv_timeout(timeout).ok()?;
        self.by_leader.get_mut(&response.leader).expect("a busy fetcher is kept").busy_since = None;
        Some(response)
    }

    pub fn is_overdue(&self, leader: &str) -> bool {
        let busy_since = self.by_leader.get(leader).and_then(|fetcher| fetcher.busy_since);
        busy_since.is_some_and(|since| since.elapsed() > MAX_WAIT + RESPONSE_OVERDUE_AFTER)
    }

    /// Stops the threads of brokers that lead no partition of `topic`.
    pub fn prune(&mut self, topic: &TopicMetadata) {
        self.by_leader
            .retain(|leader, fetcher| fetcher.busy_since.is_some() || topic.leaders.contains_key(&**leader));
    }

    fn start(&self, leader: Arc<str>) -> Result<Fetcher, Error> {
        let (topic, options, limits) = (self.topic.clone(), self.options.clone(), self.limits);
        let ((requests, queue), responses) = (mpsc::channel::<FetchOffsets>(), self.responses.0.clone());
        spawn("ringlane-fetch", move || {
            let mut kept = None;
            for requested in queue {
                let connection = kept.take().map_or_else(|| BrokerConnection::open(&leader, &options), Ok);
                let outcome = connection.and_then(|mut connection| {
                    let fetched = connection.fetch(&topic, requested.iter().copied(), limits)?;
                    kept = Some(connection);
                    Ok(fetched)
                });
                // If the consumer is gone, so is the queue.
                responses.send(LeaderResponse { leader: leader.clone(), requested, outcome }).ok();
            }
        })?;
        Ok(Fetcher { requests, busy_since: None, rotation: 0 })
    }
}
