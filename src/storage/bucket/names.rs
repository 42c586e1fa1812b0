//! The names of objects.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::protocol::types::{Offset, PartitionKey, TopicId};

pub const MANIFESTS: &str = "manifests";
pub const TOPICS: &str = "topics";
/// Holds the objects in which small tails of many partitions lie together.
pub const SHARED: &str = "shared";
/// Written twice, to see that the store refuses the second time.
pub const CHECK_OBJECT: &str = "ringlane";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId {
    /// The newest manifest that the uploader knew. See [`super::Manifest::floor`].
    pub born: u64,
    pub random: u64,
}

#[derive(Clone, Copy)]
pub enum ObjectKind {
    Log,
    TxnIndex,
    Page,
}

const EXTENSIONS: [&str; 3] = ["log", "txnindex", "page"];

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:016x}", self.born, self.random)
    }
}

impl ObjectKind {
    pub fn name(self, PartitionKey { topic, index }: PartitionKey, start: Offset, id: ObjectId) -> String {
        format!("{TOPICS}/{topic}/{index}/{:020}-{id}.{}", start.0, EXTENSIONS[self as usize])
    }
}

pub fn shared_name(id: ObjectId) -> String {
    format!("{SHARED}/{id}.log")
}

pub fn manifest_name(sequence: u64) -> String {
    format!("{MANIFESTS}/{sequence:020}")
}

pub fn parse_manifest_name(name: &str) -> Option<u64> {
    name.rsplit('/').next()?.parse().ok().filter(|&sequence| manifest_name(sequence) == name)
}

/// An object's partition, unless it is shared, and its id. `None` for a name that ringlane does not give.
pub fn parse_name(name: &str) -> Option<(Option<PartitionKey>, ObjectId)> {
    let (stem, _) = name.rsplit_once('.').filter(|(_, extension)| EXTENSIONS.contains(extension))?;
    let (key, id) = match Vec::from_iter(stem.split('/'))[..] {
        [SHARED, id] => (None, id),
        [TOPICS, topic, index, file] => (
            Some(PartitionKey { topic: TopicId::parse(topic)?, index: index.parse().ok()? }),
            file.split_once('-')?.1,
        ),
        _ => return None,
    };
    let (born, random) = id.split_once('-').filter(|(_, random)| random.len() == 16)?;
    Some((key, ObjectId { born: born.parse().ok()?, random: u64::from_str_radix(random, 16).ok()? }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_names_are_read() {
        let (key, id) =
            (PartitionKey { topic: TopicId::from_random(7), index: 3 }, ObjectId { born: 5, random: 9 });
        assert_eq!(parse_name(&ObjectKind::Page.name(key, Offset(1), id)), Some((Some(key), id)));
        assert_eq!(parse_name(&shared_name(id)), Some((None, id)));
        assert_eq!(parse_manifest_name(&manifest_name(12)), Some(12));
        for foreign in
            ["shared/2026-01.log", "topics/notes.log", "manifests/12", "manifests/a/00000000000000000012"]
        {
            assert_eq!((parse_name(foreign), parse_manifest_name(foreign)), (None, None));
        }
    }
}
