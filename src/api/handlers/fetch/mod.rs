//! Fetch: reads on the shards that own the partitions, waits if there is less than `min_bytes`, and responds
//! with the log's own buffers.

mod memory_budget;
mod partition_read;
mod rack;
mod session;

use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::select;
use kafka_protocol::messages::{ApiKey, FetchRequest};
use partition_read::{PartitionRead, PartitionRecords, PartitionWatch};
use rack::ConsumerRack;

use crate::api::shared::legacy_error_codes::code_for_version;
use crate::api::{ConnectionContext, EncodedResponse, FatalRequestError, HandlerResponse};
use crate::config::FetchMode;
use crate::protocol::types::{ErrorCode, Offset, ShardId};
use crate::protocol::wire::{self, FetchResponseData, FetchedPartition, FetchedTopic, RequestHead};
use crate::replication::partition::{FetchOffsets, OnChange};
use crate::runtime::io::Instant;
use crate::runtime::metrics::Counter;
use crate::security::quota::{AppliedQuota, QuotaType};
use crate::shard::{BegunFetch, FetchWakeup, NO_SESSION, PartitionToFetch, ShardGone, Sharded, TopicRef};
use crate::storage::log::{IsolationLevel, Records};

const UNKNOWN_OFFSETS: FetchOffsets =
    FetchOffsets { log_start: Offset(-1), high_watermark: Offset(-1), last_stable: Offset(-1) };

/// A fetch that would be empty waits this long for records from the bucket, even beyond its own limit. As in Kafka.
const MIN_BUCKET_WAIT: Duration = Duration::from_millis(500);
/// The bounds of the pause after which a fetch looks for those records again. It grows with the wait.
const BUCKET_POLL: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(100));

type PartitionResult = Result<PartitionRecords, ErrorCode>;
type ReadsByShard = BTreeMap<ShardId, Vec<PartitionRead>>;

struct FetchOperation {
    ctx: Rc<ConnectionContext>,
    head: RequestHead,
    session_id: i32,
    /// Without the session's quiet partitions.
    wanted: Vec<PartitionToFetch>,
    wakeup: Arc<FetchWakeup>,
    isolation: IsolationLevel,
    rack: Option<ConsumerRack>,
    min_bytes: usize,
    /// The limit of the whole response. See also [`Self::max_bytes`].
    response_max_bytes: usize,
    started: Instant,
    deadline: Instant,
    quota: Option<AppliedQuota>,
}

/// The offsets of each partition when a read found less than `min_bytes`. It holds no records.
struct SeenOffsets {
    reads: ReadsByShard,
    offsets: Vec<Option<FetchOffsets>>,
    /// When to read again if nothing changes.
    retry_at: Instant,
}

pub async fn handle(
    ctx: &Rc<ConnectionContext>,
    request: FetchRequest,
    head: RequestHead,
) -> Result<HandlerResponse, FatalRequestError> {
    let (shard, config) = (&ctx.shard, &ctx.shard.config);
    let wait_ms = (session::non_negative(request.max_wait_ms) as u64).min(config.connections_max_idle_ms);
    let min_bytes = session::non_negative(request.min_bytes);
    ctx.leader_wait.note_produce_or_fetch();
    let max_bytes = session::non_negative(request.max_bytes)
        .min(shard.dynamic_settings().fetch_max_bytes)
        .min(shard.budget.max_fetch_bytes());
    // Read at most one second's quota, so that throttle times stay short.
    let quota = ctx.quota(&head, QuotaType::Fetch);
    let max_bytes = quota.map_or(max_bytes, |share| max_bytes.min(share.rate as usize));
    let respond_now = |response| {
        let frame = wire::encode_fetch(&head, response)?;
        Ok(HandlerResponse::Now(EncodedResponse { frame, permit: shard.budget.responses.overdraw(0) }))
    };
    // A client that is over its quota gets no records. Otherwise it could avoid the throttle by reconnecting.
    let throttle_time_ms = ctx.throttle(quota, 0).await?;
    if throttle_time_ms > 0 && request.session_epoch <= 0 {
        return respond_now(FetchResponseData { throttle_time_ms, ..FetchResponseData::default() });
    }
    let isolation = IsolationLevel::of_level(request.isolation_level);
    let rack = ConsumerRack::of(ctx, &request.rack_id);
    session::check_topic_name_lengths(&request, head.version)?;
    let BegunFetch { session_id, partitions: wanted, wakeup } =
        match session::begin(&ctx.services, request, head.version).await? {
            Ok(BegunFetch { session_id, .. }) if throttle_time_ms > 0 => {
                return respond_now(FetchResponseData {
                    session_id,
                    throttle_time_ms,
                    ..FetchResponseData::default()
                });
            }
            Ok(begun) => begun,
            Err(code) => {
                return respond_now(FetchResponseData { error: Some(code), ..FetchResponseData::default() });
            }
        };
    ctx.fetch_session_id.set(session_id);
    let started = shard.io.now();
    let fetch = FetchOperation {
        ctx: ctx.clone(),
        head,
        session_id,
        wanted,
        wakeup,
        isolation,
        rack,
        min_bytes,
        response_max_bytes: max_bytes,
        started,
        deadline: started + Duration::from_millis(wait_ms),
        quota,
    };
    Ok(match fetch.attempt().await? {
        Break(response) => HandlerResponse::Now(response),
        Continue(seen) => HandlerResponse::Later(fetch.wait(seen).boxed_local()),
    })
}

