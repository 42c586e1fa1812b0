//! `ringlane cluster recover`: makes the survivor of a lost majority a cluster of one.

use std::io;
use std::path::PathBuf;

use serde::Serialize;

use crate::cluster::metadata::{Image, Lineage, PartitionState, Succession};
use crate::cluster::quorum::{self, METADATA_DIR};
use crate::protocol::types::NodeId;
use crate::shard;
use crate::storage::log::offline::OfflineDisk;
use crate::tools::cli::offline::{lock_data_dir, run_on_io_thread};
use crate::tools::cli::output::{CommandError, print, print_stderr};

const CAVEAT: &str = "The list is by this node's own metadata. If it was cut off before the other nodes were lost, \
any partition may lack its last records. So may one that another node led and that was written with acks=1. \
Offsets therefore jump ahead in every partition that had another replica, and none is used twice.";

const BUCKET_HINT: &str = "The cluster has a bucket, and `ringlane restore` may bring back more: also newer topics, \
if the last restore point is later than this node's end. `ringlane restore --drill` shows its time.";

#[derive(clap::Args)]
pub struct Args {
    /// The data directory of the stopped survivor
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum RiskCause {
    NoCopy,
    OutOfSync,
}

#[derive(Serialize)]
struct PartitionAtRisk {
    topic: String,
    partition: usize,
    cause: RiskCause,
}

fn risk_cause(state: &PartitionState, node: NodeId) -> Option<RiskCause> {
    let is_complete = state.isr.contains(&node) || state.eligible.contains(&node);
    (!is_complete)
        .then(|| if state.replicas.contains(&node) { RiskCause::OutOfSync } else { RiskCause::NoCopy })
}

pub fn run(Args { data_dir, yes }: Args, json: bool) -> Result<bool, CommandError> {
    let metadata_dir = data_dir.join(METADATA_DIR);
    let not_ours = || format!("{data_dir:?} is not the data directory of a node that has joined a cluster");
    if !metadata_dir.is_dir() {
        return Err(not_ours().into());
    }
    let (lock, dir) = (lock_data_dir(&data_dir)?, data_dir.clone());
    let stored = run_on_io_thread(lock.thread_options(), async move |disk| {
        shard::check_versions(&disk.io, &dir, &disk.io.list_dir(&dir).await?).await?;
        Ok(quorum::read_newest_image(&disk, &metadata_dir).await?)
    })?;
    let (node, image) = stored.filter(|(_, image)| image.cluster_id().is_some()).ok_or_else(not_ours)?;
    if image.voters().iter().eq([&node]) {
        return Err(format!(
            "node {node} is the only voter of its cluster, so it needs no recovery. Just start it"
        )
        .into());
    }
    if image.broker(node).is_some_and(|own| own.is_controller_only()) {
        return Err(
            format!("node {node} is only a controller, and has no records. Run this on a broker").into()
        );
    }
    let at_risk = Vec::from_iter(image.topics().flat_map(|topic| {
        let each = topic.partitions.iter().enumerate();
        each.filter_map(|(partition, it)| {
            Some(PartitionAtRisk { topic: topic.name.to_string(), partition, cause: risk_cause(it, node)? })
        })
    }));
    if !json {
        print(&describe(&image, node, &at_risk))?;
    }
    let is_confirmed = yes || !json && confirm()?;
    let former_cluster_id = image.cluster_id().map(str::to_owned);
    let lineage = Lineage {
        former_cluster_id: former_cluster_id.clone(),
        inherits_bucket: true,
        ..image.lineage().clone()
    };
    let peer = image.broker(node).and_then(|broker| broker.peer.clone());
    let recover = async move |disk: OfflineDisk| {
        let cluster_id = quorum::new_cluster_id(&disk.io);
        let succession = Succession { cluster_id: cluster_id.clone(), node, lineage, generation: 1 };
        // Even a copy that was in sync by this node's metadata may have been left behind since.
        let image = image.successor(succession, |state| state.replicas != [node]);
        quorum::found_cluster(&disk.io, &data_dir, node, image).await?;
        disk.io.remove(&data_dir.join(shard::SUPERSEDED_FILE)).await?;
        disk.io.sync_dir(&data_dir).await?;
        Ok(cluster_id)
    };
    let cluster_id = is_confirmed.then(|| run_on_io_thread(lock.thread_options(), recover)).transpose()?;
    print(&match &cluster_id {
        _ if json => serde_json::json!({
            "node_id": node,
            "former_cluster_id": former_cluster_id,
            "cluster_id": cluster_id,
            "may_lack_records": at_risk,
        })
        .to_string(),
        Some(id) => {
            let listen =
                peer.map(|it| format!(", and with --peer-listen {it}, so that it can stop the lost nodes"));
            format!(
                "node {node} is now cluster {id}, alone. Start it without --voters, process.roles and the controller.quorum settings{}",
                listen.unwrap_or_default()
            )
        }
        None => "nothing has changed".to_owned(),
    })?;
    Ok(is_confirmed)
}

fn describe(image: &Image, node: NodeId, at_risk: &[PartitionAtRisk]) -> String {
    let mut lines = vec![format!(
        "Node {node} will become a cluster of one, with {} topic(s). The other nodes can never rejoin with their data.",
        image.topic_count()
    )];
    lines.push(match at_risk.len() {
        0 => "By the last metadata that it received, it had every partition in sync.".to_owned(),
        count => {
            format!("{count} of {} partition(s) may lack acknowledged records:", image.partition_count())
        }
    });
    lines.extend(at_risk.iter().map(|PartitionAtRisk { topic, partition, cause }| match cause {
        RiskCause::NoCopy => format!("  {topic}-{partition}: this node has no copy"),
        RiskCause::OutOfSync => format!("  {topic}-{partition}: this node's copy was not in sync"),
    }));
    lines.push(CAVEAT.to_owned());
    if !image.lineage().bucket_writers.is_empty() {
        lines.push(BUCKET_HINT.to_owned());
    }
    lines.join("\n")
}

fn confirm() -> Result<bool, CommandError> {
    print_stderr("Type yes to go on, or give --yes:");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["yes", "y"].iter().any(|word| answer.trim().eq_ignore_ascii_case(word)))
}
