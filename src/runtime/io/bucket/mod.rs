//! Object storage: S3, Google Cloud Storage, Azure or a folder. Requests run on threads of their own.

mod cloud;
mod connection;
mod error;
mod folder;
mod pacing;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
pub use error::{BucketError, BucketErrorKind};
use futures::StreamExt;
use futures::stream::LocalBoxStream;

use super::Io;
use crate::config::BucketConfig;
use crate::runtime::metrics::Counter;

/// What all shards of a process share.
#[derive(Clone)]
pub enum BucketClient {
    Cloud(Arc<cloud::CloudClient>),
    #[cfg(test)]
    Simulated,
}

impl BucketClient {
    /// Makes no request, so a bucket that is down does not keep a broker from starting. `anchor` is a folder that
    /// the bucket has from its first write on.
    pub fn open(config: &BucketConfig, anchor: &str, threads: usize) -> Result<Self, BucketError> {
        cloud::CloudClient::open(config, anchor, threads).map(|client| Self::Cloud(Arc::new(client)))
    }
}

pub(super) enum BucketRequest {
    Put { name: String, chunks: Vec<Bytes>, is_exclusive: bool },
    Get { name: String, range: Option<Range<u64>> },
    Delete(Vec<String>),
}

/// Each page of a listing but the last has this many names, as a response of S3 does.
pub const PAGE_NAMES: usize = if cfg!(test) { 8 } else { 1000 };

pub type NamePages = LocalBoxStream<'static, Result<Vec<String>, BucketError>>;

/// One thread's access to the bucket. Names are relative to its prefix. A write that fails may still take effect.
#[derive(Clone)]
pub struct Bucket {
    pub io: Io,
    client: BucketClient,
}

impl Bucket {
    pub fn new(io: Io, client: BucketClient) -> Self {
        Self { io, client }
    }

    pub async fn put(&self, name: String, chunks: Vec<Bytes>) -> Result<(), BucketError> {
        let size_bytes = chunks.iter().map(Bytes::len).sum();
        self.send(BucketRequest::Put { name, chunks, is_exclusive: false }).await?;
        self.io.metrics().add(Counter::BucketUploadedBytes, size_bytes);
        Ok(())
    }

    /// Returns `false` if the name is taken, perhaps by an earlier attempt of this call.
    pub async fn create(&self, name: String, contents: Bytes) -> Result<bool, BucketError> {
        match self.send(BucketRequest::Put { name, chunks: vec![contents], is_exclusive: true }).await {
            Err(error) if error.kind == BucketErrorKind::Exists => Ok(false),
            other => other.map(|_| true),
        }
    }

    pub async fn get(&self, name: String, range: Option<Range<u64>>) -> Result<Bytes, BucketError> {
        let bytes = self.send(BucketRequest::Get { name, range }).await?;
        self.io.metrics().add(Counter::BucketDownloadedBytes, bytes.len());
        Ok(bytes)
    }

    /// A missing object is no error.
    pub async fn delete(&self, names: Vec<String>) -> Result<(), BucketError> {
        self.send(BucketRequest::Delete(names)).await.map(drop)
    }

    /// The names in `folder` that sort after `after`. Most stores give them in order, but a folder does not.
    pub fn list(&self, folder: &'static str, after: Option<String>) -> NamePages {
        let pages = match &self.client {
            BucketClient::Cloud(client) => client.list(folder, after),
            #[cfg(test)]
            BucketClient::Simulated => self.io.list_simulated_bucket(folder, after),
        };
        let this = self.clone();
        pages.inspect(move |page| this.count(page.as_ref().err())).boxed_local()
    }

    /// Checks that the bucket takes writes, and refuses to create an object twice. Fencing relies on that.
    pub async fn check(&self, name: String) -> Result<(), BucketError> {
        self.create(name.clone(), Bytes::from_static(b"ringlane\n")).await?;
        match self.create(name, Bytes::from_static(b"ringlane\n")).await? {
            false => Ok(()),
            true => Err(BucketError::other(
                "the store ignores If-None-Match, so it cannot keep two clusters apart",
            )),
        }
    }

    async fn send(&self, request: BucketRequest) -> Result<Bytes, BucketError> {
        let outcome = match &self.client {
            BucketClient::Cloud(client) => client.send(request).await,
            #[cfg(test)]
            BucketClient::Simulated => self.io.send_to_simulated_bucket(request).await,
        };
        self.count(outcome.as_ref().err());
        outcome
    }

    fn count(&self, error: Option<&BucketError>) {
        let has_failed = error.is_some_and(|error| error.kind != BucketErrorKind::Exists);
        self.io.metrics().add(Counter::BucketRequests, 1);
        self.io.metrics().add(Counter::BucketErrors, has_failed.into());
    }
}
