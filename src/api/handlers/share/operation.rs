//! What ShareFetch and ShareAcknowledge have in common: they go to the shards that own their partitions, and respond
//! once what they have changed there is committed.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

use super::{admit, check_member_id, invalid_request};
use crate::api::handlers::metadata::describe_broker;
use crate::api::shared::share_sessions::SessionKey;
use crate::api::{ConnectionContext, EncodedResponse, FatalRequestError};
use crate::coordinator::group::check_share_group_id;
use crate::coordinator::share::{AcknowledgeType, Acknowledgement, Holder};
use crate::coordinator::{AcquisitionLimits, ShareOutcome, ShareRequest, ShareWork};
use crate::protocol::types::{Error, ErrorCode, LeaderEpoch, PartitionKey, ShardId};
use crate::protocol::wire::{self, RequestHead, SharePartitionData, ShareResponseData};
use crate::runtime::io::Permit;
use crate::shard::{ShardGone, Sharded, TopicRef};

const RENEWAL_SINCE: i16 = 2;
/// More than one worker can hold in a partition.
const MAX_ACKNOWLEDGEMENTS: usize = 20_000;
/// In one request. Each takes far more memory than the byte that it may have in the request.
const MAX_TOTAL_ACKNOWLEDGEMENTS: usize = 200_000;

/// The first offset, the last offset, and one type for all of them or one for each.
pub type AcknowledgementBatch<'a> = (i64, i64, &'a [i8]);

pub fn session_key(
    ctx: &ConnectionContext,
    api: ApiKey,
    group: Option<&StrBytes>,
    member: Option<&StrBytes>,
) -> Result<SessionKey, Error> {
    let [group, member] = [group, member].map(|id| id.map_or("", |id| id));
    admit(ctx, api, group)?;
    check_member_id(member)?;
    check_share_group_id(group)?;
    Ok((group.into(), member.to_owned()))
}

pub fn refuse(
    ctx: &ConnectionContext,
    head: &RequestHead,
    error: Error,
) -> Result<EncodedResponse, FatalRequestError> {
    let response = ShareResponseData {
        throttle_time_ms: ctx.request_throttle_ms.get(),
        error: Some(error),
        ..Default::default()
    };
    let frame = wire::encode_share_response(head, response)?;
    Ok(EncodedResponse { permit: ctx.shard.budget.responses.overdraw(frame.size_bytes()), frame })
}

pub struct ShareOperation {
    pub ctx: Rc<ConnectionContext>,
    pub head: RequestHead,
    pub session: SessionKey,
    holder: Holder,
    /// Those that have not been sent to their shards yet.
    acknowledgements: BTreeMap<PartitionKey, Vec<Acknowledgement>>,
    acknowledgement_count: usize,
    /// What the session has just added.
    pub new_partitions: BTreeSet<PartitionKey>,
    pub response: ShareResponseData,
    /// Each with its shard, and with whether it has acknowledgements.
    outcomes: Vec<(ShardId, bool, ShareOutcome)>,
}

impl ShareOperation {
    pub fn new(ctx: &Rc<ConnectionContext>, head: RequestHead, session: SessionKey, holder: Holder) -> Self {
        let lock_timeout_ms = ctx
            .shard
            .config
            .groups
            .share
            .lock_duration_ms(ctx.shard.router.borrow().image().policy().group_settings.get(&*session.0));
        let (acknowledgements, new_partitions, outcomes) = Default::default();
        let response = ShareResponseData { lock_timeout_ms, ..ShareResponseData::default() };
        Self {
            ctx: ctx.clone(),
            head,
            session,
            holder,
            acknowledgements,
            acknowledgement_count: 0,
            new_partitions,
            response,
            outcomes,
        }
    }

