//! The partitions that a consumer group's leader gave to a member. Brokers pass these bytes on unread.

use std::collections::BTreeSet;

use super::PartitionName;
use crate::journal::Reader;
use crate::types::TopicName;

/// `None` if the bytes are no assignment. Every version starts with the partitions.
pub fn decode(bytes: &[u8]) -> Option<BTreeSet<PartitionName>> {
    let (mut reader, mut partitions) = (Reader::new(bytes, false), BTreeSet::new());
    if bytes.is_empty() {
        return Some(partitions);
    }
    reader.int16().ok().filter(|version| *version >= 0)?;
    for _ in 0..reader.count().ok()? {
        let topic = TopicName::new(&reader.text().ok()?).ok()?;
        for _ in 0..reader.count().ok()? {
            partitions.insert(PartitionName { topic: topic.to_string(), partition: reader.int32().ok()? });
        }
    }
    Some(partitions)
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ConsumerProtocolAssignment;
    use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
    use kafka_protocol::protocol::{Encodable, StrBytes};

    use super::*;

    fn encoded(version: i16, topic: &'static str) -> Vec<u8> {
        let topic =
            TopicPartition::default().with_topic(StrBytes::from(topic).into()).with_partitions(vec![7, 2]);
        let mut bytes = version.to_be_bytes().to_vec();
        let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]);
        assignment.encode(&mut bytes, version.min(3)).unwrap();
        bytes
    }

    #[test]
    fn old_and_future_versions_give_their_partitions() {
        for version in [0, 3, 9] {
            let partitions = decode(&encoded(version, "orders")).unwrap();
            assert_eq!(
                partitions.iter().map(ToString::to_string).collect::<Vec<_>>(),
                ["orders-2", "orders-7"]
            );
        }
        assert_eq!(decode(&[]), Some(BTreeSet::new()));
    }

    #[test]
    fn cut_bytes_false_counts_and_impossible_names_are_no_assignment() {
        let whole = encoded(0, "orders");
        let user_data_bytes = 4;
        for length in 1..whole.len() - user_data_bytes {
            assert_eq!(decode(&whole[..length]), None, "{length}");
        }
        assert_eq!(decode(&[0, 0, 0x7f, 0xff, 0xff, 0xff]), None);
        assert_eq!(decode(&encoded(0, "two\nlines")), None);
    }
}
