//! Kafka's requests, handled on the shard that owns the client's connection.
//!
//! `dispatch` passes each request to its handler. `handlers` has the handlers, in files named after the
//! requests. `shared` has what they have in common, such as authorization and quotas.

mod dispatch;
mod handlers;
mod shared;

#[cfg(test)]
pub use dispatch::CLIENT_THAT_PANICS;
pub use dispatch::{dispatch, may_wait_long, waits_for_earlier_writes};
pub use handlers::api_versions::api_versions_too_new;
pub use handlers::sasl::handle_raw_sasl_token;
pub use shared::authorization::AclResource;
pub use shared::client_info::{ClientInfo, DelegatedUser, delegated_address, delegated_node};
pub use shared::context::{ConnectionContext, DetachedContext};
pub use shared::response::{EncodedResponse, FatalRequestError, HandlerResponse};
pub use shared::services::{Mailboxes, Services};
