//! One handler for each request, run on the shard that owns the client's connection.

mod access;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod api_versions;
mod audit;
mod broker_settings;
mod caller;
mod config_resource;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod elect_leaders;
mod fetch;
mod find_coordinator;
mod groups;
mod incremental_alter_configs;
mod list_offsets;
mod list_partition_reassignments;
mod login;
mod metadata;
mod offset_for_leader_epoch;
mod old_versions;
mod partition_orders;
mod policy;
mod produce;
mod raft_voters;
mod refusal;
mod scatter_gather;
mod services;
mod throttle;
mod transactions;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

pub use access::Target;
pub use api_versions::too_new as api_versions_too_new;
pub use caller::Caller;
pub use login::take_bare_token;
pub use services::{Mailboxes, Services};

use crate::cluster::metadata::Policy;
use crate::protocol::types::ErrorCode;
use crate::protocol::wire::{self, Frame, Request, RequestHead, WireError};
use crate::runtime::io::{Flag, Instant, Permit};
use crate::security::quota::Direction;
use crate::shard::{Shard, ShardGone};

#[cfg(test)]
pub const CLIENT_THAT_PANICS: &str = "panics";

/// One client's connection, as the handlers see it.
pub struct Context {
    pub shard: Rc<Shard>,
    pub services: Rc<Services>,
    pub caller: Rc<Caller>,
    pub connected_at: Instant,
    /// Set when no more requests will come, so that waiting for records is pointless.
    pub closing: Flag,
    /// Set when another node would give better answers. Clients ask one node until it closes their connection.
    pub is_dismissed: Rc<Cell<bool>>,
    retries: RefCell<produce::Retries>,
}

/// Each of these ends the connection.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(transparent)]
    Gone(#[from] ShardGone),
    #[error("a write with acks=0 failed ({0}), and closing is the only way to say so")]
    Unacknowledged(ErrorCode),
    #[error(
        "it would end a transaction that began on a newer connection; a live client reconnects and asks again"
    )]
    BelatedEnd,
    #[error("the port needs a SASL login before any other request")]
    NoLogin,
    #[error("the login is older than connections.max.reauth.ms, and was not renewed")]
    LoginExpired,
    #[error("its login failed: {0}")]
    LoginFailed(String),
}

/// A reply, with the memory that it holds until the socket has taken it.
pub struct Answer {
    pub frame: Frame,
    pub permit: Permit,
}

