//! A transactional producer's operations, and the state that it keeps between them.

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

use super::CoordinatorType::{Group, Transaction};
use super::groups::{check_commits, group_error_code};
use super::{Membership, OperationSession, check, millis, text};
use crate::protocol::record::{BatchBuilder, Codec};
use crate::protocol::types::{Error, ErrorCode, PartitionOffset, ProducerId, ProducerIdAndEpoch, Record};

pub struct ProducerTransactionState {
    id: String,
    timeout: Duration,
    producer: ProducerIdAndEpoch,
    sequences: BTreeMap<(String, i32), i32>,
    /// The partitions of the open transaction.
    added_partitions: BTreeSet<(String, i32)>,
    is_open: bool,
    /// Set when an operation fails, since it may still have taken effect.
    must_abort: bool,
    /// Set while the outcome of a commit or an abort is unknown. A new step might join either transaction.
    is_ending: bool,
}

impl OperationSession {
    /// Fences the previous producer of this transactional ID, and aborts its open transaction.
    pub async fn init_transactions(
        &self,
        id: String,
        timeout: Duration,
    ) -> Result<ProducerTransactionState, Error> {
        self.init_producer_id(id, timeout, None).await
    }

    async fn init_producer_id(
        &self,
        id: String,
        timeout: Duration,
        own: Option<ProducerIdAndEpoch>,
    ) -> Result<ProducerTransactionState, Error> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(&id).into()))
            .with_transaction_timeout_ms(millis(timeout))
            .with_producer_id(own.map_or(-1, |own| own.id.0).into())
            .with_producer_epoch(own.map_or(-1, |own| own.epoch));
        let response =
            self.call_coordinator((Transaction, &id), 4, request, |response| response.error_code).await?;
        check(response.error_code, None, || format!("starting the producer of {id:?}"))?;
        let (producer, (sequences, added_partitions)) = (
            ProducerIdAndEpoch { id: ProducerId(response.producer_id.0), epoch: response.producer_epoch },
            Default::default(),
        );
        Ok(ProducerTransactionState {
            id,
            timeout,
            producer,
            sequences,
            added_partitions,
            is_open: false,
            must_abort: false,
            is_ending: false,
        })
    }

    pub async fn produce_in_transaction(
        &self,
        state: &mut ProducerTransactionState,
        topic: String,
        partition: i32,
        records: Vec<Record>,
    ) -> Result<i64, Error> {
        state.begin_step()?;
        let (target, ProducerIdAndEpoch { id, epoch }) = ((topic, partition), state.producer);
        if !state.added_partitions.contains(&target) {
            let wanted = AddPartitionsToTxnTopic::default()
                .with_name(text(&target.0).into())
                .with_partitions(vec![partition]);
            let request = AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(text(&state.id).into())
                .with_v3_and_below_producer_id(id.0.into())
                .with_v3_and_below_producer_epoch(epoch)
                .with_v3_and_below_topics(vec![wanted]);
            let code = |response: &AddPartitionsToTxnResponse| {
                response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
            };
            let response = self.call_coordinator((Transaction, &state.id), 3, request, code).await?;
            check(code(&response), None, || {
                format!("adding partition {partition} of {:?} to the transaction", target.0)
            })?;
            state.added_partitions.insert(target.clone());
        }
        let (sequence, count) = (state.sequences.entry(target.clone()).or_default(), records.len() as i32);
        let batch = BatchBuilder::new(Codec::None).with_producer(id, epoch, *sequence).in_transaction();
        let offset = self.write(&target.0, partition, batch, records, Some(&state.id)).await?;
        (*sequence, state.must_abort) = (sequence.wrapping_add(count) & i32::MAX, false);
        Ok(offset)
    }

    pub async fn commit_offsets_in_transaction(
        &self,
        state: &mut ProducerTransactionState,
        member: &Membership,
        offsets: &[PartitionOffset],
    ) -> Result<(), Error> {
        state.begin_step()?;
        let (group, ProducerIdAndEpoch { id, epoch }) = (&member.group, state.producer);
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(text(&state.id).into())
            .with_producer_id(id.0.into())
            .with_producer_epoch(epoch)
            .with_group_id(text(group).into());
        let response = self
            .call_coordinator((Transaction, &state.id), 3, request, |response| response.error_code)
            .await?;
        check(response.error_code, None, || format!("adding group {group:?} to the transaction"))?;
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
        let codes = |response: &TxnOffsetCommitResponse| {
            response.topics.iter().map(|topic| topic.partitions[0].error_code).collect::<Vec<_>>()
        };
        let response = self
            .call_coordinator((Group, group), 3, request, |response| group_error_code(codes(response)))
            .await?;
        check_commits(group, offsets, codes(&response))?;
        state.must_abort = false;
        Ok(())
    }

    /// Commits or aborts. After a retriable error, it may be called again.
    pub async fn end_transaction(
        &self,
        state: &mut ProducerTransactionState,
        is_commit: bool,
    ) -> Result<(), Error> {
        if state.must_abort && !is_commit {
            // Bumping the epoch aborts the transaction, and also fences any request of the failed operation
            // that is still in flight.
            *state = self.init_producer_id(state.id.clone(), state.timeout, Some(state.producer)).await?;
        }
        state.check_not_failed()?;
        if state.is_open {
            state.is_ending = true;
            let request = EndTxnRequest::default()
                .with_transactional_id(text(&state.id).into())
                .with_producer_id(state.producer.id.0.into())
                .with_producer_epoch(state.producer.epoch)
                .with_committed(is_commit);
            let response = self
                .call_coordinator((Transaction, &state.id), 3, request, |response| response.error_code)
                .await?;
            let ended =
                check(response.error_code, None, || format!("ending the transaction of {:?}", state.id));
            state.is_ending = ended.as_ref().is_err_and(Error::is_retriable);
            ended?;
            (state.is_open, state.added_partitions) = (false, BTreeSet::new());
        }
        Ok(())
    }
}

impl ProducerTransactionState {
    fn check_not_failed(&self) -> Result<(), Error> {
        let failed =
            || Error::new(ErrorCode::InvalidTxnState, "a step of this transaction has failed; abort it");
        if self.must_abort { Err(failed()) } else { Ok(()) }
    }

    fn begin_step(&mut self) -> Result<(), Error> {
        self.check_not_failed()?;
        if self.is_ending {
            let message = "the commit or abort of this transaction has failed; call it again";
            return Err(Error::new(ErrorCode::InvalidTxnState, message));
        }
        (self.is_open, self.must_abort) = (true, true);
        Ok(())
    }
}
