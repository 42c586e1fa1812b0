//! Restores a node from every restore point of a run, and checks what it serves.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::client::context::SimClients;
use super::client::coordinator::CoordinatorClient;
use super::client::fetcher::PartitionFetcher;
use super::cluster::SimCluster;
use super::cluster::bucket_states::Objects;
use super::history::{DATA_LOST, EraId, Observer, RECORD_SKIPPED, RESTORE_FAILED};
use super::plan::{COMPACTED_TOPIC, MAIN_TOPIC, TopicPartition};
use super::workload::compacted_topic::CompactedTable;
use super::workload::resuming_group;
use super::workload::schemas::SchemaWorkload;
use super::workload::transaction_checker::TransactionChecker;
use crate::archive::RestoreOptions;
use crate::protocol::record::{BatchHeader, batches};
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::runtime::io::bucket::{Bucket, BucketClient};
use crate::runtime::io::sim::{Disk, Sim};
use crate::storage::bucket::{Manifest, RestorePoint, parse_manifest_name};

const FIRST_RESTORED_EPOCH: LeaderEpoch = LeaderEpoch(10_000);

/// The workloads of the run, whose results a restored node must agree with.
#[derive(Clone, Default)]
pub struct Expected {
    pub transactions: Option<Rc<TransactionChecker>>,
    pub table: Option<Rc<CompactedTable>>,
    pub schemas: Option<Rc<SchemaWorkload>>,
    /// The transactions that were committed in the end.
    pub committed: Vec<(usize, usize)>,
}

/// The restore points that the bucket keeps, oldest first.
pub fn points_in(objects: &Objects) -> Vec<RestorePoint> {
    let sim = Sim::new(0);
    sim.bucket.objects.replace(objects.clone());
    let node = sim.node(Disk::default());
    let bucket = Bucket::new(node.boot(), BucketClient::Simulated);
    let list = async {
        let last = Manifest::load_last(&bucket).await.unwrap();
        let mut points = Vec::new();
        for sequence in last.into_iter().flat_map(|last| last.oldest..=last.sequence) {
            let manifest = Manifest::load(&bucket, sequence).await;
            let manifest = manifest.unwrap_or_else(|error| panic!("{RESTORE_FAILED}: {error}"));
            points.extend(manifest.last_point.filter(|point| point.sequence == sequence));
        }
        points
    };
    node.run(list).unwrap()
}

/// Waits for a restore point whose cut began after this call.
pub fn await_point(cluster: &mut SimCluster) {
    let last_point = |it: &SimCluster| {
        let manifests = it.brokers.iter().filter_map(|broker| broker.manifest());
        manifests.filter_map(|manifest| Some(manifest.last_point?.sequence)).max()
    };
    // The nodes may not know the last one yet, and the next may have been cut already.
    let newest = points_in(&cluster.sim.bucket.objects.borrow()).pop().map(|point| point.sequence);
    cluster.await_that("a restore point is taken", |it| last_point(it) > newest);
    let next = last_point(cluster);
    cluster.await_that("another restore point is taken", |it| last_point(it) > next);
}

/// Each point is restored from the last state of the bucket that keeps it.
pub fn check_every_point(cluster: &SimCluster, expected: &Expected) {
    let states = &cluster.bucket_states.all;
    let mut points = BTreeMap::new();
    for state in states {
        points.extend(points_in(&state.objects).into_iter().map(|point| (point.sequence, (point, state))));
    }
    assert!(!points.is_empty(), "{RESTORE_FAILED}: there is none");
    let mut earlier = None;
    for (point, state) in points.into_values() {
        tracing::info!("restoring {point:?}");
        let mut objects = state.objects.clone();
        if cluster.clients.has_clock_jumped.get() && !is_found_by_time(&objects, point) {
            objects.retain(|name, _| parse_manifest_name(name) <= Some(point.sequence));
        }
        let options = RestoreOptions { at_ms: point.time_ms, is_drill: cluster.clients.one_in(2) };
        let (restored, report) = cluster.restored(&objects, options);
        assert_eq!(report.restore_point_ms, point.as_of_ms, "{RESTORE_FAILED}: another point was taken");
        // A cut begins after the point before it has been stored.
        let before = states.iter().rfind(|state| state.last_manifest < earlier).map(|state| &state.ends);
        check_restored(cluster, restored, before.cloned().unwrap_or_default(), expected.clone());
        earlier = Some(point.sequence);
    }
}

