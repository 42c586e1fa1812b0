//! A consumer group as Kafka stores it: a record for each of its two epochs, and three for each member.

use bytes::Bytes;

use super::member::{
    AssignmentEpochs, ClassicProfile, Member, MemberProfile, MemberState, Partitions, group_by_topic_id,
};
use crate::config::Assignor;
use crate::coordinator::state_machine::{FieldReader, FieldWriter, RecordFormatError, StateRecord};
use crate::protocol::types::{PartitionKey, TopicId, TopicName};

const GROUP_EPOCH_KEY: i16 = 3;
const TOPIC_CACHE_KEY: i16 = 4;
const PROFILE_KEY: i16 = 5;
const ASSIGNMENT_EPOCH_KEY: i16 = 6;
const TARGET_KEY: i16 = 7;
const CURRENT_KEY: i16 = 8;
const PATTERN_CACHE_KEY: i16 = 16;
const VERSION: i16 = 0;
const CLASSIC_TAG: u32 = 0;
/// ringlane's own tag, far from Kafka's, on a topic of a member's current assignment.
const ASSIGNMENT_EPOCHS_TAG: u32 = 1000;

/// What a record of a group is about. The texts are member ids.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConsumerRecordKey {
    Current(String),
    Target(String),
    AssignmentEpoch,
    Profile(String),
    /// Kafka caches a pattern's topics and the topics' sizes. ringlane only deletes those records.
    PatternCache(String),
    TopicCache,
    GroupEpoch,
}

impl ConsumerRecordKey {
    /// Returns the group's id too. `None` for a key of another kind.
    pub fn read(kind: i16, key: &mut FieldReader<'_>) -> Result<Option<(String, Self)>, RecordFormatError> {
        let (group, this) = match kind {
            GROUP_EPOCH_KEY => (key.text()?, Self::GroupEpoch),
            TOPIC_CACHE_KEY => (key.text()?, Self::TopicCache),
            PROFILE_KEY => (key.text()?, Self::Profile(key.text()?)),
            ASSIGNMENT_EPOCH_KEY => (key.text()?, Self::AssignmentEpoch),
            TARGET_KEY => (key.text()?, Self::Target(key.text()?)),
            CURRENT_KEY => (key.text()?, Self::Current(key.text()?)),
            PATTERN_CACHE_KEY => (key.text()?, Self::PatternCache(key.text()?)),
            _ => return Ok(None),
        };
        Ok(Some((group, this)))
    }

    pub(super) fn tombstone(&self, group: &str) -> StateRecord {
        let (kind, second) = match self {
            Self::GroupEpoch => (GROUP_EPOCH_KEY, None),
            Self::TopicCache => (TOPIC_CACHE_KEY, None),
            Self::Profile(id) => (PROFILE_KEY, Some(id)),
            Self::AssignmentEpoch => (ASSIGNMENT_EPOCH_KEY, None),
            Self::Target(id) => (TARGET_KEY, Some(id)),
            Self::Current(id) => (CURRENT_KEY, Some(id)),
            Self::PatternCache(pattern) => (PATTERN_CACHE_KEY, Some(pattern)),
        };
        let key =
            second.into_iter().fold(FieldWriter::versioned(kind).text(group), |key, text| key.text(text));
        StateRecord { key: key.finish(), value: None, topic_id: None }
    }

    fn record(&self, group: &str, fields: impl FnOnce(FieldWriter) -> FieldWriter) -> StateRecord {
        let value = fields(FieldWriter::versioned(VERSION).flexible());
        StateRecord { value: Some(value.finish()), ..self.tombstone(group) }
    }
}

pub(super) fn group_epoch(group: &str, epoch: i32) -> StateRecord {
    ConsumerRecordKey::GroupEpoch.record(group, |out| out.int32(epoch).tags(None))
}

pub(super) fn assignment_epoch(group: &str, epoch: i32) -> StateRecord {
    ConsumerRecordKey::AssignmentEpoch.record(group, |out| out.int32(epoch).tags(None))
}

pub(super) fn profile(group: &str, id: &str, profile: &MemberProfile) -> StateRecord {
    let protocol =
        |out: FieldWriter, (name, metadata): &(String, Bytes)| out.text(name).bytes(metadata).tags(None);
    // Without the tag, Kafka would take it for a classic member.
    let classic = FieldWriter::default().flexible().int8(profile.classic.is_some().into());
    let classic = profile.classic.iter().fold(classic, |out, it| {
        out.int32(it.session_timeout_ms).array(it.protocols.iter(), protocol).tags(None)
    });
    ConsumerRecordKey::Profile(id.to_owned()).record(group, |out| {
        out.nullable_text(profile.instance_id.as_deref())
            .nullable_text(profile.rack_id.as_deref())
            .text(&profile.client_id)
            .text(&profile.client_host)
            .array(profile.topics.iter(), |out, topic| out.text(topic))
            .text(profile.pattern.as_deref().unwrap_or_default())
            .int32(profile.rebalance_timeout_ms)
            .nullable_text(profile.assignor.map(Assignor::name))
            .tags(Some((CLASSIC_TAG, classic)))
    })
}

pub(super) fn target(group: &str, id: &str, target: &Partitions) -> StateRecord {
    let topic = |out: FieldWriter, (topic, indexes): (TopicId, Vec<i32>)| {
        out.uuid(topic.0).array(indexes.into_iter(), FieldWriter::int32).tags(None)
    };
    ConsumerRecordKey::Target(id.to_owned())
        .record(group, |out| out.array(group_by_topic_id(target).into_iter(), topic).tags(None))
}

