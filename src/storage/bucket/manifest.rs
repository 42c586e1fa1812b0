//! The manifests, which say what the bucket holds.
//!
//! Each has the next number, and is created only if no object has that name. So of two writers only one succeeds, and
//! a restore fences the old cluster by writing the next manifest itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::names::{MANIFESTS, manifest_name, parse_manifest_name};
use super::remote_log::RemoteLog;
use crate::protocol::record::checksum;
use crate::protocol::types::PartitionKey;
use crate::runtime::io::bucket::{Bucket, BucketError, PAGE_NAMES};

const MAGIC: &[u8] = b"ringlane";
/// Of everything in the bucket.
const VERSION: u16 = 1;
const MAX_INFLATED_BYTES: u64 = 1 << 30;

/// The order of the fields is the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub sequence: u64,
    /// Drawn for the first manifest of a chain. It tells one bucket from another.
    pub origin: u64,
    pub time_ms: i64,
    pub cluster_id: String,
    /// Drawn anew now and then, and stored in the cluster's metadata, so that even a copy of a cluster is told apart.
    pub writer: u64,
    /// No later manifest names an object that was born before this, unless this one or a fork does.
    pub floor: u64,
    /// The manifests before this may be gone, along with the objects that only they name.
    pub oldest: u64,
    pub swept_ms: i64,
    /// The writer's `restore.point.retention.ms`.
    pub retention_ms: u64,
    /// The manifests since `oldest` that a restore has written. Each repeats an earlier restore point.
    pub forks: Vec<u64>,
    /// How many restores have taken the bucket over.
    pub generation: u32,
    /// This manifest or an earlier one.
    pub last_point: Option<RestorePoint>,
    /// The cluster's metadata, if this is a restore point.
    pub image: Option<Bytes>,
    pub logs: BTreeMap<PartitionKey, Arc<RemoteLog>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestorePoint {
    pub sequence: u64,
    /// When it was cut, or repeated by a restore.
    pub time_ms: i64,
    /// When its contents were current.
    pub as_of_ms: i64,
}

impl Manifest {
    fn encode(&self) -> Result<Bytes, BucketError> {
        let plain = postcard::to_stdvec(self).expect("these are plain data");
        if plain.len() as u64 > MAX_INFLATED_BYTES {
            return Err(BucketError::other(format!("the manifest would exceed {MAX_INFLATED_BYTES} bytes")));
        }
        let body = zstd::bulk::compress(&plain, 1).expect("memory can be compressed");
        let mut bytes = MAGIC.to_vec();
        bytes.put_u16(VERSION);
        bytes.put_u32(checksum(&body));
        Ok([bytes, body].concat().into())
    }

    fn decode(bytes: &[u8]) -> Result<Self, String> {
        let damaged = || "is damaged".to_owned();
        let mut body = bytes.strip_prefix(MAGIC).ok_or_else(damaged)?;
        let (version, crc) = body.try_get_u16().ok().zip(body.try_get_u32().ok()).ok_or_else(damaged)?;
        if version > VERSION {
            return Err(format!("has format version {version}, which only a newer ringlane can read"));
        }
        let size_bytes = zstd::zstd_safe::get_frame_content_size(body).ok().flatten();
        let size_bytes =
            size_bytes.filter(|&it| it <= MAX_INFLATED_BYTES && checksum(body) == crc).ok_or_else(damaged)?;
        let plain = zstd::bulk::decompress(body, size_bytes as usize).map_err(|_| damaged())?;
        postcard::from_bytes(&plain).map_err(|_| damaged())
    }

    pub async fn load(bucket: &Bucket, sequence: u64) -> Result<Self, BucketError> {
        let name = manifest_name(sequence);
        let bytes = bucket.get(name.clone(), None).await?;
        let decoded = bucket.io.compute(move || Self::decode(&bytes)).await;
        let checked =
            decoded.and_then(|it| (it.sequence == sequence).then_some(it).ok_or("was renamed".to_owned()));
        checked.map_err(|problem| BucketError::other(format!("{name} in the bucket {problem}")))
    }

