//! TxnOffsetCommit: offsets that take effect with their transaction's marker.

use std::rc::Rc;

use futures::FutureExt;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{ApiKey, TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::producer;
use crate::api::handlers::groups::member;
use crate::api::handlers::groups::offset_commit::OffsetValidator;
use crate::api::{AclResource, ConnectionContext};
use crate::coordinator::group::{GroupCoordinator, OffsetCommit};
use crate::coordinator::{self, CoordinatorContext, CoordinatorFuture, VerificationMode};
use crate::protocol::types::{ErrorCode, OFFSETS_TOPIC, ProducerIdAndEpoch};
use crate::replication::partition::PartitionError;

const ADDS_PARTITION_SINCE: i16 = 5;

pub async fn handle(
    ctx: &ConnectionContext,
    request: TxnOffsetCommitRequest,
    version: i16,
) -> impl Future<Output = TxnOffsetCommitResponse> + use<> {
    let targets =
        [AclResource::TransactionalId(&request.transactional_id), AclResource::Group(&request.group_id)];
    let authorized =
        targets.into_iter().try_for_each(|target| ctx.authorize(ApiKey::TxnOffsetCommit, target));
    let mut validator = OffsetValidator::new(ctx, ApiKey::TxnOffsetCommit, authorized, None);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| {
            let partition = (&**topic.name, it.partition_index);
            let code = validator.add(
                partition,
                it.committed_offset,
                it.committed_leader_epoch,
                it.committed_metadata.as_ref(),
            );
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    let mut topics: Vec<_> = topics.collect();
    let producer = producer(request.producer_id, request.producer_epoch);
    let commit = OffsetCommit {
        member: member(&request.member_id, &request.group_instance_id),
        generation: request.generation_id,
        offsets: validator.offsets,
        transaction: Some((producer.id, producer.epoch)),
    };
    let outcome = async {
        authorized?;
        let mode = VerificationMode::of(version, ADDS_PARTITION_SINCE);
        verify_and_submit(ctx, &request.transactional_id, producer, mode, &request.group_id, commit).await
    }
    .await;
    async move { outcome?.await }.map(move |outcome| {
        let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.filter(|it| it.error_code == 0).for_each(|it| {
            it.error_code = super::wire_code_for_version(ApiKey::TxnOffsetCommit, version, &outcome)
        });
        TxnOffsetCommitResponse::default().with_topics(topics)
    })
}

async fn verify_and_submit(
    ctx: &ConnectionContext,
    id: &str,
    producer: ProducerIdAndEpoch,
    mode: VerificationMode,
    group: &str,
    commit: OffsetCommit,
) -> Result<CoordinatorFuture<()>, ErrorCode> {
    let target =
        coordinator::locate_coordinator(&ctx.shard, OFFSETS_TOPIC, group).ok_or(ErrorCode::NotCoordinator)?;
    let verified = ctx
        .services
        .coordinators
        .verify_transaction(id, producer, mode, &[target])
        .await
        .ok()
        .and_then(|mut each| each.pop());
    let (proof, owned) =
        (verified.ok_or(ErrorCode::NotCoordinator)?.map_err(coordinator_error_code)?, group.to_owned());
    let work = move |coordinator: Rc<CoordinatorContext<GroupCoordinator>>| {
        let admitted =
            coordinator.partition.fence_transactional_write(producer, proof).map_err(coordinator_error_code);
        coordinator
            .write(move |groups, step| admitted.and_then(|()| groups.commit_offsets(&owned, commit, step)))
    };
    Ok(ctx.services.coordinators.submit(group, work).await)
}

fn coordinator_error_code(error: PartitionError) -> ErrorCode {
    match error {
        PartitionError::Unverified(ErrorCode::NotEnoughReplicas) => ErrorCode::CoordinatorNotAvailable,
        PartitionError::Unverified(code) => code,
        _ => ErrorCode::NotCoordinator,
    }
}
