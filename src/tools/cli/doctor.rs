//! `ringlane doctor`: checks whether this host and this user's limits can run a broker, and says what to fix.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::offline::run_on_io_thread;
use super::output::{CommandError, exit_code, print};
use crate::config::{BucketConfig, IoBackend};
use crate::runtime::io::bucket::{Bucket, BucketClient};
use crate::runtime::io::{BLOCK_BYTES, RuntimeError, ThreadOptions, host};
use crate::storage::bucket::MANIFESTS;
use crate::storage::bucket::Manifest;

const RECOMMENDED_LOCKED_BYTES: u64 = 8 << 20;
const MIN_OPEN_FILES: usize = 256;
const RECOMMENDED_OPEN_FILES: usize = 16_384;
const RECOMMENDED_FREE_BYTES: u64 = 1 << 30;
const SYNCS: usize = 200;
const SYNC_TIME_LIMIT: Duration = Duration::from_secs(2);
const SLOW_SYNC: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Args {
    /// The broker's settings file, from which the data directory and the bucket are taken
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The data directory, which need not exist and may be in use [default: ./ringlane-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// One of the broker's settings, such as remote.storage.url
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum CheckStatus {
    Ok,
    /// A broker can run, but not at its best.
    Warning,
    Failure,
}

#[derive(Serialize)]
struct Check {
    check: &'static str,
    verdict: CheckStatus,
    found: String,
    remedy: Option<&'static str>,
}

impl Check {
    fn new(check: &'static str, verdict: CheckStatus, found: impl ToString, remedy: &'static str) -> Self {
        Self {
            check,
            verdict,
            found: found.to_string(),
            remedy: Some(remedy).filter(|_| verdict != CheckStatus::Ok),
        }
    }
}

pub fn run(args: Args) -> ExitCode {
    exit_code(run_checks(args))
}

fn run_checks(Args { config, data_dir, set, json }: Args) -> Result<bool, CommandError> {
    let config = super::serve::config(config, data_dir, set)?;
    let dir = std::path::absolute(&config.data_dir)?;
    let mut checks = vec![check_io_uring(), check_locked_memory(), check_open_files()];
    checks.extend(check_disk(dir.ancestors().find(|dir| dir.exists()).unwrap_or(&dir)));
    checks.extend(config.bucket.as_ref().map(check_bucket));
    let is_fit = checks.iter().all(|check| check.verdict != CheckStatus::Failure);
    let lines = checks.iter().map(|Check { check, verdict, found, remedy }| {
        let mark = ["ok", "WARNING", "FAILURE"][*verdict as usize];
        format!(
            "{mark:8} {check:15} {found}{}",
            remedy.map_or(String::new(), |remedy| format!("\n{:25}{remedy}", ""))
        )
    });
    print(&if json {
        serde_json::json!({ "ok": is_fit, "checks": checks }).to_string()
    } else {
        lines.collect::<Vec<_>>().join("\n")
    })?;
    Ok(is_fit)
}

fn grade<T: PartialOrd>(found: T, minimum: T, recommended: T) -> CheckStatus {
    if found < minimum {
        CheckStatus::Failure
    } else if found < recommended {
        CheckStatus::Warning
    } else {
        CheckStatus::Ok
    }
}

fn check_io_uring() -> Check {
    let remedy = "Use Linux 5.8 or later, with `sysctl kernel.io_uring_disabled=0`. In a container, allow io_uring_setup, \
                  io_uring_enter and io_uring_register, as packaging/seccomp.json does.";
    let options = ThreadOptions { backend: IoBackend::IoUring, ..ThreadOptions::default() };
    let (found, remedy) = match run_on_io_thread(options, |_| async { Ok(()) }) {
        Ok(()) => return Check::new("io_uring", CheckStatus::Ok, "a shard starts", remedy),
        Err(error) => match error.downcast_ref() {
            Some(RuntimeError::NoIoUring(cause)) => (cause.clone(), remedy),
            Some(RuntimeError::LockedMemory(_)) => {
                ("cannot create an io_uring instance".to_owned(), "Raise the limit on locked memory.")
            }
            _ => (error.to_string(), remedy),
        },
    };
    Check::new(
        "io_uring",
        CheckStatus::Warning,
        format!("{found}, so the slower epoll back end is used"),
        remedy,
    )
}

fn check_locked_memory() -> Check {
    let limit = host::locked_memory_limit();
    // Only io_uring needs any.
    let verdict = grade(limit.unwrap_or(u64::MAX), 0, RECOMMENDED_LOCKED_BYTES);
    let remedy = "Allow 8 MiB or more: `ulimit -l 8192`, LimitMEMLOCK=8M under systemd, or `--ulimit memlock=8388608` for a container.";
    Check::new(
        "locked memory",
        verdict,
        limit.map_or("no limit".to_owned(), |bytes| format!("{} KiB", bytes >> 10)),
        remedy,
    )
}

fn check_open_files() -> Check {
    let limit = host::raise_open_file_limit();
    let remedy = "Fewer than half of these can be used for connections. Raise the hard limit: `ulimit -n 1048576`, LimitNOFILE=1048576 under \
                  systemd, or `--ulimit nofile=1048576` for a container.";
    Check::new("open files", grade(limit, MIN_OPEN_FILES, RECOMMENDED_OPEN_FILES), limit, remedy)
}

fn check_disk(dir: &Path) -> Vec<Check> {
    let probe = dir.join(format!(".doctor-{}", std::process::id()));
    let found = File::create_new(&probe).and_then(|file| {
        // Remove the file at once, so that an interruption leaves nothing behind.
        fs::remove_file(&probe)?;
        Ok((host::disk_space(dir)?, host::supports_direct_io(dir), time_syncs(&file)?))
    });
    let (space, takes_direct_io, times) = match found {
        Ok(found) => found,
        Err(error) => {
            let remedy =
                "Run this as the broker's user, and give that user a directory on a disk with free space.";
            return vec![Check::new(
                "data directory",
                CheckStatus::Failure,
                format!("cannot write in {dir:?}: {error}"),
                remedy,
            )];
        }
    };
    let warn_unless = |is_good| if is_good { CheckStatus::Ok } else { CheckStatus::Warning };
    let (median, longest) = (times[times.len() / 2], times[times.len() - 1]);
    let syncs = match space.is_volatile {
        true => Check::new(
            "fsync",
            CheckStatus::Warning,
            "this file system is held in memory",
            "No record here survives power loss. Choose a directory on a disk.",
        ),
        false => Check::new(
            "fsync",
            warn_unless(median < SLOW_SYNC),
            format!("median {median:.2?}, longest {longest:.2?}, of {} writes of 4 KiB", times.len()),
            "Each acknowledgement waits this long. Use a local SSD, ideally one with power-loss protection.",
        ),
    };
    vec![
        Check::new(
            "data directory",
            warn_unless(space.free_bytes >= RECOMMENDED_FREE_BYTES),
            format!("{dir:?} is writable, with {:.1} GiB free", space.free_bytes as f64 / f64::from(1 << 30)),
            "A full disk refuses writes. Free some space, or choose another --data-dir.",
        ),
        Check::new(
            "O_DIRECT",
            warn_unless(takes_direct_io),
            if takes_direct_io { "supported" } else { "refused, so files go through the page cache" },
            "Choose a directory on ext4 or XFS, with sectors of at most 4 KiB; in a container, on a volume.",
        ),
        syncs,
    ]
}

/// Makes each kind of request that a broker needs, and leaves nothing behind.
fn check_bucket(config: &BucketConfig) -> Check {
    let probe = async |bucket: Bucket| {
        let name = format!("doctor-{:016x}", bucket.io.random() as u64);
        let last = Manifest::load_last(&bucket).await?;
        let checked =
            async { bucket.check(name.clone()).await.and(bucket.get(name.clone(), None).await) }.await;
        checked.and(bucket.delete(vec![name]).await)?;
        Ok(last.map_or("is empty".to_owned(), |last| format!("belongs to cluster {:?}", last.cluster_id)))
    };
    let found = BucketClient::open(config, MANIFESTS, 1).map_err(CommandError::from).and_then(|client| {
        run_on_io_thread(ThreadOptions::default(), move |disk| probe(Bucket::new(disk.io, client)))
    });
    let remedy = "Check that the bucket exists, and that the credentials in the environment may list, read, write and delete there.";
    match found {
        Ok(owner) => {
            Check::new("bucket", CheckStatus::Ok, format!("{} works, and {owner}", config.url), remedy)
        }
        Err(error) => Check::new("bucket", CheckStatus::Failure, error, remedy),
    }
}

/// Times at least one write and sync. Returns the times in ascending order.
fn time_syncs(file: &File) -> io::Result<Vec<Duration>> {
    let (started, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || times.len() < SYNCS && started.elapsed() < SYNC_TIME_LIMIT {
        let began = Instant::now();
        file.write_all_at(&[1; BLOCK_BYTES], (times.len() * BLOCK_BYTES) as u64)?;
        file.sync_data()?;
        times.push(began.elapsed());
    }
    times.sort();
    Ok(times)
}
