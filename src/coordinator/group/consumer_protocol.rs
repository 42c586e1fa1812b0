//! Kafka's consumer protocol: the subscriptions and assignments that consumers exchange through their group,
//! and the range assignor.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::coordinator::state_machine::{FieldReader, FieldWriter};
use crate::protocol::types::{TopicName, TopicPartition, group_by_topic};

pub const CONSUMER: &str = "consumer";
pub const RANGE: &str = "range";
const NO_USER_DATA: i32 = -1;
const OWNED_SINCE: i16 = 1;
const RACK_SINCE: i16 = 3;

pub fn encode_subscription(topics: &BTreeSet<TopicName>) -> Bytes {
    FieldWriter::versioned(0)
        .array(topics.iter(), |out, topic| out.text(topic))
        .int32(NO_USER_DATA)
        .finish()
        .into()
}

/// Returns `None` if the bytes are not a subscription. Every version starts with the topics.
pub fn decode_subscription(bytes: &[u8]) -> Option<BTreeSet<TopicName>> {
    read_topics(&mut FieldReader::new(bytes, false)).map(|(_, topics)| topics)
}

/// Returns the version too.
fn read_topics(reader: &mut FieldReader<'_>) -> Option<(i16, BTreeSet<TopicName>)> {
    let (version, names) = (reader.int16().ok()?, reader.array(FieldReader::text).ok()?);
    Some((version, names.iter().filter_map(|name| TopicName::new(name).ok()).collect()))
}

#[derive(Default)]
pub struct Subscription {
    pub topics: BTreeSet<TopicName>,
    /// What a cooperative member reads on through the rebalance.
    pub owned: BTreeSet<TopicPartition>,
    pub rack: Option<String>,
}

impl Subscription {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = FieldReader::new(bytes, false);
        let (version, topics) = read_topics(&mut reader)?;
        let mut subscription = Self { topics, ..Self::default() };
        if version >= OWNED_SINCE {
            let _user_data = reader.bytes().ok()?;
            subscription.owned = read_partitions(&mut reader)?;
        }
        if version >= RACK_SINCE {
            let _generation = reader.int32().ok()?;
            subscription.rack = reader.nullable_text().ok()?.filter(|rack| !rack.is_empty());
        }
        Some(subscription)
    }
}

pub fn encode_assignment(partitions: &BTreeSet<TopicPartition>) -> Bytes {
    let topic = |out: FieldWriter, (name, indexes): (&TopicName, Vec<i32>)| {
        out.text(name).array(indexes.into_iter(), FieldWriter::int32)
    };
    FieldWriter::versioned(0)
        .array(group_by_topic(partitions).into_iter(), topic)
        .int32(NO_USER_DATA)
        .finish()
        .into()
}

/// Returns `None` if the bytes are not an assignment. Every version starts with the partitions.
pub fn decode_assignment(bytes: &[u8]) -> Option<BTreeSet<TopicPartition>> {
    read_assignment(bytes).map(|(partitions, _)| partitions)
}

/// Like [`decode_assignment`], but also `None` if the assignor has added data of its own.
pub fn decode_plain_assignment(bytes: &[u8]) -> Option<BTreeSet<TopicPartition>> {
    let (partitions, mut rest) = read_assignment(bytes)?;
    rest.bytes().unwrap_or_default().is_empty().then_some(partitions)
}

fn read_assignment(bytes: &[u8]) -> Option<(BTreeSet<TopicPartition>, FieldReader<'_>)> {
    let mut reader = FieldReader::new(bytes, false);
    if bytes.is_empty() {
        return Some((BTreeSet::new(), reader));
    }
    reader.int16().ok().filter(|version| *version >= 0)?;
    Some((read_partitions(&mut reader)?, reader))
}

fn read_partitions(reader: &mut FieldReader<'_>) -> Option<BTreeSet<TopicPartition>> {
    let mut partitions = BTreeSet::new();
    for _ in 0..reader.count().ok()? {
        let topic = TopicName::new(&reader.text().ok()?).ok()?;
        for _ in 0..reader.count().ok()? {
            partitions.insert((topic.clone(), reader.int32().ok()?));
        }
    }
    Some(partitions)
}

/// The range assignor: divides each topic's partitions evenly among its subscribers, the longer ranges first.
pub fn assign_ranges<K: Ord + Clone>(
    subscriptions: &BTreeMap<K, BTreeSet<TopicName>>,
    partition_count: impl Fn(&TopicName) -> usize,
) -> BTreeMap<K, BTreeSet<TopicPartition>> {
    let mut subscribers = BTreeMap::<_, Vec<_>>::new();
    for (member, topics) in subscriptions {
        topics.iter().for_each(|topic| subscribers.entry(topic).or_default().push(member));
    }
    let mut assignments: BTreeMap<_, _> =
        subscriptions.keys().map(|member| (member.clone(), BTreeSet::new())).collect();
    for (topic, members) in subscribers {
        let mut unassigned = 0..partition_count(topic) as i32;
        for (position, member) in members.iter().enumerate() {
            let count = unassigned.len().div_ceil(members.len() - position);
            assignments
                .get_mut(*member)
                .expect("every member has an entry")
                .extend(unassigned.by_ref().take(count).map(|index| (topic.clone(), index)));
        }
    }
    assignments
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
            let partitions = decode_assignment(&encoded(version, "orders")).unwrap();
            assert_eq!(
                partitions.iter().map(|(topic, index)| format!("{topic}-{index}")).collect::<Vec<_>>(),
                ["orders-2", "orders-7"]
            );
        }
        assert_eq!(decode_assignment(&[]), Some(BTreeSet::new()));
    }

    #[test]
    fn truncated_bytes_false_counts_and_invalid_names_are_not_an_assignment() {
        let whole = encoded(0, "orders");
        let user_data_bytes = 4;
        for length in 1..whole.len() - user_data_bytes {
            assert_eq!(decode_assignment(&whole[..length]), None, "{length}");
        }
        assert_eq!(decode_assignment(&[0, 0, 0x7f, 0xff, 0xff, 0xff]), None);
        assert_eq!(decode_assignment(&encoded(0, "two\nlines")), None);
    }

    #[test]
    fn ranges_give_each_partition_to_one_of_its_subscribers() {
        let topics =
            |names: &[&str]| names.iter().map(|name| TopicName::new(name).unwrap()).collect::<BTreeSet<_>>();
        let subscription = decode_subscription(&encode_subscription(&topics(&["a", "b"]))).unwrap();
        let members = BTreeMap::from([(1, subscription), (2, topics(&["a", "gone"])), (3, topics(&[]))]);
        let assignments = assign_ranges(&members, |topic| if &**topic == "gone" { 0 } else { 3 });
        let printed = assignments.values().map(|assignment| {
            let assignment = decode_assignment(&encode_assignment(assignment)).unwrap();
            assignment.iter().map(|(topic, index)| format!("{topic}{index}")).collect::<String>()
        });
        assert_eq!(printed.collect::<Vec<_>>(), ["a0a1b0b1b2", "a2", ""]);
    }
}