pub enum Reply {
    Now(Answer),
    /// The request has had its effect or is in its owners' queues, so the next may be dispatched. `None` is no reply at all.
    Later(LocalBoxFuture<'static, Result<Option<Answer>, ApiError>>),
}

/// Whether a request would see the difference if earlier writes on its connection were still under way.
pub fn waits_for_earlier_writes(api: ApiKey) -> bool {
    matches!(api, ApiKey::Fetch | ApiKey::ListOffsets | ApiKey::DeleteTopics | ApiKey::DeleteRecords)
}

/// Whether clients decide how long the request takes.
pub fn may_wait_long(api: ApiKey) -> bool {
    matches!(api, ApiKey::Fetch | ApiKey::JoinGroup | ApiKey::SyncGroup)
}

pub async fn dispatch(ctx: &Rc<Context>, request: Request) -> Result<Reply, ApiError> {
    let (head, version) = (&request.head, request.head.version);
    #[cfg(test)]
    assert_ne!(head.client_id.as_deref(), Some(CLIENT_THAT_PANICS), "a test asked for this panic");
    login::admit(ctx, head.api)?;
    let answer = match head.api {
        ApiKey::Produce => {
            let pending = produce::handle(ctx, request.decode()?, version).await?;
            let throttle_time_ms =
                ctx.throttle(ctx.quota(head, Direction::Produce), request.size_bytes()).await?;
            let (ctx, head) = (ctx.clone(), request.head);
            let answer = async move {
                let response = pending.collect(&ctx, version).await?;
                let response = response.map(|response| response.with_throttle_time_ms(throttle_time_ms));
                response.map(|response| ctx.answer(&head, &response)).transpose()
            };
            return Ok(Reply::Later(answer.boxed_local()));
        }
        ApiKey::Fetch => return fetch::handle(ctx, request.decode()?, request.head).await,
        ApiKey::ListOffsets => {
            ctx.answer(head, &list_offsets::handle(ctx, request.decode()?, version).await?)?
        }
        ApiKey::Metadata => ctx.answer(head, &metadata::handle(ctx, request.decode()?, version).await)?,
        ApiKey::ApiVersions => ctx.answer(head, &api_versions::handle(ctx, head.version))?,
        ApiKey::CreateTopics => ctx.answer(head, &create_topics::handle(ctx, request.decode()?).await)?,
        ApiKey::CreatePartitions => {
            ctx.answer(head, &create_partitions::handle(ctx, request.decode()?).await)?
        }
        ApiKey::DeleteTopics => {
            ctx.answer(head, &delete_topics::handle(ctx, request.decode()?, version).await)?
        }
        ApiKey::DeleteRecords => ctx.answer(head, &delete_records::handle(ctx, request.decode()?).await?)?,
        ApiKey::DescribeConfigs => {
            ctx.answer(head, &describe_configs::handle(ctx, request.decode()?).await)?
        }
        ApiKey::AlterConfigs => ctx.answer(head, &alter_configs::handle(ctx, request.decode()?).await)?,
        ApiKey::IncrementalAlterConfigs => {
            ctx.answer(head, &incremental_alter_configs::handle(ctx, request.decode()?).await)?
        }
        ApiKey::InitProducerId => {
            return Ok(ctx
                .later(head, transactions::init_producer_id::handle(ctx, request.decode()?, version).await));
        }
        ApiKey::AddPartitionsToTxn => {
            return Ok(ctx.later(
                head,
                transactions::add_partitions_to_txn::handle(ctx, request.decode()?, version).await,
            ));
        }
        ApiKey::AddOffsetsToTxn => {
            return Ok(ctx.later(
                head,
                transactions::add_offsets_to_txn::handle(ctx, request.decode()?, version).await,
            ));
        }
        ApiKey::TxnOffsetCommit => {
            return Ok(ctx.later(
                head,
                transactions::txn_offset_commit::handle(ctx, request.decode()?, version).await,
            ));
        }
        ApiKey::DescribeTransactions => {
            return Ok(
                ctx.later(head, transactions::describe_transactions::handle(ctx, request.decode()?).await)
            );
        }
        ApiKey::EndTxn => {
            let response = transactions::end_txn::handle(ctx, request.decode()?, version).await;
            let (ctx, head) = (ctx.clone(), request.head);
            return Ok(Reply::Later(
                async move { ctx.answer(&head, &response.await?).map(Some) }.boxed_local(),
            ));
        }
        ApiKey::ListTransactions => {
            ctx.answer(head, &transactions::list_transactions::handle(ctx, request.decode()?).await?)?
        }
        ApiKey::FindCoordinator => {
            ctx.answer(head, &find_coordinator::handle(ctx, request.decode()?, version).await)?
        }
        ApiKey::JoinGroup => {
            return Ok(ctx.later(head, groups::join_group::handle(ctx, request.decode()?, head).await));
        }
        ApiKey::SyncGroup => {
            return Ok(ctx.later(head, groups::sync_group::handle(ctx, request.decode()?).await));
        }
        ApiKey::Heartbeat => {
            return Ok(ctx.later(head, groups::heartbeat::handle(ctx, request.decode()?).await));
        }
        ApiKey::LeaveGroup => {
            return Ok(ctx.later(head, groups::leave_group::handle(ctx, request.decode()?, version).await));
        }
        ApiKey::OffsetCommit => {
            return Ok(ctx.later(head, groups::offset_commit::handle(ctx, request.decode()?).await));
        }
        ApiKey::OffsetFetch => {
            return Ok(ctx.later(head, groups::offset_fetch::handle(ctx, request.decode()?, version).await));
        }
        ApiKey::OffsetDelete => {
            return Ok(ctx.later(head, groups::offset_delete::handle(ctx, request.decode()?).await));
        }
        ApiKey::DescribeGroups => {
            return Ok(
                ctx.later(head, groups::describe_groups::handle(ctx, request.decode()?, version).await)
            );
        }
        ApiKey::DeleteGroups => {
            return Ok(ctx.later(head, groups::delete_groups::handle(ctx, request.decode()?).await));
        }
        ApiKey::ListGroups => {
            ctx.answer(head, &groups::list_groups::handle(ctx, request.decode()?).await?)?
        }
        ApiKey::OffsetForLeaderEpoch => {
            ctx.answer(head, &offset_for_leader_epoch::handle(ctx, request.decode()?).await?)?
        }
        ApiKey::DescribeProducers => {
            ctx.answer(head, &describe_producers::handle(ctx, request.decode()?).await?)?
        }
        ApiKey::DescribeCluster => ctx.answer(head, &describe_cluster::handle(ctx, request.decode()?))?,
        ApiKey::ElectLeaders => {
            ctx.answer(head, &elect_leaders::handle(ctx, request.decode()?, version).await)?
        }
        ApiKey::AlterPartitionReassignments => {
            ctx.answer(head, &alter_partition_reassignments::handle(ctx, request.decode()?).await)?
        }
        ApiKey::ListPartitionReassignments => {
            ctx.answer(head, &list_partition_reassignments::handle(ctx, request.decode()?).await)?
        }
        ApiKey::DescribeQuorum => {
            ctx.answer(head, &describe_quorum::handle(ctx, request.decode()?, version).await?)?
        }
        ApiKey::AddRaftVoter => ctx.answer(head, &raft_voters::add(ctx, request.decode()?).await)?,
        ApiKey::RemoveRaftVoter => ctx.answer(head, &raft_voters::remove(ctx, request.decode()?).await)?,
        _ => Box::pin(dispatch_rare(ctx, &request)).await?,
    };
    Ok(Reply::Now(answer))
}

/// Apart, so that every connection's state need not have room for these.
async fn dispatch_rare(ctx: &Context, request: &Request) -> Result<Answer, ApiError> {
    let head = &request.head;
    match head.api {
        ApiKey::SaslHandshake => ctx.answer(head, &login::handshake(ctx, request.decode()?, head.version)),
        ApiKey::SaslAuthenticate => ctx.answer(head, &login::authenticate(ctx, request.decode()?).await),
        ApiKey::DescribeLogDirs => {
            ctx.answer(head, &describe_log_dirs::handle(ctx, request.decode()?).await?)
        }
        ApiKey::AlterReplicaLogDirs => {
            ctx.answer(head, &alter_replica_log_dirs::handle(ctx, request.decode()?).await)
        }
        ApiKey::DescribeAcls => ctx.answer(head, &policy::acls::describe(ctx, request.decode()?).await),
        ApiKey::CreateAcls => ctx.answer(head, &policy::acls::create(ctx, request.decode()?).await),
        ApiKey::DeleteAcls => ctx.answer(head, &policy::acls::delete(ctx, request.decode()?).await),
        ApiKey::DescribeUserScramCredentials => {
            ctx.answer(head, &policy::users::describe(ctx, request.decode()?))
        }
        ApiKey::AlterUserScramCredentials => {
            ctx.answer(head, &policy::users::alter(ctx, request.decode()?).await)
        }
        ApiKey::DescribeClientQuotas => ctx.answer(head, &policy::quotas::describe(ctx, request.decode()?)),
        ApiKey::AlterClientQuotas => ctx.answer(head, &policy::quotas::alter(ctx, request.decode()?).await),
        other => Err(WireError::UnservedApi(other).into()),
    }
}

impl Context {
    pub fn new(services: Rc<Services>, caller: Rc<Caller>) -> Rc<Self> {
        let (closing, retries) =
            (Flag::default(), RefCell::new(produce::Retries::new(services.replicas.store.notes.clone())));
        Rc::new(Self {
            connected_at: services.shard.io.now(),
            shard: services.shard.clone(),
            services,
            caller,
            closing,
            is_dismissed: Rc::default(),
            retries,
        })
    }

    fn policy(&self) -> Arc<Policy> {
        self.shard.router.borrow().image().policy().clone()
    }

    fn later<T: Encodable + HeaderVersion>(
        self: &Rc<Self>,
        head: &RequestHead,
        response: impl Future<Output = T> + 'static,
    ) -> Reply {
        let (ctx, head) = (self.clone(), head.clone());
        Reply::Later(response.map(move |response| ctx.answer(&head, &response).map(Some)).boxed_local())
    }

    fn answer<T: Encodable + HeaderVersion>(
        &self,
        head: &RequestHead,
        response: &T,
    ) -> Result<Answer, ApiError> {
        let frame = wire::encode_response(head, response)?;
        Ok(Answer { permit: self.shard.budget.replies.overdraw(frame.size_bytes()), frame })
    }
}
