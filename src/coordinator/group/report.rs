//! Summaries of the groups, for the console and the metrics.

use serde::{Deserialize, Serialize};

use super::share::ShareGroupReport;
use super::{Group, GroupCoordinator};
use crate::coordinator::share::RecordCounts;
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
    /// Each topic's partitions, with their committed offsets. A share group has the offsets that would leave it
    /// as many records to finish.
    pub offsets: Vec<(TopicName, Vec<(i32, i64)>)>,
    /// For a share group, the records of each topic by their state. Other nodes are not sent this.
    #[serde(skip)]
    pub share_counts: Vec<(TopicName, RecordCounts)>,
}

impl GroupCoordinator {
    /// Returns as many reports as fit in about `max_bytes`, and the number of groups that were left out.
    pub fn report(&self, max_bytes: usize) -> (Vec<GroupReport>, usize) {
        let others = self.by_id.iter().map(|(id, group)| self.report_group(id, group));
        let shared = self.share_groups().map(|group| self.report_share_group(group));
        let mut size_bytes = 0;
        let fits = |report: &GroupReport| {
            size_bytes +=
                (ENTRY_BYTES + report.id.len()) * (1 + report.offsets.len() + report.share_counts.len());
            size_bytes += report.offsets.iter().map(|(_, offsets)| size_of_val(&offsets[..])).sum::<usize>();
            size_bytes += report.clients.iter().map(String::len).sum::<usize>();
            size_bytes <= max_bytes
        };
        let reports: Vec<_> = others.chain(shared).take_while(fits).collect();
        let omitted = self.by_id.len() + self.share.count() - reports.len();
        (reports, omitted)
    }

    fn report_group(&self, id: &str, group: &Group) -> GroupReport {
        let stable = self.visible_offsets(id).collect::<Vec<_>>();
        let mut committed = stable.iter().map(|(_, committed)| committed.offset);
        let offsets = group_by_topic(stable.iter().map(|(partition, _)| *partition))
            .into_iter()
            .map(|(topic, indexes)| (topic.clone(), indexes.into_iter().zip(&mut committed).collect()));
        GroupReport {
            offsets: offsets.collect(),
            ..GroupReport::new(id, group.members.state_name(), group.members.client_ids())
        }
    }

    fn report_share_group(&self, group: ShareGroupReport<'_>) -> GroupReport {
        let mut report = GroupReport::new(group.id, group.state, group.client_ids);
        for positions in self.share_positions(group.id).chunk_by(|one, other| one.0.topic == other.0.topic) {
            let Some(topic) = self.topics.image.topic_by_id(positions[0].0.topic) else { continue };
            let offsets =
                positions.iter().map(|(key, it)| (key.index, it.end - it.counts.total().cast_signed()));
            report.offsets.push((topic.name.clone(), offsets.collect()));
            let counts = positions.iter().fold(RecordCounts::default(), |sum, (_, it)| sum + it.counts);
            report.share_counts.push((topic.name.clone(), counts));
        }
        report
    }
}

impl GroupReport {
    fn new(id: &str, state: &str, clients: Vec<&str>) -> Self {
        Self {
            id: id.to_owned(),
            state: state.to_owned(),
            members: clients.len(),
            clients: clients.into_iter().take(MAX_CLIENTS).map(str::to_owned).collect(),
            offsets: Vec::new(),
            share_counts: Vec::new(),
        }
    }
}
