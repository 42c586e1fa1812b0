//! A worker's membership of its share group, which a thread keeps up with heartbeats.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use kafka_protocol::messages::ShareGroupHeartbeatRequest;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::client::network::sasl::random;
use crate::client::requests::coordinator::group_id;
use crate::client::requests::topic::wire_name;
use crate::client::threads::{lock, spawn, wait};
use crate::client::{Client, ClientError, ClusterClient};
use crate::coordinator::group::{JOIN_EPOCH, LEAVE_EPOCH};
use crate::protocol::types::{Error, ErrorCode, TopicName};

/// A worker that makes no call for this long leaves its group until its next call, so that others get its partitions.
const MAX_IDLE: Duration = Duration::from_secs(300);
const RETRY_AFTER: Duration = Duration::from_secs(1);

struct State {
    /// In order.
    partitions: Vec<i32>,
    /// Of the last heartbeat, until the worker has been told.
    failure: Option<Error>,
    last_activity: Instant,
    is_closed: bool,
}

struct Shared {
    state: Mutex<State>,
    closed: Condvar,
    /// Every field is sent each time, so a repeat needs no special care.
    request: ShareGroupHeartbeatRequest,
}

pub struct Membership {
    pub group: String,
    pub id: StrBytes,
    shared: Arc<Shared>,
}

impl Membership {
    pub fn join(client: &Client, group: String, topic: TopicName) -> Result<Self, Error> {
        let id = StrBytes::from(Uuid::from_bytes(random()).to_string());
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(group_id(&group))
            .with_member_id(id.clone())
            .with_subscribed_topic_names(Some(vec![wire_name(&topic)]));
        let state = Mutex::new(State {
            partitions: Vec::new(),
            failure: None,
            last_activity: Instant::now(),
            is_closed: false,
        });
        let (shared, mut cluster) = (
            Arc::new(Shared { state, closed: Condvar::new(), request }),
            ClusterClient::connect_with_fast_failover(client)?,
        );
        let (first, this) =
            (shared.heartbeat(&mut cluster, JOIN_EPOCH)?, Self { group, id, shared: shared.clone() });
        spawn("ringlane-share", move || shared.stay_member(cluster, first))?;
        Ok(this)
    }

    pub fn note_activity(&self) {
        lock(&self.shared.state).last_activity = Instant::now();
    }

    pub fn assignment(&self) -> Result<Vec<i32>, Error> {
        let mut state = lock(&self.shared.state);
        state.last_activity = Instant::now();
        state.failure.take().map_or_else(|| Ok(state.partitions.clone()), Err)
    }

    pub fn leave(&self, cluster: &mut ClusterClient) {
        lock(&self.shared.state).is_closed = true;
        self.shared.closed.notify_all();
        self.shared.leave(cluster);
    }
}

impl Shared {
    /// Returns the member's epoch, and the time until the next heartbeat.
    fn heartbeat(&self, cluster: &mut ClusterClient, epoch: i32) -> Result<(i32, Duration), ClientError> {
        let (request, group) =
            (self.request.clone().with_member_epoch(epoch), self.request.group_id.as_str());
        let response = cluster.with_coordinator(group, |connection, _| {
            let (response, action) =
                (connection.call(&request)?, || format!("a heartbeat to share group {group:?}"));
            ClientError::check(response.error_code, response.error_message.as_ref(), action)
                .map(|()| response)
        })?;
        lock(&self.state).failure = None;
        if let Some(assignment) = response.assignment {
            let mut partitions =
                Vec::from_iter(assignment.topic_partitions.into_iter().flat_map(|topic| topic.partitions));
            partitions.sort_unstable();
            lock(&self.state).partitions = partitions;
        }
        Ok((response.member_epoch, Duration::from_millis(response.heartbeat_interval_ms.max(1) as u64)))
    }

    fn stay_member(&self, mut cluster: ClusterClient, (mut epoch, mut pause): (i32, Duration)) {
        loop {
            let mut state = lock(&self.state);
            if !state.is_closed {
                state = wait(&self.closed, state, Some(pause));
            }
            let (is_closed, is_idle) = (state.is_closed, state.last_activity.elapsed() > MAX_IDLE);
            drop(state);
            if is_closed {
                return;
            }
            if is_idle {
                if std::mem::replace(&mut epoch, JOIN_EPOCH) != JOIN_EPOCH {
                    self.leave(&mut cluster);
                }
                pause = RETRY_AFTER;
                continue;
            }
            let was_joining = epoch == JOIN_EPOCH;
            (epoch, pause) = self.heartbeat(&mut cluster, epoch).unwrap_or_else(|error| match error.code() {
                Some(ErrorCode::UnknownMemberId | ErrorCode::FencedMemberEpoch) => {
                    (JOIN_EPOCH, Duration::ZERO)
                }
                _ => {
                    lock(&self.state).failure = Some(error.into());
                    (epoch, RETRY_AFTER)
                }
            });
            // This join may have overtaken the worker's own leaving.
            if was_joining && lock(&self.state).is_closed {
                return self.leave(&mut cluster);
            }
        }
    }

    /// Tries once. If that fails, the group waits for the session timeout.
    fn leave(&self, cluster: &mut ClusterClient) {
        let request = self.request.clone().with_member_epoch(LEAVE_EPOCH);
        _ = cluster.attempt_once(|cluster| {
            cluster.send_to_coordinator(&request.group_id, |connection, _| connection.call(&request))
        });
    }
}
