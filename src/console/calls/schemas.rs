//! Passes the page's requests on to the schema registry.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{CallResult, Session, respond};
use crate::client::RegistryClient;
use crate::registry::Method;

#[derive(Deserialize)]
struct RegistryArguments {
    method: Method,
    target: String,
    /// Not parsed here, since a tree of JSON can take a hundred times the space of its text.
    body: Option<Box<RawValue>>,
}

pub fn forward(session: &Session) -> CallResult {
    let RegistryArguments { method, target, body } = session.arguments()?;
    respond(&RegistryClient::new(session.connect()?).call_with_text::<Box<RawValue>>(
        method,
        target,
        body.as_deref().map_or("", RawValue::get),
    )?)
}
