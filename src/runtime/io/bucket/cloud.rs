//! Runs `object_store`'s requests on a Tokio runtime that no shard shares.

use std::sync::Arc;

use bytes::Bytes;
use futures::channel::{mpsc, oneshot};
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectStore, PutMode};
use tokio::runtime::{Builder, Runtime};

use super::folder::FolderWatch;
use super::{BucketError, BucketRequest, NamePages, PAGE_NAMES, connection};
use crate::config::{BucketConfig, BucketUrl};
use crate::runtime::io::linux::scheduling::run_in_background;

/// For the files of a folder, and for looking up names.
const MAX_BLOCKING_THREADS: usize = 32;

pub struct CloudClient {
    store: Arc<dyn ObjectStore>,
    folder: Option<Arc<FolderWatch>>,
    /// `None` only while this is dropped.
    runtime: Option<Runtime>,
}

impl Drop for CloudClient {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl CloudClient {
    pub fn open(config: &BucketConfig, anchor: &str, threads: usize) -> Result<Self, BucketError> {
        let action = format!("use the bucket {}", config.url);
        let store = connection::connect(config).map_err(|error| BucketError::of(&action, &error))?;
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .thread_name("bucket")
            .on_thread_start(run_in_background)
            .enable_all()
            .build();
        let runtime = runtime.map_err(|error| BucketError::other(format!("cannot {action}: {error}")))?;
        let folder = match &config.url {
            BucketUrl::Folder(path) => Some(Arc::new(FolderWatch::new(path.join(anchor)))),
            BucketUrl::Cloud { .. } => None,
        };
        Ok(Self { store, folder, runtime: Some(runtime) })
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.as_ref().expect("it has not been dropped").spawn(task);
    }

    /// The request ends when this is dropped, so that it keeps no memory that its caller no longer counts.
    pub(super) async fn send(&self, request: BucketRequest) -> Result<Bytes, BucketError> {
        let (store, (mut responder, response)) = (self.store.clone(), oneshot::channel());
        let folder = self.folder.clone();
        let checked = async move {
            let Some(folder) = folder else { return carry_out(store, request).await };
            folder.clone().check().await?;
            let outcome = carry_out(store, request).await;
            folder.check().await.and(outcome)
        };
        self.spawn(async move {
            if let Some(outcome) = crate::runtime::io::unless(responder.cancellation(), checked).await {
                drop(responder.send(outcome));
            }
        });
        response.await.unwrap_or_else(|_| Err(BucketError::other("the client of the bucket has failed")))
    }

    pub fn list(&self, folder: &str, after: Option<String>) -> NamePages {
        let (store, folder, (mut sender, pages)) = (self.store.clone(), Path::from(folder), mpsc::channel(0));
        self.spawn(async move {
            let objects = match after {
                Some(after) => store.list_with_offset(Some(&folder), &after.into()),
                None => store.list(Some(&folder)),
            };
            let mut pages = objects.map_ok(|object| object.location.to_string()).try_chunks(PAGE_NAMES);
            while let Some(page) = pages.next().await {
                let page = page.map_err(|error| BucketError::of("list the bucket", &error.1));
                if sender.send(page.map(Some)).await.is_err() {
                    return;
                }
            }
            drop(sender.send(Ok(None)).await);
        });
        // Only `None` ends the listing, so that one which was cut short cannot pass for complete.
        let next = async |mut pages: mpsc::Receiver<Result<Option<Vec<String>>, BucketError>>| {
            let page =
                pages.next().await.unwrap_or_else(|| Err(BucketError::other("the listing was cut short")))?;
            Ok(page.map(|names| (names, pages)))
        };
        stream::try_unfold(pages, next).boxed_local()
    }
}

async fn carry_out(store: Arc<dyn ObjectStore>, request: BucketRequest) -> Result<Bytes, BucketError> {
    match request {
        BucketRequest::Put { name, chunks, is_exclusive } => {
            let mode = if is_exclusive { PutMode::Create } else { PutMode::Overwrite };
            let put = store.put_opts(&name.as_str().into(), chunks.into_iter().collect(), mode.into()).await;
            put.map(|_| Bytes::new())
                .map_err(|error| BucketError::of(&format!("write {name:?} to the bucket"), &error))
        }
        BucketRequest::Get { name, range } => {
            let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
            let got = async { store.get_opts(&name.as_str().into(), options).await?.bytes().await };
            got.await.map_err(|error| BucketError::of(&format!("read {name} from the bucket"), &error))
        }
        BucketRequest::Delete(names) => {
            let mut outcomes = store.delete_stream(stream::iter(names).map(|name| Ok(name.into())).boxed());
            while let Some(outcome) = outcomes.next().await {
                match outcome {
                    Ok(_) | Err(Error::NotFound { .. }) => {}
                    Err(error) => return Err(BucketError::of("delete from the bucket", &error)),
                }
            }
            Ok(Bytes::new())
        }
    }
}
