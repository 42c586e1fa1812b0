//! Reads users, ACLs, quotas and dynamic settings from Kafka's metadata records, and converts them to ringlane's
//! metadata changes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use bytes::Buf;
use uuid::Uuid;

use super::ImportReport;
use super::fields::FieldReader;
use crate::cluster::metadata::PolicyChange;
use crate::config::{DynamicSettings, MIN_ISR, REASSIGNMENT_RATE, check_dynamic_settings, is_group_setting};
use crate::protocol::types::NodeId;
use crate::security::quota::{CONNECTION_RATE_KEY, EntityPart, QuotaEntity, QuotaType};
use crate::security::{
    Acl, Operation, Pattern, Permission, ResourceKind, ScramCredential, ScramHash, WireCode,
};

const DELEGATION_TOKEN: u32 = 10;
const SCRAM_CREDENTIAL: u32 = 11;
const CLIENT_QUOTA: u32 = 14;
const ACCESS_CONTROL_ENTRY: u32 = 18;
const REMOVE_ACCESS_CONTROL_ENTRY: u32 = 19;
const REMOVE_SCRAM_CREDENTIAL: u32 = 22;

/// The converted change, or a description of an item that ringlane does not support.
type Converted = Result<PolicyChange, String>;
/// The kinds of a quota's entity, each with its name; `None` is the default.
type KafkaEntity = BTreeMap<String, Option<String>>;

#[derive(Clone, Default)]
pub struct KafkaPolicy {
    /// Keyed by broker id (empty for the cluster-wide default) and setting name.
    pub broker_settings: BTreeMap<(String, String), String>,
    /// Keyed by group id and setting name.
    pub group_settings: BTreeMap<(String, String), String>,
    credentials: BTreeMap<(String, i8), Converted>,
    acls: BTreeMap<Uuid, Converted>,
    quotas: BTreeMap<(KafkaEntity, String), f64>,
    has_tokens: bool,
}

impl KafkaPolicy {
    /// Applies a metadata record, and ignores record types that it does not know. Returns `None` if the record is
    /// truncated.
    pub fn apply(&mut self, kind: u32, fields: &mut FieldReader<'_>) -> Option<()> {
        match kind {
            DELEGATION_TOKEN => self.has_tokens = true,
            SCRAM_CREDENTIAL => {
                let (user, code, salt) = (fields.text()??, fields.code()?, fields.bytes()??);
                let (keys, iterations) = ([fields.bytes()??, fields.bytes()??], fields.int()?);
                let change = ScramHash::from_code(code).and_then(|hash| {
                    let credential =
                        ScramCredential::from_keys(hash, salt, keys, iterations.try_into().ok()?)?;
                    Some(PolicyChange::Credential { user: user.clone(), hash, credential: Some(credential) })
                });
                let converted = change.ok_or_else(|| format!("a credential of the user {user:?}"));
                self.credentials.insert((user, code), converted);
            }
            REMOVE_SCRAM_CREDENTIAL => drop(self.credentials.remove(&(fields.text()??, fields.code()?))),
            ACCESS_CONTROL_ENTRY => drop(self.acls.insert(fields.id()?, acl(fields)?)),
            REMOVE_ACCESS_CONTROL_ENTRY => drop(self.acls.remove(&fields.id()?)),
            CLIENT_QUOTA => {
                let count = fields.unsigned()?.saturating_sub(1);
                let parts = (0..count)
                    .map(|_| Some((fields.text()??, fields.text()?)).filter(|_| fields.tags().is_some()));
                let key = (parts.collect::<Option<_>>()?, fields.text()??);
                match (fields.0.try_get_f64().ok()?, fields.code()?) {
                    (value, 0) => drop(self.quotas.insert(key, value)),
                    _ => drop(self.quotas.remove(&key)),
                }
            }
            _ => {}
        }
        Some(())
    }

