//! The ports that clients come by, and what a connection goes through before its first request.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use super::connection::Closing;
use crate::api::Caller;
use crate::config::{BrokerConfig, HostPort, Listener, Protection};
use crate::runtime::io::unless;
use crate::runtime::io::{Accepted, Stream};
use crate::runtime::metrics::Counter;
use crate::security::tls::{CertifiedUser, DistinguishedName};
use crate::shard::Shard;

/// The type of the record with which TLS begins.
const TLS_HANDSHAKE: u8 = 22;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListenerId {
    /// With its place among the listeners.
    Kafka(usize),
    Json,
    Admin,
}

impl ListenerId {
    pub fn all(config: &BrokerConfig) -> impl Iterator<Item = Self> {
        let others = config.json.iter().map(|_| Self::Json).chain(config.admin.iter().map(|_| Self::Admin));
        (0..config.listeners.len()).map(Self::Kafka).chain(others)
    }

    pub fn listener(self, config: &BrokerConfig) -> &Listener {
        let listener = match self {
            Self::Kafka(place) => config.listeners.get(place),
            Self::Json => config.json.as_ref(),
            Self::Admin => config.admin.as_ref(),
        };
        listener.expect("a door comes from the settings")
    }

    /// The listener whose addresses its clients are told.
    pub fn for_kafka(self) -> Self {
        if matches!(self, Self::Kafka(_)) { self } else { Self::Kafka(0) }
    }

    /// `port` is where that listener is bound. `None`: the connection has ended, and that is logged.
    pub async fn admit(self, shard: &Shard, accepted: Accepted, port: u16) -> Option<(Stream, Rc<Caller>)> {
        let (protection, told) =
            (&self.listener(&shard.config).protection, self.for_kafka().listener(&shard.config));
        let (peer, advertised) = (accepted.peer, advertised(told, accepted.local, port));
        let (mut stream, mut user) = (shard.io.adopt(accepted).ok()?, None);
        if let Some(tls) = &protection.tls {
            let handshake = async {
                if tls.admits_probes && stream.peek().await? != Some(TLS_HANDSHAKE) {
                    return Ok((None, stream));
                }
                let stream = shard.io.accept_tls(stream, shard.keyring.server(tls)).await?;
                let user = stream.peer_subject()?.map(|subject| user_of(&subject, protection)).transpose()?;
                Ok::<_, io::Error>((user, stream))
            };
            let handshake = shard.io.timeout(Duration::from_millis(shard.config.login_max_ms), handshake);
            let secured = match unless(shard.stopping.wait(), handshake).await? {
                Some(Err(error)) if error.kind() == ErrorKind::InvalidData => {
                    shard.io.metrics().add(Counter::FailedLogins, 1);
                    Err(Closing::Handshake(error))
                }
                Some(outcome) => outcome.map_err(Closing::Socket),
                None => Err(Closing::NoLoginInTime),
            };
            (user, stream) = secured.inspect_err(|reason| reason.report(shard, Some(peer))).ok()?;
        }
        let listener = matches!(self, Self::Kafka(_)).then(|| told.name.clone());
        Some((stream, Rc::new(Caller::remote(peer.ip(), (listener, advertised), protection, user))))
    }
}

fn user_of(subject: &DistinguishedName, protection: &Protection) -> io::Result<CertifiedUser> {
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

/// A wildcard is never advertised: such a client is sent to the address by which it came.
fn advertised(listener: &Listener, came_to: SocketAddr, port: u16) -> HostPort {
    let host =
        if listener.address.is_wildcard() { came_to.ip().to_string() } else { listener.address.host.clone() };
    listener.advertise.clone().unwrap_or(HostPort { host, port })
}