    /// One invalid batch refuses all of its partition's.
    pub fn add_acknowledgements<'a>(
        &mut self,
        key: PartitionKey,
        mut batches: impl Iterator<Item = AcknowledgementBatch<'a>>,
        is_renewal: bool,
    ) {
        let (all, may_renew) =
            (self.acknowledgements.entry(key).or_default(), is_renewal && self.head.version >= RENEWAL_SINCE);
        let response = self.response.partitions.entry(key).or_default();
        let other_count = self.acknowledgement_count - all.len();
        let max_count = MAX_ACKNOWLEDGEMENTS.min(MAX_TOTAL_ACKNOWLEDGEMENTS - other_count);
        let added = batches.try_for_each(|batch| add_batch(all, batch, may_renew, max_count));
        self.acknowledgement_count = other_count + all.len();
        response.acknowledge_error = response.acknowledge_error.take().or(added.err().map(invalid_request));
        if all.is_empty() || response.acknowledge_error.is_some() {
            self.acknowledgements.remove(&key);
        }
    }

    /// Sends the pending acknowledgements, and acquires in `fetched` within `limits`. The shards are asked one after
    /// another, since they share those limits.
    pub async fn visit_shards(
        &mut self,
        fetched: &[PartitionKey],
        mut limits: Option<AcquisitionLimits>,
    ) -> Result<Option<AcquisitionLimits>, ShardGone> {
        let mut acknowledgements = std::mem::take(&mut self.acknowledgements);
        let mut work_of = |key, is_fetched| ShareWork {
            key,
            acknowledgements: acknowledgements.remove(&key).unwrap_or_default(),
            is_fetched,
            is_new: self.new_partitions.remove(&key),
        };
        let mut all = Vec::from_iter(fetched.iter().map(|&key| work_of(key, true)));
        all.extend(acknowledgements.into_iter().map(|(key, acknowledgements)| ShareWork {
            key,
            acknowledgements,
            is_fetched: false,
            is_new: false,
        }));
        let (by_owner, mut pacer) = (self.route(all).await, self.ctx.shard.io.pacer());
        self.ctx.owners.record(by_owner.iter().map(|(owner, _)| *owner));
        for (owner, partitions) in by_owner {
            let acknowledged = BTreeSet::from_iter(
                partitions.iter().filter(|it| !it.acknowledgements.is_empty()).map(|it| it.key),
            );
            if acknowledged.is_empty() && limits.as_ref().is_none_or(AcquisitionLimits::is_exhausted) {
                continue;
            }
            let request = ShareRequest { group: self.session.0.clone(), holder: self.holder, partitions };
            let served =
                self.ctx.services.coordinators.ask(owner, move |it| it.serve_share_request(request, limits));
            let (outcomes, left) = served.await?;
            limits = left;
            for outcome in outcomes {
                let has_acknowledgements = acknowledged.contains(&outcome.key);
                let acknowledge_error = outcome.acknowledged.clone().err().filter(|_| has_acknowledgements);
                self.report(outcome.key, outcome.acquired.as_ref().err().copied(), acknowledge_error);
                self.outcomes.push((owner, has_acknowledgements, outcome));
            }
            pacer.pace().await;
        }
        Ok(limits)
    }

    /// Groups the work by shard, in the order in which the shards first appear.
    async fn route(&mut self, all: Vec<ShareWork>) -> Vec<(ShardId, Vec<ShareWork>)> {
        let (mut by_owner, mut last, mut pacer) =
            (Vec::<(_, Vec<_>)>::new(), None, self.ctx.shard.io.pacer());
        for work in all {
            last.take_if(|(topic, _)| *topic != work.key.topic);
            let find_route =
                || (work.key.topic, self.ctx.authorized_route(self.head.api, &TopicRef::Id(work.key.topic)));
            let (_, route) = last.get_or_insert_with(find_route);
            match route
                .as_ref()
                .map_err(|&code| code)
                .and_then(|route| route.locate(work.key.index, LeaderEpoch(-1)))
            {
                Ok((owner, _)) => match by_owner.iter_mut().find(|(known, _)| *known == owner) {
                    Some((_, all)) => all.push(work),
                    None => by_owner.push((owner, vec![work])),
                },
                Err(code) => {
                    let refusal = (!work.acknowledgements.is_empty()).then(|| Error::new(code, code));
                    self.report(work.key, work.is_fetched.then_some(code), refusal);
                }
            }
            pacer.pace().await;
        }
        by_owner
    }

    fn report(
        &mut self,
        key: PartitionKey,
        fetch_error: Option<ErrorCode>,
        acknowledge_error: Option<Error>,
    ) -> &mut SharePartitionData {
        let partition = self.response.partitions.entry(key).or_default();
        partition.fetch_error = partition.fetch_error.or(fetch_error);
        partition.acknowledge_error = partition.acknowledge_error.take().or(acknowledge_error);
        partition
    }

    pub fn has_failed(&self, key: &PartitionKey) -> bool {
        self.response.partitions.get(key).is_some_and(|partition| partition.fetch_error.is_some())
    }

    /// Moves what is committed into the response. Records that cannot be sent are taken back.
    pub async fn await_commits(&mut self) -> Result<(), ShardGone> {
        let ctx = self.ctx.clone();
        let deadline = ctx.shard.io.now() + Duration::from_millis(ctx.shard.config.groups.commit_timeout_ms);
        let mut outcomes = std::mem::take(&mut self.outcomes);
        let mut failures = Vec::with_capacity(outcomes.len());
        for (_, _, outcome) in &mut outcomes {
            let committed = async { Some(outcome.commit.take()?.await) };
            failures.push(
                match ctx
                    .shard
                    .io
                    .timeout(deadline.saturating_duration_since(ctx.shard.io.now()), committed)
                    .await
                {
                    Some(None | Some(Ok(()))) => None,
                    Some(Some(Err(_))) => Some(ErrorCode::NotLeaderOrFollower),
                    None => Some(ErrorCode::RequestTimedOut),
                },
            );
        }
        for ((owner, has_acknowledgements, outcome), failure) in outcomes.into_iter().zip(failures) {
            let (key, unknown) = (outcome.key, "the acknowledgements may or may not have been stored");
            let partition = self.report(
                key,
                None,
                failure.filter(|_| has_acknowledgements).map(|code| Error::new(code, unknown)),
            );
            let Some(acquisition) = outcome.acquired.ok().filter(|it| !it.ranges.is_empty()) else {
                continue;
            };
            if failure.is_none() && !ctx.closing.is_set() {
                partition.acquired =
                    acquisition.ranges.into_iter().map(|it| (it.offsets, it.deliveries)).collect();
                partition.records = acquisition.chunks;
            } else {
                let group = self.session.0.clone();
                ctx.services
                    .coordinators
                    .post(owner, move |it| it.revoke_acquisition(&group, key, acquisition))
                    .await?;
            }
        }
        Ok(())
    }

    pub async fn end_session(&self) {
        let session = self.ctx.share_sessions.borrow_mut().remove(&self.session);
        self.ctx.share_sessions.borrow_mut().charge(&self.ctx.services);
        if let Some(session) = session {
            session.end(&self.ctx.services, self.session.0.clone()).await;
        }
    }

    /// `permit` covers the memory that the records keep alive.
    pub fn encode(mut self, mut permit: Permit) -> Result<EncodedResponse, FatalRequestError> {
        self.name_new_leaders();
        self.response.throttle_time_ms =
            self.response.throttle_time_ms.max(self.ctx.request_throttle_ms.get());
        let frame = wire::encode_share_response(&self.head, self.response)?;
        permit.resize(permit.units().max(frame.size_bytes()));
        Ok(EncodedResponse { frame, permit })
    }

    fn name_new_leaders(&mut self) {
        let (ShareResponseData { partitions, endpoints, .. }, router) =
            (&mut self.response, self.ctx.shard.router.borrow());
        for (key, partition) in partitions {
            let errors = [partition.fetch_error, partition.acknowledge_error.as_ref().map(Error::error_code)];
            let state = errors
                .contains(&Some(ErrorCode::NotLeaderOrFollower))
                .then(|| router.image().partition(*key));
            let leader = state.flatten().and_then(|state| {
                Some((state.leader.filter(|it| *it != router.node_id())?, state.leader_epoch))
            });
            let Some((leader, broker)) =
                leader.and_then(|leader| Some((leader, describe_broker(&self.ctx, leader.0)?)))
            else {
                continue;
            };
            partition.new_leader = Some(leader);
            if !endpoints.contains(&broker) {
                endpoints.push(broker);
            }
        }
    }
}

fn add_batch(
    all: &mut Vec<Acknowledgement>,
    (first, last, types): AcknowledgementBatch<'_>,
    may_renew: bool,
    max_count: usize,
) -> Result<(), &'static str> {
    if first < all.last().map_or(0, |(offsets, _)| offsets.end) || last < first || last == i64::MAX {
        return Err("the acknowledged offsets must ascend without overlapping");
    }
    if types.len() != 1 && types.len() as u64 != (last - first) as u64 + 1 {
        return Err("a batch of acknowledgements needs one type, or one for each offset");
    }
    let mut start = first;
    for same in types.chunk_by(|one, other| one == other) {
        let kind = AcknowledgeType::from_code(same[0]).ok_or("there is no such type of acknowledgement")?;
        if kind == AcknowledgeType::Renew && !may_renew {
            return Err("a request that renews locks needs version 2, and must say that it does");
        }
        if all.len() == max_count {
            return Err("it has too many ranges of acknowledgements");
        }
        let end = if types.len() == 1 { last + 1 } else { start + same.len() as i64 };
        all.push((std::mem::replace(&mut start, end)..end, kind));
    }
    Ok(())
}
