//! Byte-rate quotas: whose rate holds for a client, and how long one that went over it has to pause.

mod buckets;
#[cfg(test)]
mod tests;

use std::hash::{Hash, Hasher};

pub use buckets::Buckets;
use rpds::RedBlackTreeMapSync;
use serde::{Deserialize, Serialize};

/// Longer client ids have only the default's quota.
pub const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Produce,
    Fetch,
}

impl Direction {
    pub const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

/// What a quota says of the user, or of the client id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// All of them share the quota.
    Unsaid,
    /// Each that has none of its own gets one like this.
    Default,
    Named(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entity {
    pub user: Part,
    pub client_id: Part,
}

/// In bytes a second.
pub type Quotas = RedBlackTreeMapSync<(Entity, Direction), u64>;

/// A rate, and who shares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub bytes_per_second: u64,
    /// Changes with the rate, so that a new quota starts without debts.
    pub bucket: u64,
}

/// Whether some quota is for this very user.
pub fn names(quotas: &Quotas, user: &str) -> bool {
    let first = (Entity { user: Part::Named(user.to_owned()), client_id: Part::Unsaid }, Direction::Produce);
    let user = first.0.user.clone();
    quotas.range(first..).next().is_some_and(|((entity, _), _)| entity.user == user)
}

/// By Kafka's order: the user counts before the client id, and a name before the default.
pub fn share_of(quotas: &Quotas, user: &str, client_id: &str, direction: Direction) -> Option<Share> {
    let parts = |name: &str| [Part::Named(name.to_owned()), Part::Default, Part::Unsaid];
    let mut entities = parts(user)
        .into_iter()
        .flat_map(|user| parts(client_id).map(|client_id| Entity { user: user.clone(), client_id }));
    entities.find_map(|entity| {
        let sharers = [(&entity.user, user), (&entity.client_id, client_id)]
            .map(|(part, name)| (*part != Part::Unsaid).then_some(name));
        let bytes_per_second = *quotas.get(&(entity, direction))?;
        let mut hasher = siphasher::sip::SipHasher13::new();
        (sharers, direction, bytes_per_second).hash(&mut hasher);
        Some(Share { bytes_per_second, bucket: hasher.finish() })
    })
}