pub(super) fn current(group: &str, id: &str, member: &Member) -> StateRecord {
    let with_epochs = |out: FieldWriter, partitions: &AssignmentEpochs| {
        let mut epochs = partitions.values().copied();
        out.array(group_by_topic_id(partitions.keys()).into_iter(), |out, (topic, indexes)| {
            let own = FieldWriter::default()
                .flexible()
                .array(epochs.by_ref().take(indexes.len()), FieldWriter::int32);
            out.uuid(topic.0)
                .array(indexes.into_iter(), FieldWriter::int32)
                .tags(Some((ASSIGNMENT_EPOCHS_TAG, own)))
        })
    };
    ConsumerRecordKey::Current(id.to_owned()).record(group, |out| {
        let out = out.int32(member.epoch).int32(member.previous_epoch).int8(member.state as i8);
        [&member.assigned, &member.revoking].into_iter().fold(out, with_epochs).tags(None)
    })
}

pub(super) fn whole_member(group: &str, id: &str, member: &Member) -> [StateRecord; 3] {
    [profile(group, id, &member.profile), target(group, id, &member.target), current(group, id, member)]
}

pub(super) fn member_tombstones(group: &str, id: &str) -> [StateRecord; 3] {
    use ConsumerRecordKey::{Current, Profile, Target};
    [Current, Target, Profile].map(|key| key(id.to_owned()).tombstone(group))
}

/// A record's value, as far as ringlane uses it.
pub(super) enum ConsumerRecordValue {
    Epoch(i32),
    Profile(Box<MemberProfile>),
    Target(Partitions),
    /// A member that has nothing but its current assignment.
    Current(Box<Member>),
    Cache,
}

impl ConsumerRecordValue {
    pub fn read(key: &ConsumerRecordKey, value: &[u8]) -> Result<Self, RecordFormatError> {
        let (_, mut value) = FieldReader::versioned(value, VERSION)?;
        Ok(match key {
            ConsumerRecordKey::GroupEpoch | ConsumerRecordKey::AssignmentEpoch => Self::Epoch(value.int32()?),
            ConsumerRecordKey::Profile(_) => Self::Profile(Box::new(read_profile(&mut value)?)),
            ConsumerRecordKey::Target(_) => {
                Self::Target(read_partitions(&mut value, 0)?.into_keys().collect())
            }
            ConsumerRecordKey::Current(_) => Self::Current(Box::new(read_current(&mut value)?)),
            ConsumerRecordKey::PatternCache(_) | ConsumerRecordKey::TopicCache => Self::Cache,
        })
    }
}

fn read_profile(value: &mut FieldReader<'_>) -> Result<MemberProfile, RecordFormatError> {
    let mut profile = MemberProfile {
        instance_id: value.nullable_text()?,
        rack_id: value.nullable_text()?,
        client_id: value.text()?,
        client_host: value.text()?,
        topics: value.array(FieldReader::text)?.iter().filter_map(|name| TopicName::new(name).ok()).collect(),
        pattern: value.nullable_text()?.filter(|pattern| !pattern.is_empty()),
        rebalance_timeout_ms: value.int32()?,
        assignor: value.nullable_text()?.as_deref().and_then(Assignor::named),
        classic: None,
    };
    if let Some(mut classic) = value.tag(CLASSIC_TAG)?
        && classic.int8()? > 0
    {
        let protocol = |it: &mut FieldReader<'_>| {
            let protocol = (it.text()?, Bytes::copy_from_slice(it.bytes()?));
            it.skip_tags().map(|()| protocol)
        };
        profile.classic = Some(ClassicProfile {
            session_timeout_ms: classic.int32()?,
            protocols: classic.array(protocol)?,
        });
    }
    Ok(profile)
}

fn read_current(value: &mut FieldReader<'_>) -> Result<Member, RecordFormatError> {
    let (epoch, previous_epoch) = (value.int32()?, value.int32()?);
    let state = match value.int8()? {
        0 => MemberState::Stable,
        1 => MemberState::Revoking,
        // Any other state also has the member reconciled at its next heartbeat.
        _ => MemberState::AwaitingRelease,
    };
    let (assigned, revoking) = (read_partitions(value, epoch)?, read_partitions(value, epoch)?);
    Ok(Member { epoch, previous_epoch, state, assigned, revoking, ..Member::default() })
}

/// Kafka stores no epoch for a partition, which then counts as given in `default_epoch`.
fn read_partitions(
    value: &mut FieldReader<'_>,
    default_epoch: i32,
) -> Result<AssignmentEpochs, RecordFormatError> {
    let mut partitions = AssignmentEpochs::new();
    for _ in 0..value.count()? {
        let (topic, indexes) = (TopicId(value.uuid()?), value.array(FieldReader::int32)?);
        let epochs =
            value.tag(ASSIGNMENT_EPOCHS_TAG)?.map(|mut tag| tag.array(FieldReader::int32)).transpose()?;
        let epochs = epochs.into_iter().flatten().chain(std::iter::repeat(default_epoch));
        partitions.extend(indexes.into_iter().map(|index| PartitionKey { topic, index }).zip(epochs));
    }
    Ok(partitions)
}
