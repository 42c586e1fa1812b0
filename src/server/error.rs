//! The errors that keep a broker from starting, or that stop it.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::config::HostPort;
use crate::runtime::io::bucket::BucketError;
use crate::runtime::io::identity_provider::ProviderError;
use crate::runtime::io::{FileError, RuntimeError};
use crate::security::tls::TlsError;
use crate::shard::OpenError;

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("cannot listen on {0}: {1}. Choose another address with {2}")]
    Listen(HostPort, std::io::Error, &'static str),
    #[error(
        "clients are authenticated or authorized, but the peer port on {0} would be open to anyone, and whoever can use it controls the cluster. \
         Give every node the same peer.secret, which `openssl rand -hex 32` makes. To do that one node at a time, also \
         set peer.secret.previous=none until all have it. Or set security.inter.broker.protocol=SSL, which also encrypts"
    )]
    OpenPeerPort(SocketAddr),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    IdentityProvider(#[from] ProviderError),
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error("the data directory {} is already in use by another broker. Stop it, or choose another --data-dir", .0.display())]
    DirInUse(PathBuf),
    #[error("{0}. Check the directory and its permissions, or choose another --data-dir")]
    Dir(#[from] FileError),
    #[error("cpus names CPU {0}, which this process may not use. Allowed are {1:?}")]
    Cpu(usize, Vec<usize>),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("{0}")]
    Failed(String),
}

impl ServerError {
    /// Whether a setting is at fault, and not the host or the disk.
    pub fn is_bad_setting(&self) -> bool {
        matches!(
            self,
            Self::Cpu(..)
                | Self::Tls(_)
                | Self::IdentityProvider(_)
                | Self::Bucket(_)
                | Self::OpenPeerPort(_)
                | Self::Open(OpenError::WrongNode(_) | OpenError::KafkaDirectory(_))
        )
    }
}
