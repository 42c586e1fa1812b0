//! The authorizer's settings: whether ACLs are enforced, and who bypasses them.

use std::collections::BTreeSet;

use crate::config::error::{ConfigError, quoted};
use crate::config::explicit::ExplicitSettings;

const AUTHORIZERS: [&str; 2] =
    ["org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuthorizerConfig {
    pub is_enabled: bool,
    pub super_users: BTreeSet<String>,
    pub allows_without_acl: bool,
}

impl AuthorizerConfig {
    pub(super) fn from_settings(
        explicit: &ExplicitSettings,
        warnings: &mut Vec<String>,
    ) -> Result<Self, ConfigError> {
        let class = explicit.non_empty("authorizer.class.name");
        let is_built_in = |name: &str| {
            AUTHORIZERS.iter().any(|known| *known == name || known.ends_with(&format!(".{name}")))
        };
        if let Some(entry) = class.filter(|entry| !is_built_in(entry.value.text())) {
            return Err(entry.insecure());
        }
        let mut super_users = BTreeSet::new();
        if let Some(entry) = explicit.get("super.users") {
            for user in entry.value.text().split(';').map(str::trim).filter(|user| !user.is_empty()) {
                if !user.starts_with("User:") || user.contains(",User:") || user.contains(", User:") {
                    return Err(entry.invalid(format!(
                        "{} is not User:NAME; put semicolons between several",
                        quoted(user)
                    )));
                }
                super_users.insert(user.to_owned());
            }
        }
        if class.is_none() && !super_users.is_empty() {
            warnings.push("super.users is set, but without authorizer.class.name=StandardAuthorizer everyone may do everything".to_owned());
        }
        let allows_without_acl = explicit.or_default("allow.everyone.if.no.acl.found").is_true();
        Ok(Self { is_enabled: class.is_some(), super_users, allows_without_acl })
    }
}
