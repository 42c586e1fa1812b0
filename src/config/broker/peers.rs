//! Which cluster a node belongs to, and where it listens for the other nodes.

use super::listeners;
use crate::config::address::HostPort;
use crate::config::error::{ConfigError, quoted};
use crate::config::schema::value::items;
use crate::config::sources::{Entry, ExplicitSettings};
use crate::protocol::types::NodeId;

const KAFKA_VOTERS: &str = "controller.quorum.voters";

pub struct PeerConfig {
    pub node: Option<NodeId>,
    pub listen: Option<HostPort>,
    pub voters: Vec<(NodeId, HostPort)>,
}

pub fn peer_config(explicit: &ExplicitSettings, client: &HostPort) -> Result<PeerConfig, ConfigError> {
    let node_entry =
        explicit.highest_precedence(&["node.id", "broker.id"]).filter(|id| id.value.number::<i32>() >= 0);
    let node = node_entry.map(|id| NodeId(id.value.number()));
    let listen = explicit.get("peer-listen").map(|entry| entry.address(entry.value.text()));
    let listen = listen.transpose()?;
    let listed =
        explicit.highest_precedence(&["voters", KAFKA_VOTERS]).filter(|entry| !entry.value.text().is_empty());
    let Some(entry) = listed else {
        check_bootstrap_servers(explicit)?;
        check_process_roles(explicit, true)?;
        return Ok(PeerConfig { node, listen, voters: Vec::new() });
    };
    let voters = voters(entry)?;
    // Kafka's file for a single node lists that node, and has no peers to listen for.
    if let [(voter, _)] = voters[..]
        && entry.key == KAFKA_VOTERS
        && listen.is_none()
        && (node.is_none_or(|node| node == voter) || node_entry.is_some_and(|node| node.outranks(entry)))
    {
        check_process_roles(explicit, true)?;
        return Ok(PeerConfig { node, listen, voters: Vec::new() });
    }
    let node = node
        .or_else(|| voters.iter().find(|(_, address)| Some(address) == listen.as_ref()).map(|(id, _)| *id))
        .ok_or_else(|| entry.invalid("a node of a cluster needs its own id; give --node-id or node.id"))?;
    let own_address = voters.iter().find(|(id, _)| *id == node).map(|(_, address)| address.clone());
    check_process_roles(explicit, own_address.is_some())?;
    let listen = listen.or(listeners::controller_address(explicit)?).or(own_address);
    // A node that is not a listed voter takes any free port. The other nodes learn it when the node joins.
    let listen = listen.unwrap_or_else(|| HostPort { host: client.host.clone(), port: 0 });
    Ok(PeerConfig { node: Some(node), listen: Some(listen), voters })
}

fn voters(entry: &Entry) -> Result<Vec<(NodeId, HostPort)>, ConfigError> {
    let mut voters: Vec<(NodeId, HostPort)> = Vec::new();
    for item in items(entry.value.text()) {
        let malformed = || entry.invalid(format!("{} is not ID@HOST:PORT", quoted(item)));
        let (id, address) = item.split_once('@').ok_or_else(malformed)?;
        let id = id.trim().parse().ok().filter(|id| *id >= 0).map(NodeId).ok_or_else(malformed)?;
        let address = entry.address(address)?;
        if !address.is_connectable() {
            return Err(entry.invalid(format!("nodes cannot connect to {address}; give a host and port")));
        }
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

/// A node that was meant to join a cluster must not quietly start one of its own.
fn check_bootstrap_servers(explicit: &ExplicitSettings) -> Result<(), ConfigError> {
    match explicit.get("controller.quorum.bootstrap.servers") {
        Some(entry) if items(entry.value.text()).count() > 1 => {
            Err(entry.invalid(format!("ringlane needs the voters' ids too; list them in {KAFKA_VOTERS}")))
        }
        _ => Ok(()),
    }
}

fn check_process_roles(explicit: &ExplicitSettings, is_voter: bool) -> Result<(), ConfigError> {
    let Some(roles) = explicit.get("process.roles") else { return Ok(()) };
    let has = |role| items(roles.value.text()).any(|listed| listed == role);
    if !has("broker") {
        return Err(roles.invalid("every node is a broker; give both roles: broker,controller"));
    }
    if is_voter && !has("controller") {
        return Err(roles.invalid(format!(
            "this node is a voter, which needs both roles: broker,controller; a broker-only node lists \
             the other nodes in {KAFKA_VOTERS}"
        )));
    }
    Ok(())
}
