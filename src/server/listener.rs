//! Identifies the client listeners, and sets up an accepted connection: the TLS handshake and the client's
//! identity.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use super::close_reason::CloseReason;
use crate::api::ClientInfo;
use crate::config::{BrokerConfig, HostPort, ListenerConfig, ListenerSecurity};
use crate::runtime::io::host::read_regular_file;
use crate::runtime::io::{AcceptedSocket, Stream, unless};
use crate::runtime::metrics::Counter;
use crate::security::tls::{CertificateUser, DistinguishedName};
use crate::shard::Shard;

/// The first byte of a TLS connection: the record type of a handshake.
const TLS_HANDSHAKE: u8 = 22;
/// Over loopback the kernel would grow the buffer to megabytes, which makes large fetches a fifth slower.
const LOOPBACK_SEND_BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListenerId {
    /// Holds the index into `BrokerConfig::listeners`.
    Kafka(usize),
    Json,
    Registry,
    Admin,
}

impl ListenerId {
    pub fn all(config: &BrokerConfig) -> impl Iterator<Item = Self> {
        let others = [
            (Self::Json, &config.json_listener),
            (Self::Registry, &config.registry_listener),
            (Self::Admin, &config.admin_listener),
        ];
        let others = others.into_iter().filter(|(_, listener)| listener.is_some()).map(|(id, _)| id);
        (0..config.listeners.len()).map(Self::Kafka).chain(others)
    }

    pub fn config(self, config: &BrokerConfig) -> &ListenerConfig {
        let listener = match self {
            Self::Kafka(index) => config.listeners.get(index),
            Self::Json => config.json_listener.as_ref(),
            Self::Registry => config.registry_listener.as_ref(),
            Self::Admin => config.admin_listener.as_ref(),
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
    pub async fn establish(
        self,
        shard: &Shard,
        accepted: AcceptedSocket,
        port: u16,
    ) -> Option<(Stream, Rc<ClientInfo>)> {
        let (security, kafka_listener) =
            (&self.config(&shard.config).security, self.kafka_listener().config(&shard.config));
        let (peer, advertised) = (accepted.peer, advertised(kafka_listener, accepted.local, port));
        let (mut stream, mut user) = (shard.io.adopt(accepted).ok()?, None);
        let is_local = peer.ip().to_canonical().is_loopback();
        if let Some(size_bytes) =
            shard.config.send_buffer_bytes.or(is_local.then_some(LOOPBACK_SEND_BUFFER_BYTES))
        {
            stream.set_send_buffer(size_bytes).ok()?;
        }
        if security.tls.is_some() {
            let settings = shard.dynamic_settings();
            let tls = settings.tls_files.tls_of(self.config(&shard.config))?;
            let handshake = async {
                if tls.allows_probes && stream.peek().await? != Some(TLS_HANDSHAKE) {
                    return Ok((None, stream));
                }
                let server = match shard.tls_store.server(tls) {
                    Some(server) => server,
                    // Never fall back on the earlier files, which may trust a CA that is no longer trusted.
                    None => {
                        let (store, tls, moved) =
                            (shard.tls_store.clone(), tls.clone(), settings.tls_files.clone());
                        let added =
                            shard.io.compute_report(move || store.add(&tls, &moved, &read_regular_file));
                        Box::pin(added)
                            .await
                            .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?
                    }
                };
                let stream = shard.io.accept_tls(stream, server).await?;
                let user =
                    stream.peer_subject()?.map(|subject| principal_of(&subject, security)).transpose()?;
                Ok::<_, io::Error>((user, stream))
            };
            let handshake =
                shard.io.timeout(Duration::from_millis(shard.config.authentication_timeout_ms), handshake);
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
        Some((stream, Rc::new(ClientInfo::remote(peer.ip(), (listener, advertised), security, user))))
    }
}

fn principal_of(subject: &DistinguishedName, security: &ListenerSecurity) -> io::Result<CertificateUser> {
    if !security.mechanisms.is_empty() {
        return Ok(CertificateUser::default());
    }
    subject.user(&security.principal_rules).ok_or_else(|| {
        io::Error::new(
            ErrorKind::InvalidData,
            format!("none of ssl.principal.mapping.rules fits {:?}", subject.text),
        )
    })
}

/// A wildcard address is never advertised. The client is given the address that it connected to instead.
fn advertised(listener: &ListenerConfig, local_address: SocketAddr, port: u16) -> HostPort {
    let host = if listener.address.is_wildcard() {
        local_address.ip().to_string()
    } else {
        listener.address.host.clone()
    };
    listener.advertise.clone().unwrap_or(HostPort { host, port })
}
