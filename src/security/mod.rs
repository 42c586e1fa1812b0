//! Who a client is, and what it may do.

mod acl;
mod acls;
mod credential;
pub mod quota;
mod sasl;
pub mod scram;
#[cfg(test)]
mod tests;
pub mod tls;

pub use acl::{
    Acl, AclFilter, CLUSTER_NAME, Coded, Operation, Pattern, PatternFilter, Permission, ResourceKind,
};
pub use acls::{Acls, Subject};
pub use credential::{Credential, DecoySecret, Hash, ITERATIONS, Users, check_user_name};
pub use sasl::{Exchange, LoginError, Step};

/// Whoever has neither logged in nor shown a certificate.
pub const ANONYMOUS: &str = "User:ANONYMOUS";

pub fn principal_of(user: &str) -> String {
    format!("User:{user}")
}