    /// The number of the last manifest, if that is `from` or more.
    pub async fn last_sequence(bucket: &Bucket, from: u64) -> Result<Option<u64>, BucketError> {
        // Each probe reads one page of names, so the requests follow the logarithm of the number of manifests.
        let (mut probe, mut found, mut step) = (from, None, PAGE_NAMES as u64);
        let mut empty_from = None::<u64>;
        loop {
            let mut pages = bucket.list(MANIFESTS, probe.checked_sub(1).map(manifest_name));
            let names = pages.try_next().await?.unwrap_or_default();
            match names.iter().filter_map(|name| parse_manifest_name(name)).max() {
                Some(last) if names.len() < PAGE_NAMES => return Ok(Some(last)),
                Some(last) => (found, step) = (Some(last), step.saturating_mul(2)),
                None if found.is_none_or(|found| probe <= found.saturating_add(1)) => return Ok(found),
                None => empty_from = Some(probe),
            }
            let next = found.map_or(from, |found| found.saturating_add(1));
            probe = empty_from.map_or(next.saturating_add(step), |empty| next.midpoint(empty.max(next)));
        }
    }

    pub async fn load_last(bucket: &Bucket) -> Result<Option<Self>, BucketError> {
        let Some(sequence) = Self::last_sequence(bucket, 0).await? else { return Ok(None) };
        Self::load(bucket, sequence).await.map(Some)
    }

    /// Returns whether this is now known to be the last manifest. Otherwise it may or may not be in the chain.
    pub async fn append(self: &Arc<Self>, bucket: &Bucket) -> Result<bool, BucketError> {
        let this = self.clone();
        let bytes = bucket.io.compute(move || this.encode()).await?;
        let name = manifest_name(self.sequence);
        // A retry after a lost response finds its own object.
        let is_stored =
            bucket.create(name.clone(), bytes.clone()).await? || bucket.get(name, None).await? == bytes;
        // A writer that was away for long finds its number free again, since old manifests are deleted.
        Ok(is_stored && Self::last_sequence(bucket, self.sequence).await? == Some(self.sequence))
    }

    /// The last restore point that is kept and is not later than `time_ms`. This must be the last manifest.
    pub async fn point_at(&self, bucket: &Bucket, time_ms: i64) -> Result<Option<RestorePoint>, BucketError> {
        let (mut sequences, mut found) = (self.oldest..self.sequence, None);
        if self.last_point.is_none_or(|point| point.time_ms <= time_ms) {
            return Ok(self.last_point);
        }
        while !sequences.is_empty() {
            let middle = sequences.start.midpoint(sequences.end - 1);
            match Self::load(bucket, middle).await?.last_point {
                Some(point) if point.time_ms > time_ms => sequences.end = middle,
                point => (sequences.start, found) = (middle + 1, point),
            }
        }
        Ok(found.filter(|point| point.sequence >= self.oldest))
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz_seeds() -> Vec<Vec<u8>> {
    let key = PartitionKey { topic: crate::protocol::types::TopicId::from_random(1), index: 0 };
    let manifest =
        Manifest { image: Some("{}".into()), logs: [(key, Arc::default())].into(), ..Manifest::default() };
    vec![
        manifest.encode().expect("it is small").into(),
        postcard::to_stdvec(&manifest).expect("these are plain data"),
    ]
}

/// Also takes the bytes as a manifest's body, since a mutation never has the right checksum.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    super::parse_name(&String::from_utf8_lossy(bytes));
    for manifest in [Manifest::decode(bytes).ok(), postcard::from_bytes(bytes).ok()].into_iter().flatten() {
        assert_eq!(Manifest::decode(&manifest.encode().expect("it was decoded")), Ok(manifest));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::io::bucket::BucketClient;
    use crate::runtime::io::sim::{Disk, Sim};

    #[test]
    fn the_last_manifest_is_found_with_few_requests() {
        for (first, end) in (0..80).map(|end| (0, end)).chain([(5, 6), (900, 1000), (70_000, 90_000)]) {
            let sim = Sim::new(0);
            sim.bucket.objects.replace((first..end).map(|it| (manifest_name(it), Bytes::new())).collect());
            let node = sim.node(Disk::default());
            let bucket = Bucket::new(node.boot(), BucketClient::Simulated);
            assert_eq!(node.run(Manifest::last_sequence(&bucket, 0)).unwrap().unwrap(), end.checked_sub(1));
            assert!(sim.bucket.request_count.get() < 30, "{first}..{end}");
        }
    }
}
