//! WriteTxnMarkers: an operator's abort of a hanging transaction. Coordinators use the peer listener instead.

use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{ApiKey, WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::producer;
use crate::api::{AclResource, ConnectionContext};
use crate::protocol::types::{ErrorCode, error_code_of};
use crate::shard::TopicRef;

pub async fn handle(ctx: &ConnectionContext, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let authorized = ctx.authorize(ApiKey::WriteTxnMarkers, AclResource::Cluster);
    let (mut markers, mut pacer) = (Vec::new(), ctx.shard.io.pacer());
    for marker in request.markers {
        let (producer, mut topics) = (producer(marker.producer_id, marker.producer_epoch), Vec::new());
        for topic in marker.topics {
            let (name, mut partitions) = (TopicRef::Name(topic.name.0.clone()), Vec::new());
            for index in topic.partition_indexes {
                let abort = async {
                    authorized?;
                    // Only a coordinator knows that every partition has its part of the transaction.
                    (!marker.transaction_result).then_some(()).ok_or(ErrorCode::InvalidRequest)?;
                    let route = ctx.shard.router.borrow().route(&name)?;
                    let coordinators = &ctx.services.coordinators;
                    if coordinators
                        .abort_for_operator((&route, index), producer, marker.coordinator_epoch)
                        .await?
                    {
                        let (id, topic) = (producer.id, &route.topic.name);
                        ctx.log_change(format_args!(
                            "asked to abort the transaction of producer {id} in {topic}-{index}"
                        ));
                    }
                    Ok(())
                };
                let result = WritableTxnMarkerPartitionResult::default().with_partition_index(index);
                partitions.push(result.with_error_code(error_code_of(&abort.await)));
                pacer.pace().await;
            }
            topics.push(
                WritableTxnMarkerTopicResult::default().with_name(topic.name).with_partitions(partitions),
            );
        }
        markers.push(
            WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics),
        );
    }
    WriteTxnMarkersResponse::default().with_markers(markers)
}
