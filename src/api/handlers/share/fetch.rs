//! ShareFetch: applies the request's acknowledgements, acquires records, and waits for some if there are none.

use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select;
use kafka_protocol::messages::{ApiKey, ShareFetchRequest};

use super::invalid_request;
use super::operation::{ShareOperation, refuse, session_key};
use crate::api::shared::share_sessions::{CLOSING_EPOCH, OPENING_EPOCH};
use crate::api::{ConnectionContext, EncodedResponse, FatalRequestError, HandlerResponse};
use crate::coordinator::AcquisitionLimits;
use crate::coordinator::share::Demand;
use crate::protocol::types::{Error, ErrorCode, PartitionKey, TopicId};
use crate::protocol::wire::{RequestHead, ShareFetchV2};
use crate::replication::partition::OnChange;
use crate::runtime::io::{Instant, Permit, unless};
use crate::runtime::metrics::Counter;
use crate::security::quota::{AppliedQuota, QuotaType};
use crate::shard::{FetchWakeup, ShardGone};

const RECORD_LIMIT_MODE: u8 = 1;
/// The least memory that is reserved for a response. A session that uses it up gets twice as much the next time.
const MIN_RESERVED_BYTES: usize = 256 << 10;
/// Enough to keep two of the log's largest usual buffers alive. Without it, batches are copied out of them.
const SPARE_BYTES: usize = 5 << 20;
/// How long a fetch waits for memory at least.
const MEMORY_TIMEOUT: Duration = Duration::from_millis(100);

/// A pause also holds up acknowledgements, so it is well below the shortest lock. A fetch gets nothing until the
/// whole debt is paid.
const MAX_THROTTLE: Duration = Duration::from_millis(250);

struct Fetch {
    operation: ShareOperation,
    partitions: Vec<PartitionKey>,
    demand: Demand,
    min_bytes: usize,
    max_bytes: usize,
    reserved_bytes: usize,
    deadline: Instant,
    quota: Option<AppliedQuota>,
}

enum Attempt {
    /// The permit covers the records, if there are any.
    Done(Permit),
    NeedsMemory,
    /// The partitions hold the function weakly.
    NeedsRecords(Arc<FetchWakeup>, OnChange),
}

pub async fn handle(
    ctx: &Rc<ConnectionContext>,
    request: ShareFetchV2,
    head: RequestHead,
) -> Result<HandlerResponse, FatalRequestError> {
    let (shard, wait_ms) =
        (&ctx.shard, (request.base.max_wait_ms.max(0) as u64).min(ctx.shard.config.connections_max_idle_ms));
    let (mut operation, partitions, expected_bytes) = match begin(ctx, &request, &head) {
        Ok(begun) => begun,
        Err(error) if error.error_code() == ErrorCode::ShareSessionLimitReached => {
            let ctx = ctx.clone();
            let response = async move {
                wait_out(&ctx, wait_ms).await;
                refuse(&ctx, &head, error).map(Some)
            };
            return Ok(HandlerResponse::Later(response.boxed_local()));
        }
        Err(error) => return refuse(ctx, &head, error).map(HandlerResponse::Now),
    };
    let (is_renewal, is_strict, request) =
        (request.is_renewal(), request.acquire_mode() == RECORD_LIMIT_MODE, request.base);
    let mut pacer = shard.io.pacer();
    for topic in &request.topics {
        for partition in &topic.partitions {
            let batches = partition
                .acknowledgement_batches
                .iter()
                .map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..]));
            operation.add_acknowledgements(
                PartitionKey { topic: TopicId(topic.topic_id), index: partition.partition_index },
                batches,
                is_renewal,
            );
            pacer.pace().await;
        }
    }
    ctx.leader_wait.note_produce_or_fetch();
    let quota = ctx.quota(&head, QuotaType::Fetch);
    operation.response.throttle_time_ms = ctx.throttle_at_most(quota, 0, MAX_THROTTLE).await?;
    let is_closing = request.share_session_epoch == CLOSING_EPOCH;
    let wants_records = request.max_records > 0 && !is_closing && operation.response.throttle_time_ms == 0;
    let may_acquire = wants_records && request.max_bytes > 0;
    // At most one second's quota is read, so that throttle times stay short.
    let limits = [
        shard.dynamic_settings().fetch_max_bytes,
        shard.budget.max_fetch_bytes(),
        quota.map_or(usize::MAX, |it| it.rate as usize),
    ];
    let max_bytes = limits.into_iter().fold(request.max_bytes.max(0) as usize, usize::min);
    let mut fetch = Fetch {
        operation,
        partitions: if may_acquire { partitions } else { Vec::new() },
        demand: Demand::new(request.max_records.max(0) as u64, is_strict),
        min_bytes: (request.min_bytes.max(0) as usize).min(max_bytes),
        max_bytes,
        reserved_bytes: (2 * expected_bytes).min(max_bytes).max(MIN_RESERVED_BYTES),
        deadline: shard.io.now() + Duration::from_millis(wait_ms),
        quota,
    };
    let first = fetch.attempt(shard.budget.responses.try_acquire(fetch.reserved_bytes), false).await?;
    if is_closing {
        fetch.operation.end_session().await;
    }
    let ctx = ctx.clone();
    let response = async move {
        if wants_records && !may_acquire {
            wait_out(&ctx, wait_ms).await;
        }
        fetch.finish(first).await.map(Some)
    };
    Ok(HandlerResponse::Later(response.boxed_local()))
}

