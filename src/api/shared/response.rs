//! What handling a request results in: a response, now or later, or an error that closes the connection.

use futures::future::LocalBoxFuture;

use crate::protocol::types::ErrorCode;
use crate::protocol::wire::{ResponseFrame, WireError};
use crate::runtime::io::Permit;
use crate::shard::ShardGone;

/// An error that closes the connection.
#[derive(Debug, thiserror::Error)]
pub enum FatalRequestError {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(transparent)]
    ShardGone(#[from] ShardGone),
    #[error("a write with acks=0 failed ({0}), and closing the connection is the only way to report it")]
    AcksZeroWriteFailed(ErrorCode),
    #[error(
        "its EndTxn request would end a transaction that began on a newer connection; a live client reconnects and retries"
    )]
    StaleEndTxn,
    #[error("the port needs a SASL login before any other request")]
    NotAuthenticated,
    #[error("the login was not renewed within connections.max.reauth.ms, or before its token expired")]
    SessionExpired,
    #[error("its login failed: {0}")]
    AuthenticationFailed(String),
}

/// An encoded response, with the memory permit that it holds until it is written to the socket.
pub struct EncodedResponse {
    pub frame: ResponseFrame,
    pub permit: Permit,
}

/// What dispatching a request returns.
pub enum HandlerResponse {
    Now(EncodedResponse),
    /// The request has taken effect or is queued on the owning shards, so the next request may be dispatched.
    /// `None` means that no response is sent.
    Later(LocalBoxFuture<'static, Result<Option<EncodedResponse>, FatalRequestError>>),
}
