//! What the nodes ask of each other for the registry. The order of the variants is the wire format.

use serde::{Deserialize, Serialize};

use crate::registry::access::Principal;
use crate::registry::messages::{RegistryRequest, RegistryResponse};
use crate::registry::schema_use::SchemaUse;

#[derive(Clone, Serialize, Deserialize)]
pub enum RegistryRpc {
    Rest(RegistryRequest, Option<Principal>),
    Check(Vec<SchemaUse>),
    /// For any node: the groups of other registries that it coordinates.
    ListOtherRegistries,
}

#[derive(Serialize, Deserialize)]
pub enum RegistryRpcResponse {
    Rest(RegistryResponse),
    /// Whether each is registered.
    Checked(Vec<bool>),
    OtherRegistries(Vec<String>),
}

/// A failure that may pass.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unavailable {
    pub cause: String,
    pub may_have_written: bool,
}

impl Unavailable {
    pub fn because(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), may_have_written: false }
    }
}

pub type RpcOutcome = Result<RegistryRpcResponse, Unavailable>;
