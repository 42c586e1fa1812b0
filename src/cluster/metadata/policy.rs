//! The users, ACLs, quotas, dynamic settings and feature flags in the metadata.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;
use serde::{Deserialize, Serialize};

use crate::config::{
    BrokerConfig, DynamicConfig, DynamicSettings, GroupSettings, StoredSettings, dynamic_setting_level,
};
use crate::protocol::types::{FeatureLevel, KafkaFeature, NodeId};
use crate::security::quota::{ConnectionQuotas, QuotaEntity, QuotaType, Quotas};
use crate::security::{Acl, Acls, DecoySecret, ScramCredential, ScramHash, ScramUsers};

/// The placeholder node id under which settings imported from Kafka are stored.
pub const IMPORTED_SETTINGS_NODE: NodeId = NodeId(-1);

/// Sets one item, whatever its old value was. `None` removes the item. The names of variants and fields are
/// the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum PolicyChange {
    Credential {
        user: String,
        hash: ScramHash,
        credential: Option<ScramCredential>,
    },
    Acl {
        acl: Acl,
        is_present: bool,
    },
    Quota {
        entity: QuotaEntity,
        #[serde(rename = "direction")]
        quota_type: QuotaType,
        #[serde(rename = "bytes_per_second")]
        rate: Option<u64>,
    },
    /// Without a node, the setting is cluster-wide.
    Setting {
        node: Option<NodeId>,
        key: String,
        value: Option<String>,
    },
    /// The secret from which unknown users' SCRAM salts are derived. Only the first one takes effect, since a
    /// real user's salt does not change either.
    DecoySecret(DecoySecret),
    GroupSetting {
        group: String,
        key: String,
        value: Option<String>,
    },
    Feature {
        feature: KafkaFeature,
        level: Option<i16>,
    },
    /// Without an address, it is the default for each address.
    ConnectionQuota {
        address: Option<IpAddr>,
        rate: Option<u32>,
    },
}