/// A fetch that can get nothing waits as if there were no records, or its client would ask again at once.
async fn wait_out(ctx: &ConnectionContext, wait_ms: u64) {
    ctx.shard.io.timeout(Duration::from_millis(wait_ms), ctx.closing.wait()).await;
}

fn check(request: &ShareFetchV2) -> Result<(), Error> {
    let ShareFetchRequest {
        max_bytes, min_bytes, max_records, max_wait_ms, topics, share_session_epoch, ..
    } = &request.base;
    let has_acknowledgements =
        topics.iter().flat_map(|it| &it.partitions).any(|it| !it.acknowledgement_batches.is_empty());
    let problem = if request.acquire_mode() > RECORD_LIMIT_MODE {
        "there is no such acquire mode"
    } else if request.is_renewal() && [max_bytes, min_bytes, max_records, max_wait_ms] != [&0; 4] {
        "a fetch that renews locks must have 0 for its sizes, its number of records and its wait"
    } else if *share_session_epoch == OPENING_EPOCH && has_acknowledgements {
        "the request that opens a share session cannot acknowledge records"
    } else {
        return Ok(());
    };
    Err(invalid_request(problem))
}

/// Updates the session. Also returns its partitions, and how much memory its last response needed.
fn begin(
    ctx: &Rc<ConnectionContext>,
    request: &ShareFetchV2,
    head: &RequestHead,
) -> Result<(ShareOperation, Vec<PartitionKey>, usize), Error> {
    let ShareFetchRequest { group_id, member_id, share_session_epoch, topics, forgotten_topics_data, .. } =
        &request.base;
    let key = session_key(ctx, ApiKey::ShareFetch, group_id.as_deref(), member_id.as_ref())?;
    check(request)?;
    let key_of = |topic, index| PartitionKey { topic: TopicId(topic), index };
    let named = topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| key_of(topic.topic_id, it.partition_index)));
    let mut sessions = ctx.share_sessions.borrow_mut();
    let known = sessions.get_mut(&key).map(|session| &session.partitions);
    let added_count =
        named.clone().filter(|key| known.as_ref().is_none_or(|known| !known.contains_key(key))).count();
    let session = sessions.advance(&ctx.services, &key, *share_session_epoch, added_count)?;
    let new_partitions =
        BTreeSet::from_iter(named.filter(|&key| session.partitions.insert(key, true) != Some(true)));
    let router = ctx.shard.router.borrow();
    for key in forgotten_topics_data
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|&index| key_of(topic.topic_id, index)))
    {
        if session.partitions.remove(&key).is_some() && router.image().partition(key).is_some() {
            session.partitions.insert(key, false);
        }
    }
    let (holder, partitions, expected_bytes) =
        (session.holder, session.fetched_partitions(), session.expected_bytes);
    if added_count > 0 || *share_session_epoch == OPENING_EPOCH {
        sessions.charge(&ctx.services);
    }
    let mut operation = ShareOperation::new(ctx, head.clone(), key, holder);
    operation.new_partitions = new_partitions;
    Ok((operation, partitions, expected_bytes))
}