/// After a clock was set back, a later point can have an earlier time.
fn is_found_by_time(objects: &Objects, point: RestorePoint) -> bool {
    points_in(objects)
        .iter()
        .all(|other| other.sequence.cmp(&point.sequence) == other.time_ms.cmp(&point.time_ms))
}

/// Each log must be the beginning of the old cluster's, and reach at least to its entry in `ends`.
pub fn check_restored(
    old: &SimCluster,
    mut restored: SimCluster,
    ends: BTreeMap<EraId, Offset>,
    expected: Expected,
) {
    let (clients, old_clients) = (restored.clients.clone(), old.clients.clone());
    let partitions = clients.plan.topics.iter().flat_map(|topic| topic.partitions());
    let partitions = partitions.filter_map(|it| Some((it, restored.key_of(it)? == old.key_of(it)?)));
    let partitions = Vec::from_iter(partitions);
    let has_topics = restored.image().topic(MAIN_TOPIC).is_some()
        && clients.plan.topics.iter().all(|it| it.is_plain() || restored.image().topic(it.name).is_some());
    restored.run_checked(RESTORE_FAILED, async move {
        for (partition, is_same_topic) in partitions {
            let (start, headers, end) = read_log(&clients, partition).await;
            if clients.plan.has_coordinators && partition.topic == MAIN_TOPIC {
                let mut coordinator = CoordinatorClient::of_group(&clients, resuming_group::GROUP);
                let position = Offset(coordinator.fetch_offset(partition, false).await.0);
                assert!(position <= end, "{RECORD_SKIPPED}: it is at {position} of {partition}'s {end}");
            }
            let (era, mut history) = (old_clients.era(partition), old_clients.history.borrow_mut());
            let era = history.unchanged_era(partition, era).expect("the operator has finished");
            // The history has forgotten the partition's earlier eras.
            if !is_same_topic || era.discarded_epoch.is_some() {
                continue;
            }
            let least = ends.get(&era.id).copied().unwrap_or_default();
            assert!(
                start <= era.start && end >= least,
                "{DATA_LOST}: {partition} is restored from {start} to {end}, and had {} to {least}",
                era.start
            );
            // A restore appends an empty batch where compaction has removed the last, and the new leader appends too.
            let is_old = |it: &&BatchHeader| it.leader_epoch < FIRST_RESTORED_EPOCH && it.record_count > 0;
            let mut position = start;
            for header in &headers {
                if is_old(&header) {
                    era.observe_next(position, header, Observer::Consumer);
                } else {
                    assert!(
                        header.base_offset == position || partition.topic == COMPACTED_TOPIC,
                        "{DATA_LOST}"
                    );
                }
                position = header.next_offset();
            }
        }
        let mut committed = Vec::new();
        if let Some(checker) = expected.transactions.filter(|_| has_topics) {
            committed = checker.read_whole_transactions(&clients, |_, _| {}).await;
            assert!(
                committed.iter().all(|it| expected.committed.contains(it)),
                "{DATA_LOST}: {committed:?} are restored, and {:?} were committed",
                expected.committed
            );
        }
        if let Some(table) = expected.table.filter(|_| has_topics) {
            table.check_restored(&clients, &committed).await;
        }
        if let Some(schemas) = expected.schemas {
            schemas.check_restored(&clients).await;
        }
    });
}

/// The log's start, its batches and its end.
async fn read_log(clients: &SimClients, partition: TopicPartition) -> (Offset, Vec<BatchHeader>, Offset) {
    let mut fetcher = PartitionFetcher::new(clients, partition);
    let (start, end) = loop {
        match fetcher.start_offset().await.zip(fetcher.end_offset().await) {
            Some(offsets) => break offsets,
            None => clients.back_off().await,
        }
    };
    let (mut position, mut headers) = (start, Vec::new());
    while position < end {
        let Some(response) = fetcher.fetch(position, 1 << 20).await else {
            clients.back_off().await;
            continue;
        };
        assert_eq!(response.error_code, 0, "{RESTORE_FAILED}: {partition} lacks {position}");
        for (header, bytes) in batches(response.records.as_ref().unwrap()).map(Result::unwrap) {
            header.check_crc(bytes).unwrap();
            position = header.next_offset();
            headers.push(header);
        }
    }
    (start, headers, end)
}
