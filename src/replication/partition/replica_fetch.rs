//! How a leader serves its followers' fetches: it records their progress, parks each fetch until there is
//! something new, and builds the response.

use bytes::Bytes;

use super::Partition;
use super::follower::{ReplicaFetchKind, ReplicaFetchRequest, ReplicaFetchResponse};
use super::leader::{LeaderState, ReadyFetchSender};
use crate::protocol::types::{NodeId, Offset};
use crate::replication::{self, FollowerReport, LogTail};
use crate::storage::log::ReadLimits;

impl Partition {
    /// Records a follower's progress, and passes its fetch to `ready` once there is a response for it.
    pub fn on_replica_fetch(
        &self,
        follower: NodeId,
        broker_epoch: u64,
        request: ReplicaFetchRequest,
        ready: ReadyFetchSender,
    ) {
        let purged = self.log().map_or(Offset(0), |log| log.purged_before());
        drop(self.with_leader(|LeaderState { isr_tracker, .. }| {
            if isr_tracker.leader_epoch() == request.leader_epoch {
                isr_tracker.record_empty_log(follower, request.tail.end, purged);
            }
        }));
        let is_waiting = self.reject_fetch(follower, &request).is_none()
            && self.log().is_ok_and(|log| {
                let report = FollowerReport {
                    start: request.log_start,
                    end: request.tail.end,
                    broker_epoch,
                    partition_epoch: request.partition_epoch,
                };
                let waits = self.with_leader(|leader| {
                    match request.kind {
                        ReplicaFetchKind::RefusingConsumers => leader.refusing_consumers.insert(follower),
                        _ => leader.refusing_consumers.remove(&follower),
                    };
                    if report.end == Offset(0) {
                        log.keep_tombstones_from(Some(report.end));
                    }
                    let waits =
                        leader.isr_tracker.on_report(follower, report, log.end_offset(), self.io.now())
                            && report.end >= log.end_offset()
                            && report.start >= log.start_offset()
                            && request.kind != ReplicaFetchKind::WithQuota;
                    leader.replace_parked_fetch(follower, waits.then_some(request), &ready);
                    waits
                });
                waits.unwrap_or(false)
            });
        if !is_waiting {
            let _ = ready.unbounded_send(request);
        }
        self.advance_high_watermark();
    }

    /// The response that rejects a fetch, if the fetch is for another leader epoch or the follower's log is
    /// not a prefix of this one.
    fn reject_fetch(&self, follower: NodeId, request: &ReplicaFetchRequest) -> Option<ReplicaFetchResponse> {
        let (Ok(epoch), Ok(log)) = (self.with_leader(|leader| leader.isr_tracker.leader_epoch()), self.log())
        else {
            return Some(ReplicaFetchResponse::NotLeader);
        };
        #[cfg(test)]
        if self.planted_bug.get() == Some(crate::protocol::types::PlantedBug::SkipEpochCheck)
            && request.tail.end <= log.end_offset()
        {
            return None;
        }
        if epoch != request.leader_epoch {
            return Some(ReplicaFetchResponse::NotLeader);
        }
        let in_leader = request.tail.epoch.and_then(|epoch| log.end_of_epoch(epoch));
        let diverging = replication::divergence(request.tail, in_leader, log.local_start_offset());
        let everything = LogTail { end: Offset(0), epoch: None };
        diverging
            .or_else(|| self.has_missed_purge(follower, request).then_some(everything))
            .map(ReplicaFetchResponse::Diverged)
    }

    fn has_missed_purge(&self, follower: NodeId, request: &ReplicaFetchRequest) -> bool {
        #[cfg(test)]
        if self.planted_bug.get() == Some(crate::protocol::types::PlantedBug::KeepStaleReplica) {
            return false;
        }
        let purged = self.log().map_or(Offset(0), |log| log.purged_before());
        self.with_leader(|leader| leader.isr_tracker.has_missed_purge(follower, request.tail.end, purged))
            .unwrap_or(false)
    }

    /// The response to `request`. The batches share the log's buffers.
    pub async fn replica_fetch_response(
        &self,
        follower: NodeId,
        request: &ReplicaFetchRequest,
        limits: ReadLimits,
    ) -> (ReplicaFetchResponse, Vec<Bytes>) {
        let log = match (self.reject_fetch(follower, request), self.log()) {
            (None, Ok(log)) => log,
            (rejection, _) => return (rejection.unwrap_or(ReplicaFetchResponse::NotLeader), Vec::new()),
        };
        if request.kind == ReplicaFetchKind::WithoutQuota && request.tail.end < log.end_offset() {
            return (ReplicaFetchResponse::Throttled, Vec::new());
        }
        let (log_start, from) = (log.start_offset(), request.tail.end.max(log.local_start_offset()));
        if log_start < from && request.tail.end < from {
            match (Box::pin(log.seed()).await, self.reject_fetch(follower, request)) {
                // The follower has the seed already, and the first batch begins before the local start.
                (Ok(seed), None) if seed.start <= request.tail.end => {}
                (Ok(seed), None) => {
                    let seed = postcard::to_stdvec(&seed).expect("these are plain data");
                    return (ReplicaFetchResponse::Seed { size_bytes: seed.len() }, vec![seed.into()]);
                }
                (_, rejection) => return (rejection.unwrap_or(ReplicaFetchResponse::NotLeader), Vec::new()),
            }
        }
        match (log.read(from, limits).await, self.reject_fetch(follower, request)) {
            (Ok(records), None) => (
                ReplicaFetchResponse::Records {
                    size_bytes: records.size_bytes,
                    log_start,
                    high_watermark: log.high_watermark(),
                },
                records.chunks,
            ),
            (_, rejection) => (rejection.unwrap_or(ReplicaFetchResponse::NotLeader), Vec::new()),
        }
    }
}
