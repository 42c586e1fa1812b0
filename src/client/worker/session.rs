//! A worker's share session with one broker. Each exchange is a ShareFetch, even if it only acknowledges.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ShareFetchRequest;
use kafka_protocol::messages::share_fetch_request::{
    AcknowledgementBatch, FetchPartition, FetchTopic, ForgottenTopic,
};
use kafka_protocol::messages::share_fetch_response::PartitionData;

use super::Job;
use super::membership::Membership;
use crate::client::network::options::millis;
use crate::client::requests::coordinator::group_id;
use crate::client::requests::fetch::MAX_INFLATED_BYTES;
use crate::client::{BrokerConnection, ClientError, TopicMetadata};
use crate::coordinator::share::AcknowledgeType;
use crate::protocol::record::{RecordUnpacker, batches};
use crate::protocol::types::{ErrorCode, Offset};
use crate::protocol::wire::ShareFetchV2;

const MAX_BYTES: i32 = 8 << 20;

/// By partition, first offset and last offset. A job has one offset, and `None` while it has no outcome. A gap takes
/// one entry however wide the broker says that it is.
pub type Acknowledgements = BTreeMap<(i32, i64, i64), Option<AcknowledgeType>>;

pub struct Wanted {
    pub partitions: Vec<i32>,
    pub max_records: usize,
    pub wait: Duration,
}

#[derive(Default)]
pub struct Exchange {
    pub jobs: Vec<Job>,
    /// The jobs' offsets, and those that have no job to hand out.
    pub acquired: Acknowledgements,
    pub lock_duration: Duration,
    pub acknowledge_error: Option<ClientError>,
    pub fetch_error: Option<ClientError>,
}

/// Must be dropped after an error.
pub struct ShareSession {
    connection: BrokerConnection,
    /// With the ids and the session's epoch.
    template: ShareFetchRequest,
    topic: Arc<TopicMetadata>,
    partitions: Vec<i32>,
}

impl ShareSession {
    pub fn new(connection: BrokerConnection, member: &Membership, topic: Arc<TopicMetadata>) -> Self {
        let template = ShareFetchRequest::default()
            .with_group_id(Some(group_id(&member.group)))
            .with_member_id(Some(member.id.clone()))
            .with_max_bytes(0);
        Self { connection, template, topic, partitions: Vec::new() }
    }

    pub fn exchange(
        &mut self,
        acknowledgements: &Acknowledgements,
        wanted: Option<Wanted>,
    ) -> Result<Exchange, ClientError> {
        if self.template.share_session_epoch == 0 && !acknowledgements.is_empty() {
            return Err(ClientError::Refused {
                action: format!("acknowledging jobs of {}", self.topic.name),
                code: ErrorCode::ShareSessionNotFound,
                message: None,
            });
        }
        let is_renewal = acknowledgements.values().any(|kind| *kind == Some(AcknowledgeType::Renew));
        let request =
            ShareFetchV2::from(self.next_request(acknowledgements, wanted)).with_flags(true, is_renewal);
        let response = self.connection.call(&request)?.base;
        ClientError::check(response.error_code, response.error_message.as_ref(), || {
            format!("fetching jobs from {}", self.topic.name)
        })?;
        let lock_duration = Duration::from_millis(response.acquisition_lock_timeout_ms.max(0) as u64);
        let mut exchange = Exchange { lock_duration, ..Exchange::default() };
        for partition in response.responses.iter().flat_map(|topic| &topic.partitions) {
            let check = |code, message: &Option<_>, verb| {
                ClientError::check(code, message.as_ref(), || {
                    format!("{verb} jobs of {}", self.topic.label(partition.partition_index))
                })
                .err()
            };
            let refusal = check(
                partition.acknowledge_error_code,
                &partition.acknowledge_error_message,
                "acknowledging",
            );
            exchange.acknowledge_error = exchange.acknowledge_error.or(refusal);
            exchange.fetch_error =
                exchange.fetch_error.or(check(partition.error_code, &partition.error_message, "fetching"));
            self.unpack(partition, &mut exchange)?;
        }
        Ok(exchange)
    }

