//! The handshake that opens a peer connection: TLS if configured, then proof of `peer.secret` if there is
//! one, then a check of the cluster id.
//!
//! The connecting node sends its proof first, so that an unauthenticated client learns nothing that helps to
//! guess the secret.

use std::sync::Arc;

use ring::hmac;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Link, PeerError};
use crate::cluster::metadata::Image;
use crate::config::{BrokerConfig, HostPort, Secret};
use crate::protocol::types::NodeId;
use crate::runtime::io::{Io, Stream};
use crate::security::principal_of;
use crate::security::tls::{DistinguishedName, TlsStore};

const MAGIC: [u8; 8] = *b"ringlane";
const VERSION: u16 = 1;
const MAX_HANDSHAKE_BYTES: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum HandshakeError {
    #[error(
        "the connecting node uses peer protocol version {connecting}, but the accepting node uses {accepting}"
    )]
    Version { connecting: u16, accepting: u16 },
    #[error("the connecting node belongs to cluster {connecting:?}, but the accepting node to {accepting:?}")]
    OtherCluster { connecting: String, accepting: String },
    #[error("the connecting node has not joined the cluster yet")]
    NotJoined,
    #[error("the two nodes do not have the same peer.secret")]
    Secret,
    #[error(
        "the connecting node's certificate is for {0:?}, which is neither the accepting node's own subject nor in super.users"
    )]
    NotANode(String),
    #[error("the connecting node's cluster has been replaced by cluster {0:?}")]
    Superseded(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkPurpose {
    Raft,
    Control,
    Replication,
    Transactions,
    Status,
    /// From the second feature level.
    ShareGroups,
    /// From the second feature level.
    Bucket,
    /// From the second feature level.
    Registry,
    /// From the second feature level.
    Console,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerHello {
    /// `None` from a node that has yet to join.
    pub cluster_id: Option<String>,
    pub node: NodeId,
    pub purpose: LinkPurpose,
}

impl PeerHello {
    fn check(&self, own: &Image) -> Result<(), HandshakeError> {
        match (self.cluster_id.as_deref(), own.cluster_id()) {
            (Some(_), Some(accepting)) if self.cluster_id == own.lineage().former_cluster_id => {
                Err(HandshakeError::Superseded(accepting.to_owned()))
            }
            (Some(connecting), Some(accepting)) if connecting != accepting => {
                Err(HandshakeError::OtherCluster {
                    connecting: connecting.to_owned(),
                    accepting: accepting.to_owned(),
                })
            }
            (None, Some(_)) if self.purpose != LinkPurpose::Raft => Err(HandshakeError::NotJoined),
            _ => Ok(()),
        }
    }
}

/// Another node's peer address, and how this node introduces itself there.
pub struct PeerDestination {
    pub address: HostPort,
    pub hello: PeerHello,
}

/// The secrets and certificates with which this node authenticates itself and other nodes.
#[derive(Clone)]
pub struct PeerSecurity {
    pub config: Arc<BrokerConfig>,
    pub tls_store: TlsStore,
}

#[derive(Serialize)]
enum Side {
    Connecting,
    Accepting,
    /// The accepting side, when it tells the other node to stop for good.
    Superseding,
}

/// The inputs of both sides' proofs of the secret.
struct SecretProofs<'a> {
    key: hmac::Key,
    /// The connecting node's nonce, then the accepting node's.
    nonces: [u128; 2],
    hello: &'a PeerHello,
}

impl SecretProofs<'_> {
    fn make(&self, side: Side) -> Vec<u8> {
        hmac::sign(&self.key, &self.message(side)).as_ref().to_vec()
    }

    fn check(&self, side: Side, proof: &[u8]) -> Result<(), HandshakeError> {
        hmac::verify(&self.key, &self.message(side), proof).map_err(|_| HandshakeError::Secret)
    }

    fn message(&self, side: Side) -> Vec<u8> {
        postcard::to_stdvec(&(MAGIC, side, self.nonces, self.hello)).expect("these are plain data")
    }
}

fn hmac_key(secret: &Secret) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.0.as_bytes())
}

impl PeerSecurity {
    /// Checks a connecting node that offers no secret. Kafka clients may have certificates from the same
    /// authority, so the subject must identify a node.
    fn check_certificate(&self, subject: Option<DistinguishedName>) -> Result<(), HandshakeError> {
        if !self.config.peer_secrets.contains(&None) {
            return Err(HandshakeError::Secret);
        }
        let Some((_, own)) = self.tls_store.peer_client() else { return Ok(()) };
        let subject = subject.unwrap_or_default();
        let user = subject.user(&self.config.peer_principal_rules);
        let mut names = user.iter().flat_map(|user| [&user.name].into_iter().chain(&user.legacy_name));
        let is_node = !own.is_empty() && subject.text == own
            || names.any(|name| self.config.authorizer.super_users.contains(&principal_of(name)));
        if is_node { Ok(()) } else { Err(HandshakeError::NotANode(subject.text.chars().take(200).collect())) }
    }
}

