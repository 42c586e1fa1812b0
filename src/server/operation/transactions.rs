//! A transactional producer's requests, and what it has to remember between them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, EndTxnRequest,
    InitProducerIdRequest, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::Coordinator::{Group, Transaction};
use super::groups::{check_commits, for_the_group};
use super::{Membership, Session, check, millis, text};
use crate::protocol::record::{BatchBuilder, Codec};
use crate::protocol::types::{Error, ErrorCode, PartitionOffset, Producer, ProducerId, Record};

pub struct TransactionState {
    id: String,
    timeout: Duration,
    producer: Producer,
    sequences: BTreeMap<(String, i32), i32>,
    /// The partitions of the open transaction.
    enlisted: BTreeSet<(String, i32)>,
    is_open: bool,
    /// Set by a step that failed, since it may have taken effect all the same.
    must_abort: bool,
}

impl Session {
    /// Fences the id's earlier producer, and aborts what that left open.
    pub async fn init_transactions(&self, id: String, timeout: Duration) -> Result<TransactionState, Error> {
        self.next_epoch(id, timeout, None).await
    }

    async fn next_epoch(
        &self,
        id: String,
        timeout: Duration,
        own: Option<Producer>,
    ) -> Result<TransactionState, Error> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(&id).into()))
            .with_transaction_timeout_ms(millis(timeout))
            .with_producer_id(own.map_or(-1, |own| own.id.0).into())
            .with_producer_epoch(own.map_or(-1, |own| own.epoch));
        let reply = self.call_coordinator((Transaction, &id), 4, request, |reply| reply.error_code).await?;
        check(reply.error_code, None, || format!("starting the producer of {id:?}"))?;
        let (producer, (sequences, enlisted)) = (
            Producer { id: ProducerId(reply.producer_id.0), epoch: reply.producer_epoch },
            Default::default(),
        );
        Ok(TransactionState { id, timeout, producer, sequences, enlisted, is_open: false, must_abort: false })
    }

    pub async fn produce_in(
        &self,
        state: &mut TransactionState,
        topic: String,
        partition: i32,
        records: Vec<Record>,
    ) -> Result<i64, Error> {
        state.begin_step()?;
        let (target, Producer { id, epoch }) = ((topic, partition), state.producer);
        if !state.enlisted.contains(&target) {
            let wanted = AddPartitionsToTxnTopic::default()
                .with_name(text(&target.0).into())
                .with_partitions(vec![partition]);
            let request = AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(text(&state.id).into())
                .with_v3_and_below_producer_id(id.0.into())
                .with_v3_and_below_producer_epoch(epoch)
                .with_v3_and_below_topics(vec![wanted]);
            let code = |reply: &AddPartitionsToTxnResponse| {
                reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
            };
            let reply = self.call_coordinator((Transaction, &state.id), 3, request, code).await?;
            check(code(&reply), None, || {
                format!("adding partition {partition} of {:?} to the transaction", target.0)
            })?;
            state.enlisted.insert(target.clone());
        }
        let (sequence, count) = (state.sequences.entry(target.clone()).or_default(), records.len() as i32);
        let batch = BatchBuilder::new(Codec::None).with_producer(id, epoch, *sequence).in_transaction();
        let offset = self.write(&target.0, partition, batch, records, Some(&state.id)).await?;
        (*sequence, state.must_abort) = (sequence.wrapping_add(count) & i32::MAX, false);
        Ok(offset)
    }

    pub async fn commit_offsets_in(
        &self,
        state: &mut TransactionState,
        member: &Membership,
        offsets: &[PartitionOffset],
    ) -> Result<(), Error> {
        state.begin_step()?;
        let (group, Producer { id, epoch }) = (&member.group, state.producer);
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(text(&state.id).into())
            .with_producer_id(id.0.into())
            .with_producer_epoch(epoch)
            .with_group_id(text(group).into());
        let reply =
            self.call_coordinator((Transaction, &state.id), 3, request, |reply| reply.error_code).await?;
        check(reply.error_code, None, || format!("adding group {group:?} to the transaction"))?;
        let topics = offsets.iter().map(|it| {
            let partition = TxnOffsetCommitRequestPartition::default()
                .with_partition_index(it.partition)
                .with_committed_offset(it.offset);
            TxnOffsetCommitRequestTopic::default()
                .with_name(text(&it.topic).into())
                .with_partitions(vec![partition])
        });
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&state.id).into())
            .with_group_id(text(group).into())
            .with_producer_id(id.0.into())
            .with_producer_epoch(epoch)
            .with_generation_id(member.generation)
            .with_member_id(text(&member.member_id))
            .with_topics(topics.collect());
        let codes = |reply: &TxnOffsetCommitResponse| {
            reply.topics.iter().map(|topic| topic.partitions[0].error_code).collect::<Vec<_>>()
        };
        let reply =
            self.call_coordinator((Group, group), 3, request, |reply| for_the_group(codes(reply))).await?;
        check_commits(group, offsets, codes(&reply))?;
        state.must_abort = false;
        Ok(())
    }

    /// An end that failed with a retriable error may be asked for again.
    pub async fn end_transaction(&self, state: &mut TransactionState, is_commit: bool) -> Result<(), Error> {
        if state.must_abort && !is_commit {
            // A new epoch aborts, and also fences whatever of the failed step is still under way.
            *state = self.next_epoch(state.id.clone(), state.timeout, Some(state.producer)).await?;
        }
        state.check_unspoilt()?;
        if state.is_open {
            let request = EndTxnRequest::default()
                .with_transactional_id(text(&state.id).into())
                .with_producer_id(state.producer.id.0.into())
                .with_producer_epoch(state.producer.epoch)
                .with_committed(is_commit);
            let reply =
                self.call_coordinator((Transaction, &state.id), 3, request, |reply| reply.error_code).await?;
            check(reply.error_code, None, || format!("ending the transaction of {:?}", state.id))?;
            (state.is_open, state.enlisted) = (false, BTreeSet::new());
        }
        Ok(())
    }
}

impl TransactionState {
    fn check_unspoilt(&self) -> Result<(), Error> {
        let spoilt =
            || Error::new(ErrorCode::InvalidTxnState, "a step of this transaction has failed; abort it");
        if self.must_abort { Err(spoilt()) } else { Ok(()) }
    }

    fn begin_step(&mut self) -> Result<(), Error> {
        self.check_unspoilt()?;
        (self.is_open, self.must_abort) = (true, true);
        Ok(())
    }
}
