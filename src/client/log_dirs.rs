//! Asking each node itself about its disk, which also tells whether it answers at all.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;
use serde::Serialize;

use super::admin::Node;
use super::connection::Connection;
use super::{ClientError, Cluster, ConnectOptions, PartitionName};
use crate::protocol::types::NodeId;

/// For the disks alone, where a node that is silent is an answer too.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Serialize)]
pub struct DiskUse {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

pub struct LogDirs {
    /// `None` if the node does not tell.
    pub disk: Option<DiskUse>,
    pub sizes: BTreeMap<PartitionName, u64>,
}

impl Cluster {
    /// Asks all of `nodes` at once.
    pub fn log_dirs<'a>(
        &self,
        nodes: impl Iterator<Item = (&'a NodeId, &'a Node)>,
        with_sizes: bool,
    ) -> BTreeMap<NodeId, Result<LogDirs, ClientError>> {
        let timeout = if with_sizes { self.options.timeout } else { BRIEF_TIMEOUT };
        let options = &ConnectOptions { timeout, ..self.options.clone() };
        thread::scope(|scope| {
            let asked =
                nodes.map(|(id, node)| (*id, scope.spawn(move || ask(&node.address, options, with_sizes))));
            let asked: Vec<_> = asked.collect();
            asked
                .into_iter()
                .map(|(id, asking)| (id, asking.join().expect("a request does not panic")))
                .collect()
        })
    }
}

fn ask(address: &str, options: &ConnectOptions, with_sizes: bool) -> Result<LogDirs, ClientError> {
    let request = DescribeLogDirsRequest::default().with_topics((!with_sizes).then(Vec::new));
    let reply = Connection::open(address, options)?.call(&request)?;
    ClientError::check(reply.error_code, None, || format!("describing the disk of {address}"))?;
    let sum = |figure: fn(&DescribeLogDirsResult) -> i64| {
        reply.results.iter().map(|dir| u64::try_from(figure(dir)).ok()).sum::<Option<u64>>()
    };
    let disk = sum(|dir| dir.usable_bytes).zip(sum(|dir| dir.total_bytes));
    let mut sizes = BTreeMap::new();
    for topic in reply.results.iter().flat_map(|dir| &dir.topics) {
        sizes.extend(topic.partitions.iter().map(|each| {
            let name = PartitionName { topic: topic.name.to_string(), partition: each.partition_index };
            (name, each.partition_size.max(0) as u64)
        }));
    }
    Ok(LogDirs { disk: disk.map(|(free_bytes, total_bytes)| DiskUse { free_bytes, total_bytes }), sizes })
}
