//! Changes to users, ACLs, quotas and live settings. Every node holds all of them in memory, so the
//! kinds whose names clients choose are bounded.

use super::Refused;
use super::draft::Draft;
use crate::cluster::metadata::{Change, Command, Policy};
use crate::protocol::types::ErrorCode;

/// In one request.
pub const MAX_CHANGES: usize = 10_000;
type Count = fn(&Policy) -> usize;
const BOUNDS: [(&str, usize, Count); 3] = [
    ("users", 10_000, |policy| policy.users.size()),
    ("ACLs", 100_000, |policy| policy.acls.count()),
    ("quotas", 20_000, |policy| policy.quotas.size()),
];

impl Draft<'_> {
    pub fn change_policy(&mut self, changes: Vec<Change>) -> Result<(), Refused> {
        let too_many = |what: &str, limit| {
            Refused::new(ErrorCode::PolicyViolation, format!("there can be at most {limit} {what}"))
        };
        if changes.len() > MAX_CHANGES {
            return Err(too_many("changes in one request", MAX_CHANGES));
        }
        let bears_on_elections = changes.iter().any(|change| matches!(change, Change::Setting { .. }));
        if !changes.is_empty() {
            self.push(Command::ChangePolicy(changes));
        }
        if let Some((what, limit, _)) =
            BOUNDS.into_iter().find(|(_, limit, count)| count(self.image.policy()) > *limit)
        {
            return Err(too_many(what, limit));
        }
        if bears_on_elections {
            self.settle_all();
        }
        Ok(())
    }
}
