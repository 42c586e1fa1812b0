//! Which cluster a node belongs to, and where it listens for the other nodes.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::listeners::{self, ListenerConfig, ROLES, has_role};
use crate::config::address::HostPort;
use crate::config::error::{ConfigError, Origin, quoted};
use crate::config::explicit::{Entry, ExplicitSettings};
use crate::config::schema::value::items;
use crate::protocol::types::NodeId;

const KAFKA_VOTERS: &str = "controller.quorum.voters";

const BOOTSTRAP_SERVERS: &str = "controller.quorum.bootstrap.servers";

#[derive(Default)]
pub struct PeerConfig {
    pub node: Option<NodeId>,
    pub listen: Option<PeerListen>,
    pub advertise: Option<HostPort>,
    pub voters: Vec<(NodeId, HostPort)>,
    pub bootstrap_servers: Vec<HostPort>,
}

pub enum PeerListen {
    At(HostPort),
    /// For a node that is not a listed voter. The other nodes learn the port when it joins.
    AnyPort,
}

impl PeerListen {
    pub fn or_beside(self, client: &HostPort) -> HostPort {
        match self {
            Self::At(address) => address,
            Self::AnyPort => HostPort { host: client.host.clone(), port: 0 },
        }
    }
}

/// The index of the listener on whose host a node that is not a listed voter meets its peers.
pub fn inter_broker_listener(explicit: &ExplicitSettings, listeners: &[ListenerConfig]) -> usize {
    let name = explicit.get("inter.broker.listener.name").map_or("", |entry| entry.value.text());
    listeners.iter().position(|listener| listener.name.eq_ignore_ascii_case(name)).unwrap_or(0)
}

pub fn peer_config(
    explicit: &ExplicitSettings,
    warnings: &mut Vec<String>,
) -> Result<PeerConfig, ConfigError> {
    let node_entry =
        explicit.highest_precedence(&["node.id", "broker.id"]).filter(|id| id.value.number::<i32>() >= 0);
    let node = node_entry.map(|id| NodeId(id.value.number()));
    let flag = explicit.get("peer-listen").map(|entry| entry.address(entry.value.text())).transpose()?;
    let alone = || PeerConfig { node, listen: flag.clone().map(PeerListen::At), ..PeerConfig::default() };
    let listed =
        explicit.highest_precedence(&["voters", KAFKA_VOTERS]).filter(|it| !it.value.text().is_empty());
    let Some(entry) = listed.or(explicit.non_empty(BOOTSTRAP_SERVERS)) else {
        if explicit.non_empty("zookeeper.connect").is_some() {
            warnings.push(format!(
                "ringlane does not use ZooKeeper, so this node is a cluster of its own; nodes find each other by {KAFKA_VOTERS}"
            ));
        }
        return check_own_cluster(explicit).map(|()| alone());
    };
    let has_both_roles = has_role(explicit, "broker") && has_role(explicit, "controller");
    let needs_id = || entry.invalid("a node of a cluster needs its own id; give --node-id or node.id");
    let bound = flag.clone().or(listeners::controller_address(explicit, "listeners")?);
    let advertise = listeners::controller_address(explicit, "advertised.listeners")?;
    let advertise = advertise.filter(|address| address.is_connectable() && flag.is_none());
    if entry.key == BOOTSTRAP_SERVERS {
        let bootstrap_servers = bootstrap_servers(entry)?;
        let own = match &bootstrap_servers[..] {
            [only] if is_this_node(explicit, entry, bound.as_ref(), only) => Some(only.clone()),
            _ => None,
        };
        if own.is_some() && has_both_roles && flag.is_none() {
            return Ok(alone());
        }
        let (node, listen) = (node.ok_or_else(needs_id)?, bound.map_or(PeerListen::AnyPort, PeerListen::At));
        return Ok(PeerConfig {
            node: Some(node),
            listen: Some(listen),
            advertise: own.or(advertise),
            voters: Vec::new(),
            bootstrap_servers,
        });
    }
    let voters = voters(entry)?;
    let is_renumbered =
        |node: &Entry| node.outranks(entry) && !matches!(node.origin, Origin::KafkaVariable(_));
    // Kafka's file for a single node lists that node, and has no peers to listen for.
    if let [(voter, _)] = voters[..]
        && entry.key == KAFKA_VOTERS
        && flag.is_none()
        && has_both_roles
        && (node.is_none_or(|node| node == voter) || node_entry.is_some_and(is_renumbered))
    {
        return Ok(alone());
    }
    let node = node
        .or_else(|| voters.iter().find(|(_, address)| Some(address) == flag.as_ref()).map(|(id, _)| *id))
        .ok_or_else(needs_id)?;
    let own_address = voters.iter().find(|(id, _)| *id == node).map(|(_, address)| address.clone());
    if let Some(roles) =
        explicit.get(ROLES).filter(|_| own_address.is_some() && !has_role(explicit, "controller"))
    {
        return Err(
            roles.invalid(format!("this node is a voter in {KAFKA_VOTERS}, so it needs the role controller"))
        );
    }
    let listen = bound.or(own_address).map_or(PeerListen::AnyPort, PeerListen::At);
    Ok(PeerConfig {
        node: Some(node),
        listen: Some(listen),
        advertise,
        voters,
        bootstrap_servers: Vec::new(),
    })
}

