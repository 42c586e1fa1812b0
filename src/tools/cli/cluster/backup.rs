//! `ringlane cluster backup`: waits for a restore point that covers the present.

use std::thread;
use std::time::{Duration, Instant};

use crate::archive::BucketStatus;
use crate::client::ClusterClient;
use crate::config::BUCKET_URL;
use crate::tools::cli::output::{CommandError, print, print_stderr, time};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// An election or a restart explains a shorter problem.
const MAX_PROBLEM_TIME: Duration = Duration::from_secs(15);
const PROGRESS_EVERY: Duration = Duration::from_secs(10);

pub fn run(cluster: &mut ClusterClient, json: bool) -> Result<bool, CommandError> {
    let mut ask = |wants_point| -> Result<BucketStatus, CommandError> {
        match cluster.bucket_status(wants_point)? {
            None => Err(format!("this broker has no bucket. Start every node with {BUCKET_URL}").into()),
            Some(status) if status.is_drill => {
                Err("this cluster is a drill, which never writes to its bucket".into())
            }
            Some(status) => Ok(status),
        }
    };
    let (mut asked, mut healthy_at, mut shown_at) = (ask(true)?, Instant::now(), Instant::now());
    loop {
        let status = ask(false)?;
        if status.writer == asked.writer && status.cuts_done > asked.cuts_begun {
            let point_ms = status.restore_point_ms.unwrap_or_default();
            let as_json = serde_json::json!({ "url": status.url, "restore_point_ms": point_ms });
            let as_text =
                format!("the restore point of {} is in {}", time(point_ms), status.url.escape_debug());
            return print(&if json { as_json.to_string() } else { as_text }).map(|()| true);
        }
        match &status.problem {
            Some(problem) if healthy_at.elapsed() > MAX_PROBLEM_TIME => {
                return Err(format!("no restore point can be taken: {}", printable(problem)).into());
            }
            Some(_) => {}
            None => healthy_at = Instant::now(),
        }
        if shown_at.elapsed() > PROGRESS_EVERY {
            shown_at = Instant::now();
            print_stderr(&format!("waiting: {} to upload", mebibytes(status.upload_lag_bytes)));
        }
        // A new controller knows nothing of the request.
        if status.writer != asked.writer {
            asked = ask(true)?;
        }
        thread::sleep(POLL_INTERVAL);
    }
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn mebibytes(bytes: Option<u64>) -> String {
    bytes.map_or("an unknown amount".to_owned(), |bytes| {
        format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
    })
}

/// For `cluster status`.
pub fn status_lines(status: &BucketStatus) -> impl Iterator<Item = String> {
    let point = match status.restore_point_ms.zip(status.restore_point_age_ms) {
        Some((point_ms, _)) if status.is_drill => format!("only read, for a drill from {}", time(point_ms)),
        Some((point_ms, age_ms)) => {
            format!("last restore point {} s ago, at {}", age_ms / 1000, time(point_ms))
        }
        None => "no restore point is known".to_owned(),
    };
    let lag = if status.is_drill {
        String::new()
    } else {
        format!(", upload lag {}", mebibytes(status.upload_lag_bytes))
    };
    let problem = status.problem.as_deref().map(|problem| format!("  problem: {}", printable(problem)));
    [format!("bucket {}: {point}{lag}", status.url.escape_debug())].into_iter().chain(problem)
}
