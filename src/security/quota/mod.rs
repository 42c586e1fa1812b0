//! Byte-rate quotas: which quota applies to a client, and how long the client is throttled for exceeding it.

mod buckets;
#[cfg(test)]
mod tests;

use std::hash::{Hash, Hasher};

pub use buckets::QuotaBuckets;
use rpds::RedBlackTreeMapSync;
use serde::{Deserialize, Serialize};

/// Only the default quota can apply to a longer client id.
pub const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuotaType {
    Produce,
    Fetch,
}

impl QuotaType {
    pub const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

/// The user part or the client-id part of a quota entity.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntityPart {
    /// The entity does not have this part, so all users (or client ids) share the quota.
    #[serde(rename = "unsaid")]
    Unspecified,
    /// Each user (or client id) without a quota of its own gets a separate quota at this rate.
    Default,
    Named(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QuotaEntity {
    pub user: EntityPart,
    pub client_id: EntityPart,
}

/// The rates, in bytes per second.
pub type Quotas = RedBlackTreeMapSync<(QuotaEntity, QuotaType), u64>;

/// The quota that applies to a client: a rate, and the bucket that its traffic is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AppliedQuota {
    pub bytes_per_second: u64,
    /// The id changes with the rate, so that a new quota starts with an empty bucket.
    pub bucket: u64,
}

/// Whether any quota names this user explicitly.
pub fn has_user_quota(quotas: &Quotas, user: &str) -> bool {
    let first = (
        QuotaEntity { user: EntityPart::Named(user.to_owned()), client_id: EntityPart::Unspecified },
        QuotaType::Produce,
    );
    let user = first.0.user.clone();
    quotas.range(first..).next().is_some_and(|((entity, _), _)| entity.user == user)
}

/// Finds the quota by Kafka's precedence: the user before the client id, and a name before the default.
pub fn quota_for(quotas: &Quotas, user: &str, client_id: &str, direction: QuotaType) -> Option<AppliedQuota> {
    let parts =
        |name: &str| [EntityPart::Named(name.to_owned()), EntityPart::Default, EntityPart::Unspecified];
    let mut entities = parts(user)
        .into_iter()
        .flat_map(|user| parts(client_id).map(|client_id| QuotaEntity { user: user.clone(), client_id }));
    entities.find_map(|entity| {
        let bucket_owner = [(&entity.user, user), (&entity.client_id, client_id)]
            .map(|(part, name)| (*part != EntityPart::Unspecified).then_some(name));
        let bytes_per_second = *quotas.get(&(entity, direction))?;
        let mut hasher = siphasher::sip::SipHasher13::new();
        (bucket_owner, direction, bytes_per_second).hash(&mut hasher);
        Some(AppliedQuota { bytes_per_second, bucket: hasher.finish() })
    })
}