impl FetchOperation {
    fn max_bytes(&self) -> usize {
        self.response_max_bytes.min(self.wanted.iter().map(|wanted| wanted.max_bytes).sum())
    }

    async fn attempt(&self) -> Result<ControlFlow<EncodedResponse, SeenOffsets>, FatalRequestError> {
        let (ctx, shard) = (&self.ctx, &self.ctx.shard);
        let (mut permit, (reads, outcomes)) = self.read_within_budget().await?;
        let (now, mut deadline, mut retry_at) = (shard.io.now(), self.deadline, self.deadline);
        if outcomes.iter().flatten().any(|fetched| fetched.is_pending) {
            if outcomes.iter().flatten().all(|fetched| fetched.records.size_bytes == 0) {
                deadline = deadline.max(self.started + MIN_BUCKET_WAIT);
            }
            retry_at = deadline.min(now + ((now - self.started) / 4).clamp(BUCKET_POLL.0, BUCKET_POLL.1));
        }
        let may_wait = now < deadline && !ctx.closing.is_set() && !shard.stopping.is_set();
        let names_nothing = self.session_id == NO_SESSION && self.wanted.is_empty();
        if may_wait && !names_nothing && !has_min_bytes(&outcomes, self.min_bytes) {
            return Ok(Continue(SeenOffsets { reads, offsets: offsets_of(&outcomes), retry_at }));
        }
        let pinned_bytes: usize = outcomes.iter().flatten().map(|fetched| fetched.records.pinned_bytes).sum();
        permit.resize(pinned_bytes);
        let size_bytes = outcomes.iter().flatten().map(|fetched| fetched.records.size_bytes).sum();
        shard.io.metrics().add(Counter::FetchedBytes, size_bytes);
        let throttle_time_ms = ctx.throttle(self.quota, size_bytes).await?.max(ctx.request_throttle_ms.get());
        ctx.owners.record(reads.keys().copied());
        let must_report = self.update_session(&reads, &outcomes).await?;
        let reported = self
            .wanted
            .iter()
            .zip(outcomes)
            .zip(must_report)
            .filter_map(|(response, must_report)| must_report.then_some(response));
        let mut topics = by_topic(reported, shard.config.fetch_mode);
        for code in topics.iter_mut().flat_map(|topic| &mut topic.partitions).flat_map(|it| &mut it.error) {
            *code = code_for_version(ApiKey::Fetch, self.head.version, *code);
        }
        let response =
            FetchResponseData { error: None, session_id: self.session_id, throttle_time_ms, topics };
        let frame = wire::encode_fetch(&self.head, response)?;
        permit.resize(pinned_bytes.max(frame.size_bytes()));
        Ok(Break(EncodedResponse { frame, permit }))
    }

    async fn wait(mut self, mut seen: SeenOffsets) -> Result<Option<EncodedResponse>, FatalRequestError> {
        loop {
            self.await_change(seen).await?;
            self.add_changed_partitions().await?;
            seen = match self.attempt().await? {
                Break(response) => return Ok(Some(response)),
                Continue(seen) => seen,
            };
        }
    }

    /// Returns when a partition has changed, the time is up, the connection is closing or the broker is stopping.
    async fn await_change(
        &self,
        SeenOffsets { reads, offsets, retry_at }: SeenOffsets,
    ) -> Result<(), ShardGone> {
        let (ctx, io, wakeup) = (&self.ctx, &self.ctx.shard.io, self.wakeup.clone());
        let on_change: OnChange = Arc::new(move || wakeup.wake());
        for (owner, watches) in watches_by_shard(&reads, &offsets, |_| Some(on_change.clone())) {
            ctx.services.replicas.post(owner, |replicas| partition_read::watch(replicas, watches)).await?;
        }
        let (closing, stopping) = (pin!(ctx.closing.wait()), pin!(ctx.shard.stopping.wait()));
        let woken = pin!(self.wakeup.wait());
        io.timeout(retry_at.saturating_duration_since(io.now()), select(woken, select(closing, stopping)))
            .await;
        Ok(())
    }
}

