//! Fetch: read at the owners, wait if there is too little, and answer with the log's own buffers.

mod owner;
mod reading;
mod request;

use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{Either, select, select_all};
use kafka_protocol::messages::{ApiKey, FetchRequest};
use owner::{Fetched, Read};

use super::{Answer, ApiError, Context, Reply};
use crate::config::FetchMode;
use crate::protocol::types::{ErrorCode, Offset, ShardId};
use crate::protocol::wire::{self, FetchReply, FetchedPartition, FetchedTopic, RequestHead};
use crate::runtime::io::{Instant, oneshot};
use crate::runtime::metrics::Counter;
use crate::security::quota::{Direction, Share};
use crate::shard::Sharded;
use crate::shard::{Position, ShardGone, TopicRef, Wanted};
use crate::storage::log::{Isolation, Records};

const UNKNOWN: Position =
    Position { log_start: Offset(-1), high_watermark: Offset(-1), last_stable: Offset(-1) };

type Outcome = Result<Fetched, ErrorCode>;
type Reads = BTreeMap<ShardId, Vec<Read>>;

struct Fetch {
    ctx: Rc<Context>,
    head: RequestHead,
    session_id: i32,
    wanted: Vec<Wanted>,
    isolation: Isolation,
    min_bytes: usize,
    max_bytes: usize,
    deadline: Instant,
    quota: Option<Share>,
}

/// Where the partitions ended when there was too little to answer. It holds no records.
struct Seen {
    reads: Reads,
    ends: Vec<Offset>,
}

pub async fn handle(ctx: &Rc<Context>, request: FetchRequest, head: RequestHead) -> Result<Reply, ApiError> {
    let (shard, config) = (&ctx.shard, &ctx.shard.config);
    let wait_ms = (request::size(request.max_wait_ms) as u64).min(config.connections_max_idle_ms);
    let min_bytes = request::size(request.min_bytes);
    let max_bytes =
        request::size(request.max_bytes).min(shard.live().fetch_max_bytes).min(shard.budget.fetch_bytes());
    // At most a second's worth, so that pauses stay short.
    let quota = ctx.quota(&head, Direction::Fetch);
    let max_bytes = quota.map_or(max_bytes, |share| max_bytes.min(share.bytes_per_second as usize));
    let at_once = |reply| {
        let frame = wire::encode_fetch(&head, reply)?;
        Ok(Reply::Now(Answer { frame, permit: shard.budget.replies.overdraw(0) }))
    };
    // A client that is in debt gets nothing, or it could just connect anew.
    let throttle_time_ms = ctx.throttle(quota, 0).await?;
    if throttle_time_ms > 0 && request.session_epoch <= 0 {
        return at_once(FetchReply { throttle_time_ms, ..FetchReply::default() });
    }
    let isolation = Isolation::of_level(request.isolation_level);
    request::check_names(&request, head.version)?;
    let (session_id, wanted) = match request::begin(&ctx.services, request, head.version).await? {
        Ok((session_id, _)) if throttle_time_ms > 0 => {
            return at_once(FetchReply { session_id, throttle_time_ms, ..FetchReply::default() });
        }
        Ok(begun) => begun,
        Err(code) => return at_once(FetchReply { error: Some(code), ..FetchReply::default() }),
    };
    let max_bytes = max_bytes.min(wanted.iter().map(|wanted| wanted.max_bytes).sum());
    let deadline = shard.io.now() + Duration::from_millis(wait_ms);
    let fetch = Fetch {
        ctx: ctx.clone(),
        head,
        session_id,
        wanted,
        isolation,
        min_bytes,
        max_bytes,
        deadline,
        quota,
    };
    Ok(match fetch.attempt().await? {
        Break(answer) => Reply::Now(answer),
        Continue(seen) => Reply::Later(fetch.wait(seen).boxed_local()),
    })
}

