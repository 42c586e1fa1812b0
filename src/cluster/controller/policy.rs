//! Changes to users, ACLs, quotas and dynamic settings. Every node holds all of them in memory, so there is a
//! limit on each kind whose names clients choose.

use super::ControllerError;
use super::draft::MetadataDraft;
use crate::cluster::metadata::{MetadataCommand, Policy, PolicyChange};
use crate::protocol::types::ErrorCode;

/// The most changes that one request may hold.
pub const MAX_POLICY_CHANGES: usize = 10_000;
type Count = fn(&Policy) -> usize;
const LIMITS: [(&str, usize, Count); 4] = [
    ("users", 10_000, |policy| policy.users.size()),
    ("ACLs", 100_000, |policy| policy.acls.count()),
    ("quotas", 20_000, |policy| policy.quotas.size() + policy.connection_quotas.size()),
    ("groups with settings", 20_000, |policy| policy.group_settings.size()),
];

impl MetadataDraft<'_> {
    pub fn change_policy(&mut self, changes: Vec<PolicyChange>) -> Result<(), ControllerError> {
        let too_many = |what: &str, limit| {
            ControllerError::new(ErrorCode::PolicyViolation, format!("there can be at most {limit} {what}"))
        };
        if changes.len() > MAX_POLICY_CHANGES {
            return Err(too_many("changes in one request", MAX_POLICY_CHANGES));
        }
        let affects_elections = changes.iter().any(|change| matches!(change, PolicyChange::Setting { .. }));
        if !changes.is_empty() {
            self.try_push(MetadataCommand::ChangePolicy(changes))?;
        }
        if let Some((what, limit, _)) =
            LIMITS.into_iter().find(|(_, limit, count)| count(self.image.policy()) > *limit)
        {
            return Err(too_many(what, limit));
        }
        if affects_elections {
            self.reconcile_all();
        }
        Ok(())
    }
}
