//! How a link opens: TLS if the port has it, proofs of the secret if there is one, and then the cluster's id.
//!
//! The caller proves first, so that a stranger who calls learns nothing by which to guess the secret.

use std::sync::Arc;

use ring::hmac;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Link, PeerError};
use crate::config::{BrokerConfig, HostPort, Secret};
use crate::protocol::types::NodeId;
use crate::runtime::io::{Io, Stream};
use crate::security::principal_of;
use crate::security::tls::{DistinguishedName, Keyring};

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

/// Another node's peer address, and how this node introduces itself there.
pub struct Destination {
    pub address: HostPort,
    pub hello: Hello,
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

fn key_of(secret: &Secret) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.0.as_bytes())
}

impl Trust {
    /// For a caller without a secret. Clients may have certificates from the same authority, so the subject has to tell.
    fn check_caller(&self, subject: Option<DistinguishedName>) -> Result<(), Refusal> {
        if !self.config.peer_secrets.contains(&None) {
            return Err(Refusal::Secret);
        }
        let Some((_, own)) = self.keyring.peer_caller() else { return Ok(()) };
        let subject = subject.unwrap_or_default();
        let user = subject.user(&self.config.peer_principal_rules);
        let mut names = user.iter().flat_map(|user| [&user.name].into_iter().chain(&user.former_name));
        let is_node = !own.is_empty() && subject.text == own
            || names.any(|name| self.config.authorizer.super_users.contains(&principal_of(name)));
        if is_node { Ok(()) } else { Err(Refusal::NotANode(subject.text.chars().take(200).collect())) }
    }
}

impl Link {
    /// Tries the previous secret on a node that refuses the present one.
    pub async fn connect(io: &Io, trust: &Trust, to: &Destination) -> Result<Self, PeerError> {
        for secret in &trust.config.peer_secrets {
            match Self::connect_with(io, trust, &to.address, &to.hello, secret.as_ref()).await {
                Err(PeerError::Refused(Refusal::Secret)) => {}
                outcome => return outcome,
            }
        }
        Err(Refusal::Secret.into())
    }

    async fn connect_with(
        io: &Io,
        trust: &Trust,
        address: &HostPort,
        hello: &Hello,
        secret: Option<&Secret>,
    ) -> Result<Self, PeerError> {
        let mut stream = io.connect(&address.host, address.port).await?;
        if let Some((tls, _)) = trust.keyring.peer_caller() {
            stream = Box::pin(io.connect_tls(stream, tls, &address.host)).await?;
        }
        let (link, secret) = (Self::new(stream), secret.map(|secret| (key_of(secret), io.random())));
        let words = postcard::to_stdvec(&(hello, secret.as_ref().map(|(_, random)| random)))?;
        link.send(&(MAGIC, VERSION), vec![words.into()]).await?;
        match (link.verdict::<Option<u128>>().await?, secret) {
            (None, None) => {}
            (Some(theirs), Some((key, own))) => {
                let proofs = Proofs(key, [own, theirs], hello);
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
        let (subject, link) = (stream.peer_subject()?, Self::new(stream));
        let (hello, theirs): (Hello, Option<u128>) = match link.greeting::<([u8; 8], u16)>().await? {
            ((MAGIC, VERSION), words) => postcard::from_bytes(&words)?,
            ((MAGIC, caller), _) => {
                return Err(link.refuse(Refusal::Version { caller, listener: VERSION }).await);
            }
            _ => return Err(PeerError::NotAPeer),
        };
        let secrets = || trust.config.peer_secrets.iter().flatten();
        match theirs {
            None => {
                let checked = trust.check_caller(subject).and_then(|()| hello.check(own_cluster_id));
                link.judge(checked.map(|()| None::<u128>)).await?;
            }
            Some(_) if secrets().next().is_none() => return Err(link.refuse(Refusal::Secret).await),
            Some(theirs) => {
                let own = io.random();
                link.judge(Ok(Some(own))).await?;
                let proof = link.greeting::<Vec<u8>>().await?.0;
                let mut candidates = secrets().map(|secret| Proofs(key_of(secret), [theirs, own], &hello));
                let proven = candidates.find(|proofs| proofs.check(Side::Caller, &proof).is_ok());
                let checked =
                    proven.ok_or(Refusal::Secret).and_then(|it| hello.check(own_cluster_id).map(|()| it));
                link.judge(checked.map(|proofs| proofs.make(Side::Listener))).await?;
            }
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
