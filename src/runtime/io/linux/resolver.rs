//! DNS look-ups. They do not use the blocking pool, which file operations need.
//!
//! A look-up can block for a long time and cannot be cancelled, while its caller times out and retries. Each
//! name therefore has at most one look-up in flight, on its own thread. Shutdown does not wait for these
//! threads.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::{io, thread};

use futures::FutureExt;
use futures::future::Shared;

use crate::runtime::io::oneshot;

/// The limit for one shard. A shard only looks up the cluster's nodes.
pub(super) const MAX_LOOKUPS: usize = 256;

type Lookup = Shared<oneshot::Receiver<Result<Vec<IpAddr>, Arc<io::Error>>>>;

/// A result whose callers have all timed out is kept for the next caller, so even a very slow look-up
/// succeeds eventually.
#[derive(Default)]
pub(super) struct Resolver(RefCell<BTreeMap<String, Lookup>>);

impl Resolver {
    pub(super) async fn resolve(
        &self,
        host: &str,
        look_up: impl FnOnce(&str) -> io::Result<Vec<IpAddr>> + Send + 'static,
    ) -> io::Result<Vec<IpAddr>> {
        let known = self.0.borrow().get(host).cloned();
        let lookup = known.map_or_else(|| self.start(host, look_up), Ok)?;
        let result = lookup.clone().await;
        if self.0.borrow().get(host).is_some_and(|current| current.ptr_eq(&lookup)) {
            self.0.borrow_mut().remove(host);
        }
        result.map_err(io::Error::other)?.map_err(|error| io::Error::new(error.kind(), error))
    }

    fn start(
        &self,
        host: &str,
        look_up: impl FnOnce(&str) -> io::Result<Vec<IpAddr>> + Send + 'static,
    ) -> io::Result<Lookup> {
        let mut lookups = self.0.borrow_mut();
        if lookups.len() >= MAX_LOOKUPS {
            lookups.retain(|_, lookup| lookup.clone().now_or_never().is_none());
        }
        if lookups.len() >= MAX_LOOKUPS {
            return Err(io::Error::other(format!("{MAX_LOOKUPS} other names are still being looked up")));
        }
        let ((done, result), name) = (oneshot::channel(), host.to_owned());
        thread::Builder::new()
            .name("resolver".into())
            .spawn(move || drop(done.send(look_up(&name).map_err(Arc::new))))?;
        Ok(lookups.entry(host.to_owned()).or_insert(result.shared()).clone())
    }
}
