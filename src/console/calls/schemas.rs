//! Passes the page's requests on to the schema registry.

use serde::Deserialize;
use serde_json::Value;

use super::{Answer, Session, answer};
use crate::client::RegistryClient;
use crate::registry::Method;

#[derive(Deserialize)]
struct RegistryArguments {
    method: Method,
    target: String,
    body: Option<Value>,
}

pub fn forward(session: &Session) -> Answer {
    let RegistryArguments { method, target, body } = session.arguments()?;
    answer(&RegistryClient::new(session.connect()?).call::<Value>(method, target, body)?)
}
