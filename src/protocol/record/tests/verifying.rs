//! Validation of produced batches.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::protocol::types::{ErrorCode, LeaderEpoch, NO_TIMESTAMP, Offset, ProducerId};

#[test]
fn a_good_batch_passes_without_a_copy() {
    for codec in Codec::ALL {
        let sent = batch(codec, &[NOW, NOW - 5], b"value");
        let verified = check(sent.clone(), RULES).unwrap();
        assert!(std::ptr::eq(verified.body(), &sent[HEADER_BYTES..]));
        assert!(std::ptr::eq(&verified.into_bytes()[..], &sent[..]));
    }
}

#[test]
fn assigning_offsets_changes_only_the_offset_and_the_epoch() {
    let sent = three_records();
    let mut verified = check(sent.clone(), RULES).unwrap();
    verified.assign_offsets(Offset(40), LeaderEpoch(7));
    assert_eq!((verified.header().last_offset(), verified.header().next_offset()), (Offset(42), Offset(43)));
    let expected = [&40i64.to_be_bytes(), &sent[8..12], &7i32.to_be_bytes(), &sent[16..]].concat();
    assert_eq!([&verified.header_bytes(), verified.body()].concat(), expected);
    assert_eq!(verified.into_bytes(), expected);
}

#[test]
fn a_malformed_batch_is_an_invalid_record_with_its_cause_named() {
    let good = three_records();
    let second_offset_delta = (good.len() - HEADER_BYTES) / 3 + 3;
    let cases = [
        ("cut short: 0 of 61", Bytes::new()),
        ("cut short", good.slice(..good.len() - 1)),
        ("more bytes follow", [&good[..], &good[..]].concat().into()),
        ("format v1", [&good[..16], &[1]].concat().into()),
        ("base offset", edited(&good, |header, _| header.base_offset = Offset(1))),
        ("offsets are negative", edited(&good, |header, _| header.last_offset_delta = -1)),
        ("or overflow", edited(&good, |header, _| header.base_offset = Offset(i64::MAX - 2))),
        ("count is negative", edited(&good, |header, _| header.record_count = -1)),
        ("no record", edited(&good, |header, _| header.record_count = 0)),
        ("disagree", edited(&good, |header, _| header.record_count = 2)),
        ("missing", edited(&good, |header, _| (header.record_count, header.last_offset_delta) = (4, 3))),
        ("beyond", edited(&good, |header, _| (header.record_count, header.last_offset_delta) = (2, 1))),
        ("does not follow", edited(&good, |_, body| body[second_offset_delta] = 4)),
        ("outside the batch", edited(&good, |_, body| body[second_offset_delta] = 6)),
        ("do not fit", edited(&good, |_, body| body[0] -= 2)),
        ("follow its last field", edited(&good, |_, body| body[0] += 2)),
        ("a header is cut", edited(&good, |_, body| *body.last_mut().unwrap() = 2)),
        ("control", edited(&good, |header, _| header.attributes = 0x20)),
        ("no producer id", edited(&good, |header, _| header.attributes = 0x10)),
        ("type 5", edited(&good, |header, _| header.attributes = 5)),
        ("no sequence", edited(&good, |header, _| header.producer_id = ProducerId(0))),
    ];
    for (cause, bad) in cases {
        let error = check(bad, RULES).expect_err(cause);
        assert!(error.to_string().contains(cause), "{cause}: {error}");
        assert_eq!(error.code(), ErrorCode::InvalidRecord, "{cause}");
    }
}

#[test]
fn any_flipped_byte_under_the_checksum_is_refused() {
    let good = three_records();
    for position in 17..good.len() {
        let mut bad = good.to_vec();
        bad[position] ^= 1;
        assert_eq!(check(bad.into(), RULES).unwrap_err().code(), ErrorCode::CorruptMessage, "{position}");
    }
}

