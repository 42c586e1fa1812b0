//! Prepares a data directory from a restore point. It downloads the tails, and leaves the history in the bucket.
//!
//! The partitions come first, then the manifest that takes the bucket over, and last the metadata. So a restore that
//! fails early has fenced nobody, and a broker refuses the directory of one that has not finished.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::cluster::metadata::{Image, Lineage, Succession, Topic};
use crate::cluster::quorum::{self, QuorumError};
use crate::config::{BrokerConfig, TopicConfig};
use crate::protocol::record::{self, BatchHeader};
use crate::protocol::types::{NodeId, Offset, PartitionKey};
use crate::runtime::io::bucket::{Bucket, BucketError};
use crate::runtime::io::{FileError, Io, Semaphore};
use crate::shard::UNFINISHED_RESTORE_FILE;
use crate::storage::bucket::{Manifest, RemoteLog, RestorePoint, TailPiece};
use crate::storage::log::{Log, LogError, LogManager, LogManagerLimits, LogSeed};

/// Names the bucket, so that a restored node finds its history without being told.
pub const RESTORED_BUCKET_FILE: &str = "bucket";
/// What an empty data directory may hold.
const HARMLESS_NAMES: [&str; 3] = [".lock", "lost+found", UNFINISHED_RESTORE_FILE];
const LOGS_AT_ONCE: usize = 32;
const DOWNLOADS_PER_LOG: usize = 8;
const DOWNLOAD_BYTES: usize = 128 << 20;
const LOG_LIMITS: LogManagerLimits = LogManagerLimits { cache_bytes: 16 << 20, open_files: 256 };
/// The old cluster may still be appending manifests.
const MAX_TAKEOVER_ATTEMPTS: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Quorum(#[from] QuorumError),
    #[error("{0:?} is not empty. A restore needs a new data directory, and changes no other")]
    NotEmpty(PathBuf),
    #[error("the bucket has no restore point. Check the URL and its prefix")]
    NoPoint,
    #[error("no restore point is that old: --at is {asked}, and the oldest is from {oldest}")]
    TooEarly { asked: jiff::Timestamp, oldest: jiff::Timestamp },
    #[error("the restore point's metadata cannot be read: {0}")]
    Image(String),
    #[error(
        "the old cluster is still running, and has let this restore point expire or keeps writing. Stop it first"
    )]
    Overtaken,
}

#[derive(Clone, Copy)]
pub struct RestoreOptions {
    /// The last restore point that is not later is taken.
    pub at_ms: i64,
    /// Leaves the bucket and its owner alone. The new cluster only ever reads it.
    pub is_drill: bool,
}

#[derive(Serialize)]
pub struct RestoreReport {
    pub cluster_id: String,
    pub former_cluster_id: String,
    pub node_id: NodeId,
    pub restore_point_ms: i64,
    /// A later restore finds the last point of the old cluster at this time.
    pub last_restore_point_ms: i64,
    pub is_drill: bool,
    pub topics: usize,
    pub partitions: usize,
    pub downloaded_bytes: u64,
    pub aborted_transactions: usize,
}

struct Restorer<'a> {
    bucket: &'a Bucket,
    config: &'a BrokerConfig,
    logs: Rc<LogManager>,
    memory: Semaphore,
}

