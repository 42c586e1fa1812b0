//! Summaries of the groups, for the status page and the metrics.

use serde::{Deserialize, Serialize};

use super::GroupCoordinator;
use crate::protocol::types::{TopicName, group_by_topic};

const MAX_CLIENTS: usize = 20;
/// The approximate size of a group's or a topic's entry without its names.
const ENTRY_BYTES: usize = 256;

#[derive(Serialize, Deserialize)]
pub struct GroupReport {
    pub id: String,
    pub state: String,
    pub members: usize,
    /// The client ids of the first `MAX_CLIENTS` members.
    pub clients: Vec<String>,
    /// Each topic's partitions, with their committed offsets.
    pub offsets: Vec<(TopicName, Vec<(i32, i64)>)>,
}

impl GroupCoordinator {
    /// Returns as many reports as fit in about `max_bytes`, and the number of groups that were left out.
    pub fn report(&self, max_bytes: usize) -> (Vec<GroupReport>, usize) {
        let (mut reports, mut size_bytes) = (Vec::new(), 0);
        for (id, group) in &self.by_id {
            let (clients, stable) =
                (group.members.client_ids(), self.visible_offsets(id).collect::<Vec<_>>());
            let mut committed = stable.iter().map(|(_, committed)| committed.offset);
            let offsets = group_by_topic(stable.iter().map(|(partition, _)| *partition))
                .into_iter()
                .map(|(topic, indexes)| (topic.clone(), indexes.into_iter().zip(&mut committed).collect()));
            let report = GroupReport {
                id: id.to_string(),
                state: group.members.state_name().to_owned(),
                members: clients.len(),
                clients: clients.into_iter().take(MAX_CLIENTS).map(str::to_owned).collect(),
                offsets: offsets.collect(),
            };
            size_bytes += (ENTRY_BYTES + id.len()) * (1 + report.offsets.len())
                + size_of::<(i32, i64)>() * stable.len();
            size_bytes += report.clients.iter().map(String::len).sum::<usize>();
            if size_bytes > max_bytes {
                break;
            }
            reports.push(report);
        }
        let omitted = self.by_id.len() - reports.len();
        (reports, omitted)
    }
}
