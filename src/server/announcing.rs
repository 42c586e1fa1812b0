//! The addresses under which the cluster knows this node. None of them is a wildcard.

use crate::config::{BrokerConfig, HostPort};

/// For the clients of each listener, and for peers. The ports are the bound ones, and `machine` is the last resort for a host.
pub fn addresses(
    config: &BrokerConfig,
    ports: &[u16],
    peer_port: Option<u16>,
    machine: &str,
) -> (Vec<HostPort>, Option<HostPort>) {
    let listed =
        config.voters.iter().find(|(node, _)| Some(*node) == config.node_id).map(|(_, address)| address);
    let first_host = |choices: [Option<&HostPort>; 3]| {
        let named = choices.into_iter().flatten().find(|address| !address.is_wildcard());
        named.map_or(machine, |address| &address.host).to_owned()
    };
    let (first, peer_listen) = (&config.listeners[0], config.peer_listen.as_ref());
    let clients = config.listeners.iter().zip(ports).map(|(listener, &port)| {
        let own = || HostPort { host: first_host([Some(&listener.address), listed, peer_listen]), port };
        listener.advertise.clone().unwrap_or_else(own)
    });
    let unlisted = |port| HostPort {
        host: first_host([peer_listen, first.advertise.as_ref(), Some(&first.address)]),
        port,
    };
    (clients.collect(), listed.cloned().or(peer_port.map(unlisted)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Sources;

    fn announced(settings: &str) -> String {
        let sources =
            Sources { sets: settings.split(' ').map(str::to_owned).collect(), ..Sources::default() };
        let config = BrokerConfig::load(&sources).unwrap().0;
        let (clients, peer) = addresses(&config, &[10], config.peer_listen.as_ref().map(|_| 20), "machine");
        format!("{} {}", clients[0], peer.map_or("none".into(), |peer| peer.to_string()))
    }

    #[test]
    fn a_wildcard_borrows_the_host_of_the_other_address() {
        assert_eq!(announced("listen=:0 peer-listen=:5 voters=1@a:7 node.id=1"), "a:10 a:7");
        assert_eq!(announced("listen=:0 peer-listen=b:0"), "b:10 b:20");
        assert_eq!(announced("listen=:0 advertise=c:9 voters=1@a:7 node.id=2"), "c:9 c:20");
        assert_eq!(announced("listen=:0 peer-listen=:0"), "machine:10 machine:20");
        assert_eq!(announced("listen=d:0"), "d:10 none");
    }
}