impl Link {
    /// If the other node rejects the current secret, tries the previous one.
    pub async fn connect(io: &Io, security: &PeerSecurity, to: &PeerDestination) -> Result<Self, PeerError> {
        for secret in &security.config.peer_secrets {
            match Self::connect_with(io, security, &to.address, &to.hello, secret.as_ref()).await {
                Err(PeerError::Refused(HandshakeError::Secret)) => {}
                outcome => return outcome,
            }
        }
        Err(HandshakeError::Secret.into())
    }

    async fn connect_with(
        io: &Io,
        security: &PeerSecurity,
        address: &HostPort,
        hello: &PeerHello,
        secret: Option<&Secret>,
    ) -> Result<Self, PeerError> {
        let mut stream = io.connect(&address.host, address.port).await?;
        if let Some((tls, _)) = security.tls_store.peer_client() {
            stream = Box::pin(io.connect_tls(stream, tls, &address.host)).await?;
        }
        let (link, secret) = (Self::new(stream), secret.map(|secret| (hmac_key(secret), io.random())));
        let hello_bytes = postcard::to_stdvec(&(hello, secret.as_ref().map(|(_, random)| random)))?;
        link.send(&(MAGIC, VERSION), vec![hello_bytes.into()]).await?;
        let challenge = match link.receive_handshake::<Result<Option<u128>, _>>().await?.0 {
            Err(HandshakeError::Superseded(_)) if secret.is_some() => Err(HandshakeError::Secret),
            other => other,
        };
        match (challenge?, secret) {
            (None, None) => {}
            (Some(theirs), Some((key, own))) => {
                let proofs = SecretProofs { key, nonces: [own, theirs], hello };
                link.send(&proofs.make(Side::Connecting), Vec::new()).await?;
                let (result, payload) = link.receive_handshake::<Result<Vec<u8>, _>>().await?;
                if matches!(result, Err(HandshakeError::Superseded(_))) {
                    proofs.check(Side::Superseding, &payload)?;
                }
                proofs.check(Side::Accepting, &result?)?;
            }
            _ => return Err(HandshakeError::Secret.into()),
        }
        Ok(link)
    }

    /// Rejects unauthenticated clients and nodes of other clusters, and tells them why.
    pub async fn accept(
        io: &Io,
        security: &PeerSecurity,
        mut stream: Stream,
        image: &Image,
    ) -> Result<(Self, PeerHello), PeerError> {
        if let Some(tls) = &security.config.peer_tls {
            let server = security.tls_store.server(tls).expect("the peer listener's files never move");
            stream = Box::pin(io.accept_tls(stream, server)).await?;
        }
        let (subject, link) = (stream.peer_subject()?, Self::new(stream));
        let (hello, theirs): (PeerHello, Option<u128>) = match link
            .receive_handshake::<([u8; 8], u16)>()
            .await?
        {
            ((MAGIC, VERSION), hello_bytes) => postcard::from_bytes(&hello_bytes)?,
            ((MAGIC, connecting), _) => {
                return Err(link.reject(HandshakeError::Version { connecting, accepting: VERSION }).await);
            }
            _ => return Err(PeerError::NotAPeer),
        };
        let secrets = || security.config.peer_secrets.iter().flatten();
        match theirs {
            None => {
                let checked = security.check_certificate(subject).and_then(|()| hello.check(image));
                link.send_handshake_result(checked.map(|()| None::<u128>)).await?;
            }
            Some(_) if secrets().next().is_none() => return Err(link.reject(HandshakeError::Secret).await),
            Some(theirs) => {
                let own = io.random();
                link.send_handshake_result(Ok(Some(own))).await?;
                let proof = link.receive_handshake::<Vec<u8>>().await?.0;
                let mut candidates = secrets().map(|secret| SecretProofs {
                    key: hmac_key(secret),
                    nonces: [theirs, own],
                    hello: &hello,
                });
                let Some(proofs) = candidates.find(|proofs| proofs.check(Side::Connecting, &proof).is_ok())
                else {
                    return Err(link.reject(HandshakeError::Secret).await);
                };
                let checked = hello.check(image).map(|()| proofs.make(Side::Accepting));
                let is_superseded = matches!(checked, Err(HandshakeError::Superseded(_)));
                link.send(
                    &checked,
                    Vec::from_iter(is_superseded.then(|| proofs.make(Side::Superseding).into())),
                )
                .await?;
                checked?;
            }
        }
        Ok((link, hello))
    }

    async fn send_handshake_result(
        &self,
        result: Result<impl Serialize, HandshakeError>,
    ) -> Result<(), PeerError> {
        self.send(&result, Vec::new()).await?;
        Ok(result.map(drop)?)
    }

    async fn reject(&self, error: HandshakeError) -> PeerError {
        self.send_handshake_result(Err::<(), _>(error)).await.expect_err("it is a refusal")
    }

    async fn receive_handshake<T: DeserializeOwned>(&self) -> Result<(T, bytes::Bytes), PeerError> {
        self.receive_at_most(MAX_HANDSHAKE_BYTES).await.map_err(|error| match error {
            PeerError::TooLarge(_) | PeerError::Malformed(_) => PeerError::NotAPeer,
            other => other,
        })
    }
}
