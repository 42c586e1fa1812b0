//! Asking a transaction's coordinator whether a partition is part of it, before its first write (KIP-890).

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;

use super::messages::{Answer, Call, Question};
use super::{CoordinatorContext, Coordinators, leader_for};
use crate::coordinator::transaction::Transactions;
use crate::protocol::types::{ErrorCode, PartitionKey, Producer, ShardId, TRANSACTIONS_TOPIC, code_of};
use crate::replication::partition::PartitionError;
use crate::replication::transaction_verification::Proof;
use crate::shard::{ShardGone, Sharded};

impl Coordinators {
    /// For each of `targets`, what its gate will want to see, if anything. A failure that may pass is
    /// NOT_ENOUGH_REPLICAS, which every producer retries.
    pub async fn verify(
        self: &Rc<Self>,
        id: &str,
        producer: Producer,
        targets: &[(ShardId, PartitionKey)],
    ) -> Result<Vec<Result<Option<Proof>, PartitionError>>, ShardGone> {
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        targets
            .iter()
            .enumerate()
            .for_each(|(place, &(owner, key))| by_owner.entry(owner).or_default().push((place, key)));
        let asked = by_owner.into_iter().map(|(owner, keys)| {
            self.replicas.call(owner, move |replicas| {
                let ticket = |key| replicas.partition(key)?.ticket_for(producer);
                keys.into_iter().map(|(place, key)| (place, key, ticket(key))).collect::<Vec<_>>()
            })
        });
        let tickets = try_join_all(asked).await?;

        let (image, mut outcomes) =
            (self.shard.router.borrow().image().clone(), vec![Ok(None); targets.len()]);
        let (mut doubted, mut partitions) = (Vec::new(), Vec::new());
        for (place, key, ticket) in tickets.into_iter().flatten() {
            match ticket {
                Ok(Some(ticket)) => {
                    doubted.push((place, ticket));
                    partitions.push(key);
                }
                ticket => outcomes[place] = ticket.map(|_| None),
            }
        }
        if doubted.is_empty() {
            return Ok(outcomes);
        }
        let answer = match image
            .topic(TRANSACTIONS_TOPIC)
            .and_then(|journal| leader_for(journal, id, &Default::default()))
        {
            Some(node) => {
                self.call_node(node, Call::Verify(Question { id: id.to_owned(), producer, partitions })).await
            }
            None => None,
        };
        for (at, (place, ticket)) in doubted.into_iter().enumerate() {
            let verdict = answer
                .as_ref()
                .and_then(|answer| Some((ErrorCode::try_from_code(*answer.codes.get(at)?), answer.stamp?)));
            outcomes[place] = match verdict {
                Some((None, stamp)) => Ok(Some(Proof { ticket, stamp })),
                Some((Some(ErrorCode::ProducerFenced), _)) => {
                    Err(PartitionError::Unverified(ErrorCode::InvalidProducerEpoch))
                }
                Some((Some(code), _)) => Err(PartitionError::Unverified(code)),
                None => Err(PartitionError::Unverified(ErrorCode::NotEnoughReplicas)),
            };
        }
        Ok(outcomes)
    }

    /// Without a stamp if this node could not say.
    pub(super) async fn answer_verification(
        self: &Rc<Self>,
        Question { id, producer, partitions }: Question,
    ) -> Answer {
        let key = id.clone();
        let outcome = self.submit(&key, move |tenure: Rc<CoordinatorContext<Transactions>>| {
            let (stamp, image) = (Some(tenure.stamp()), tenure.shard.router.borrow().image().clone());
            // The markers go by this image, so it must have this very topic, and not an earlier one of its name.
            let verify = |transactions: &Transactions, key: &PartitionKey| {
                let topic = image.topic_by_id(key.topic).ok_or(ErrorCode::NotEnoughReplicas)?;
                transactions.verify(&id, producer, &(topic.name.clone(), key.index))
            };
            let codes: Vec<_> =
                tenure.step(|all, _| partitions.iter().map(|key| code_of(&verify(all, key))).collect());
            // The gates see through a yes that is out of date. A no is fatal to the producer.
            let proven = if codes.iter().any(|&code| code != 0) { tenure.prove_office() } else { Ok(()) };
            tenure.read(move |_, _| proven.map(|()| Answer { codes, stamp }))
        });
        outcome.await.await.unwrap_or(Answer { codes: Vec::new(), stamp: None })
    }
}
