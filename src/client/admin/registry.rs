//! Requests to a broker's schema registry, over its Kafka listener.

use kafka_protocol::messages::DescribeClusterRequest;

use crate::client::{ClientError, ClusterClient};
use crate::registry::{Method, REQUEST_TAG, RegistryRequest, RegistryResponse};

impl ClusterClient {
    pub fn call_registry(&mut self, carried: &RegistryRequest) -> Result<RegistryResponse, ClientError> {
        let encoded = postcard::to_stdvec(carried).expect("these are plain data");
        let request =
            DescribeClusterRequest::default().with_unknown_tagged_field(REQUEST_TAG, encoded.into());
        let call = |cluster: &mut Self| cluster.bootstrap.call(&request);
        // A second deletion of the latest version would take another one.
        let response =
            if carried.method == Method::Delete { self.attempt_once(call) } else { self.reconnecting(call) }?;
        ClientError::check(response.error_code, response.error_message.as_ref(), || {
            "asking the registry".to_owned()
        })?;
        let carried =
            response.unknown_tagged_fields.get(&REQUEST_TAG).and_then(|it| postcard::from_bytes(it).ok());
        carried.ok_or_else(|| {
            self.bootstrap.receiver.peer.protocol_error("it has no schema registry of ringlane's")
        })
    }
}
