//! Leads the nodes through a cut, and makes a restore point of it.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::Writer;
use crate::archive::messages::{Command, CutStep, Report};
use crate::cluster::metadata::{IMPORTED_SETTINGS_NODE, Image, MetadataCommand, PolicyChange, Topic};
use crate::protocol::types::{NodeId, PartitionKey, TRANSACTIONS_TOPIC};
use crate::runtime::io::Instant;
use crate::storage::bucket::RestorePoint;

/// A cut whose uploads are under way.
pub struct PendingPoint {
    pub id: u64,
    pub nodes: BTreeSet<NodeId>,
    pub image: Image,
    number: u64,
    begun_at: Instant,
    time_ms: i64,
}

impl Writer {
    pub(super) async fn cut(&self) -> Result<PendingPoint, String> {
        let (number, id, begun_at) =
            (self.status.cuts_begun.get() + 1, self.io().random() as u64, self.io().now());
        self.status.cuts_begun.set(number);
        let nodes = self.io().compute({
            let image = self.image();
            move || leaders(&image)
        });
        let nodes = nodes.await?;
        let (report, answered) = self.command(&nodes, Command::Sync(self.state.get())).await;
        answered?;
        if report.is_behind {
            return Err(report.problem.unwrap_or("a node has yet to read the last manifest".to_owned()));
        }
        let step = async |step| {
            let (report, answered) = self.command(&nodes, Command::Cut(id, step)).await;
            answered.map(|()| report.covered)
        };
        step(CutStep::AwaitHighWatermarks).await?;
        let held = async {
            step(CutStep::HoldCommits).await?;
            let groups = step(CutStep::CutGroups).await?;
            // It has every topic that a committed transaction or a group's position can name by now.
            let image = self.image();
            let records = step(CutStep::CutRecords { image_version: image.version() }).await?;
            Ok::<_, String>((image, [groups, records].concat()))
        };
        let (held, time_ms) = (held.await, self.io().wall_ms());
        let released = step(CutStep::Release { is_whole: held.is_ok() }).await;
        let ((image, covered), released) = (held?, released?);
        // A coordinator that came into being during the cut has not held its commits.
        let (current, all) = (self.image(), image.clone());
        let check = move || {
            check_covered(current.topic(TRANSACTIONS_TOPIC).into_iter().map(|it| &**it), released)?;
            check_covered(all.topics().filter(|it| !current.was_deleted(it.id)).map(|it| &**it), covered)
        };
        self.io().compute(check).await?;
        Ok(PendingPoint { id, nodes, image, number, begun_at, time_ms })
    }

    pub(super) async fn finish(&self, point: PendingPoint, mut report: Report) -> Result<(), String> {
        let PendingPoint { mut image, number, begun_at, time_ms, .. } = point;
        let (current, covered) = (self.image(), std::mem::take(&mut report.covered));
        // With the restored node's own defaults, retention might delete most of the history.
        let defaults = self.archiver.shard.config.topic_defaults.static_retention_settings().into_iter();
        let defaults = defaults.map(|(key, value)| PolicyChange::Setting {
            node: Some(IMPORTED_SETTINGS_NODE),
            key,
            value: Some(value),
        });
        let mut commands = vec![MetadataCommand::ChangePolicy(defaults.collect())];
        let encode = move || {
            let covered = BTreeSet::from_iter(covered);
            for topic in image.topics() {
                match first_uncovered(topic, &covered) {
                    Some(_) if current.was_deleted(topic.id) => {
                        commands.push(MetadataCommand::DeleteTopic { id: topic.id })
                    }
                    Some(problem) => return Err(problem),
                    None => {}
                }
            }
            commands
                .iter()
                .try_for_each(|command| image.apply(command))
                .map_err(|error| error.to_string())?;
            let encoded = zstd::bulk::compress(&image.encode(), 1).map_err(|error| error.to_string())?;
            Ok((image, Bytes::from(encoded)))
        };
        let (image, encoded) = self.io().compute(encode).await?;
        self.append(report, Some(&image), |manifest| {
            (manifest.image, manifest.last_point) = (
                Some(encoded),
                Some(RestorePoint { sequence: manifest.sequence, time_ms, as_of_ms: time_ms }),
            );
        })
        .await?;
        self.status.cuts_done.set(number);
        self.point_due_at.set(begun_at + self.interval());
        Ok(())
    }
}

fn leaders(image: &Image) -> Result<BTreeSet<NodeId>, String> {
    let partitions =
        image.topics().flat_map(|topic| topic.partitions.iter().enumerate().map(move |it| (topic, it)));
    partitions
        .map(|(topic, (index, state))| {
            state.leader.ok_or_else(|| format!("{}-{index} has no leader", topic.name))
        })
        .collect()
}

fn check_covered<'a>(
    mut topics: impl Iterator<Item = &'a Topic>,
    covered: Vec<PartitionKey>,
) -> Result<(), String> {
    let covered = BTreeSet::from_iter(covered);
    topics.find_map(|topic| first_uncovered(topic, &covered)).map_or(Ok(()), Err)
}

fn first_uncovered(topic: &Topic, covered: &BTreeSet<PartitionKey>) -> Option<String> {
    let index = (0..topic.partitions.len() as i32)
        .find(|&index| !covered.contains(&PartitionKey { topic: topic.id, index }))?;
    Some(format!("{}-{index} is offline, or its leader is changing", topic.name))
}
