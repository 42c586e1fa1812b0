//! Changes to users, ACLs, quotas and dynamic settings. Every node holds all of them in memory, so there is a
//! limit on each kind whose names clients choose.

use super::Refused;
use super::draft::MetadataDraft;
use crate::cluster::metadata::{Change, Command, Policy};
use crate::protocol::types::ErrorCode;

/// The most changes that one request may hold.
// RENAME: MAX_POLICY_CHANGES
pub const MAX_CHANGES: usize = 10_000;
type Count = fn(&Policy) -> usize;
const LIMITS: [(&str, usize, Count); 3] = [
    ("users", 10_000, |policy| policy.users.size()),
    ("ACLs", 100_000, |policy| policy.acls.count()),
    ("quotas", 20_000, |policy| policy.quotas.size()),
];

impl MetadataDraft<'_> {
    pub fn change_policy(&mut self, changes: Vec<Change>) -> Result<(), Refused> {
        let too_many = |what: &str, limit| {
            Refused::new(ErrorCode::PolicyViolation, format!("there can be at most {limit} {what}"))
        };
        if changes.len() > MAX_CHANGES {
            return Err(too_many("changes in one request", MAX_CHANGES));
        }
        let affects_elections = changes.iter().any(|change| matches!(change, Change::Setting { .. }));
        if !changes.is_empty() {
            self.push(Command::ChangePolicy(changes));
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
