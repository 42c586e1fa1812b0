//! DescribeLogDirs, sent to each node directly, which also shows whether the node responds.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;

use super::nodes::NodeDescription;
use crate::client::network::connection::BrokerConnection;
use crate::client::{ClientError, ClusterClient, ConnectOptions, PartitionName, TopicDescription};
use crate::protocol::types::NodeId;

const SIZES_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Serialize)]
pub struct DiskUse {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

pub struct LogDirs {
    /// `None` if the node does not report it.
    pub disk: Option<DiskUse>,
    /// Has only the replicas that are in service.
    pub sizes: BTreeMap<PartitionName, u64>,
}

impl LogDirs {
    /// The size of each partition's largest replica.
    pub fn largest_sizes(nodes: impl IntoIterator<Item = Self>) -> BTreeMap<PartitionName, u64> {
        let mut sizes = BTreeMap::<_, u64>::new();
        for (name, size_bytes) in nodes.into_iter().flat_map(|dirs| dirs.sizes) {
            let largest = sizes.entry(name).or_default();
            *largest = size_bytes.max(*largest);
        }
        sizes
    }
}

impl ClusterClient {
    /// The size of each partition's largest replica. It is empty for a client without Describe on the cluster.
    pub fn partition_sizes(
        &mut self,
        only: Option<&TopicDescription>,
    ) -> Result<BTreeMap<PartitionName, u64>, ClientError> {
        let wanted = |topic: &TopicDescription| {
            let name = StrBytes::from_string(topic.name.clone()).into();
            vec![
                DescribableLogDirTopic::default()
                    .with_topic(name)
                    .with_partitions(topic.partitions.keys().copied().collect()),
            ]
        };
        let request = DescribeLogDirsRequest::default().with_topics(only.map(wanted));
        let (_, nodes) = self.describe_cluster()?;
        let responses = self.ask_for_log_dirs(
            &request,
            nodes.iter().filter(|(_, node)| node.is_live),
            Some(SIZES_TIMEOUT),
        );
        Ok(LogDirs::largest_sizes(responses.into_values().flatten()))
    }

    /// Asks all of `nodes` at once. Without a `timeout`, the client's own applies.
    pub fn log_dirs<'a>(
        &self,
        nodes: impl Iterator<Item = (&'a NodeId, &'a NodeDescription)>,
        timeout: Option<Duration>,
    ) -> BTreeMap<NodeId, Result<LogDirs, ClientError>> {
        self.ask_for_log_dirs(&DescribeLogDirsRequest::default().with_topics(None), nodes, timeout)
    }

    fn ask_for_log_dirs<'a>(
        &self,
        request: &DescribeLogDirsRequest,
        nodes: impl Iterator<Item = (&'a NodeId, &'a NodeDescription)>,
        timeout: Option<Duration>,
    ) -> BTreeMap<NodeId, Result<LogDirs, ClientError>> {
        let timeout = timeout.unwrap_or(self.options.timeout);
        let options = &ConnectOptions { timeout, ..self.options.clone() };
        thread::scope(|scope| {
            let threads = nodes.map(|(id, node)| {
                (*id, scope.spawn(move || describe_log_dirs(request, &node.address, options)))
            });
            let threads: Vec<_> = threads.collect();
            threads
                .into_iter()
                .map(|(id, thread)| (id, thread.join().expect("a request does not panic")))
                .collect()
        })
    }
}

fn describe_log_dirs(
    request: &DescribeLogDirsRequest,
    address: &str,
    options: &ConnectOptions,
) -> Result<LogDirs, ClientError> {
    let response = BrokerConnection::open(address, options)?.call(request)?;
    ClientError::check(response.error_code, None, || format!("describing the disk of {address}"))?;
    let sum = |field: fn(&DescribeLogDirsResult) -> i64| {
        response.results.iter().map(|dir| u64::try_from(field(dir)).ok()).sum::<Option<u64>>()
    };
    let disk = sum(|dir| dir.usable_bytes).zip(sum(|dir| dir.total_bytes));
    let mut sizes = BTreeMap::new();
    for topic in response.results.iter().flat_map(|dir| &dir.topics) {
        sizes.extend(topic.partitions.iter().map(|each| {
            let name = PartitionName { topic: topic.name.to_string(), partition: each.partition_index };
            (name, each.partition_size.max(0) as u64)
        }));
    }
    Ok(LogDirs { disk: disk.map(|(free_bytes, total_bytes)| DiskUse { free_bytes, total_bytes }), sizes })
}
