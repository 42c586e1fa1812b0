//! Binds every port, and warns about those that are insecure and reachable from other hosts.

use std::net::SocketAddr;

use super::ServerError;
use super::listener::ListenerId;
use crate::config::{BrokerConfig, HostPort, SaslMechanism};
use crate::runtime::io::BoundSocket;

pub struct Ports {
    pub listeners: Vec<(ListenerId, SocketAddr, BoundSocket)>,
    pub peer: Option<(SocketAddr, BoundSocket)>,
}

impl Ports {
    /// Kafka listeners are bound only if `listens` is true.
    pub fn bind(config: &BrokerConfig, listens: bool) -> Result<Self, ServerError> {
        let mut listeners = Vec::new();
        for listener_id in ListenerId::all(config)
            .filter(|listener_id| listens && config.is_broker || !matches!(listener_id, ListenerId::Kafka(_)))
        {
            let (listener, flag) = (listener_id.config(config), flag_for(listener_id));
            let (address, socket) = match bind(config, &listener.address, flag) {
                Err(_) if listener.is_port_optional => {
                    bind(config, &HostPort { port: 0, ..listener.address.clone() }, flag)?
                }
                bound => bound?,
            };
            let (name, security) = (&listener.name, &listener.security);
            if !security.authenticates() {
                warn_if_reachable(
                    address,
                    name,
                    "has no authentication",
                    "Use SASL_SSL or ssl.client.auth=required",
                );
            } else if security.tls.is_none() && security.mechanisms.contains(&SaslMechanism::Plain) {
                warn_if_reachable(address, name, "takes passwords in clear", "Use SASL_SSL");
            } else if security.tls.is_none() && security.oauth.is_some() {
                warn_if_reachable(address, name, "takes tokens in clear", "Use SASL_SSL");
            }
            listeners.push((listener_id, address, socket));
        }
        let peer = config.peer_listen.as_ref().map(|at| bind(config, at, "--peer-listen")).transpose()?;
        peer.iter().try_for_each(|(address, _)| check_peer_port(config, *address))?;
        Ok(Self { listeners, peer })
    }

    pub fn address(&self, wanted: ListenerId) -> Option<SocketAddr> {
        self.listeners.iter().find(|(listener_id, ..)| *listener_id == wanted).map(|(_, address, _)| *address)
    }
}

pub fn flag_for(listener_id: ListenerId) -> &'static str {
    match listener_id {
        ListenerId::Kafka(0) => "--listen",
        ListenerId::Kafka(_) => "the setting listeners",
        ListenerId::Json => "--json-listen",
        ListenerId::Registry => "--registry-listen",
        ListenerId::Admin => "--admin-listen",
    }
}

/// Anyone who can use the peer port controls the cluster, so it must not offer a way around the other
/// listeners' authentication.
fn check_peer_port(config: &BrokerConfig, address: SocketAddr) -> Result<(), ServerError> {
    if config.peer_tls.is_none() && config.listeners.iter().all(|it| it.security.tls.is_some()) {
        let remedy = "Set security.inter.broker.protocol=SSL on all nodes, unless their network is private";
        warn_if_reachable(address, "PEER", "carries records unencrypted", remedy);
    }
    if config.peer_tls.is_some() || !config.peer_secrets.contains(&None) {
        return Ok(());
    }
    let is_guarded =
        config.authorizer.is_enabled || config.all_listeners().any(|port| port.security.authenticates());
    if config.peer_secrets[0].is_some() {
        let remedy = "Remove peer.secret.previous once every node has peer.secret";
        warn_if_reachable(address, "PEER", "still accepts nodes without a secret", remedy);
    } else if is_guarded && is_reachable(address) {
        return Err(ServerError::OpenPeerPort(address));
    } else {
        let remedy = "Set peer.secret or security.inter.broker.protocol=SSL";
        warn_if_reachable(address, "PEER", "has no authentication", remedy);
    }
    Ok(())
}

fn is_reachable(address: SocketAddr) -> bool {
    !address.ip().to_canonical().is_loopback()
}

fn bind(
    config: &BrokerConfig,
    at: &HostPort,
    flag: &'static str,
) -> Result<(SocketAddr, BoundSocket), ServerError> {
    // As in Kafka, two listeners may have one port, each for one version of IP.
    let takes_ipv4 = at.port == 0
        || config.all_listeners().all(|other| other.address == *at || other.address.port != at.port);
    let bound =
        BoundSocket::bind(&at.host, at.port, takes_ipv4).and_then(|socket| Ok((socket.address()?, socket)));
    bound.map_err(|error| ServerError::Listen(at.clone(), error, flag))
}

fn warn_if_reachable(address: SocketAddr, name: &str, weakness: &str, remedy: &str) {
    if is_reachable(address) {
        tracing::warn!(
            "INSECURE: the port {name} on {address} {weakness}, and other hosts can reach it. {remedy}, or keep it on a network that you trust"
        );
    }
}
