//! DescribeCluster: the brokers as Metadata gives them and, if asked for, the fenced ones too.
//! For ringlane's commands, it also carries a request to the schema registry.

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};
use kafka_protocol::protocol::StrBytes;

use crate::api::handlers::metadata::describe_cluster;
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::metadata::BrokerState;
use crate::protocol::types::ErrorCode;
use crate::registry::REQUEST_TAG;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub async fn handle(ctx: &ConnectionContext, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let mut response = DescribeClusterResponse::default();
    if let Some(carried) = request.unknown_tagged_fields.get(&REQUEST_TAG) {
        let Ok(carried) = postcard::from_bytes(carried) else {
            return response.with_error_code(ErrorCode::InvalidRequest.code());
        };
        let encoded =
            postcard::to_stdvec(&Box::pin(ctx.call_registry(carried)).await).expect("these are plain data");
        return response.with_unknown_tagged_field(REQUEST_TAG, encoded.into());
    }
    if request.endpoint_type != BROKERS {
        let code = match request.endpoint_type {
            CONTROLLERS => ErrorCode::MismatchedEndpointType,
            _ => ErrorCode::UnsupportedEndpointType,
        };
        return response
            .with_error_code(code.code())
            .with_error_message(Some("this port describes only brokers".into()));
    }
    let live = describe_cluster(ctx);
    response.brokers.extend(live.brokers.into_iter().map(|broker| {
        DescribeClusterBroker::default()
            .with_broker_id(broker.node_id)
            .with_host(broker.host)
            .with_port(broker.port)
            .with_rack(broker.rack)
    }));
    if request.include_fenced_brokers {
        let router = ctx.shard.router.borrow();
        let fenced = router.image().brokers().filter(|broker| broker.state == BrokerState::Fenced);
        response.brokers.extend(fenced.filter(|broker| broker.id != router.node_id()).filter_map(|broker| {
            let address = broker.address_for(ctx.client.listener.as_deref())?;
            let described = DescribeClusterBroker::default()
                .with_broker_id(BrokerId(broker.id.0))
                .with_host(address.host.clone().into())
                .with_port(address.port.into())
                .with_rack(broker.rack.clone().map(StrBytes::from))
                .with_is_fenced(true);
            Some(described)
        }));
    }
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = ctx.authorized_operations(AclResource::Cluster);
    }
    response.with_cluster_id(live.cluster_id.unwrap_or_default()).with_controller_id(live.controller_id)
}