#[test]
fn a_length_smaller_than_the_header_is_corrupt() {
    for length in [i32::MIN, -1, 0, 48] {
        let mut bad = three_records().to_vec();
        bad[8..12].copy_from_slice(&length.to_be_bytes());
        assert_eq!(BatchHeader::parse(&bad), Err(BatchError::Length(length)));
    }
}

#[test]
fn each_rule_refuses_with_its_own_code() {
    let sent = batch(Codec::Zstd, &[NOW - 10, NOW + 10], b"value");
    let code = |rules| check(sent.clone(), rules).err().map(|error| error.code());
    let tight = ValidationRules {
        max_batch_bytes: sent.len(),
        timestamp_before_max_ms: 10,
        timestamp_after_max_ms: 10,
        ..RULES
    };
    assert_eq!(code(tight), None);
    assert_eq!(
        code(ValidationRules { max_batch_bytes: sent.len() - 1, ..tight }),
        Some(ErrorCode::MessageTooLarge)
    );
    assert_eq!(
        code(ValidationRules { timestamp_before_max_ms: 9, ..tight }),
        Some(ErrorCode::InvalidTimestamp)
    );
    assert_eq!(
        code(ValidationRules { timestamp_after_max_ms: 9, ..tight }),
        Some(ErrorCode::InvalidTimestamp)
    );
    assert_eq!(code(ValidationRules { require_keys: true, ..tight }), Some(ErrorCode::InvalidRecord));
    assert_eq!(
        code(ValidationRules { allow_zstd: false, ..tight }),
        Some(ErrorCode::UnsupportedCompressionType)
    );
}

#[test]
fn a_record_without_a_time_passes_any_time_limit() {
    let rules = ValidationRules { timestamp_before_max_ms: 0, ..RULES };
    let verified = check(batch(Codec::None, &[NO_TIMESTAMP], b""), rules).unwrap();
    assert_eq!(verified.header().max_timestamp, NO_TIMESTAMP);
}

#[test]
fn a_wrong_time_in_the_header_is_corrected() {
    let good = three_records();
    for (max_timestamp, attributes) in [(NO_TIMESTAMP, 0), (NOW + 99, 0), (NOW + 99, 0x08)] {
        let sent = edited(&good, |header, _| *header = BatchHeader { max_timestamp, attributes, ..*header });
        assert_eq!(check(sent, RULES).unwrap().into_bytes(), good);
    }
}

#[test]
fn log_append_time_wins_over_the_records_own() {
    let rules = ValidationRules { log_append_time: true, timestamp_before_max_ms: 0, ..RULES };
    let stored = check(batch(Codec::Lz4, &[5, 6], b"value"), rules).unwrap().into_bytes();
    assert_eq!(BatchHeader::parse(&stored).unwrap().check_crc(&stored), Ok(()));
    assert_eq!(offsets_and_times(&stored).unwrap(), [(0, NOW), (1, NOW)]);
    assert_eq!(check(stored, rules).unwrap_err(), BatchError::TimestampType);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(4000))]

    #[test]
    fn a_mutated_batch_is_refused_or_reads_back_whole(
        codec in select(&Codec::ALL[..]),
        edits in prop::collection::vec((any::<Index>(), any::<u8>()), 1..4),
    ) {
        let mut bytes = batch(codec, &[NOW, NOW + 1, NOW + 2], b"abcabcabcabc").to_vec();
        for (position, byte) in edits {
            *position.get_mut(&mut bytes) = byte;
        }
        let crc = crc32c::crc32c(&bytes[21..]);
        bytes[17..21].copy_from_slice(&crc.to_be_bytes());

        let read = offsets_and_times(&bytes);
        if let Ok(verified) = check(bytes.into(), RULES) {
            let (header, stored) = (*verified.header(), verified.into_bytes());
            prop_assert_eq!(header.check_crc(&stored), Ok(()));
            let offsets: Vec<_> = read.unwrap().into_iter().map(|(offset, _)| offset).collect();
            prop_assert_eq!(offsets, Vec::from_iter(0..header.next_offset().0));
        }
    }
}