fn voters(entry: &Entry) -> Result<Vec<(NodeId, HostPort)>, ConfigError> {
    let mut voters: Vec<(NodeId, HostPort)> = Vec::new();
    for item in items(entry.value.text()) {
        let malformed = || entry.invalid(format!("{} is not ID@HOST:PORT", quoted(item)));
        let (id, address) = item.split_once('@').ok_or_else(malformed)?;
        let id = id.trim().parse().ok().filter(|id| *id >= 0).map(NodeId).ok_or_else(malformed)?;
        let address = peer_address(entry, address)?;
        if voters.iter().any(|(other, _)| *other == id) {
            return Err(entry.invalid(format!("node {} is listed twice", id.0)));
        }
        if voters.iter().any(|(_, other)| *other == address) {
            return Err(entry.invalid(format!("{address} is listed twice")));
        }
        voters.push((id, address));
    }
    if voters.is_empty() {
        return Err(entry.invalid("no voter is listed"));
    }
    voters.sort();
    Ok(voters)
}

fn bootstrap_servers(entry: &Entry) -> Result<Vec<HostPort>, ConfigError> {
    let server =
        |item: &str| peer_address(entry, item.split_once("://").map_or(item, |(_, address)| address));
    let servers = items(entry.value.text()).map(server).collect::<Result<BTreeSet<_>, _>>()?;
    if servers.is_empty() { Err(entry.invalid("no server is listed")) } else { Ok(Vec::from_iter(servers)) }
}

fn peer_address(entry: &Entry, text: &str) -> Result<HostPort, ConfigError> {
    let address = entry.address(text)?;
    if !address.is_connectable() {
        return Err(entry.invalid(format!("nodes cannot connect to {address}; give a host and port")));
    }
    Ok(address)
}

/// Whether the settings alone show that the one bootstrap server is this node. Otherwise the node asks it,
/// since a node that was meant to join a cluster must not quietly start one of its own.
fn is_this_node(
    explicit: &ExplicitSettings,
    entry: &Entry,
    bound: Option<&HostPort>,
    server: &HostPort,
) -> bool {
    let names_host = |key| explicit.list(key).any(|item| item.contains(&format!("://{}:", server.host)));
    let is_local =
        server.host == "localhost" || server.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let is_own_host = is_local || names_host("listeners") || names_host("advertised.listeners");
    let is_localhost = |it: &HostPort| matches!(&*it.host, "localhost" | "127.0.0.1");
    match bound {
        Some(bound) if bound.port != server.port => false,
        Some(bound) if bound.is_wildcard() => is_own_host,
        Some(bound) => bound.host == server.host || is_localhost(bound) && is_localhost(server),
        // Kafka's file for a single node, whose listeners were replaced.
        None => is_own_host && explicit.get("listeners").is_some_and(|listeners| listeners.outranks(entry)),
    }
}

fn check_own_cluster(explicit: &ExplicitSettings) -> Result<(), ConfigError> {
    match explicit.get(ROLES).filter(|_| !has_role(explicit, "broker") || !has_role(explicit, "controller")) {
        Some(roles) => Err(roles.invalid(format!(
            "a node with one role needs {KAFKA_VOTERS} or {BOOTSTRAP_SERVERS}; a single node has both roles: broker,controller"
        ))),
        None => Ok(()),
    }
}
