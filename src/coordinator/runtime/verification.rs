//! Transaction verification (KIP-890): before a transaction's first write to a partition, the leader asks the
//! coordinator whether the partition is part of the transaction and the producer epoch is current.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;

use super::messages::{TransactionRpc, TransactionRpcResponse, VerifyRequest};
use super::{CoordinatorContext, Coordinators};
use crate::coordinator::state_machine::partition_for;
use crate::coordinator::transaction::TransactionCoordinator;
use crate::protocol::types::{
    ErrorCode, PartitionKey, ProducerIdAndEpoch, ShardId, TRANSACTIONS_TOPIC, error_code_of,
};
use crate::replication::partition::PartitionError;
use crate::replication::transaction_verification::VerificationProof;
use crate::shard::{ShardGone, Sharded};

impl Coordinators {
    /// Returns, for each of `targets`, the proof that its `TransactionVerifier` needs, or `None` if it needs
    /// none. A temporary failure is NOT_ENOUGH_REPLICAS, which every producer retries.
    pub async fn verify_transaction(
        self: &Rc<Self>,
        id: &str,
        producer: ProducerIdAndEpoch,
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
                self.call_node(
                    node,
                    TransactionRpc::Verify(VerifyRequest { id: id.to_owned(), producer, partitions }),
                )
                .await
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
                Some((Some(code), _)) => Err(PartitionError::Unverified(code)),
                None => Err(PartitionError::Unverified(ErrorCode::NotEnoughReplicas)),
            };
        }
        Ok(results)
    }

    /// The response has no coordinator position if this node could not verify.
    pub(super) async fn handle_verify_request(
        self: &Rc<Self>,
        VerifyRequest { id, producer, partitions }: VerifyRequest,
    ) -> TransactionRpcResponse {
        let key = id.clone();
        let result = self.submit(&key, move |coordinator: Rc<CoordinatorContext<TransactionCoordinator>>| {
            let (position, image) =
                (Some(coordinator.position()), coordinator.shard.router.borrow().image().clone());
            // Markers are routed by this image, so it must hold this very topic, and not an earlier one of
            // the same name.
            let verify = |transactions: &TransactionCoordinator, key: &PartitionKey| {
                let topic = image.topic_by_id(key.topic).ok_or(ErrorCode::NotEnoughReplicas)?;
                transactions.verify(&id, producer, &(topic.name.clone(), key.index))
            };
            let codes: Vec<_> = coordinator.step(|transactions, _| {
                partitions.iter().map(|key| error_code_of(&verify(transactions, key))).collect()
            });
            // The leader's `TransactionVerifier` detects a stale approval. A refusal is fatal to the
            // producer, so confirm leadership before sending one.
            let confirmed =
                if codes.iter().any(|&code| code != 0) { coordinator.confirm_leadership() } else { Ok(()) };
            coordinator.read(move |_, _| confirmed.map(|()| TransactionRpcResponse { codes, position }))
        });
        result.await.await.unwrap_or(TransactionRpcResponse { codes: Vec::new(), position: None })
    }
}