    fn next_request(
        &mut self,
        acknowledgements: &Acknowledgements,
        wanted: Option<Wanted>,
    ) -> ShareFetchRequest {
        let (mut request, mut named) =
            (self.template.clone(), BTreeMap::<i32, Vec<AcknowledgementBatch>>::new());
        self.template.share_session_epoch = request.share_session_epoch.checked_add(1).unwrap_or(1);
        let mut forgotten = Vec::new();
        if let Some(Wanted { partitions, max_records, wait }) = wanted {
            let count = i32::try_from(max_records).unwrap_or(i32::MAX);
            request = request
                .with_max_records(count)
                .with_batch_size(count)
                .with_min_bytes(1)
                .with_max_bytes(MAX_BYTES)
                .with_max_wait_ms(millis(wait));
            forgotten = std::mem::replace(&mut self.partitions, partitions);
            named.extend(
                self.partitions
                    .iter()
                    .filter(|it| forgotten.binary_search(it).is_err())
                    .map(|&it| (it, Vec::new())),
            );
        }
        for (&(partition, first_offset, last_offset), kind) in acknowledgements {
            let (batches, types) =
                (named.entry(partition).or_default(), [kind.unwrap_or(AcknowledgeType::Release) as i8]);
            match batches
                .last_mut()
                .filter(|last| last.last_offset + 1 == first_offset && last.acknowledge_types == types)
            {
                Some(last) => last.last_offset = last_offset,
                None => batches.push(
                    AcknowledgementBatch::default()
                        .with_first_offset(first_offset)
                        .with_last_offset(last_offset)
                        .with_acknowledge_types(types.into()),
                ),
            }
        }
        // Naming a partition adds it to the session.
        forgotten.extend(named.keys());
        forgotten.retain(|it| self.partitions.binary_search(it).is_err());
        let named = named.into_iter().map(|(index, batches)| {
            FetchPartition::default().with_partition_index(index).with_acknowledgement_batches(batches)
        });
        request
            .with_topics(vec![
                FetchTopic::default().with_topic_id(self.topic.id.0).with_partitions(named.collect()),
            ])
            .with_forgotten_topics_data(vec![
                ForgottenTopic::default().with_topic_id(self.topic.id.0).with_partitions(forgotten),
            ])
    }

    fn unpack(&self, data: &PartitionData, exchange: &mut Exchange) -> Result<(), ClientError> {
        let (partition, bytes) = (data.partition_index, data.records.clone().unwrap_or_default());
        let mut ranges = Vec::from_iter(&data.acquired_records);
        ranges.sort_by_key(|range| range.first_offset);
        let Some(first) = ranges.first() else { return Ok(()) };
        let unpacker = RecordUnpacker {
            from: Offset(first.first_offset),
            aborted: Vec::new(),
            max_bytes: usize::MAX,
            max_inflated_bytes: MAX_INFLATED_BYTES,
        };
        let unreadable = |error| {
            self.connection
                .protocol_error(format_args!("cannot read {}: {error}", self.topic.label(partition)))
        };
        let mut records = unpacker.unpack(&bytes).map_err(unreadable)?.records.into_iter().peekable();
        // An offset past the batches may have a record that was left out, so it is no gap.
        let batches_end =
            batches(&bytes).flatten().map(|(header, _)| header.next_offset().0).max().unwrap_or(0);
        let mut next = 0;
        for range in ranges {
            next = range.first_offset.max(next);
            let end = range.last_offset.saturating_add(1).min(batches_end);
            while next < end {
                while records.next_if(|record| record.offset < next).is_some() {}
                let (last, kind) = match records.next_if(|record| record.offset == next) {
                    Some(record) => {
                        exchange.jobs.push(Job { partition, delivery_count: range.delivery_count, record });
                        (next, None)
                    }
                    None => {
                        (records.peek().map_or(end, |it| it.offset.min(end)) - 1, Some(AcknowledgeType::Gap))
                    }
                };
                exchange.acquired.insert((partition, next, last), kind);
                next = last + 1;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::share_fetch_response::AcquiredRecords;

    use super::*;
    use crate::client::mock;
    use crate::protocol::record::{BatchBuilder, Codec};
    use crate::protocol::types::LeaderEpoch;

    #[test]
    fn acquired_ranges_of_any_width_take_memory_only_for_their_records() {
        const FAR: i64 = 1 << 50;
        let batch_at = |offset| {
            let mut batch = BatchBuilder::new(Codec::None);
            batch.push(0, None, Some(b"job"), &[]);
            let mut batch = batch.finish().unwrap();
            batch.assign_offsets(Offset(offset), LeaderEpoch(0));
            batch.into_bytes()
        };
        let ranges = [(FAR, i64::MAX), (i64::MIN, FAR), (3, 9)]
            .map(|(first, last)| AcquiredRecords::default().with_first_offset(first).with_last_offset(last));
        let data = PartitionData::default()
            .with_records(Some([batch_at(5), batch_at(FAR)].concat().into()))
            .with_acquired_records(ranges.into());
        let unpack = |connection| {
            let (template, topic) = (ShareFetchRequest::default(), Arc::new(mock::topic()));
            let mut session = ShareSession { connection, template, topic, partitions: vec![0] };
            let mut exchange = Exchange::default();
            session.unpack(&data, &mut exchange).unwrap();
            (exchange.jobs, session.next_request(&exchange.acquired, None))
        };
        let (jobs, request) = mock::with_broker::<ShareFetchRequest, _>(1, |_| {}, unpack);
        assert_eq!(Vec::from_iter(jobs.iter().map(|job| job.record.offset)), [5, FAR]);
        let sent = request.topics[0].partitions[0].acknowledgement_batches.iter();
        let [gap, release] = [AcknowledgeType::Gap, AcknowledgeType::Release].map(|kind| kind as i8);
        assert_eq!(
            Vec::from_iter(sent.map(|it| (it.first_offset, it.last_offset, it.acknowledge_types[0]))),
            [(0, 4, gap), (5, 5, release), (6, FAR - 1, gap), (FAR, FAR, release)]
        );
    }
}