impl PolicyChange {
    /// The lowest feature level at which nodes understand this change.
    pub fn required_level(&self) -> FeatureLevel {
        match self {
            Self::Quota { quota_type: QuotaType::Request | QuotaType::Mutation, .. }
            | Self::ConnectionQuota { .. } => FeatureLevel::SECOND,
            Self::Credential { .. } | Self::Acl { .. } | Self::Quota { .. } | Self::DecoySecret(_) => {
                FeatureLevel::FIRST
            }
            Self::Setting { node: Some(IMPORTED_SETTINGS_NODE), .. }
            | Self::GroupSetting { .. }
            | Self::Feature { .. } => FeatureLevel::SECOND,
            Self::Setting { key, value, .. } => {
                value.as_ref().map_or(FeatureLevel::FIRST, |value| dynamic_setting_level(key, value))
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub users: ScramUsers,
    pub decoy_secret: Option<DecoySecret>,
    pub acls: Acls,
    pub quotas: Quotas,
    /// How many of `quotas` are on request time. Without any, no request is timed.
    pub request_quota_count: usize,
    pub connection_quotas: ConnectionQuotas,
    pub settings: Arc<BTreeMap<Option<NodeId>, DynamicSettings>>,
    /// By group id. No entry is empty.
    pub group_settings: RedBlackTreeMapSync<String, GroupSettings>,
    /// The features that an operator holds below their highest level.
    pub features: BTreeMap<KafkaFeature, i16>,
}

impl Policy {
    pub fn apply(&mut self, change: &PolicyChange) {
        match change.clone() {
            PolicyChange::Credential { user, hash, credential } => {
                let mut own = self.users.get(&user).cloned().unwrap_or_default();
                set(&mut own, hash, credential);
                match own.is_empty() {
                    true => _ = self.users.remove_mut(&user),
                    false => self.users.insert_mut(user, own),
                }
            }
            PolicyChange::DecoySecret(secret) => _ = self.decoy_secret.get_or_insert(secret),
            PolicyChange::Feature { feature, level } => set(&mut self.features, feature, level),
            PolicyChange::Acl { acl, is_present } => self.acls.set(&acl, is_present),
            PolicyChange::Quota { entity, quota_type, rate } => {
                let count = self.quotas.size();
                match rate {
                    Some(rate) => self.quotas.insert_mut((entity, quota_type), rate),
                    None => _ = self.quotas.remove_mut(&(entity, quota_type)),
                }
                if quota_type == QuotaType::Request {
                    self.request_quota_count = self.request_quota_count + self.quotas.size() - count;
                }
            }
            PolicyChange::ConnectionQuota { address, rate } => match rate {
                Some(rate) => self.connection_quotas.insert_mut(address, rate),
                None => _ = self.connection_quotas.remove_mut(&address),
            },
            PolicyChange::Setting { node, key, value } => {
                let mut own = self.settings_of(node);
                set(&mut own, key, value);
                set(Arc::make_mut(&mut self.settings), node, Some(own).filter(|own| !own.is_empty()));
            }
            PolicyChange::GroupSetting { group, key, value } => {
                let mut own = self.group_settings.get(&group).cloned().unwrap_or_default();
                set(&mut own, key, value);
                match own.is_empty() {
                    true => _ = self.group_settings.remove_mut(&group),
                    false => self.group_settings.insert_mut(group, own),
                }
            }
        }
    }

    pub fn settings_of(&self, node: Option<NodeId>) -> DynamicSettings {
        self.settings.get(&node).cloned().unwrap_or_default()
    }

    pub fn dynamic_config(&self, config: &BrokerConfig, node: NodeId) -> DynamicConfig {
        config.dynamic(&self.stored_for(Some(node)))
    }

    /// The dynamic settings that apply to `node`, or with `None` those that apply to every node.
    pub fn stored_for(&self, node: Option<NodeId>) -> StoredSettings {
        let broker = node.map(|node| self.settings_of(Some(node))).unwrap_or_default();
        StoredSettings {
            broker,
            cluster: self.settings_of(None),
            imported: self.settings_of(Some(IMPORTED_SETTINGS_NODE)),
        }
    }

    /// Whether `key` is set as a cluster-wide dynamic setting.
    pub fn is_set_cluster_wide(&self, key: &str) -> bool {
        self.settings.get(&None).is_some_and(|settings| settings.contains_key(key))
    }

    /// The changes that rebuild this policy from an empty one.
    pub(super) fn changes(&self) -> Vec<PolicyChange> {
        let credentials = self.users.iter().flat_map(|(user, own)| {
            own.iter().map(|(&hash, credential)| PolicyChange::Credential {
                user: user.clone(),
                hash,
                credential: Some(credential.clone()),
            })
        });
        let acls = self.acls.iter().map(|acl| PolicyChange::Acl { acl: acl.clone(), is_present: true });
        let quotas = self.quotas.iter().map(|((entity, quota_type), rate)| PolicyChange::Quota {
            entity: entity.clone(),
            quota_type: *quota_type,
            rate: Some(*rate),
        });
        let settings = self.settings.iter().flat_map(|(&node, own)| {
            own.iter().map(move |(key, value)| PolicyChange::Setting {
                node,
                key: key.clone(),
                value: Some(value.clone()),
            })
        });
        let group_settings = self.group_settings.iter().flat_map(|(group, own)| {
            own.iter().map(|(key, value)| PolicyChange::GroupSetting {
                group: group.clone(),
                key: key.clone(),
                value: Some(value.clone()),
            })
        });
        let features = self
            .features
            .iter()
            .map(|(&feature, &level)| PolicyChange::Feature { feature, level: Some(level) });
        let connection_quotas = self
            .connection_quotas
            .iter()
            .map(|(&address, &rate)| PolicyChange::ConnectionQuota { address, rate: Some(rate) });
        credentials
            .chain(acls)
            .chain(quotas)
            .chain(settings)
            .chain(group_settings)
            .chain(features)
            .chain(connection_quotas)
            .chain(self.decoy_secret.map(PolicyChange::DecoySecret))
            .collect()
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => drop(map.insert(key, value)),
        None => drop(map.remove(&key)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::metadata::{Image, MetadataCommand};
    use crate::security::quota::EntityPart;
    use crate::security::{Operation, Pattern, Permission, ResourceKind};

    fn one_of_each(is_present: bool) -> MetadataCommand {
        let [name, principal, host] = ["t", "User:ada", "*"].map(str::to_owned);
        let (kind, pattern) = (ResourceKind::Topic, Pattern::Prefixed);
        let acl = Acl {
            kind,
            pattern,
            name,
            principal,
            host,
            operation: Operation::Read,
            permission: Permission::Deny,
        };
        let credential =
            ScramCredential::new(ScramHash::Sha512, b"salted", b"salt", 4096).ok().filter(|_| is_present);
        let entity =
            QuotaEntity { user: EntityPart::Named("ada".to_owned()), client_id: EntityPart::Default };
        MetadataCommand::ChangePolicy(vec![
            PolicyChange::Credential { user: "ada".to_owned(), hash: ScramHash::Sha512, credential },
            PolicyChange::Acl { acl, is_present },
            PolicyChange::Quota { entity, quota_type: QuotaType::Request, rate: is_present.then_some(9) },
            PolicyChange::Setting {
                node: Some(NodeId(2)),
                key: "k".to_owned(),
                value: is_present.then(String::new),
            },
            PolicyChange::GroupSetting {
                group: "g".to_owned(),
                key: "k".to_owned(),
                value: is_present.then(String::new),
            },
            PolicyChange::Feature { feature: KafkaFeature::Transaction, level: is_present.then_some(1) },
            PolicyChange::ConnectionQuota {
                address: Some([10, 0, 0, 1].into()),
                rate: is_present.then_some(5),
            },
        ])
    }

    #[test]
    fn the_first_decoy_secret_stays_and_is_in_a_snapshot() {
        let (mut image, secrets) = (Image::default(), [u128::MAX, 1].map(DecoySecret));
        let command = MetadataCommand::ChangePolicy(secrets.map(PolicyChange::DecoySecret).into());
        image.apply(&MetadataCommand::decode(&command.encode()).unwrap()).unwrap();
        assert_eq!(Image::decode(&image.encode()).unwrap().policy().decoy_secret, Some(secrets[0]));
    }

    #[test]
    fn a_snapshot_holds_every_kind_of_change_and_a_removal_leaves_nothing() {
        let mut image = Image::default();
        image.apply(&MetadataCommand::RaiseFeatureLevel(FeatureLevel::LATEST)).unwrap();
        image.apply(&MetadataCommand::decode(&one_of_each(true).encode()).unwrap()).unwrap();
        let mut image = Image::decode(&image.encode()).unwrap();
        assert_eq!(MetadataCommand::ChangePolicy(image.policy().changes()), one_of_each(true));
        image.apply(&one_of_each(false)).unwrap();
        assert_eq!(**image.policy(), Policy::default());
    }
}
