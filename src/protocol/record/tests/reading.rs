//! Building batches and reading them back.

use kafka_protocol::records::RecordBatchDecoder;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::*;
use crate::protocol::types::{Offset, ProducerId};

#[test]
fn another_implementation_reads_what_the_builder_writes() {
    let mut builder = BatchBuilder::new(Codec::None).with_producer(ProducerId(9), 3, 100);
    builder.push(NOW, Some(b"key"), None, &[(b"name", Some(b"text"))]);
    builder.push(NOW - 300, None, Some(&[7; 200]), &[]);
    let mut bytes = builder.finish().unwrap().into_bytes();

    let [first, second] = RecordBatchDecoder::decode(&mut bytes).unwrap().records.try_into().unwrap();
    assert_eq!((first.key.as_deref(), first.value), (Some(&b"key"[..]), None));
    assert_eq!(first.headers[0].as_deref(), Some(&b"text"[..]));
    assert_eq!((second.producer_id, second.producer_epoch, second.sequence), (9, 3, 101));
    assert_eq!((second.offset, second.timestamp), (1, NOW - 300));
    assert_eq!(second.value.unwrap(), [7; 200][..]);
}

#[test]
fn an_empty_builder_makes_no_batch() {
    assert_eq!(
        BatchBuilder::new(Codec::None).finish().unwrap_err(),
        BatchError::Invalid("it holds no record")
    );
}

#[test]
fn sequences_wrap_to_zero() {
    let header = BatchHeader::parse(&three_records()).unwrap();
    let last = |base_sequence| BatchHeader { base_sequence, ..header }.last_sequence();
    assert_eq!([-1, 0, i32::MAX - 2, i32::MAX - 1, i32::MAX].map(last), [-1, 2, i32::MAX, 0, 1]);
}

#[test]
fn a_compacted_batch_keeps_its_offsets() {
    let whole = three_records();
    let mut inflater = Inflater::default();
    let header = BatchHeader { base_offset: Offset(10), ..BatchHeader::parse(&whole).unwrap() };
    let (mut builder, mut compacted) =
        (crate::protocol::record::CompactedBatchBuilder::new(header, Some(NOW + 5000)), Vec::new());
    builder.keep(&records(&whole, &mut inflater, CAP).unwrap().nth(1).unwrap().unwrap());
    builder.finish(&mut compacted).unwrap();
    assert_eq!(BatchHeader::parse(&compacted).unwrap().delete_horizon_ms(), Some(NOW + 5000));
    assert_eq!(offsets_and_times(&compacted).unwrap(), [(11, NOW + 2)]);
}

#[test]
fn an_emptied_batch_has_no_records() {
    for codec in Codec::ALL {
        let emptied = edited(&batch(codec, &[NOW], b"value"), |header, body| {
            header.record_count = 0;
            body.clear();
        });
        assert_eq!(offsets_and_times(&emptied), Ok(vec![]));
    }
}

#[test]
fn records_end_after_their_first_error() {
    let bad = edited(&three_records(), |header, _| header.record_count = i32::MAX);
    let mut inflater = Inflater::default();
    let outcomes: Vec<_> = records(&bad, &mut inflater, CAP).unwrap().map(|record| record.is_ok()).collect();
    assert_eq!(outcomes, [true, true, true, false]);
}

#[test]
fn a_buffer_truncated_anywhere_gives_its_complete_batches() {
    let one = three_records();
    let buffer = one.repeat(3);
    for length in 0..=buffer.len() {
        let found: Vec<_> = batches(&buffer[..length]).map(|batch| batch.unwrap().1).collect();
        assert_eq!(found, vec![&one[..]; length / one.len()]);
    }
}

#[test]
fn a_bad_header_ends_the_batches_with_an_error() {
    let buffer = [&three_records()[..], &[0; 200]].concat();
    let errors: Vec<_> = batches(&buffer).map(Result::err).collect();
    assert_eq!(errors, [None, Some(BatchError::Magic(0))]);
}

fn text() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![Just(vec![]), vec(any::<u8>(), 0..150)]
}

proptest! {
    #[test]
    fn built_records_read_back_the_same(
        codec in prop::sample::select(&Codec::ALL[..]),
        sent in vec(
            (any::<i64>(), option::of(text()), option::of(text()), vec((text(), option::of(text())), 0..3)),
            1..8,
        ),
    ) {
        let mut builder = BatchBuilder::new(codec);
        let mut expected = Vec::new();
        for (timestamp, key, value, headers) in &sent {
            let headers: Vec<_> = headers.iter().map(|(name, value)| (&name[..], value.as_deref())).collect();
            builder.push(*timestamp, key.as_deref(), value.as_deref(), &headers);
            expected.push((*timestamp, key.as_deref(), value.as_deref(), headers));
        }
        let bytes = builder.finish().unwrap().into_bytes();
        let mut inflater = Inflater::default();
        let read: Vec<_> = records(&bytes, &mut inflater, CAP)
            .unwrap()
            .map(Result::unwrap)
            .map(|record| (record.timestamp, record.key, record.value, Vec::from_iter(record.headers)))
            .collect();
        prop_assert_eq!(read, expected);
    }
}
