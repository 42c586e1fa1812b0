//! Why a client's connection ends, and which of those reasons are logged.

use std::net::SocketAddr;
use std::time::Duration;

use crate::api::FatalRequestError;
use crate::protocol::types::ShardId;
use crate::runtime::metrics::Counter;
use crate::shard::Shard;

#[derive(Debug, thiserror::Error)]
pub enum CloseReason {
    #[error("the client closed it")]
    ByPeer,
    #[error("the broker is stopping")]
    Stopping,
    #[error("this node lacks the cluster's metadata, so the client should ask another")]
    StaleMetadata,
    /// The connection stays open. All its requests have been answered, and the next one has not been read.
    #[error("it is moving to shard {0}")]
    Moving(ShardId),
    #[error("another shard could not take it over: {0}")]
    Move(std::io::Error),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error(transparent)]
    Socket(#[from] std::io::Error),
    #[error("it held memory and made no progress for {0:?} (connections.max.stall.ms)")]
    Stalled(Duration),
    #[error("it made no progress for {0:?} while other clients, or a shutdown, waited for it")]
    StalledUnderPressure(Duration),
    #[error(
        "it was so slow that other clients, or a shutdown, waited {0:?} for it (connections.max.stall.ms)"
    )]
    TooSlow(Duration),
    #[error(
        "a frame announces {announced} bytes, and socket.request.max.bytes is {limit}: the client may be using TLS on a plaintext listener, or another protocol"
    )]
    FrameSize { announced: i32, limit: usize },
    #[error(
        "a frame announces {announced} bytes, and before authentication the limit is {limit}: the client may be using TLS on a plaintext listener, or another protocol"
    )]
    PreAuthFrameSize { announced: i32, limit: usize },
    #[error("its TLS handshake failed: {0}")]
    Handshake(std::io::Error),
    #[error("it did not authenticate within connections.max.login.ms")]
    AuthenticationTimeout,
    #[error(transparent)]
    Request(#[from] FatalRequestError),
    #[error("its handler panicked: {0}")]
    Panic(String),
}

impl CloseReason {
    /// Logs and counts the close, unless the reason is routine.
    pub fn report(&self, shard: &Shard, peer: Option<SocketAddr>) {
        if !matches!(
            self,
            Self::ByPeer
                | Self::Stopping
                | Self::StaleMetadata
                | Self::Moving(_)
                | Self::Idle
                | Self::Socket(_)
        ) {
            shard.io.metrics().add(Counter::DroppedConnections, 1);
            let peer = peer.map_or("this process".to_owned(), |peer| peer.to_string());
            tracing::warn!("closed the connection from {peer}: {self}");
        }
    }

    /// Whether the client may still read the responses that are in the socket's buffer.
    pub fn should_linger(&self) -> bool {
        !matches!(
            self,
            Self::ByPeer
                | Self::Socket(_)
                | Self::Stalled(_)
                | Self::StalledUnderPressure(_)
                | Self::TooSlow(_)
                | Self::AuthenticationTimeout
        )
    }
}
