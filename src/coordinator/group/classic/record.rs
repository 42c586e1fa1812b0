//! A group's membership as Kafka stores it. Only an empty, a stable or a newly converted group is stored.

use bytes::Bytes;

use super::{ClassicGroup, GroupState, Member};
use crate::coordinator::state_machine::{FieldReader, FieldWriter, MAX_WRITE_BYTES, RecordFormatError};

const WITH_REBALANCE_TIMEOUT: i16 = 1;
const WITH_TIME: i16 = 2;
const WITH_INSTANCE: i16 = 3;
const NEWEST: i16 = 4;

impl ClassicGroup {
    pub(super) fn fits_record(&self) -> bool {
        self.members_bytes() <= MAX_WRITE_BYTES
    }

    /// Returns the record's value if the last change must be stored.
    pub fn take_record(&mut self) -> Option<Vec<u8>> {
        if !std::mem::take(&mut self.needs_storing) {
            return None;
        }
        self.is_stored = true;
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(_, member)| member.join_order);
        let record = FieldWriter::versioned(WITH_INSTANCE)
            .text(&self.protocol_type)
            .int32(self.generation)
            .nullable_text(self.protocol.as_deref())
            .nullable_text(self.leader.as_deref())
            .int64(self.changed_ms.unwrap_or(-1))
            .array(members.into_iter(), |record, (id, member)| {
                let metadata = self.protocol.as_ref().and_then(|protocol| member.metadata(protocol));
                record
                    .text(id)
                    .nullable_text(member.instance_id.as_deref())
                    .text(&member.client_id)
                    .text(&member.client_host)
                    .int32(member.rebalance_timeout_ms)
                    .int32(member.session_timeout_ms)
                    .bytes(metadata.map_or(&[], |metadata| metadata))
                    .bytes(&member.assignment)
            });
        Some(record.finish())
    }

    pub fn from_record(value: &[u8]) -> Result<Self, RecordFormatError> {
        let (version, mut value) = FieldReader::versioned(value, NEWEST)?;
        let mut group = Self {
            protocol_type: value.text()?,
            generation: value.int32()?,
            protocol: value.nullable_text()?,
            leader: value.nullable_text()?,
            changed_ms: if version >= WITH_TIME { Some(value.int64()?).filter(|&ms| ms != -1) } else { None },
            is_stored: true,
            ..Self::default()
        };
        for join_order in 0..value.count()? as u64 {
            let id = value.text()?;
            let instance_id = if version >= WITH_INSTANCE { value.nullable_text()? } else { None };
            let (client_id, client_host) = (value.text()?, value.text()?);
            let rebalance_timeout_ms = value.int32()?;
            let member = Member {
                instance_id,
                client_id,
                client_host,
                rebalance_timeout_ms,
                session_timeout_ms: if version >= WITH_REBALANCE_TIMEOUT {
                    value.int32()?
                } else {
                    rebalance_timeout_ms
                },
                protocols: vec![(
                    group.protocol.clone().unwrap_or_default(),
                    Bytes::copy_from_slice(value.bytes()?),
                )],
                assignment: Bytes::copy_from_slice(value.bytes()?),
                join_order,
                ..Member::default()
            };
            value.skip_tags()?;
            group
                .static_members
                .extend(member.instance_id.clone().map(|instance_id| (instance_id, id.clone())));
            group.members.insert(id, member);
            group.state = GroupState::Stable;
        }
        Ok(group)
    }
}
