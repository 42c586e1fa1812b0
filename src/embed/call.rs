//! [`Call`]: a future that can also be waited for synchronously.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::protocol::types::Error;
use crate::runtime::blocking::block_on;

/// The pending result of a call to the broker. Either `.await` it on any executor, or block on it with
/// [`wait`](Self::wait).
///
/// The request is sent when the call is first polled. Dropping the call after that does not cancel the
/// request.
#[must_use = "a call does nothing until it is awaited or waited for"]
pub struct Call<T>(BoxFuture<'static, Result<T, Error>>);

impl<T> Call<T> {
    pub(crate) fn new(outcome: impl Future<Output = Result<T, Error>> + Send + 'static) -> Self {
        Self(outcome.boxed())
    }

    /// Blocks this thread until the result is ready.
    pub fn wait(self) -> Result<T, Error> {
        block_on(self)
    }
}

impl<T> Future for Call<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx)
    }
}
