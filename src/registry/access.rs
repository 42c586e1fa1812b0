//! Who may do what to a subject. The node that took the request says who asks, and the leader applies the ACLs.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::error::{RegistryError, RegistryErrorCode};
use super::state::State;
use super::subject::VersionKey;
use crate::config::AuthorizerConfig;
use crate::protocol::types::SCHEMAS_TOPIC;
use crate::security::{AclSubject, Acls, CLUSTER_NAME, Operation, ResourceKind};

/// A client that ACLs apply to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Principal {
    pub name: String,
    pub legacy_name: Option<String>,
    pub address: IpAddr,
    pub is_allowed_without_acl: bool,
}

/// Without a principal, everything is allowed.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub principal: Option<&'a Principal>,
    pub acls: &'a Acls,
}

impl Access<'_> {
    /// Where no ACL applies, whoever may not read or write `_schemas` gets no more through the registry.
    fn check(self, operation: Operation, decide: impl FnOnce(&AuthorizerConfig, AclSubject) -> bool) -> bool {
        self.principal.is_none_or(|Principal { name, legacy_name, address, is_allowed_without_acl }| {
            let client =
                AclSubject { principal: name, legacy_principal: legacy_name.as_deref(), address: *address };
            let mut config = AuthorizerConfig {
                is_enabled: true,
                allows_without_acl: true,
                ..AuthorizerConfig::default()
            };
            let on_topic = if operation == Operation::Describe { Operation::Read } else { Operation::Write };
            config.allows_without_acl = *is_allowed_without_acl
                && self.acls.allows(&config, client, on_topic, (ResourceKind::Topic, SCHEMAS_TOPIC));
            decide(&config, client)
        })
    }

    pub fn may_describe(self, subject: &str) -> bool {
        self.check(Operation::Describe, |config, client| {
            self.acls.allows_schema_subject(config, client, Operation::Describe, subject)
        })
    }

    /// Whoever may read a schema may read all that it refers to, since it is of no use without them.
    pub fn may_read(self, state: &State, key: &VersionKey) -> bool {
        let (mut unvisited, mut seen) = (vec![key], BTreeSet::new());
        while let Some(key) = unvisited.pop() {
            if self.may_describe(&key.0) {
                return true;
            }
            unvisited.extend(state.referrers(key).map(|(key, _)| key).filter(|key| seen.insert(*key)));
        }
        false
    }

    pub fn require(self, operation: Operation, subject: &str) -> Result<(), RegistryError> {
        let is_allowed = self.check(operation, |config, client| {
            self.acls.allows_schema_subject(config, client, operation, subject)
        });
        is_allowed.then_some(()).ok_or_else(|| self.denial(operation, &format!("the subject {subject:?}")))
    }

    pub fn require_on_cluster(self, operation: Operation) -> Result<(), RegistryError> {
        let resource = (ResourceKind::Cluster, CLUSTER_NAME);
        let is_allowed =
            self.check(operation, |config, client| self.acls.allows(config, client, operation, resource));
        is_allowed.then_some(()).ok_or_else(|| self.denial(operation, "the cluster"))
    }

    pub fn denial(self, operation: Operation, resource: &str) -> RegistryError {
        let name = self.principal.map_or("", |it| &it.name);
        RegistryErrorCode::Forbidden.because(format!("{name:?} is denied {operation:?} on {resource}."))
    }
}