impl Fetch {
    /// Without `permit`, it only sends the acknowledgements.
    async fn attempt(&mut self, mut permit: Option<Permit>, was_woken: bool) -> Result<Attempt, ShardGone> {
        let ctx = self.operation.ctx.clone();
        let (responses, is_last) = (&ctx.shard.budget.responses, ctx.shard.io.now() >= self.deadline);
        if let Some(permit) = permit.as_mut().filter(|_| !responses.has_waiters()) {
            permit.resize(
                permit.units() + SPARE_BYTES.min(responses.capacity().saturating_sub(responses.taken()) / 2),
            );
        }
        let wakeup = Arc::new(FetchWakeup::default());
        let limits = permit.as_ref().map(|permit| AcquisitionLimits {
            demand: self.demand,
            max_bytes: self.max_bytes,
            pinned_bytes: permit.units(),
            min_bytes: if is_last { 0 } else { self.min_bytes },
            is_empty: true,
            wanted_bytes: 0,
            has_turn: was_woken || is_last,
            on_change: Arc::new({
                let wakeup = wakeup.clone();
                move || wakeup.wake()
            }),
        });
        let limits = self.operation.visit_shards(&self.partitions, limits).await?;
        self.partitions.retain(|key| !self.operation.has_failed(key));
        Ok(match limits.zip(permit) {
            Some((limits, mut permit)) if !limits.is_empty => {
                permit.resize(permit.units() - limits.pinned_bytes);
                Attempt::Done(permit)
            }
            _ if self.partitions.is_empty() => Attempt::Done(responses.overdraw(0)),
            Some((limits, _)) if limits.wanted_bytes > 0 => {
                self.reserved_bytes = limits.wanted_bytes + MIN_RESERVED_BYTES;
                Attempt::NeedsMemory
            }
            Some(_) if is_last => Attempt::Done(responses.overdraw(0)),
            Some((limits, _)) => Attempt::NeedsRecords(wakeup, limits.on_change),
            None => Attempt::NeedsMemory,
        })
    }

    async fn finish(mut self, mut attempt: Attempt) -> Result<EncodedResponse, FatalRequestError> {
        let ctx = self.operation.ctx.clone();
        let (io, responses) = (&ctx.shard.io, &ctx.shard.budget.responses);
        let permit = loop {
            if let Attempt::Done(permit) = attempt {
                break permit;
            }
            let (deadline, reserved_bytes) = (self.deadline, self.reserved_bytes);
            let remaining = || deadline.saturating_duration_since(io.now());
            let turn = async {
                if let Attempt::NeedsRecords(wakeup, _on_change) = attempt {
                    io.timeout(remaining(), wakeup.wait()).await;
                }
                io.timeout(remaining().max(MEMORY_TIMEOUT), responses.acquire(reserved_bytes)).await
            };
            let (closing, stopping) = (pin!(ctx.closing.wait()), pin!(ctx.shard.stopping.wait()));
            attempt = match unless(select(closing, stopping), turn).await.flatten() {
                Some(permit) => self.attempt(Some(permit), true).await?,
                None => Attempt::Done(responses.overdraw(0)),
            };
        };
        self.operation.await_commits().await?;
        let response = &mut self.operation.response;
        let size_bytes =
            response.partitions.values().flat_map(|it| &it.records).map(|chunk| chunk.len()).sum();
        io.metrics().add(Counter::FetchedBytes, size_bytes);
        response.throttle_time_ms = response.throttle_time_ms.max(
            ctx.throttle_at_most(self.quota.filter(|_| size_bytes > 0), size_bytes, MAX_THROTTLE).await?,
        );
        if let Some(session) =
            ctx.share_sessions.borrow_mut().get_mut(&self.operation.session).filter(|_| size_bytes > 0)
        {
            session.expected_bytes = size_bytes;
        }
        self.operation.encode(permit)
    }
}
