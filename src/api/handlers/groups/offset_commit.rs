//! OffsetCommit: responds when the offsets are on the disk of every in-sync replica.

use futures::FutureExt;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{ApiKey, OffsetCommitRequest, OffsetCommitResponse};
use kafka_protocol::protocol::StrBytes;

use super::{existing_partition, member, submit};
use crate::api::{AclResource, ConnectionContext};
use crate::coordinator::group::{CommittedOffset, OffsetCommit, TopicBinding};
use crate::protocol::types::error_code_of;
use crate::protocol::types::{ErrorCode, TopicPartition};

const DEFAULT_RETENTION: i64 = -1;

/// Validates a request's offsets one by one, and collects those that can be committed.
pub struct OffsetValidator<'a> {
    ctx: &'a ConnectionContext,
    api: ApiKey,
    /// Whether the client may commit for this group at all.
    authorized: Result<(), ErrorCode>,
    now_ms: i64,
    expire_ms: Option<i64>,
    pub offsets: Vec<(TopicPartition, CommittedOffset)>,
}

impl<'a> OffsetValidator<'a> {
    pub fn new(
        ctx: &'a ConnectionContext,
        api: ApiKey,
        authorized: Result<(), ErrorCode>,
        retention_ms: Option<i64>,
    ) -> Self {
        let now_ms = ctx.shard.io.wall_ms();
        Self {
            ctx,
            api,
            authorized,
            now_ms,
            expire_ms: retention_ms.map(|ms| now_ms.saturating_add(ms)),
            offsets: Vec::new(),
        }
    }

    /// Returns the partition's error code, or 0 if its offset was accepted.
    pub fn add(
        &mut self,
        (topic, index): (&str, i32),
        offset: i64,
        leader_epoch: i32,
        metadata: Option<&StrBytes>,
    ) -> i16 {
        let (shard, metadata) = (&self.ctx.shard, metadata.map_or("", |text| text));
        let authorized =
            self.authorized.and_then(|()| self.ctx.authorize(self.api, AclResource::Topic(topic)));
        let added = authorized
            .and_then(|()| existing_partition(shard.router.borrow().image(), topic, index))
            .and_then(|(partition, id)| {
                if metadata.len() > shard.config.groups.metadata_max_bytes {
                    return Err(ErrorCode::OffsetMetadataTooLarge);
                }
                let Self { now_ms: commit_ms, expire_ms, .. } = *self;
                let (topic, metadata) = (TopicBinding::Stored(id), metadata.to_owned());
                self.offsets.push((
                    partition,
                    CommittedOffset { topic, offset, leader_epoch, metadata, commit_ms, expire_ms },
                ));
                Ok(())
            });
        error_code_of(&added)
    }
}

pub async fn handle(
    ctx: &ConnectionContext,
    request: OffsetCommitRequest,
) -> impl Future<Output = OffsetCommitResponse> + use<> {
    let authorized = ctx.authorize(ApiKey::OffsetCommit, AclResource::Group(&request.group_id));
    let mut validator = OffsetValidator::new(
        ctx,
        ApiKey::OffsetCommit,
        authorized,
        Some(request.retention_time_ms).filter(|&ms| ms != DEFAULT_RETENTION),
    );
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| {
            let partition = (&**topic.name, it.partition_index);
            let code = validator.add(
                partition,
                it.committed_offset,
                it.committed_leader_epoch,
                it.committed_metadata.as_ref(),
            );
            OffsetCommitResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(code)
        });
        OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    let mut topics: Vec<_> = topics.collect();
    let commit = OffsetCommit {
        member: member(&request.member_id, &request.group_instance_id),
        generation: request.generation_id_or_member_epoch,
        offsets: validator.offsets,
        transaction: None,
    };
    let outcome = submit(ctx, ApiKey::OffsetCommit, &request.group_id, |coordinator, id| {
        coordinator.write(move |groups, step| groups.commit_offsets(&id, commit, step))
    });
    outcome.await.map(move |outcome| {
        let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.filter(|it| it.error_code == 0).for_each(|it| it.error_code = error_code_of(&outcome));
        OffsetCommitResponse::default().with_topics(topics)
    })
}
