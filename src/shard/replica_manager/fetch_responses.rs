//! Applies a leader's responses on the follower, and queues each partition's next fetch.
//!
//! The small appends of one message share one write to the write-ahead log and one task. A response that needs more,
//! such as a large append or a truncation, gets a task of its own.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::ReplicaManager;
use crate::protocol::types::{NodeId, PartitionKey};
use crate::replication::partition::{
    Partition, ReplicaFetchKind, ReplicaFetchRequest, ReplicaFetchResponse, ResponseStaging, StagedResponse,
};
use crate::runtime::io::Permit;
use crate::storage::log::{AppendGroup, LogError};

const FETCH_BACKOFF: Duration = Duration::from_millis(25);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) struct ReceivedResponse {
    pub leader: NodeId,
    pub request: ReplicaFetchRequest,
    pub response: ReplicaFetchResponse,
    pub batches: Bytes,
}

type Staged = Vec<(Rc<Partition>, StagedResponse, ReceivedResponse)>;

impl ReplicaManager {
    /// Returns once every response is under way. `memory` is held until their batches are stored.
    pub(super) async fn apply_fetch_responses(
        self: &Rc<Self>,
        responses: Vec<ReceivedResponse>,
        memory: Permit,
    ) {
        let (memory, mut pacer) = (Rc::new(memory), self.shard.io.pacer());
        let (mut group, mut staged) = (AppendGroup::new(&self.wal), Staged::new());
        for received in responses {
            let ReceivedResponse { leader, ref request, response, ref batches } = received;
            let Ok(partition) = self.partition(request.key) else { continue };
            match partition.stage_fetch_response(&mut group, leader, request, response, batches) {
                Some(ResponseStaging::Applied) => self.fetch_from(leader, request.key),
                Some(ResponseStaging::Staged(append)) => staged.push((partition, append, received)),
                None => self.apply_in_own_task(received, memory.clone()),
            }
            if group.is_full() {
                let full = std::mem::replace(&mut group, AppendGroup::new(&self.wal));
                self.write_staged(full, std::mem::take(&mut staged), memory.clone());
            }
            pacer.pace().await;
        }
        if !staged.is_empty() {
            self.write_staged(group, staged, memory);
        }
    }

    fn write_staged(self: &Rc<Self>, group: AppendGroup, staged: Staged, memory: Rc<Permit>) {
        let replicas = self.clone();
        self.shard.io.spawn("replica writer", async move {
            let (written, mut pacer) = (group.write().await, replicas.shard.io.pacer());
            for (partition, append, received) in staged {
                if partition.finish_staged_response(append, &written) {
                    replicas.fetch_from(received.leader, received.request.key);
                } else {
                    replicas.apply_in_own_task(received, memory.clone());
                }
                pacer.pace().await;
            }
        });
    }

    fn apply_in_own_task(self: &Rc<Self>, received: ReceivedResponse, memory: Rc<Permit>) {
        let (replicas, leader, key) = (self.clone(), received.leader, received.request.key);
        let may_be_behind =
            !received.batches.is_empty() || matches!(received.response, ReplicaFetchResponse::Throttled);
        self.shard.io.spawn("replica writer", async move {
            let pause = replicas.apply_fetch_response(received).await;
            drop(memory);
            replicas.shard.io.sleep(pause).await;
            if may_be_behind && replicas.is_adding_replica(leader, key) {
                drop(replicas.fetch_when_admitted(leader, key).await);
            } else {
                replicas.fetch_from(leader, key);
            }
        });
    }

    /// Returns how long to wait before the next fetch.
    async fn apply_fetch_response(self: &Rc<Self>, received: ReceivedResponse) -> Duration {
        let ReceivedResponse { leader, request, response, batches } = received;
        let applied = async {
            let partition = self.partition(request.key)?;
            if let Some(seed) = partition.apply_fetch_response(leader, request, response, batches).await? {
                self.replace_with_empty_log(request.key, &partition, Some((request.leader_epoch, &seed)))
                    .await;
            }
            Ok(())
        };
        match applied.await {
            Ok(()) if response.is_nothing_new_to(&request) => FETCH_BACKOFF,
            Ok(()) => Duration::ZERO,
            // The log has already reported these errors.
            Err(LogError::Closed | LogError::File(_) | LogError::Damaged { .. }) => RETRY_AFTER,
            Err(error) => {
                tracing::warn!(
                    "cannot follow broker {leader} in partition {} of topic {}: {error}",
                    request.key.index,
                    request.key.topic
                );
                RETRY_AFTER
            }
        }
    }

    fn is_adding_replica(&self, leader: NodeId, key: PartitionKey) -> bool {
        let request =
            self.partition(key).ok().and_then(|partition| partition.next_fetch_request(key, leader));
        request.is_some_and(|request| request.kind == ReplicaFetchKind::WithoutQuota)
    }
}
