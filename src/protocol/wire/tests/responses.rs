//! Encoding responses.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, FetchResponse, MetadataResponse, ResponseHeader,
};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Message, StrBytes};
use uuid::Uuid;

use crate::protocol::types::{ErrorCode, Offset, ProducerId, TopicId};
use crate::protocol::wire::*;

fn head(api: ApiKey, version: i16) -> RequestHead {
    RequestHead { api, version, correlation_id: 77, client_id: None }
}

fn decoded<T: Decodable + HeaderVersion>(frame: ResponseFrame, version: i16) -> T {
    let size_bytes = frame.size_bytes();
    let mut bytes = Bytes::from(frame.into_chunks().concat());
    assert_eq!(bytes.len(), size_bytes);
    assert_eq!(bytes.get_i32() as usize, bytes.len());
    assert_eq!(ResponseHeader::decode(&mut bytes, T::header_version(version)).unwrap().correlation_id, 77);
    let response = T::decode(&mut bytes, version).unwrap();
    assert!(bytes.is_empty());
    response
}

fn fetch_response(records: Vec<Bytes>) -> FetchResponseData {
    let full = FetchedPartition {
        index: 3,
        error: None,
        high_watermark: Offset(30),
        last_stable_offset: Offset(20),
        log_start_offset: Offset(10),
        aborted: vec![(ProducerId(7), Offset(12)); 2],
        preferred_read_replica: Some(crate::protocol::types::NodeId(2)),
        records,
    };
    let failed = FetchedPartition {
        index: 4,
        error: Some(ErrorCode::OffsetOutOfRange),
        records: vec![],
        ..full.clone()
    };
    let topic = FetchedTopic {
        name: "orders".into(),
        id: TopicId(Uuid::from_u128(5)),
        partitions: vec![failed, full],
    };
    FetchResponseData {
        error: Some(ErrorCode::FetchSessionIdNotFound),
        session_id: 6,
        throttle_time_ms: 0,
        topics: vec![topic; 2],
    }
}

fn chunks() -> Vec<Bytes> {
    vec![vec![1].into(), Bytes::new(), vec![2; 20_000].into()]
}

#[test]
fn the_crate_reads_a_fetch_response_at_every_version() {
    for version in FetchResponse::VERSIONS.min..=FetchResponse::VERSIONS.max {
        let full = PartitionData::default()
            .with_partition_index(3)
            .with_high_watermark(30)
            .with_last_stable_offset(20)
            .with_aborted_transactions(Some(vec![
                AbortedTransaction::default()
                    .with_producer_id(7.into())
                    .with_first_offset(12);
                2
            ]))
            .with_log_start_offset(if version >= 5 { 10 } else { -1 })
            .with_preferred_read_replica(if version >= 11 { 2 } else { -1 }.into())
            .with_records(Some(chunks().concat().into()));
        let failed = full.clone().with_partition_index(4).with_error_code(1).with_records(Some(Bytes::new()));
        let topic = FetchableTopicResponse::default().with_partitions(vec![failed, full]);
        let topic = match version {
            13.. => topic.with_topic_id(Uuid::from_u128(5)),
            _ => topic.with_topic(StrBytes::from("orders").into()),
        };
        let mut expected = FetchResponse::default().with_responses(vec![topic; 2]);
        if version >= 7 {
            expected = expected.with_error_code(70).with_session_id(6);
        }
        let encode = |response| encode_fetch(&head(ApiKey::Fetch, version), response).unwrap();
        assert_eq!(
            decoded::<FetchResponse>(encode(fetch_response(chunks())), version),
            expected,
            "v{version}"
        );
        assert_eq!(
            decoded::<FetchResponse>(encode(FetchResponseData::default()), version),
            FetchResponse::default()
        );
    }
}

#[test]
fn records_of_any_size_stay_in_their_own_buffers() {
    for version in [4, 18] {
        let records = chunks();
        let sent = encode_fetch(&head(ApiKey::Fetch, version), fetch_response(records.clone()))
            .unwrap()
            .into_chunks();
        assert!(sent.iter().all(|chunk| !chunk.is_empty()));
        for own in [&records[0], &records[2]] {
            assert_eq!(sent.iter().filter(|chunk| std::ptr::eq(&chunk[..], &own[..])).count(), 2);
        }
    }
}

#[test]
fn a_response_over_two_gibibytes_is_refused() {
    let mebibyte = Bytes::from(vec![0; 1 << 20]);
    let outcome = encode_fetch(&head(ApiKey::Fetch, 4), fetch_response(vec![mebibyte; 1024]));
    assert!(matches!(outcome, Err(WireError::ResponseTooLarge(_))));
}

#[test]
fn a_response_has_the_header_of_its_version() {
    let versions = ApiVersionsResponse::default().with_api_keys(advertised_versions());
    for version in [0, 4] {
        let frame = encode_response(&head(ApiKey::ApiVersions, version), &versions).unwrap();
        assert_eq!(decoded::<ApiVersionsResponse>(frame, version), versions);
    }
    let metadata = MetadataResponse::default().with_controller_id(1.into());
    for version in [8, 9] {
        let frame = encode_response(&head(ApiKey::Metadata, version), &metadata).unwrap();
        assert_eq!(decoded::<MetadataResponse>(frame, version), metadata);
    }
}

#[test]
fn a_field_that_the_version_lacks_is_an_error() {
    let metadata = MetadataResponse::default().with_cluster_authorized_operations(1);
    let error = encode_response(&head(ApiKey::Metadata, 1), &metadata).unwrap_err();
    assert!(error.to_string().starts_with("a Metadata v1 response cannot be encoded: "), "{error}");
}
