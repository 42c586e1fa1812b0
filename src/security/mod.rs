//! Authentication (SASL and TLS), authorization (ACLs) and quotas.

mod acl;
mod authorizer;
mod credential;
mod error;
pub mod oauth;
pub mod quota;
mod sasl;
pub mod scram;
#[cfg(test)]
mod tests;
pub mod tls;

pub use acl::{
    Acl, AclFilter, CLUSTER_NAME, Operation, Pattern, PatternFilter, Permission, ResourceKind, WireCode,
};
pub use authorizer::{AclSubject, Acls, SCHEMA_SUBJECT_PREFIX, topic_of_schema_subject};
pub use credential::{
    DecoySecret, MAX_PASSWORD_BYTES, SCRAM_ITERATIONS, ScramCredential, ScramHash, ScramUsers,
    check_password, check_user_name,
};
pub use error::AuthenticationError;
pub use sasl::{SaslExchange, SaslStep};

/// The principal of a client that has authenticated with neither SASL nor a certificate.
pub const ANONYMOUS: &str = "User:ANONYMOUS";

pub fn principal_of(user: &str) -> String {
    format!("User:{user}")
}
