//! The batches that a dead-letter topic gets.

use super::*;
use crate::protocol::record::{BatchError, Inflater, records};
use crate::protocol::types::TopicName;

const MAX_BYTES: usize = 5000;

/// Rejects every record, and returns each dead-letter batch's end and number of records.
fn batches_for(codec: Codec, values: &[Vec<u8>]) -> Vec<(i64, Result<i32, BatchError>)> {
    let (mut rig, mut batch) =
        (Rig::new(&[("errors.deadletterqueue.topic.name", "d")]), BatchBuilder::new(codec));
    values.iter().for_each(|value| batch.push(START_MS, Some(b"key"), Some(value), &[(b"own", None)]));
    rig.append_batch(batch.finish().unwrap());
    rig.fetch(1, 99);
    rig.acknowledge(1, &[(0..rig.log_end, Reject)]).unwrap();
    let format = DeadLetterFormat {
        group: "g".into(),
        source: (TopicName::new("t").unwrap(), 3),
        copies_records: true,
        now_ms: START_MS,
        max_batch_bytes: MAX_BYTES,
        max_inflated_bytes: 1 << 20,
    };
    let (mut from, mut all) = (0, Vec::new());
    while from < rig.log_end {
        let DeadLetterBatch { end, batch } =
            format.build(&rig.log, &rig.share.dead_letters(from), from..rig.log_end);
        let count = batch.map(|batch| {
            let (bytes, mut inflater) = (batch.unwrap().into_bytes(), Inflater::default());
            let copies = Vec::from_iter(records(&bytes, &mut inflater, 1 << 20).unwrap().map(Result::unwrap));
            assert!(copies.iter().map(|it| it.value.unwrap()).eq(&values[from as usize..end as usize]));
            assert!(copies.iter().all(|it| it.key == Some(b"key") && it.headers.clone().count() == 7));
            copies.len() as i32
        });
        all.push((end, count));
        from = end;
    }
    all
}

#[test]
fn whatever_fitted_its_own_topic_fits_a_dead_letter_topic_with_the_same_limit() {
    assert_eq!(
        batches_for(Codec::None, &[vec![1; 10], vec![2; 10], vec![3; MAX_BYTES - 90]]),
        [(2, Ok(2)), (3, Ok(1))]
    );
    assert_eq!(batches_for(Codec::Gzip, &[vec![1; 100 * MAX_BYTES], vec![2; 10]]), [(1, Ok(1)), (2, Ok(1))]);
}

#[test]
fn a_record_that_is_too_large_fails_alone() {
    let all = batches_for(Codec::None, &[vec![1; 10], vec![2; 2 * MAX_BYTES], vec![3; 10]]);
    assert!(matches!(all[..], [(1, Ok(1)), (2, Err(BatchError::TooLarge { .. })), (3, Ok(1))]), "{all:?}");
}