/// The watches of those partitions for which `on_change` gives a function.
fn watches_by_shard(
    reads: &ReadsByShard,
    offsets: &[Option<FetchOffsets>],
    mut on_change: impl FnMut(usize) -> Option<OnChange>,
) -> Vec<(ShardId, Vec<PartitionWatch>)> {
    let mut by_shard = Vec::new();
    for (&owner, reads) in reads {
        let watch = |read: &PartitionRead| {
            Some((read.key, offsets[read.request_index]?, on_change(read.request_index)?))
        };
        let watches: Vec<_> = reads.iter().filter_map(watch).collect();
        if !watches.is_empty() {
            by_shard.push((owner, watches));
        }
    }
    by_shard
}

fn offsets_of(outcomes: &[PartitionResult]) -> Vec<Option<FetchOffsets>> {
    outcomes.iter().map(|outcome| Some(served(outcome)?.position)).collect()
}

/// `None` for an error or a redirect. Both are sent at once, and again with each fetch.
fn served(outcome: &PartitionResult) -> Option<&PartitionRecords> {
    outcome.as_ref().ok().filter(|fetched| fetched.preferred_read_replica.is_none())
}

/// Groups the reads by owning shard. Each partition's result starts as its routing error, or as a placeholder
/// that the read replaces.
fn route(
    FetchOperation { ctx, wanted, isolation, rack, .. }: &FetchOperation,
) -> (ReadsByShard, Vec<PartitionResult>) {
    let (mut reads, mut last) = (ReadsByShard::new(), None);
    let outcomes = wanted.iter().enumerate().map(|(request_index, wanted)| {
        last.take_if(|(topic, _)| *topic != &wanted.topic);
        let (_, route) =
            last.get_or_insert_with(|| (&wanted.topic, ctx.authorized_route(ApiKey::Fetch, &wanted.topic)));
        let (owner, key, role) = rack::locate(route.as_ref().map_err(|&code| code)?, wanted, rack.as_ref())?;
        reads.entry(owner).or_default().push(PartitionRead {
            request_index,
            key,
            offset: wanted.offset,
            max_bytes: wanted.max_bytes,
            isolation: *isolation,
            role,
        });
        Err(ErrorCode::NotLeaderOrFollower)
    });
    let outcomes = outcomes.collect();
    (reads, outcomes)
}

fn has_min_bytes(outcomes: &[PartitionResult], min_bytes: usize) -> bool {
    outcomes.iter().any(|outcome| served(outcome).is_none())
        || outcomes.iter().flatten().map(|fetched| fetched.ready_bytes).sum::<usize>() >= min_bytes
}

fn by_topic<'a>(
    results: impl Iterator<Item = (&'a PartitionToFetch, PartitionResult)>,
    mode: FetchMode,
) -> Vec<FetchedTopic> {
    let mut topics: Vec<FetchedTopic> = Vec::new();
    for (wanted, outcome) in results {
        let (name, id) = match wanted.topic.clone() {
            TopicRef::Name(name) => (name, Default::default()),
            TopicRef::Id(id) => (Default::default(), id),
        };
        let partition = describe(wanted.index, outcome, mode);
        match topics.last_mut().filter(|last| last.name == name && last.id == id) {
            Some(last) => last.partitions.push(partition),
            None => topics.push(FetchedTopic { name, id, partitions: vec![partition] }),
        }
    }
    topics
}

fn describe(index: i32, outcome: PartitionResult, mode: FetchMode) -> FetchedPartition {
    let error = outcome.as_ref().err().copied();
    let preferred_read_replica = outcome.as_ref().ok().and_then(|fetched| fetched.preferred_read_replica);
    let (position, Records { chunks, aborted, .. }) =
        outcome.map_or((UNKNOWN_OFFSETS, Records::default()), |fetched| (fetched.position, fetched.records));
    let records = match mode {
        FetchMode::ZeroCopy => chunks,
        FetchMode::Copy => vec![Bytes::from(chunks.concat())],
    };
    FetchedPartition {
        index,
        error,
        high_watermark: position.high_watermark,
        last_stable_offset: position.last_stable,
        log_start_offset: position.log_start,
        aborted: aborted.iter().map(|each| (each.producer, each.first)).collect(),
        preferred_read_replica,
        records,
    }
}
