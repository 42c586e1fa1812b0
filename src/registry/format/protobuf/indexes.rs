//! The message indexes that start a payload: a count, then a position at each level, as zigzag varints.

use prost_reflect::prost::encoding::{decode_varint, encode_varint};
use prost_reflect::{FileDescriptor, MessageDescriptor};

use super::super::interface::MAX_NESTING;
use super::limits::{Result, error};
use super::types::Types;

pub fn read(payload: &mut &[u8], file: &FileDescriptor, types: &Types) -> Result<MessageDescriptor> {
    let mut next = || match decode_varint(payload) {
        Ok(zigzag) if zigzag % 2 == 0 => Ok(usize::try_from(zigzag / 2).unwrap_or(usize::MAX)),
        _ => Err(error("the record does not start with message indexes")),
    };
    let indexes = match next()? {
        0 => vec![0],
        count @ ..=MAX_NESTING => (0..count).map(|_| next()).collect::<Result<_>>()?,
        _ => return Err(error(format!("the record has more than {MAX_NESTING} message indexes"))),
    };
    let is_record = |message: &MessageDescriptor| !types.is_map_entry(message.full_name());
    let child = |parent: MessageDescriptor, &index: &usize| {
        // Some serializers do not count map entries, which shows when the index points at one.
        let counted = parent.child_messages().nth(index).filter(is_record);
        counted.or_else(|| parent.child_messages().filter(is_record).nth(index))
    };
    let top = file.messages().nth(indexes[0]);
    top.and_then(|top| indexes[1..].iter().try_fold(top, child))
        .ok_or_else(|| error(format!("the schema has no message at the indexes {indexes:?}")))
}

pub fn write(message: &MessageDescriptor) -> Vec<u8> {
    // A path alternates between a descriptor's field number and a position in that field.
    let indexes: Vec<u64> = message.path().iter().skip(1).step_by(2).map(|&index| index as u64).collect();
    if indexes == [0] {
        return vec![0];
    }
    let mut out = Vec::new();
    for number in [indexes.len() as u64].iter().chain(&indexes) {
        encode_varint(number * 2, &mut out);
    }
    out
}
