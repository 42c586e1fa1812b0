//! Requests that manage users, ACLs and quotas.

pub mod acls;
pub mod client_quotas;
pub mod user_scram_credentials;
