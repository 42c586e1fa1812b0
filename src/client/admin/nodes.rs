//! DescribeCluster and the cluster's feature level.

use std::collections::BTreeMap;

use kafka_protocol::messages::{ApiVersionsRequest, DescribeClusterRequest};

use crate::client::network::address::host_port;
use crate::client::{ClientError, ClusterClient};
use crate::protocol::types::{FeatureLevel, NodeId};

const FENCED_BROKERS_SINCE: i16 = 2;

pub struct NodeDescription {
    pub address: String,
    pub rack: Option<String>,
    pub is_live: bool,
}

impl ClusterClient {
    /// The cluster's id and its brokers. Apache Kafka before 4.0 leaves out brokers that are down.
    pub fn describe_cluster(&mut self) -> Result<(String, BTreeMap<NodeId, NodeDescription>), ClientError> {
        let response = self.reconnecting(|Self { bootstrap, .. }| {
            let fenced_too = bootstrap.sender.version::<DescribeClusterRequest>()? >= FENCED_BROKERS_SINCE;
            let response =
                bootstrap.call(&DescribeClusterRequest::default().with_include_fenced_brokers(fenced_too))?;
            let message = response.error_message.as_ref();
            ClientError::check(response.error_code, message, || "describing the cluster".into())
                .map(|()| response)
        })?;
        let nodes = response.brokers.iter().map(|broker| {
            let rack = broker.rack.as_ref().map(ToString::to_string);
            let node = NodeDescription {
                address: host_port(&broker.host, broker.port),
                rack,
                is_live: !broker.is_fenced,
            };
            (NodeId(broker.broker_id.0), node)
        });
        Ok((response.cluster_id.to_string(), nodes.collect()))
    }

    /// `None` from a broker that has no such feature.
    pub fn feature_level(&mut self) -> Result<Option<FeatureLevel>, ClientError> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(env!("CARGO_PKG_NAME").into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let response = self.reconnecting(|cluster| cluster.bootstrap.call(&request))?;
        ClientError::check(response.error_code, None, || "asking for the feature level".into())?;
        let feature = response.finalized_features.iter().find(|feature| &*feature.name == FeatureLevel::NAME);
        Ok(feature.map(|feature| FeatureLevel(feature.max_version_level)))
    }
}
