//! Binding every port, and saying which of them are open to strangers.

use std::net::SocketAddr;

use super::ServerError;
use super::door::Door;
use crate::config::{BrokerConfig, HostPort, Mechanism};
use crate::io::BoundSocket;

pub struct Ports {
    pub doors: Vec<(Door, SocketAddr, BoundSocket)>,
    pub peer: Option<(SocketAddr, BoundSocket)>,
}

impl Ports {
    /// Unless it `listens`, there is none for Kafka's clients.
    pub fn bind(config: &BrokerConfig, listens: bool) -> Result<Self, ServerError> {
        let mut doors = Vec::new();
        for door in Door::all(config).filter(|door| listens || !matches!(door, Door::Kafka(_))) {
            let (listener, flag) = (door.listener(config), flag_of(door));
            let (address, socket) = bind(&listener.address, flag)?;
            let (name, protection) = (&listener.name, &listener.protection);
            if !protection.authenticates() {
                warn_if_reachable(
                    address,
                    name,
                    "has no authentication",
                    "Use SASL_SSL or ssl.client.auth=required",
                );
            } else if protection.tls.is_none()
                && (door == Door::Admin || protection.mechanisms.contains(&Mechanism::Plain))
            {
                warn_if_reachable(address, name, "takes passwords in clear", "Use SASL_SSL");
            }
            doors.push((door, address, socket));
        }
        let peer = config.peer_listen.as_ref().map(|at| bind(at, "--peer-listen")).transpose()?;
        if let Some((address, _)) =
            peer.as_ref().filter(|_| config.peer_secret.is_none() && config.peer_tls.is_none())
        {
            warn_if_reachable(
                *address,
                "PEER",
                "has no authentication",
                "Set peer.secret or security.inter.broker.protocol=SSL",
            );
        }
        Ok(Self { doors, peer })
    }

    pub fn address(&self, wanted: Door) -> Option<SocketAddr> {
        self.doors.iter().find(|(door, ..)| *door == wanted).map(|(_, address, _)| *address)
    }
}

pub fn flag_of(door: Door) -> &'static str {
    match door {
        Door::Kafka(0) => "--listen",
        Door::Kafka(_) => "the setting listeners",
        Door::Json => "--json-listen",
        Door::Admin => "--admin-listen",
    }
}

fn bind(at: &HostPort, flag: &'static str) -> Result<(SocketAddr, BoundSocket), ServerError> {
    let bound = BoundSocket::bind(&at.host, at.port).and_then(|socket| Ok((socket.address()?, socket)));
    bound.map_err(|error| ServerError::Listen(at.clone(), error, flag))
}

fn warn_if_reachable(address: SocketAddr, name: &str, weakness: &str, remedy: &str) {
    if !address.ip().to_canonical().is_loopback() {
        tracing::warn!(
            "INSECURE: the port {name} on {address} {weakness}, and other hosts can reach it. {remedy}, or keep it on a network that you trust"
        );
    }
}
