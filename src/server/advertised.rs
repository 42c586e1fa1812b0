//! Chooses the addresses that this node advertises to clients and to other nodes. A wildcard address is never
//! advertised.

use super::listener::ListenerId;
use super::ports::Ports;
use crate::cluster::metadata::CONTROLLER_ONLY_HOST;
use crate::config::{BrokerConfig, HostPort};
use crate::protocol::types::FeatureLevelRange;
use crate::runtime::io::host;
use crate::shard::AdvertisedNode;

/// The host that a node without a Kafka listener registers. The `.invalid` domain never resolves.
const NO_ADDRESS: &str = "embedded.invalid";

/// What this node registers with the controller.
pub fn advertised_endpoints(config: &BrokerConfig, ports: &Ports, hostname: &str) -> AdvertisedNode {
    let bound: Vec<_> =
        (0..).map_while(|index| Some(ports.address(ListenerId::Kafka(index))?.port())).collect();
    let (clients, peer) =
        addresses(config, &bound, ports.peer.as_ref().map(|(address, _)| address.port()), hostname);
    let no_address = if config.is_broker { NO_ADDRESS } else { CONTROLLER_ONLY_HOST };
    AdvertisedNode {
        client: clients.first().cloned().unwrap_or(HostPort { host: no_address.to_owned(), port: 0 }),
        listeners: config.listeners.iter().map(|listener| listener.name.clone()).zip(clients).collect(),
        peer,
        boot_id: host::boot_id(),
        levels: FeatureLevelRange::SUPPORTED,
    }
}

/// Returns the address of each Kafka listener, and the peer address. `ports` and `peer_port` are the bound
/// ports. `hostname` is used if no setting names a host.
fn addresses(
    config: &BrokerConfig,
    ports: &[u16],
    peer_port: Option<u16>,
    hostname: &str,
) -> (Vec<HostPort>, Option<HostPort>) {
    let listed = config.voters.iter().find(|(node, _)| Some(*node) == config.node_id);
    let listed = listed.map(|(_, address)| address).or(config.peer_advertise.as_ref());
    let first_host = |choices: [Option<&HostPort>; 3]| {
        let named = choices.into_iter().flatten().find(|address| !address.is_wildcard());
        named.map_or(hostname, |address| &address.host).to_owned()
    };
    let (beside, peer_listen) =
        (&config.listeners[config.inter_broker_listener], config.peer_listen.as_ref());
    let clients = config.listeners.iter().zip(ports).map(|(listener, &port)| {
        let own = || HostPort { host: first_host([Some(&listener.address), listed, peer_listen]), port };
        listener.advertise.clone().unwrap_or_else(own)
    });
    let unlisted = |port| HostPort {
        host: first_host([peer_listen, beside.advertise.as_ref(), Some(&beside.address)]),
        port,
    };
    (clients.collect(), listed.cloned().or(peer_port.map(unlisted)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ConfigSources;

    fn advertised(settings: &str) -> String {
        let sources = ConfigSources {
            sets: settings.split(' ').map(str::to_owned).collect(),
            ..ConfigSources::default()
        };
        let config = BrokerConfig::load(&sources).unwrap().0;
        let (clients, peer) = addresses(&config, &[10], config.peer_listen.as_ref().map(|_| 20), "machine");
        format!("{} {}", clients[0], peer.map_or("none".into(), |peer| peer.to_string()))
    }

    #[test]
    fn a_wildcard_borrows_the_host_of_the_other_address() {
        assert_eq!(advertised("listen=:0 peer-listen=:5 voters=1@a:7 node.id=1"), "a:10 a:7");
        assert_eq!(advertised("listen=:0 peer-listen=b:0"), "b:10 b:20");
        assert_eq!(advertised("listen=:0 advertise=c:9 voters=1@a:7 node.id=2"), "c:9 c:20");
        assert_eq!(advertised("listen=:0 peer-listen=:0"), "machine:10 machine:20");
        assert_eq!(advertised("listen=d:0"), "d:10 none");
    }

    #[test]
    fn a_broker_meets_its_peers_on_the_host_of_its_inter_broker_listener() {
        let listeners = "listeners=OUT://:1,IN://:2 advertised.listeners=OUT://localhost:1,IN://own:2";
        let others = "listener.security.protocol.map=OUT:PLAINTEXT,IN:PLAINTEXT voters=1@a:7 node.id=2";
        assert_eq!(
            advertised(&format!("{listeners} {others} inter.broker.listener.name=IN")),
            "localhost:1 own:20"
        );
    }
}
