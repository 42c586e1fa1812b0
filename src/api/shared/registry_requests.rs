//! A client's requests to the schema registry, whether they came over HTTP or in a Kafka request.

use kafka_protocol::messages::ApiKey;

use crate::api::{AclResource, ConnectionContext};
use crate::cluster::metadata::Topic;
use crate::protocol::types::SCHEMAS_TOPIC;
use crate::registry::{Method, RegistryErrorCode, RegistryRequest, RegistryResponse};
use crate::runtime::metrics::Counter;

impl ConnectionContext {
    /// Whether this node's registry keeps its schemas in `topic`.
    pub(in crate::api) fn holds_schemas(&self, topic: &Topic) -> bool {
        *topic.name == *SCHEMAS_TOPIC
            && topic.partitions.len() == 1
            && self.shard.config.registry_listener.is_some()
    }

    pub async fn call_registry(&self, request: RegistryRequest) -> RegistryResponse {
        let metrics = self.shard.io.metrics();
        metrics.add(Counter::RegistryRequests, 1);
        let response = match self.refusal_without_listener(&request) {
            Some(refusal) => refusal,
            None => self.services.registry.respond(request, self.registry_principal()).await,
        };
        metrics.add(Counter::RegistryErrors, (response.status >= 500).into());
        if response.status == RegistryErrorCode::Forbidden.status()
            && let Some(count) = metrics.count_for_log(Counter::Denials)
        {
            let (cause, address) = (String::from_utf8_lossy(&response.body), self.client.address);
            tracing::info!(
                "denied a request to the registry from {address}: {cause:.500} ({count} denials so far)"
            );
        }
        response
    }

    /// Where the registry is off, a client learns only what it could read from the topic itself.
    fn refusal_without_listener(&self, request: &RegistryRequest) -> Option<RegistryResponse> {
        const OFF: &str = "This broker runs without --registry-listen";
        let (code, message) = match request.method {
            _ if self.shard.config.registry_listener.is_some() => return None,
            Method::Get if !self.is_authorized(ApiKey::Fetch, AclResource::Topic(SCHEMAS_TOPIC)) => (
                RegistryErrorCode::Forbidden,
                format!("{OFF}, so reading schemas takes Read on {SCHEMAS_TOPIC}."),
            ),
            Method::Get if self.shard.router.borrow().image().topic(SCHEMAS_TOPIC).is_some() => return None,
            _ => (RegistryErrorCode::NotPermitted, format!("{OFF}.")),
        };
        Some(code.because(message).into())
    }
}
