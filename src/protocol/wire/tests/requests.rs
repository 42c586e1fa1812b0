//! Parsing requests, and the length guard on them.

use bytes::Bytes;
use kafka_protocol::messages::{
    ApiKey, FetchRequest, FindCoordinatorRequest, MetadataRequest, ProduceRequest,
};
use kafka_protocol::protocol::StrBytes;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::samples::{self, CORRELATION_ID, Sample, encoded, sample};
use crate::protocol::wire::error::FieldError;
use crate::protocol::wire::limits::MAX_ELEMENTS;
use crate::protocol::wire::*;

fn fault(frame: Bytes) -> (&'static str, FieldError) {
    match parse_request(frame) {
        Err(WireError::Malformed { field, fault, .. }) => (field, fault),
        other => panic!("not refused as malformed: {:?}", other.map(|request| request.head)),
    }
}

fn refusal(key: i16, version: i16) -> WireError {
    parse_request([&key.to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 9]].concat().into())
        .unwrap_err()
}

#[test]
fn the_guard_ends_exactly_at_the_end_of_every_request() {
    for sample in samples::all() {
        let Sample { api, version, .. } = sample;
        let head =
            RequestHead { api, version, correlation_id: CORRELATION_ID, client_id: Some("tester".into()) };
        for trailer in [&[][..], &[0; 40]] {
            let request = parse_request([&sample.frame(), trailer].concat().into()).unwrap();
            assert_eq!(request.head, head);
            assert_eq!(request.body, sample.body, "{api:?} v{version}");
        }
    }
}

#[test]
fn every_request_truncated_anywhere_is_refused() {
    for sample in samples::all() {
        let frame = sample.frame();
        for length in 0..8 {
            assert_eq!(parse_request(frame.slice(..length)).unwrap_err(), WireError::ShortHeader(length));
        }
        for length in 8..frame.len() {
            assert_eq!(fault(frame.slice(..length)).1, FieldError::Truncated);
        }
    }
}

#[test]
fn the_table_covers_the_versions_that_the_crate_knows() {
    for api in APIS {
        let known = sample(api.key, api.oldest).known_versions;
        // Its later versions belong to Kafka's brokers.
        let newest = if api.key == ApiKey::AddPartitionsToTxn { 3 } else { known.max };
        assert_eq!((api.oldest, api.newest), (known.min, newest), "{:?}", api.key);
    }
}

#[test]
fn produce_alone_is_advertised_below_what_is_served() {
    assert_eq!(advertised_versions().len(), APIS.len());
    for (entry, api) in advertised_versions().iter().zip(APIS) {
        let oldest = if api.key == ApiKey::Produce { 0 } else { api.oldest };
        assert_eq!(
            (entry.api_key, entry.min_version, entry.max_version),
            (api.key as i16, oldest, api.newest)
        );
    }
}

#[test]
fn what_is_not_served_is_named() {
    assert_eq!(refusal(0, 2).to_string(), r#"Produce v2 is not supported: the client "" needs v3 to v13"#);
    assert_eq!(refusal(1, 99).to_string(), r#"Fetch v99 is not supported: the client "" needs v4 to v18"#);
    assert_eq!(refusal(ApiKey::Envelope as i16, 0), WireError::UnservedApi(ApiKey::Envelope));
    assert_eq!(refusal(-5, 0), WireError::UnknownApi(-5));
    assert_eq!(refusal(18, 99), WireError::ApiVersionsTooNew { correlation_id: 9 });
}

#[test]
fn a_count_larger_than_the_frame_is_refused() {
    let metadata =
        |version, body: &[u8]| Sample { body: body.into(), ..sample(ApiKey::Metadata, version) }.frame();
    assert_eq!(fault(metadata(1, &i32::MAX.to_be_bytes())), ("topics", FieldError::Truncated));
    assert_eq!(fault(metadata(1, &(-2i32).to_be_bytes())), ("topics", FieldError::Length));
    assert_eq!(fault(metadata(9, &[0xff, 0xff, 0xff, 0xff, 0x0f])), ("topics", FieldError::Truncated));
    assert_eq!(fault(metadata(9, &[0x81, 0x80, 0x80, 0x80, 0x10])), ("topics", FieldError::Length));
}

#[test]
fn elements_and_tags_together_are_bounded() {
    // The header brings one tagged field.
    let with_keys = |count| {
        encoded(FindCoordinatorRequest::default().with_coordinator_keys(vec![StrBytes::new(); count]), 4)
            .frame()
    };
    assert_eq!(parse_request(with_keys(MAX_ELEMENTS - 1)).unwrap().element_count, MAX_ELEMENTS);
    assert_eq!(fault(with_keys(MAX_ELEMENTS)), ("coordinator_keys", FieldError::TooManyElements));
}

#[test]
fn a_known_tag_with_a_false_size_is_refused() {
    let mut fetch = encoded(FetchRequest::default().with_cluster_id(Some("id".into())), 12);
    let size_at = fetch.body.len() - 4;
    assert_eq!(fetch.body[size_at..], *b"\x03\x03id");
    fetch.body.push(0);
    for (size, expected) in [(2, FieldError::Truncated), (4, FieldError::Length)] {
        fetch.body[size_at] = size;
        assert_eq!(fault(fetch.frame()), ("cluster_id", expected));
    }
}

#[test]
fn a_client_id_may_be_null_or_any_bytes() {
    let client_id =
        |id: &[u8]| parse_request([&[0, 18, 0, 0, 0, 0, 0, 1], id].concat().into()).unwrap().head.client_id;
    assert_eq!(client_id(&[0xff, 0xff]), None);
    assert_eq!(client_id(&[0, 2, b'a', 0xff]), Some("a\u{fffd}".into()));
}

#[test]
fn produced_records_are_decoded_without_a_copy() {
    let frame = sample(ApiKey::Produce, 9).frame();
    let produce: ProduceRequest = parse_request(frame.clone()).unwrap().decode().unwrap();
    let records = produce.topic_data[1].partition_data[1].records.as_ref().unwrap();
    assert!(frame.as_ptr_range().contains(&records.as_ptr()));
}

#[test]
fn a_name_that_is_not_text_fails_in_decoding() {
    let frame = Sample { body: vec![0, 0, 0, 1, 0, 1, 0xff], ..sample(ApiKey::Metadata, 1) }.frame();
    let error = parse_request(frame).unwrap().decode::<MetadataRequest>().unwrap_err();
    assert!(error.to_string().starts_with("a Metadata v1 request cannot be decoded: "), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(20_000))]

    /// If the decoder reads the same fields as the guard, it sees only counts that were checked.
    #[test]
    fn the_decoder_agrees_with_the_guard_on_a_mutated_request(
        sample in select(samples::all()),
        edits in prop::collection::vec((any::<Index>(), prop_oneof![0..4u8, any::<u8>()]), 1..4),
    ) {
        let mut frame = sample.frame().to_vec();
        for (position, byte) in edits {
            *position.get_mut(&mut frame[4..]) = byte;
        }
        if let Ok(request) = parse_request(frame.into()) {
            match (sample.decode)(request.body, sample.version) {
                Ok(unread_bytes) => prop_assert_eq!(unread_bytes, 0),
                Err(cause) => {
                    let about_content = ["utf-8", "negative (-1)", "is not valid for version"];
                    prop_assert!(about_content.iter().any(|words| cause.contains(words)), "{}", cause);
                }
            }
        }
    }
}
