//! What handling a request results in: a response, now or later, or an error that closes the connection.

use futures::future::LocalBoxFuture;

use crate::protocol::types::ErrorCode;
use crate::protocol::wire::{Frame, WireError};
use crate::runtime::io::Permit;
use crate::shard::ShardGone;

/// An error that closes the connection.
#[derive(Debug, thiserror::Error)]
// RENAME: FatalRequestError
pub enum ApiError {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(transparent)]
    // RENAME: ShardGone
    Gone(#[from] ShardGone),
    #[error("a write with acks=0 failed ({0}), and closing the connection is the only way to report it")]
    // RENAME: AcksZeroWriteFailed
    Unacknowledged(ErrorCode),
    #[error(
        "its EndTxn request would end a transaction that began on a newer connection; a live client reconnects and retries"
    )]
    // RENAME: StaleEndTxn
    BelatedEnd,
    #[error("the port needs a SASL login before any other request")]
    // RENAME: NotAuthenticated
    NoLogin,
    #[error("the login is older than connections.max.reauth.ms, and was not renewed")]
    // RENAME: SessionExpired
    LoginExpired,
    #[error("its login failed: {0}")]
    // RENAME: AuthenticationFailed
    LoginFailed(String),
}

/// An encoded response, with the memory permit that it holds until it is written to the socket.
// RENAME: EncodedResponse
pub struct Answer {
    pub frame: Frame,
    pub permit: Permit,
}

/// What dispatching a request returns.
// RENAME: HandlerResponse
pub enum Reply {
    Now(Answer),
    /// The request has taken effect or is queued on the owning shards, so the next request may be dispatched.
    /// `None` means that no response is sent.
    Later(LocalBoxFuture<'static, Result<Option<Answer>, ApiError>>),
}
