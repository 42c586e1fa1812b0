//! Identifies the client listeners, and sets up an accepted connection: the TLS handshake and the client's
//! identity.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use super::connection::CloseReason;
use crate::api::Caller;
use crate::config::{BrokerConfig, HostPort, Listener, Protection};
use crate::runtime::io::{Accepted, Stream, unless};
use crate::runtime::metrics::Counter;
use crate::security::tls::{CertifiedUser, DistinguishedName};
use crate::shard::Shard;

/// The first byte of a TLS connection: the record type of a handshake.
const TLS_HANDSHAKE: u8 = 22;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListenerId {
    /// Holds the index into `BrokerConfig::listeners`.
    Kafka(usize),
    Json,
    Admin,
}

impl ListenerId {
    pub fn all(config: &BrokerConfig) -> impl Iterator<Item = Self> {
        let others = config.json.iter().map(|_| Self::Json).chain(config.admin.iter().map(|_| Self::Admin));
        (0..config.listeners.len()).map(Self::Kafka).chain(others)
    }

    // RENAME: config
    pub fn listener(self, config: &BrokerConfig) -> &Listener {
        let listener = match self {
            Self::Kafka(index) => config.listeners.get(index),
            Self::Json => config.json.as_ref(),
            Self::Admin => config.admin.as_ref(),
        };
        listener.expect("a listener ID comes from the settings")
    }

    /// The Kafka listener whose addresses are advertised to this listener's clients.
    pub fn kafka_listener(self) -> Self {
        if matches!(self, Self::Kafka(_)) { self } else { Self::Kafka(0) }
    }

    /// Adopts the connection, and performs the TLS handshake if the listener uses TLS. `port` is the bound
    /// port of [`Self::kafka_listener`]. Returns `None` if the connection has ended; an unusual cause is
    /// logged.
    // RENAME: establish
    pub async fn admit(self, shard: &Shard, accepted: Accepted, port: u16) -> Option<(Stream, Rc<Caller>)> {
        let (protection, kafka_listener) =
            (&self.listener(&shard.config).protection, self.kafka_listener().listener(&shard.config));
        let (peer, advertised) = (accepted.peer, advertised(kafka_listener, accepted.local, port));
        let (mut stream, mut user) = (shard.io.adopt(accepted).ok()?, None);
        if let Some(tls) = &protection.tls {
            let handshake = async {
                if tls.admits_probes && stream.peek().await? != Some(TLS_HANDSHAKE) {
                    return Ok((None, stream));
                }
                let stream = shard.io.accept_tls(stream, shard.keyring.server(tls)).await?;
                let user =
                    stream.peer_subject()?.map(|subject| principal_of(&subject, protection)).transpose()?;
                Ok::<_, io::Error>((user, stream))
            };
            let handshake = shard.io.timeout(Duration::from_millis(shard.config.login_max_ms), handshake);
            let secured = match unless(shard.stopping.wait(), handshake).await? {
                Some(Err(error)) if error.kind() == ErrorKind::InvalidData => {
                    shard.io.metrics().add(Counter::FailedLogins, 1);
                    Err(CloseReason::Handshake(error))
                }
                Some(outcome) => outcome.map_err(CloseReason::Socket),
                None => Err(CloseReason::AuthenticationTimeout),
            };
            (user, stream) = secured.inspect_err(|reason| reason.report(shard, Some(peer))).ok()?;
        }
        let listener = matches!(self, Self::Kafka(_)).then(|| kafka_listener.name.clone());
        Some((stream, Rc::new(Caller::remote(peer.ip(), (listener, advertised), protection, user))))
    }
}

fn principal_of(subject: &DistinguishedName, protection: &Protection) -> io::Result<CertifiedUser> {
    if !protection.mechanisms.is_empty() {
        return Ok(CertifiedUser::default());
    }
    subject.user(&protection.principal_rules).ok_or_else(|| {
        io::Error::new(
            ErrorKind::InvalidData,
            format!("none of ssl.principal.mapping.rules fits {:?}", subject.text),
        )
    })
}

/// A wildcard address is never advertised. The client is given the address that it connected to instead.
fn advertised(listener: &Listener, local_address: SocketAddr, port: u16) -> HostPort {
    let host = if listener.address.is_wildcard() {
        local_address.ip().to_string()
    } else {
        listener.address.host.clone()
    };
    listener.advertise.clone().unwrap_or(HostPort { host, port })
}