/// The caller holds the lock of `config`'s data directory.
pub async fn restore(
    bucket: &Bucket,
    config: &BrokerConfig,
    options: RestoreOptions,
) -> Result<RestoreReport, RestoreError> {
    let (io, dir, node) = (&bucket.io, &config.data_dir, config.node_id.unwrap_or(quorum::DEFAULT_NODE_ID));
    let leftovers = leftovers(io, dir).await?;
    io.write_file(&dir.join(UNFINISHED_RESTORE_FILE), Bytes::new()).await?;
    io.sync_dir(dir).await?;
    let last = Manifest::load_last(bucket).await?.ok_or(RestoreError::NoPoint)?;
    let point = choose_point(bucket, &last, options.at_ms).await?;
    let manifest = Manifest::load(bucket, point.sequence).await?;
    let encoded =
        zstd::decode_all(&manifest.image.clone().unwrap_or_default()[..]).map_err(|it| it.to_string());
    let old = encoded
        .and_then(|it| Image::decode(&it).map_err(|it| it.to_string()))
        .map_err(RestoreError::Image)?;

    let (cluster_id, writer, generation) =
        (quorum::new_cluster_id(io), io.random() as u64, last.generation + 1);
    let lineage = match options.is_drill {
        true => Lineage { drill_manifest: Some(point.sequence), ..Lineage::default() },
        false => Lineage {
            former_cluster_id: Some(last.cluster_id.clone()),
            bucket_writers: vec![writer],
            ..Lineage::default()
        },
    };
    let image =
        old.successor(Succession { cluster_id: cluster_id.clone(), node, lineage, generation }, |_| false);
    for name in leftovers {
        io.remove(&dir.join(name)).await?;
    }
    let restorer = Restorer {
        bucket,
        config,
        logs: LogManager::new(io.clone(), LOG_LIMITS),
        memory: Semaphore::new(DOWNLOAD_BYTES),
    };
    let (downloaded_bytes, aborted_transactions) = restorer.restore_logs(&image, &manifest).await?;
    let location = serde_json::to_vec(&config.bucket).expect("these are plain data");
    io.write_file(&dir.join(RESTORED_BUCKET_FILE), location.into()).await?;
    io.sync_dir(dir).await?;

    let user_topics = || image.topics().filter(|topic| !topic.name.is_internal());
    let report = RestoreReport {
        cluster_id: cluster_id.clone(),
        former_cluster_id: last.cluster_id.clone(),
        node_id: node,
        restore_point_ms: point.as_of_ms,
        last_restore_point_ms: last.last_point.map_or(point.time_ms, |last| last.time_ms),
        is_drill: options.is_drill,
        topics: user_topics().count(),
        partitions: user_topics().map(|topic| topic.partitions.len()).sum(),
        downloaded_bytes,
        aborted_transactions,
    };
    if !options.is_drill {
        take_over(bucket, last, Manifest { cluster_id, writer, generation, ..manifest }).await?;
    }
    quorum::found_cluster(io, dir, node, image).await?;
    io.remove(&dir.join(UNFINISHED_RESTORE_FILE)).await?;
    io.sync_dir(dir).await?;
    Ok(report)
}

/// Exact to the millisecond, so that `--at` finds the restore point of that time.
pub fn timestamp(time_ms: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(time_ms).unwrap_or_default()
}

/// What an earlier restore that did not finish has left.
async fn leftovers(io: &Io, dir: &Path) -> Result<Vec<String>, RestoreError> {
    let mut names = Vec::from_iter(io.list_dir(dir).await?.into_iter().map(|entry| entry.name));
    let is_unfinished = names.iter().any(|name| name == UNFINISHED_RESTORE_FILE);
    names.retain(|name| !HARMLESS_NAMES.contains(&name.as_str()) && !name.starts_with(".reserve-"));
    if is_unfinished || names.is_empty() { Ok(names) } else { Err(RestoreError::NotEmpty(dir.to_owned())) }
}

async fn choose_point(bucket: &Bucket, last: &Manifest, at_ms: i64) -> Result<RestorePoint, RestoreError> {
    if let Some(point) = last.point_at(bucket, at_ms).await? {
        return Ok(point);
    }
    for sequence in (last.oldest..=last.sequence).filter(|_| last.last_point.is_some()) {
        if let Some(point) =
            Manifest::load(bucket, sequence).await?.last_point.filter(|it| it.sequence == sequence)
        {
            let [asked, oldest] = [at_ms, point.time_ms].map(timestamp);
            return Err(RestoreError::TooEarly { asked, oldest });
        }
    }
    Err(RestoreError::NoPoint)
}

