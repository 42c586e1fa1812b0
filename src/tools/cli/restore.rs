//! `ringlane restore`: the options and output of a restore from a bucket.

use std::process::ExitCode;

use super::offline::{lock_data_dir, run_on_io_thread};
use super::output::{CommandError, exit_code, print, time};
use super::{parse, serve};
use crate::archive::{self, RestoreOptions, RestoreReport};
use crate::config::{BUCKET_URL, BucketUrl};
use crate::runtime::io::bucket::{Bucket, BucketClient};
use crate::runtime::io::host;
use crate::storage::bucket::MANIFESTS;

#[derive(clap::Args)]
pub struct Args {
    /// The bucket, as the cluster had it in remote.storage.url
    url: String,
    /// A new or empty directory
    #[arg(long, value_name = "DIR")]
    data_dir: String,
    /// Take the last restore point that is not later than this, such as 2026-01-31T09:00:00Z [default: the last one]
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    at: Option<i64>,
    /// Leave the bucket and its cluster untouched; the restored node only reads it
    #[arg(long)]
    drill: bool,
    /// A broker setting, such as remote.storage.endpoint or node.id
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> ExitCode {
    exit_code(run_restore(args))
}

fn run_restore(Args { url, data_dir, at, drill, mut set, json }: Args) -> Result<bool, CommandError> {
    BucketUrl::try_from(url.trim().to_owned())?;
    set.push(format!("{BUCKET_URL}={url}"));
    let config = serve::config(None, Some(data_dir), set)?;
    let client = BucketClient::open(
        config.bucket.as_ref().ok_or("the URL is empty")?,
        MANIFESTS,
        host::usable_cpu_count(),
    )?;
    let (lock, dir) = (lock_data_dir(&config.data_dir)?, config.data_dir.display().to_string());
    let options = RestoreOptions { at_ms: at.unwrap_or(i64::MAX), is_drill: drill };
    let report = run_on_io_thread(lock.thread_options(), async move |disk| {
        Ok(archive::restore(&Bucket::new(disk.io, client), &config, options).await?)
    })?;
    print(&if json { serde_json::to_string(&report)? } else { as_text(&report, &dir) }).map(|()| true)
}

fn as_text(report: &RestoreReport, dir: &str) -> String {
    let RestoreReport { topics, partitions, cluster_id, node_id, former_cluster_id, .. } = report;
    let former = former_cluster_id.escape_debug();
    let is_earlier = !report.is_drill && report.restore_point_ms < report.last_restore_point_ms;
    let way_back = is_earlier.then(|| {
        let last = archive::timestamp(report.last_restore_point_ms);
        format!("\nthe point that was the last until now stays available with --at {last}")
    });
    [
        format!("restored {topics} topic(s) with {partitions} partition(s), as of {}", time(report.restore_point_ms)),
        format!("downloaded {} bytes; the history stays in the bucket", report.downloaded_bytes),
        match report.is_drill {
            true => format!("this is a drill: the bucket still belongs to cluster {former}"),
            false => format!("cluster {former} can no longer write to the bucket{}", way_back.unwrap_or_default()),
        },
        format!("the new cluster is {cluster_id}, with node {node_id}. Start it with the old nodes' security settings:"),
        format!("  ringlane serve --data-dir {}", shlex::try_quote(dir).unwrap_or_default()),
    ]
    .join("\n")
}
