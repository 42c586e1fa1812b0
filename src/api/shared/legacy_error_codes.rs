//! Replaces error codes that an older version of a request does not define with codes that it does.

use kafka_protocol::messages::ApiKey;

use crate::protocol::types::ErrorCode;

pub fn code_for_version(api: ApiKey, version: i16, code: ErrorCode) -> ErrorCode {
    use ErrorCode::*;
    match (api, version, code) {
        (ApiKey::Produce, ..4, KafkaStorageError) | (ApiKey::Fetch, ..6, KafkaStorageError) => {
            NotLeaderOrFollower
        }
        (ApiKey::ListOffsets, ..5, OffsetNotAvailable)
        | (ApiKey::DeleteRecords, _, OffsetNotAvailable)
        | (ApiKey::Metadata, ..6, ListenerNotFound) => LeaderNotAvailable,
        (ApiKey::InitProducerId, ..4, ProducerFenced)
        | (ApiKey::AddPartitionsToTxn | ApiKey::AddOffsetsToTxn | ApiKey::EndTxn, ..2, ProducerFenced)
        | (ApiKey::TxnOffsetCommit, _, ProducerFenced) => InvalidProducerEpoch,
        (ApiKey::TxnOffsetCommit, ..2, CoordinatorLoadInProgress) => CoordinatorNotAvailable,
        (ApiKey::DeleteTopics, ..3, TopicDeletionDisabled) => InvalidRequest,
        _ => code,
    }
}

/// The `error_code` of a response.
pub fn wire_code_for_version<T>(api: ApiKey, version: i16, outcome: &Result<T, ErrorCode>) -> i16 {
    outcome.as_ref().err().map_or(0, |&code| code_for_version(api, version, code).code())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_code_is_sent_from_the_version_that_brought_it() {
        for (api, since, newer, older) in [
            (ApiKey::Produce, 4, 56, 6),
            (ApiKey::Fetch, 6, 56, 6),
            (ApiKey::ListOffsets, 5, 78, 5),
            (ApiKey::Metadata, 6, 72, 5),
            (ApiKey::InitProducerId, 4, 90, 47),
            (ApiKey::AddPartitionsToTxn, 2, 90, 47),
            (ApiKey::AddOffsetsToTxn, 2, 90, 47),
            (ApiKey::EndTxn, 2, 90, 47),
            (ApiKey::TxnOffsetCommit, 2, 14, 15),
            (ApiKey::DeleteTopics, 3, 73, 42),
        ] {
            let outcome = Err::<(), _>(ErrorCode::try_from_code(newer).unwrap());
            assert_eq!(
                [since - 1, since].map(|version| wire_code_for_version(api, version, &outcome)),
                [older, newer],
                "{api:?}"
            );
        }
    }
}
