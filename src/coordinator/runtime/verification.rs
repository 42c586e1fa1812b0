//! Transaction verification (KIP-890): before a transaction's first write to a partition, the leader asks the
//! coordinator whether the partition is part of the transaction and the producer epoch is current. In
//! transaction version 2, that question also adds the partition.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;

use super::messages::{TransactionRpc, TransactionRpcResponse, VerifyRequest};
use super::{CoordinatorContext, Coordinators};
use crate::cluster::metadata::Image;
use crate::coordinator::state_machine::partition_for;
use crate::coordinator::transaction::TransactionCoordinator;
use crate::protocol::types::{
    ErrorCode, FeatureLevel, PartitionKey, ProducerIdAndEpoch, ShardId, TRANSACTIONS_TOPIC, TopicPartition,
    error_code_of,
};
use crate::replication::partition::PartitionError;
use crate::replication::transaction_verification::VerificationProof;
use crate::shard::{ShardGone, Sharded};

/// What a request's version says about a partition that is not in the producer's transaction yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerificationMode {
    RefuseAsInvalid,
    RefuseAsAbortable,
    AddPartition,
}

impl VerificationMode {
    /// `adds_since` is the request's first version that belongs to transaction version 2.
    pub fn of(version: i16, adds_since: i16) -> Self {
        match version - adds_since {
            0.. => Self::AddPartition,
            -1 => Self::RefuseAsAbortable,
            _ => Self::RefuseAsInvalid,
        }
    }

    fn refusal(self) -> ErrorCode {
        match self {
            Self::RefuseAsInvalid => ErrorCode::InvalidTxnState,
            Self::RefuseAsAbortable => ErrorCode::TransactionAbortable,
            // One of the two nodes lacked the newest metadata, so the partition was not added.
            Self::AddPartition => ErrorCode::NotEnoughReplicas,
        }
    }
}

impl Coordinators {
    /// Returns, for each of `targets`, the proof that its `TransactionVerifier` needs, or `None` if it needs
    /// none. A temporary failure is NOT_ENOUGH_REPLICAS, which every producer retries.
    pub async fn verify_transaction(
        self: &Rc<Self>,
        id: &str,
        producer: ProducerIdAndEpoch,
        mode: VerificationMode,
        targets: &[(ShardId, PartitionKey)],
    ) -> Result<Vec<Result<Option<VerificationProof>, PartitionError>>, ShardGone> {
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        targets
            .iter()
            .enumerate()
            .for_each(|(index, &(owner, key))| by_owner.entry(owner).or_default().push((index, key)));
        let pending = by_owner.into_iter().map(|(owner, keys)| {
            self.replicas.call(owner, move |replicas| {
                let guard = |key| replicas.partition(key)?.verification_guard(producer);
                keys.into_iter().map(|(index, key)| (index, key, guard(key))).collect::<Vec<_>>()
            })
        });
        let guards = try_join_all(pending).await?;

        let (image, mut results) =
            (self.shard.router.borrow().image().clone(), vec![Ok(None); targets.len()]);
        let (mut unverified, mut partitions) = (Vec::new(), Vec::new());
        for (index, key, guard) in guards.into_iter().flatten() {
            match guard {
                Ok(Some(guard)) => {
                    unverified.push((index, guard));
                    partitions.push(key);
                }
                guard => results[index] = guard.map(|_| None),
            }
        }
        if unverified.is_empty() {
            return Ok(results);
        }
        let response = match image
            .topic(TRANSACTIONS_TOPIC)
            .and_then(|topic| topic.partitions[partition_for(id, topic.partitions.len())].leader)
        {
            Some(node) => {
                let adds =
                    mode == VerificationMode::AddPartition && image.feature_level() >= FeatureLevel::SECOND;
                let call = if adds { TransactionRpc::AddPartitions } else { TransactionRpc::Verify };
                self.call_node(node, call(VerifyRequest { id: id.to_owned(), producer, partitions })).await
            }
            None => None,
        };
        for (at, (index, guard)) in unverified.into_iter().enumerate() {
            let code_and_position = response.as_ref().and_then(|response| {
                Some((ErrorCode::try_from_code(*response.codes.get(at)?), response.position?))
            });
            results[index] = match code_and_position {
                Some((None, position)) => Ok(Some(VerificationProof { guard, position })),
                Some((Some(ErrorCode::ProducerFenced), _)) => {
                    Err(PartitionError::Unverified(ErrorCode::InvalidProducerEpoch))
                }
                Some((Some(ErrorCode::InvalidTxnState), _)) => {
                    Err(PartitionError::Unverified(mode.refusal()))
                }
                Some((Some(code), _)) => Err(PartitionError::Unverified(code)),
                None => Err(PartitionError::Unverified(ErrorCode::NotEnoughReplicas)),
            };
        }
        Ok(results)
    }

    pub(super) async fn handle_verify_request(
        self: &Rc<Self>,
        request: VerifyRequest,
    ) -> TransactionRpcResponse {
        let key = request.id.clone();
        let result = self.submit(&key, move |coordinator| verify(coordinator, request));
        result.await.await.unwrap_or_default()
    }

    pub(super) async fn handle_add_request(
        self: &Rc<Self>,
        request: VerifyRequest,
    ) -> TransactionRpcResponse {
        let key = request.id.clone();
        let result =
            self.submit(&key, async move |coordinator: Rc<CoordinatorContext<TransactionCoordinator>>| {
                let VerifyRequest { id, producer, partitions } = &request;
                let image = coordinator.shard.router.borrow().image().clone();
                let named: Vec<_> = partitions.iter().flat_map(|key| name_of(&image, key)).collect();
                let added = coordinator
                    .run_unblocked(|all, _, step| all.add_partitions(id, *producer, &named, None, step));
                match added.await? {
                    Ok(_) => verify(coordinator, request).await,
                    Err(code) => respond(coordinator, vec![code.code(); partitions.len()]).await,
                }
            });
        result.await.await.unwrap_or_default()
    }
}

/// Markers are routed by the coordinator's image, so it must hold this very topic, and not an earlier one of the
/// same name.
fn name_of(image: &Image, key: &PartitionKey) -> Result<TopicPartition, ErrorCode> {
    let topic = image.topic_by_id(key.topic).filter(|_| image.partition(*key).is_some());
    Ok((topic.ok_or(ErrorCode::NotEnoughReplicas)?.name.clone(), key.index))
}

fn verify(
    coordinator: Rc<CoordinatorContext<TransactionCoordinator>>,
    VerifyRequest { id, producer, partitions }: VerifyRequest,
) -> impl Future<Output = Result<TransactionRpcResponse, ErrorCode>> {
    let image = coordinator.shard.router.borrow().image().clone();
    let codes = coordinator.step(|transactions, _| {
        let verify = |key| transactions.verify(&id, producer, &name_of(&image, key)?);
        partitions.iter().map(|key| error_code_of(&verify(key))).collect()
    });
    respond(coordinator, codes)
}

/// Yields `codes` once the state that they describe is committed.
fn respond(
    coordinator: Rc<CoordinatorContext<TransactionCoordinator>>,
    codes: Vec<i16>,
) -> impl Future<Output = Result<TransactionRpcResponse, ErrorCode>> {
    let position = Some(coordinator.position());
    // The leader's `TransactionVerifier` detects a stale approval. A refusal is fatal to the producer, so confirm
    // leadership before sending one.
    let confirmed =
        if codes.iter().any(|&code| code != 0) { coordinator.confirm_leadership() } else { Ok(()) };
    coordinator.read(move |_, _| confirmed.map(|()| TransactionRpcResponse { codes, position }))
}
