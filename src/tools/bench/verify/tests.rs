//! The verifier must catch every way in which a broker could lose, repeat, reorder or change records.

use std::sync::LazyLock;

use proptest::prelude::*;

use super::*;
use crate::protocol::record::{BatchBuilder, Codec};

static POOL: LazyLock<ValuePool> = LazyLock::new(ValuePool::new);
const WRITER: WriterId = WriterId { run: 7, connection: 0 };
const PARTITION: i32 = 3;

type Pair = (Vec<u8>, Vec<u8>);

fn pair(writer: WriterId, sequence: u64) -> Pair {
    let stamp = RecordStamp { writer, sequence, due_ns: 5 };
    (stamp.to_key().to_vec(), POOL.value(stamp, PARTITION, 40).unwrap().to_vec())
}

/// A batch with a valid checksum, whatever its records are.
fn batch_of(base_offset: i64, codec: Codec, pairs: &[Pair]) -> Vec<u8> {
    let mut builder = BatchBuilder::new(codec);
    pairs.iter().for_each(|(key, value)| builder.push(0, Some(key), Some(value), &[]));
    let mut bytes = builder.finish().unwrap().into_bytes().to_vec();
    bytes[..8].copy_from_slice(&base_offset.to_be_bytes());
    bytes
}

fn batch(base_offset: i64, sequences: &[u64]) -> Vec<u8> {
    let pairs: Vec<_> = sequences.iter().map(|&sequence| pair(WRITER, sequence)).collect();
    batch_of(base_offset, Codec::None, &pairs)
}

fn read(start: i64, batches: &[Vec<u8>]) -> Result<PartitionVerifier<'static>, Violation> {
    let mut verifier = PartitionVerifier::new(PARTITION, Offset(start), Some(&POOL));
    verifier.check(&batches.concat(), &mut Inflater::default(), |_| ())?;
    Ok(verifier)
}

fn violation(batches: &[Vec<u8>]) -> Violation {
    read(0, batches).err().expect("the verifier let it pass")
}

#[test]
fn interleaved_writers_pass_in_every_codec_and_a_cut_last_batch_is_left() {
    let other = WriterId { connection: 1, ..WRITER };
    for codec in Codec::ALL {
        let second = batch_of(2, codec, &[pair(other, 0), pair(other, 1)]);
        let cut = batch(5, &[3])[..70].to_vec();
        let verifier = read(0, &[batch(0, &[0, 1]), second, batch(4, &[2]), cut]).unwrap();
        assert_eq!(verifier.position(), Offset(5));
        assert_eq!(
            verifier.confirm(WRITER, WrittenRecords { records: 3, last_offset: Some(Offset(4)) }),
            Ok(())
        );
    }
}

#[test]
fn a_log_may_start_in_the_middle_of_a_batch_and_of_a_sequence() {
    assert_eq!(read(11, &[batch(10, &[50, 51, 52])]).unwrap().position(), Offset(13));
}

#[test]
fn loss_is_caught_with_or_without_a_gap_in_the_offsets() {
    assert!(matches!(violation(&[batch(0, &[0]), batch(2, &[2])]), Violation::Offset { .. }));
    assert!(matches!(violation(&[batch(0, &[0]), batch(1, &[2])]), Violation::Skipped { .. }));
    assert!(matches!(violation(&[batch(0, &[1])]), Violation::Skipped { .. }));
}

#[test]
fn loss_at_either_end_is_caught_against_the_acknowledgements() {
    let written = WrittenRecords { records: 3, last_offset: None };
    let short = Err(Violation::Count { written: 3, read: 2 });
    assert_eq!(read(0, &[batch(0, &[0, 1])]).unwrap().confirm(WRITER, written), short);
    assert_eq!(read(9, &[batch(9, &[1, 2])]).unwrap().confirm(WRITER, written), short);
    assert_eq!(read(0, &[]).unwrap().confirm(WRITER, written), Err(Violation::Count { written: 3, read: 0 }));
}

#[test]
fn a_repeat_is_caught_at_the_same_offsets_or_at_new_ones() {
    assert!(matches!(violation(&[batch(0, &[0, 1]), batch(0, &[0, 1])]), Violation::Offset { .. }));
    assert!(matches!(violation(&[batch(0, &[0, 1]), batch(2, &[0, 1])]), Violation::Repeated { .. }));
}

#[test]
fn reordering_is_caught_between_batches_and_within_one() {
    assert!(matches!(
        violation(&[batch(0, &[0]), batch(1, &[2]), batch(2, &[1])]),
        Violation::Skipped { .. }
    ));
    assert!(matches!(violation(&[batch(0, &[0, 2, 1])]), Violation::Skipped { .. }));
}

#[test]
fn a_wrong_offset_in_an_acknowledgement_is_caught() {
    let written = WrittenRecords { records: 1, last_offset: Some(Offset(4)) };
    assert!(matches!(
        read(0, &[batch(0, &[0])]).unwrap().confirm(WRITER, written),
        Err(Violation::Moved { .. })
    ));
}

#[test]
fn a_shortened_value_and_a_record_in_the_wrong_partition_are_caught() {
    let (key, value) = pair(WRITER, 0);
    for length in [0, 39] {
        let shortened = batch_of(0, Codec::None, &[(key.clone(), value[..length].to_vec())]);
        assert_eq!(violation(&[shortened]), Violation::Changed(Offset(0)));
    }
    let mut elsewhere = PartitionVerifier::new(PARTITION + 1, Offset(0), Some(&POOL));
    assert_eq!(
        elsewhere.check(&batch(0, &[0]), &mut Inflater::default(), |_| ()),
        Err(Violation::Changed(Offset(0)))
    );
}

#[test]
fn other_data_passes_only_without_a_pool() {
    let foreign = batch_of(0, Codec::None, &[(b"key".to_vec(), b"value".to_vec())]);
    let mut payload_bytes = 0;
    PartitionVerifier::new(PARTITION, Offset(0), None)
        .check(&foreign, &mut Inflater::default(), |checked| payload_bytes += checked.payload_bytes)
        .unwrap();
    assert_eq!(payload_bytes, 8);
    assert_eq!(violation(&[foreign]), Violation::Foreign(Offset(0)));
}

proptest! {
    #[test]
    fn a_flipped_bit_fails_the_checksum(at in 21..190_usize, bit in 0..8_u8) {
        let mut bytes = batch(0, &[0, 1]);
        bytes[at] ^= 1_u8 << bit;
        let damaged = matches!(violation(&[bytes]), Violation::Damaged { .. });
        prop_assert!(damaged);
    }

    #[test]
    fn a_flipped_bit_is_caught_even_under_a_right_checksum(at in 0..64_usize, bit in 0..8_u8) {
        let (mut key, mut value) = pair(WRITER, 0);
        *key.iter_mut().chain(&mut value).nth(at).unwrap() ^= 1_u8 << bit;
        prop_assert!(read(0, &[batch_of(0, Codec::None, &[(key, value)])]).is_err());
    }
}