    /// The changes for the broker `node`. Whatever cannot be imported is listed in the report.
    pub fn changes(&self, node: NodeId, report: &mut ImportReport) -> Vec<PolicyChange> {
        let settings = self.broker_settings.iter().filter_map(|((broker, key), value)| {
            // Kafka stores `min.insync.replicas=1` by itself. Importing that would keep the minimum at 1 after the
            // cluster grows.
            let is_wanted =
                (broker.is_empty() || *broker == node.to_string()) && (&**key, &**value) != (MIN_ISR, "1");
            is_wanted.then(|| setting(Some(node).filter(|_| !broker.is_empty()), key, value))
        });
        let quotas = self.quotas.iter().map(|((entity, key), value)| {
            quota(entity, key, *value).ok_or_else(|| format!("the quota {key:?} of {entity:?}"))
        });
        let group_settings = self.group_settings.clone().into_iter().map(|((group, key), value)| {
            match is_group_setting(&key) {
                true => Ok(PolicyChange::GroupSetting { group, key, value: Some(value) }),
                false => Err(format!("the setting {key:?} of the group {group:?}")),
            }
        });
        let mut changes = Vec::new();
        for converted in self
            .credentials
            .values()
            .chain(self.acls.values())
            .cloned()
            .chain(quotas)
            .chain(settings)
            .chain(group_settings)
        {
            converted.map_or_else(|what| report.not_taken.push(what), |change| changes.push(change));
        }
        report.not_taken.extend(self.has_tokens.then(|| "Kafka's delegation tokens".to_owned()));
        if !self.acls.is_empty() {
            report.warnings.push(
                "the ACLs are enforced only by a broker with authorizer.class.name=StandardAuthorizer".into(),
            );
        }
        changes
    }
}

fn acl(fields: &mut FieldReader<'_>) -> Option<Converted> {
    let (kind, name, pattern) = (fields.code()?, fields.text()??, fields.code()?);
    let (principal, host, operation, permission) =
        (fields.text()??, fields.text()??, fields.code()?, fields.code()?);
    let described = format!("an ACL of {principal:?} on {name:?}");
    let known = || {
        let (kind, pattern) = (ResourceKind::from_code(kind)?, Pattern::from_code(pattern)?);
        let (operation, permission) = (Operation::from_code(operation)?, Permission::from_code(permission)?);
        Some(Acl { kind, pattern, name, principal, host, operation, permission })
            .filter(|acl| acl.check().is_ok())
    };
    Some(known().map(|acl| PolicyChange::Acl { acl, is_present: true }).ok_or(described))
}

fn quota(entity: &KafkaEntity, key: &str, value: f64) -> Option<PolicyChange> {
    if let Some(address) = entity.get("ip").filter(|_| key == CONNECTION_RATE_KEY) {
        let address =
            address.as_deref().map(str::parse::<IpAddr>).transpose().ok()?.map(|it| it.to_canonical());
        return Some(PolicyChange::ConnectionQuota { address, rate: Some((value as u32).max(1)) });
    }
    let part = |kind| {
        entity.get(kind).map_or(EntityPart::Unspecified, |name| {
            name.clone().map_or(EntityPart::Default, EntityPart::Named)
        })
    };
    let quota_type = QuotaType::named(key)?;
    let entity = QuotaEntity { user: part("user"), client_id: part("client-id") };
    Some(PolicyChange::Quota { entity, quota_type, rate: Some(quota_type.rate_of(value)) })
}

/// An unsupported setting is described without its value, which may be a secret.
fn setting(node: Option<NodeId>, key: &str, value: &str) -> Converted {
    let alone = DynamicSettings::from([(key.to_owned(), value.to_owned())]);
    match check_dynamic_settings(&alone, node.is_none()) {
        Ok(()) if key != REASSIGNMENT_RATE => {
            Ok(PolicyChange::Setting { node, key: key.to_owned(), value: Some(value.to_owned()) })
        }
        _ => Err(format!("the dynamic broker setting {key:?}")),
    }
}
