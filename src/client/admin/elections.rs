//! ElectLeaders.

use kafka_protocol::messages::ElectLeadersRequest;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::protocol::StrBytes;

use crate::client::{ClientError, ClusterClient};
use crate::protocol::types::ErrorCode;

impl ClusterClient {
    /// Elects the preferred replicas or, if `unclean`, any live replica. Returns a result for each partition
    /// that needed an election.
    pub fn elect_leaders(
        &mut self,
        topic: &str,
        partitions: Vec<i32>,
        unclean: bool,
    ) -> Result<Vec<Result<i32, ClientError>>, ClientError> {
        let wanted = TopicPartitions::default().with_topic(StrBytes::from(topic.to_owned()).into());
        let request = ElectLeadersRequest::default()
            .with_election_type(unclean.into())
            .with_timeout_ms(self.options.broker_timeout_ms())
            .with_topic_partitions(Some(vec![wanted.with_partitions(partitions)]));
        let response = self.bootstrap.call(&request)?;
        ClientError::check(response.error_code, None, || "electing leaders".into())?;
        let results = response.replica_election_results.iter().flat_map(|topic| &topic.partition_result);
        let needed = results.filter(|each| each.error_code != ErrorCode::ElectionNotNeeded.code());
        let outcomes = needed.map(|each| {
            let action = || format!("electing a leader of {topic}-{}", each.partition_id);
            ClientError::check(each.error_code, each.error_message.as_ref(), action)
                .map(|()| each.partition_id)
        });
        Ok(outcomes.collect())
    }
}
