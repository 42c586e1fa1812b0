//! Which cluster a node belongs to, and where it listens for the other nodes.

use super::address::HostPort;
use super::error::{ConfigError, quoted};
use super::listeners;
use super::sources::{Entry, Given};
use super::value::items;
use crate::protocol::types::NodeId;

const KAFKA_VOTERS: &str = "controller.quorum.voters";

pub struct Peers {
    pub node: Option<NodeId>,
    pub listen: Option<HostPort>,
    pub voters: Vec<(NodeId, HostPort)>,
}

pub fn peers(given: &Given, client: &HostPort) -> Result<Peers, ConfigError> {
    let node_entry = given.strongest(&["node.id", "broker.id"]).filter(|id| id.value.number::<i32>() >= 0);
    let node = node_entry.map(|id| NodeId(id.value.number()));
    let listen = given.get("peer-listen").map(|entry| entry.address(entry.value.text()));
    let listen = listen.transpose()?;
    let listed = given.strongest(&["voters", KAFKA_VOTERS]).filter(|entry| !entry.value.text().is_empty());
    let Some(entry) = listed else {
        require_no_other_servers(given)?;
        require_roles(given, true)?;
        return Ok(Peers { node, listen, voters: Vec::new() });
    };
    let voters = voters(entry)?;
    // Kafka's file for a single node lists that node, and has no peers to listen for.
    if let [(voter, _)] = voters[..]
        && entry.key == KAFKA_VOTERS
        && listen.is_none()
        && (node.is_none_or(|node| node == voter) || node_entry.is_some_and(|node| node.outranks(entry)))
    {
        require_roles(given, true)?;
        return Ok(Peers { node, listen, voters: Vec::new() });
    }
    let node = node
        .or_else(|| voters.iter().find(|(_, address)| Some(address) == listen.as_ref()).map(|(id, _)| *id))
        .ok_or_else(|| entry.invalid("a node of a cluster needs its own id; give --node-id or node.id"))?;
    let own = voters.iter().find(|(id, _)| *id == node).map(|(_, address)| address.clone());
    require_roles(given, own.is_some())?;
    let listen = listen.or(listeners::controller_address(given)?).or(own);
    // The others learn the port of a node that is not listed when it joins.
    let listen = listen.unwrap_or_else(|| HostPort { host: client.host.clone(), port: 0 });
    Ok(Peers { node: Some(node), listen: Some(listen), voters })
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
fn require_no_other_servers(given: &Given) -> Result<(), ConfigError> {
    match given.get("controller.quorum.bootstrap.servers") {
        Some(entry) if items(entry.value.text()).count() > 1 => {
            Err(entry.invalid(format!("ringlane needs the voters' ids too; list them in {KAFKA_VOTERS}")))
        }
        _ => Ok(()),
    }
}

fn require_roles(given: &Given, votes: bool) -> Result<(), ConfigError> {
    let Some(roles) = given.get("process.roles") else { return Ok(()) };
    let has = |role| items(roles.value.text()).any(|given| given == role);
    if !has("broker") {
        return Err(roles.invalid("every node is a broker; give both roles: broker,controller"));
    }
    if votes && !has("controller") {
        return Err(roles.invalid(format!(
            "this node is a voter, which needs both roles: broker,controller; a broker alone lists \
             the other nodes in {KAFKA_VOTERS}"
        )));
    }
    Ok(())
}
