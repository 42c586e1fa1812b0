//! The state of a cluster's bucket.

use bytes::Bytes;
use kafka_protocol::messages::DescribeQuorumRequest;

use crate::archive::{BucketStatus, STATUS_TAG};
use crate::client::{ClientError, ClusterClient};

impl ClusterClient {
    /// `None` if the broker has no bucket. With `wants_point`, the cluster begins a restore point soon.
    pub fn bucket_status(&mut self, wants_point: bool) -> Result<Option<BucketStatus>, ClientError> {
        let flag = Bytes::from(vec![wants_point.into()]);
        let request = DescribeQuorumRequest::default().with_unknown_tagged_field(STATUS_TAG, flag);
        let response = self.reconnecting(|cluster| cluster.bootstrap.call(&request))?;
        let action =
            || if wants_point { "asking for a restore point" } else { "describing the bucket" }.to_owned();
        ClientError::check(response.error_code, response.error_message.as_ref(), action)?;
        let status = response.unknown_tagged_fields.get(&STATUS_TAG).map(|json| serde_json::from_slice(json));
        status.transpose().map_err(|_| self.bootstrap.protocol_error("its state of the bucket is malformed"))
    }
}
