//! Quotas: which quota applies to a client, and how long the client is throttled for exceeding it.

mod buckets;
#[cfg(test)]
mod tests;

use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::time::Duration;

pub use buckets::QuotaBuckets;
use rpds::RedBlackTreeMapSync;
use serde::{Deserialize, Serialize};

/// Only the default quota can apply to a longer client id.
pub const MAX_NAME_BYTES: usize = 1024;
const MAX_DEBT: Duration = Duration::from_secs(24 * 3600);
/// Beyond the burst, this is a pause of one second. A longer one would hold up heartbeats and end sessions.
const MAX_REQUEST_DEBT: Duration = Duration::from_secs(2);
pub const CONNECTION_RATE_KEY: &str = "connection_creation_rate";

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuotaType {
    Produce,
    Fetch,
    /// Counts nanoseconds of a shard's time.
    Request,
    /// Counts millionths of a partition that is created or deleted.
    Mutation,
}

impl QuotaType {
    pub const ALL: [Self; 4] = [Self::Produce, Self::Fetch, Self::Request, Self::Mutation];

    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::Request => "request_percentage",
            Self::Mutation => "controller_mutation_rate",
        }
    }

    pub fn named(key: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.key() == key)
    }

    /// Rates are stored in whole units a second. A value of 1 under [`Self::key`] is this many.
    pub fn scale(self) -> u64 {
        match self {
            Self::Produce | Self::Fetch => 1,
            Self::Request => 10_000_000,
            Self::Mutation => 1_000_000,
        }
    }

    pub fn rate_of(self, value: f64) -> u64 {
        ((value * self.scale() as f64).round() as u64).max(1)
    }

    pub fn value_of(self, rate: u64) -> f64 {
        rate as f64 / self.scale() as f64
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

/// The rates, in each type's unit per second.
pub type Quotas = RedBlackTreeMapSync<(QuotaEntity, QuotaType), u64>;

/// New connections per second, by address. `None` is the default for each address.
pub type ConnectionQuotas = RedBlackTreeMapSync<Option<IpAddr>, u32>;

/// The quota that applies to a client: a rate, and the bucket that its traffic is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AppliedQuota {
    pub rate: u64,
    /// The id changes with the rate, so that a new quota starts with an empty bucket.
    pub bucket: u64,
    /// What is charged beyond this much time's worth is forgiven.
    pub max_debt: Duration,
}

impl AppliedQuota {
    fn new(owner: impl Hash, rate: u64) -> Self {
        let mut hasher = siphasher::sip::SipHasher13::new();
        (owner, rate).hash(&mut hasher);
        Self { rate, bucket: hasher.finish(), max_debt: MAX_DEBT }
    }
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
pub fn quota_for(
    quotas: &Quotas,
    user: &str,
    client_id: &str,
    quota_type: QuotaType,
) -> Option<AppliedQuota> {
    let parts =
        |name: &str| [EntityPart::Named(name.to_owned()), EntityPart::Default, EntityPart::Unspecified];
    let mut entities = parts(user)
        .into_iter()
        .flat_map(|user| parts(client_id).map(|client_id| QuotaEntity { user: user.clone(), client_id }));
    entities.find_map(|entity| {
        let bucket_owner = [(&entity.user, user), (&entity.client_id, client_id)]
            .map(|(part, name)| (*part != EntityPart::Unspecified).then_some(name));
        let rate = *quotas.get(&(entity, quota_type))?;
        let max_debt = if quota_type == QuotaType::Request { MAX_REQUEST_DEBT } else { MAX_DEBT };
        Some(AppliedQuota { max_debt, ..AppliedQuota::new((bucket_owner, quota_type), rate) })
    })
}

pub fn connection_quota_for(quotas: &ConnectionQuotas, address: IpAddr) -> Option<AppliedQuota> {
    let address = address.to_canonical();
    let rate = quotas.get(&Some(address)).or_else(|| quotas.get(&None))?;
    Some(AppliedQuota::new(address, (*rate).into()))
}