/// Repeats `point` as the last manifest.
async fn take_over(bucket: &Bucket, mut last: Manifest, point: Manifest) -> Result<(), RestoreError> {
    for _ in 0..MAX_TAKEOVER_ATTEMPTS {
        if last.writer == point.writer {
            return Ok(());
        }
        if last.oldest > point.sequence || last.origin != point.origin {
            break;
        }
        let (sequence, time_ms) = (last.sequence + 1, bucket.io.wall_ms());
        let fork = Manifest {
            sequence,
            time_ms,
            floor: sequence,
            oldest: last.oldest,
            swept_ms: last.swept_ms,
            forks: [&last.forks[..], &[sequence]].concat(),
            retention_ms: last.retention_ms,
            last_point: point.last_point.map(|it| RestorePoint { sequence, time_ms, ..it }),
            ..point.clone()
        };
        if Arc::new(fork).append(bucket).await? {
            return Ok(());
        }
        last = Manifest::load_last(bucket).await?.ok_or(RestoreError::NoPoint)?;
    }
    Err(RestoreError::Overtaken)
}

impl Restorer<'_> {
    /// Returns how many bytes were downloaded, and in how many places a transaction was aborted.
    async fn restore_logs(&self, image: &Image, manifest: &Manifest) -> Result<(u64, usize), RestoreError> {
        let partitions =
            image.topics().flat_map(|topic| (0..topic.partitions.len()).map(move |index| (topic, index)));
        let restore = async |(topic, index): (&Arc<Topic>, usize)| {
            let remote = manifest
                .logs
                .get(&PartitionKey { topic: topic.id, index: index as i32 })
                .cloned()
                .unwrap_or_default();
            let aborted = self.restore_log(topic, index, &remote).await?;
            Ok((remote.tail.iter().map(|piece| u64::from(piece.digest.size_bytes)).sum::<u64>(), aborted))
        };
        let restored = stream::iter(partitions).map(&restore).buffer_unordered(LOGS_AT_ONCE);
        restored.try_fold((0, 0), async |all, one| Ok((all.0 + one.0, all.1 + one.1))).await
    }

    async fn restore_log(
        &self,
        topic: &Topic,
        index: usize,
        remote: &RemoteLog,
    ) -> Result<usize, RestoreError> {
        let (key, tail) = (PartitionKey { topic: topic.id, index: index as i32 }, &remote.tail_offsets);
        let download = async |piece: &TailPiece| {
            let memory = self.memory.acquire(piece.digest.size_bytes as usize).await;
            let bytes = piece.part(key).download(self.bucket).await?;
            let before = record::batches(&bytes)
                .flatten()
                .take_while(|(header, _)| header.next_offset() <= tail.start);
            Ok::<_, BucketError>((bytes.slice(before.map(|(_, batch)| batch.len()).sum::<usize>()..), memory))
        };
        let mut pieces = pin!(stream::iter(&remote.tail).map(&download).buffered(DOWNLOADS_PER_LOG));
        let mut piece = pieces.try_next().await?;
        // DeleteRecords may have moved the start into a batch.
        let first = piece.as_ref().and_then(|(bytes, _)| BatchHeader::parse(bytes).ok());
        let start = first.map_or(tail.start, |first| first.base_offset.min(tail.start));
        // The history of a topic that no longer uses the bucket does not reach its end.
        let history_start = if remote.history_end() >= tail.start { remote.start } else { tail.start };
        let seed = LogSeed {
            start,
            history_start: Some(history_start.min(start)).filter(|_| start > Offset(0)),
            epochs: remote.epochs.iter().copied().filter(|(_, first)| *first < start).collect(),
            producers: None,
        };
        let dir = self.config.data_dir.join(format!("{}-{index}", topic.name));
        seed.create_dir(&self.bucket.io, &dir, topic.id).await?;
        if tail.is_empty() {
            return Ok(0);
        }
        let config = self.config.topic_defaults.resolve(&topic.settings).unwrap_or_default();
        let log = Log::open(&self.logs, dir, TopicConfig { max_message_bytes: usize::MAX, ..config }).await?;
        while let Some((batches, memory)) = piece {
            log.append_as_follower(batches).await?;
            drop(memory);
            piece = pieces.try_next().await?;
        }
        let aborted = log.finish_restore(tail.end, topic.partitions[index].leader_epoch).await?;
        if history_start > start {
            log.delete_records(history_start).await?;
        }
        log.close().await?;
        Ok(aborted)
    }
}
