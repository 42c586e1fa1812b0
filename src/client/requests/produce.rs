//! Produce requests, sent straight from the batches' own buffers.
//!
//! The request is laid out here because `kafka-protocol`'s encoder would copy every batch.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::ProduceRequest;

use crate::client::{ClientError, PendingRequest, RequestSender, ResponseReceiver, TopicMetadata};
use crate::protocol::types::Offset;
use crate::protocol::varint;

const FIRST_FLEXIBLE_VERSION: i16 = 9;
const FIRST_TOPIC_ID_VERSION: i16 = 13;

/// Who must hold a batch before the broker responds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// Nobody: there is no response, and the broker reports an error by closing the connection.
    None = 0,
    /// The leader alone, so a change of leader can lose it.
    Leader = 1,
    /// Every in-sync replica.
    All = -1,
}

pub struct PartitionBatch {
    pub partition: i32,
    pub bytes: Bytes,
}

#[must_use]
pub struct PendingProduce {
    request: PendingRequest<ProduceRequest>,
    partitions: Vec<i32>,
}

impl RequestSender {
    /// Sends one batch for each of several partitions. With [`Acks::None`] nothing is left pending.
    pub fn produce(
        &mut self,
        topic: &TopicMetadata,
        acks: Acks,
        batches: &[PartitionBatch],
    ) -> Result<Option<PendingProduce>, ClientError> {
        let version = self.version::<ProduceRequest>()?;
        let mut fields = RequestFields { bytes: Vec::new(), flexible: version >= FIRST_FLEXIBLE_VERSION };
        fields.string(None); // the transactional id
        fields.bytes.put_i16(acks as i16);
        fields.bytes.put_i32(self.peer.options.broker_timeout_ms());
        fields.length(1);
        if version >= FIRST_TOPIC_ID_VERSION {
            fields.bytes.put_slice(topic.id.0.as_bytes());
        } else {
            fields.string(Some(&topic.name));
        }
        fields.length(batches.len());
        let mut splices = Vec::with_capacity(batches.len());
        for batch in batches {
            fields.bytes.put_i32(batch.partition);
            fields.length(batch.bytes.len());
            splices.push(fields.bytes.len());
            fields.end_struct();
        }
        fields.end_struct(); // the topic
        fields.end_struct(); // the request

        let mut parts = Vec::with_capacity(2 * batches.len() + 1);
        let mut taken = 0;
        for (batch, splice) in batches.iter().zip(splices) {
            parts.extend([&fields.bytes[taken..splice], &batch.bytes]);
            taken = splice;
        }
        parts.push(&fields.bytes[taken..]);
        let request = self.send_parts(version, &parts)?;
        let partitions = batches.iter().map(|batch| batch.partition).collect();
        Ok((acks != Acks::None).then_some(PendingProduce { request, partitions }))
    }
}

impl ResponseReceiver {
    /// Each batch's base offset or error, in the order in which the batches were given.
    pub fn receive_produce(
        &mut self,
        topic: &TopicMetadata,
        pending: PendingProduce,
    ) -> Result<Vec<Result<Offset, ClientError>>, ClientError> {
        let response = self.receive(pending.request)?;
        let results = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        let results: BTreeMap<_, _> = results.map(|result| (result.index, result)).collect();
        let outcome = |partition: i32| {
            let result = results.get(&partition).ok_or_else(|| {
                self.peer.protocol_error(format_args!("its reply omits {}", topic.label(partition)))
            })?;
            let action = || format!("producing to {}", topic.label(partition));
            let accepted = ClientError::check(result.error_code, result.error_message.as_ref(), action);
            Ok(accepted.map(|()| Offset(result.base_offset)))
        };
        pending.partitions.into_iter().map(outcome).collect()
    }
}

/// All of a request but its batches, in the classic or the flexible encoding.
struct RequestFields {
    bytes: Vec<u8>,
    flexible: bool,
}

impl RequestFields {
    /// Writes the length of an array or a batch. A length above `i32::MAX` fails later, when the frame's size
    /// is checked.
    fn length(&mut self, length: usize) {
        if self.flexible {
            varint::put_unsigned(&mut self.bytes, length + 1);
        } else {
            self.bytes.put_i32(length as i32);
        }
    }

    fn string(&mut self, text: Option<&str>) {
        if self.flexible {
            varint::put_unsigned(&mut self.bytes, text.map_or(0, |text| text.len() + 1));
        } else {
            self.bytes.put_i16(text.map_or(-1, |text| text.len() as i16));
        }
        self.bytes.put_slice(text.unwrap_or_default().as_bytes());
    }

    fn end_struct(&mut self) {
        if self.flexible {
            varint::put_unsigned(&mut self.bytes, 0); // no tagged fields
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ProduceResponse;
    use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
    use kafka_protocol::protocol::Message;

    use super::*;
    use crate::client::mock;
    use crate::protocol::types::ErrorCode;

    fn batches() -> [PartitionBatch; 2] {
        [(5, 300_000), (2, 127)]
            .map(|(partition, size)| PartitionBatch { partition, bytes: vec![partition as u8; size].into() })
    }

    /// Checks the request with `kafka-protocol`'s decoder; `results` are (partition, error, offset).
    fn produce(
        version: i16,
        results: &[(i32, i16, i64)],
    ) -> Result<Vec<Result<Offset, ClientError>>, ClientError> {
        let topic = mock::topic();
        let script = |broker: &mut mock::Broker| {
            let (header, request) = broker.read::<ProduceRequest>();
            assert_eq!((header.request_api_version, request.acks), (version, -1));
            assert_eq!(request.transactional_id, None);
            let sent = &request.topic_data[0];
            assert!(sent.name.as_str() == "events" || sent.topic_id == topic.id.0);
            let sent: Vec<_> = sent.partition_data.iter().map(|it| (it.index, it.records.clone())).collect();
            assert_eq!(sent, batches().map(|batch| (batch.partition, Some(batch.bytes))));
            let results = results.iter().map(|&(index, error, offset)| {
                PartitionProduceResponse::default()
                    .with_index(index)
                    .with_error_code(error)
                    .with_base_offset(offset)
            });
            let result = TopicProduceResponse::default().with_partition_responses(results.collect());
            broker.respond(&header, &ProduceResponse::default().with_responses(vec![result]));
        };
        mock::with_broker::<ProduceRequest, _>(version, script, |mut connection| {
            let pending = connection.sender.produce(&topic, Acks::All, &batches())?.unwrap();
            connection.receiver.receive_produce(&topic, pending)
        })
    }

    #[test]
    fn every_version_carries_the_batches_and_reports_each_outcome_in_their_order() {
        for version in ProduceRequest::VERSIONS.min..=ProduceRequest::VERSIONS.max {
            let outcomes =
                produce(version, &[(2, ErrorCode::MessageTooLarge.code(), -1), (5, 0, 40)]).unwrap();
            let outcomes: Vec<_> = outcomes.into_iter().map(|it| it.map_err(|error| error.code())).collect();
            assert_eq!(outcomes, [Ok(Offset(40)), Err(Some(ErrorCode::MessageTooLarge))]);
        }
    }

    #[test]
    fn a_partition_missing_from_the_response_is_not_taken_as_written() {
        let error = produce(9, &[(5, 0, 40)]).unwrap_err();
        assert!(error.to_string().contains("omits events-2"), "{error}");
    }
}