impl Fetch {
    async fn attempt(&self) -> Result<ControlFlow<Answer, Seen>, ApiError> {
        let (ctx, shard) = (&self.ctx, &self.ctx.shard);
        let (mut permit, (reads, outcomes)) = self.read_within_budget().await?;
        let may_wait = shard.io.now() < self.deadline && !ctx.closing.is_set() && !shard.stopping.is_set();
        if may_wait && !is_enough(&outcomes, self.min_bytes) {
            let ends = outcomes.iter().flatten().map(|fetched| fetched.end).collect();
            return Ok(Continue(Seen { reads, ends }));
        }
        let pinned_bytes: usize = outcomes.iter().flatten().map(|fetched| fetched.records.pinned_bytes).sum();
        permit.resize(pinned_bytes);
        let size_bytes = outcomes.iter().flatten().map(|fetched| fetched.records.size_bytes).sum();
        shard.io.metrics().add(Counter::FetchedBytes, size_bytes);
        let throttle_time_ms = ctx.throttle(self.quota, size_bytes).await?;
        let is_news = request::finish(&ctx.services, self.session_id, &self.wanted, &outcomes).await?;
        let news = self
            .wanted
            .iter()
            .zip(outcomes)
            .zip(is_news)
            .filter_map(|(answer, is_news)| is_news.then_some(answer));
        let mut topics = by_topic(news, shard.config.fetch_mode);
        for code in topics.iter_mut().flat_map(|topic| &mut topic.partitions).flat_map(|it| &mut it.error) {
            *code = super::old_versions::known_code(ApiKey::Fetch, self.head.version, *code);
        }
        let reply = FetchReply { error: None, session_id: self.session_id, throttle_time_ms, topics };
        let frame = wire::encode_fetch(&self.head, reply)?;
        permit.resize(pinned_bytes.max(frame.size_bytes()));
        Ok(Break(Answer { frame, permit }))
    }

    async fn wait(self, mut seen: Seen) -> Result<Option<Answer>, ApiError> {
        let io = &self.ctx.shard.io;
        loop {
            io.timeout(self.deadline.saturating_duration_since(io.now()), await_records(&self.ctx, seen))
                .await
                .transpose()?;
            seen = match self.attempt().await? {
                Break(answer) => return Ok(Some(answer)),
                Continue(seen) => seen,
            };
        }
    }
}

/// Each owner's reads, and outcomes that hold the errors known so far.
fn route(ctx: &Context, wanted: &[Wanted], isolation: Isolation) -> (Reads, Vec<Outcome>) {
    let (mut reads, mut last) = (Reads::new(), None);
    let outcomes = wanted.iter().enumerate().map(|(place, wanted)| {
        last.take_if(|(topic, _)| *topic != &wanted.topic);
        let (_, route) = last.get_or_insert_with(|| (&wanted.topic, ctx.route(ApiKey::Fetch, &wanted.topic)));
        let (owner, key) = route.as_ref().map_err(|&code| code)?.locate(wanted.index, wanted.leader_epoch)?;
        reads.entry(owner).or_default().push(Read {
            place,
            key,
            offset: wanted.offset,
            max_bytes: wanted.max_bytes,
            isolation,
        });
        Err(ErrorCode::NotLeaderOrFollower)
    });
    let outcomes = outcomes.collect();
    (reads, outcomes)
}

fn is_enough(outcomes: &[Outcome], min_bytes: usize) -> bool {
    outcomes.is_empty()
        || outcomes.iter().any(Result::is_err)
        || outcomes.iter().flatten().map(|fetched| fetched.ready_bytes).sum::<usize>() >= min_bytes
}

/// Returns when any partition's end has moved, or no more requests will come.
async fn await_records(ctx: &Context, Seen { reads, ends }: Seen) -> Result<(), ShardGone> {
    let mut alarms = Vec::new();
    for (owner, reads) in reads {
        let (alarm, rung) = oneshot::channel();
        let seen = reads.iter().map(|read| (*read, ends[read.place])).collect();
        ctx.services.replicas.post(owner, move |replicas| owner::watch(replicas, seen, alarm)).await?;
        alarms.push(rung);
    }
    match select(select_all(alarms), select(pin!(ctx.closing.wait()), pin!(ctx.shard.stopping.wait()))).await
    {
        Either::Left(((rung, ..), _)) => rung.map_err(|_| ShardGone),
        Either::Right(_) => Ok(()),
    }
}

fn by_topic<'a>(answers: impl Iterator<Item = (&'a Wanted, Outcome)>, mode: FetchMode) -> Vec<FetchedTopic> {
    let mut topics: Vec<FetchedTopic> = Vec::new();
    for (wanted, outcome) in answers {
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

fn describe(index: i32, outcome: Outcome, mode: FetchMode) -> FetchedPartition {
    let error = outcome.as_ref().err().copied();
    let (position, Records { chunks, aborted, .. }) =
        outcome.map_or((UNKNOWN, Records::default()), |fetched| (fetched.position, fetched.records));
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
        records,
    }
}
