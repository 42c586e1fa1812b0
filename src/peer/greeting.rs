//! How a link opens: TLS if the port has it, proofs of the secret if there is one, and then the cluster's id.
//!
//! The caller proves first, so that a stranger who calls learns nothing by which to guess the secret.

use std::sync::Arc;

use ring::hmac;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Link, PeerError};
use crate::auth::principal_of;
use crate::auth::tls::Keyring;
use crate::config::{BrokerConfig, HostPort};
use crate::io::{Io, Stream};
use crate::types::NodeId;

const MAGIC: [u8; 8] = *b"ringlane";
const VERSION: u16 = 1;
const MAX_GREETING_BYTES: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the caller speaks peer protocol {caller}, and the listener {listener}")]
    Version { caller: u16, listener: u16 },
    #[error("the caller is of cluster {caller:?}, and the listener of {listener:?}")]
    OtherCluster { caller: String, listener: String },
    #[error("the caller has not joined the cluster yet")]
    NotJoined,
    #[error("the two do not have the same peer.secret")]
    Secret,
    #[error(
        "the caller's certificate is for {0:?}, which is neither the listener's own subject nor in super.users"
    )]
    NotANode(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Raft,
    Control,
    Replication,
    Transactions,
    Status,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// `None` from a node that has yet to join.
    pub cluster_id: Option<String>,
    pub node: NodeId,
    pub purpose: Purpose,
}

impl Hello {
    fn check(&self, own_cluster_id: Option<&str>) -> Result<(), Refusal> {
        match (self.cluster_id.as_deref(), own_cluster_id) {
            (Some(caller), Some(listener)) if caller != listener => {
                Err(Refusal::OtherCluster { caller: caller.to_owned(), listener: listener.to_owned() })
            }
            (None, Some(_)) if self.purpose != Purpose::Raft => Err(Refusal::NotJoined),
            _ => Ok(()),
        }
    }
}

/// What this node shows to other nodes, and asks of them.
#[derive(Clone)]
pub struct Trust {
    pub config: Arc<BrokerConfig>,
    pub keyring: Keyring,
}

#[derive(Serialize)]
enum Side {
    Caller,
    Listener,
}

/// What both sides sign: a random number from each, and the caller's words.
struct Proofs<'a>(hmac::Key, [u128; 2], &'a Hello);

impl Proofs<'_> {
    fn make(&self, side: Side) -> Vec<u8> {
        hmac::sign(&self.0, &self.message(side)).as_ref().to_vec()
    }

    fn check(&self, side: Side, proof: &[u8]) -> Result<(), Refusal> {
        hmac::verify(&self.0, &self.message(side), proof).map_err(|_| Refusal::Secret)
    }

    fn message(&self, side: Side) -> Vec<u8> {
        postcard::to_stdvec(&(MAGIC, side, self.1, self.2)).expect("these are plain data")
    }
}

impl Trust {
    fn key(&self) -> Option<hmac::Key> {
        self.config.peer_secret.as_ref().map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret.0.as_bytes()))
    }

    /// Clients may have certificates from the same authority, so without a secret the subject has to tell.
    fn check_caller(&self, subject: Option<String>) -> Result<(), Refusal> {
        let Some((_, own)) = self.keyring.peer_caller().filter(|_| self.config.peer_secret.is_none()) else {
            return Ok(());
        };
        let subject = subject.unwrap_or_default();
        let is_node = !own.is_empty() && subject == own
            || self.config.authorizer.super_users.contains(&principal_of(&subject));
        if is_node { Ok(()) } else { Err(Refusal::NotANode(subject.chars().take(200).collect())) }
    }
}

impl Link {
    pub async fn connect(
        io: &Io,
        trust: &Trust,
        address: &HostPort,
        hello: Hello,
    ) -> Result<Self, PeerError> {
        let mut stream = io.connect(&address.host, address.port).await?;
        if let Some((tls, _)) = trust.keyring.peer_caller() {
            stream = Box::pin(io.connect_tls(stream, tls, &address.host)).await?;
        }
        let (link, secret) = (Self::new(stream), trust.key().map(|key| (key, io.random())));
        let words = postcard::to_stdvec(&(&hello, secret.as_ref().map(|(_, random)| random)))?;
        link.send(&(MAGIC, VERSION), vec![words.into()]).await?;
        match (link.verdict::<Option<u128>>().await?, secret) {
            (None, None) => {}
            (Some(theirs), Some((key, own))) => {
                let proofs = Proofs(key, [own, theirs], &hello);
                link.send(&proofs.make(Side::Caller), Vec::new()).await?;
                proofs.check(Side::Listener, &link.verdict::<Vec<u8>>().await?)?;
            }
            _ => return Err(Refusal::Secret.into()),
        }
        Ok(link)
    }

    /// Refuses strangers and nodes of other clusters, and tells them why.
    pub async fn accept(
        io: &Io,
        trust: &Trust,
        mut stream: Stream,
        own_cluster_id: Option<&str>,
    ) -> Result<(Self, Hello), PeerError> {
        if let Some(tls) = &trust.config.peer_tls {
            stream = Box::pin(io.accept_tls(stream, trust.keyring.server(tls))).await?;
        }
        let (is_node, link) = (trust.check_caller(stream.peer_subject()?), Self::new(stream));
        let (hello, theirs): (Hello, Option<u128>) = match link.greeting::<([u8; 8], u16)>().await? {
            ((MAGIC, VERSION), words) => postcard::from_bytes(&words)?,
            ((MAGIC, caller), _) => {
                return Err(link.refuse(Refusal::Version { caller, listener: VERSION }).await);
            }
            _ => return Err(PeerError::NotAPeer),
        };
        match (is_node, trust.key(), theirs) {
            (Err(refusal), ..) => return Err(link.refuse(refusal).await),
            (_, None, None) => link.judge(hello.check(own_cluster_id).map(|()| None::<u128>)).await?,
            (_, Some(key), Some(theirs)) => {
                let proofs = Proofs(key, [theirs, io.random()], &hello);
                link.judge(Ok(Some(proofs.1[1]))).await?;
                let is_proven = proofs.check(Side::Caller, &link.greeting::<Vec<u8>>().await?.0);
                link.judge(
                    is_proven
                        .and_then(|()| hello.check(own_cluster_id))
                        .map(|()| proofs.make(Side::Listener)),
                )
                .await?;
            }
            _ => return Err(link.refuse(Refusal::Secret).await),
        }
        Ok((link, hello))
    }

    async fn judge(&self, verdict: Result<impl Serialize, Refusal>) -> Result<(), PeerError> {
        self.send(&verdict, Vec::new()).await?;
        Ok(verdict.map(drop)?)
    }

    async fn refuse(&self, refusal: Refusal) -> PeerError {
        self.judge(Err::<(), _>(refusal)).await.expect_err("it is a refusal")
    }

    async fn verdict<T: DeserializeOwned>(&self) -> Result<T, PeerError> {
        Ok(self.greeting::<Result<T, Refusal>>().await?.0?)
    }

    async fn greeting<T: DeserializeOwned>(&self) -> Result<(T, bytes::Bytes), PeerError> {
        self.receive_within(MAX_GREETING_BYTES).await.map_err(|error| match error {
            PeerError::TooLarge(_) | PeerError::Malformed(_) => PeerError::NotAPeer,
            other => other,
        })
    }
}
