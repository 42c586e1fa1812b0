//! A thread for each leader, with one fetch at a time, so that a quiet or silent leader holds up no other.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use crate::client::directory::OVERDUE;
use crate::client::fetch::Fetched;
use crate::client::threads::spawn;
use crate::client::transport::millis;
use crate::client::{ClientError, ConnectOptions, Connection, FetchLimits, Topic};
use crate::protocol::types::{Error, Offset};

const MAX_WAIT: Duration = Duration::from_millis(500);
const REPLY_BYTES: i32 = 8 << 20;
const PARTITION_BYTES: i32 = 1 << 20;

pub type Positions = Vec<(i32, Offset)>;

pub struct Reply {
    pub leader: Arc<str>,
    pub asked: Positions,
    pub outcome: Result<Vec<Fetched>, ClientError>,
}

struct Fetcher {
    requests: mpsc::Sender<Positions>,
    busy_since: Option<Instant>,
    turn: usize,
}

pub struct Fetchers {
    topic: Arc<Topic>,
    options: ConnectOptions,
    limits: FetchLimits,
    by_leader: BTreeMap<Arc<str>, Fetcher>,
    /// Holds at most one reply for each leader.
    replies: (mpsc::Sender<Reply>, mpsc::Receiver<Reply>),
}

impl Fetchers {
    pub fn new(topic: Arc<Topic>, options: ConnectOptions, read_committed: bool) -> Self {
        let limits = FetchLimits {
            max_wait_ms: millis(MAX_WAIT.min(options.timeout / 2)),
            max_bytes: REPLY_BYTES,
            partition_max_bytes: PARTITION_BYTES,
            read_committed,
        };
        Self { topic, options, limits, by_leader: BTreeMap::new(), replies: mpsc::channel() }
    }

    /// Does nothing while that leader has a fetch to answer.
    pub fn ask(&mut self, leader: &Arc<str>, mut positions: Positions) -> Result<(), Error> {
        if !self.by_leader.contains_key(leader) {
            self.by_leader.insert(leader.clone(), self.start(leader.clone())?);
        }
        if let Some(fetcher) = self.by_leader.get_mut(leader).filter(|fetcher| fetcher.busy_since.is_none()) {
            fetcher.turn = (fetcher.turn + 1) % positions.len();
            positions.rotate_left(fetcher.turn);
            fetcher.requests.send(positions).expect("a fetcher lasts as long as its queue");
            fetcher.busy_since = Some(Instant::now());
        }
        Ok(())
    }

    pub fn receive(&mut self, timeout: Duration) -> Option<Reply> {
        let reply = self.replies.1.recv_timeout(timeout).ok()?;
        self.by_leader.get_mut(&reply.leader).expect("a busy fetcher is kept").busy_since = None;
        Some(reply)
    }

    pub fn is_overdue(&self, leader: &str) -> bool {
        let busy_since = self.by_leader.get(leader).and_then(|fetcher| fetcher.busy_since);
        busy_since.is_some_and(|since| since.elapsed() > MAX_WAIT + OVERDUE)
    }

    /// Ends the threads of brokers that lead nothing of `topic`.
    pub fn prune(&mut self, topic: &Topic) {
        self.by_leader
            .retain(|leader, fetcher| fetcher.busy_since.is_some() || topic.leaders.contains_key(&**leader));
    }

    fn start(&self, leader: Arc<str>) -> Result<Fetcher, Error> {
        let (topic, options, limits) = (self.topic.clone(), self.options.clone(), self.limits);
        let ((requests, queue), replies) = (mpsc::channel::<Positions>(), self.replies.0.clone());
        spawn("ringlane-fetch", move || {
            let mut kept = None;
            for asked in queue {
                let connection = kept.take().map_or_else(|| Connection::open(&leader, &options), Ok);
                let outcome = connection.and_then(|mut connection| {
                    let fetched = connection.fetch(&topic, asked.iter().copied(), limits)?;
                    kept = Some(connection);
                    Ok(fetched)
                });
                // If the consumer is gone, so is the queue.
                replies.send(Reply { leader: leader.clone(), asked, outcome }).ok();
            }
        })?;
        Ok(Fetcher { requests, busy_since: None, turn: 0 })
    }
}
