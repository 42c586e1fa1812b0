//! A node, as the cluster knows it.

use serde::{Deserialize, Serialize};

use crate::config::HostPort;
use crate::types::NodeId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Broker {
    pub id: NodeId,
    /// The image's version at its registration.
    pub epoch: u64,
    /// Differs for each process.
    pub incarnation: u128,
    /// Differs for each data directory, and is the node's id in Raft.
    pub disk: u64,
    /// Differs for each start of the kernel.
    pub boot: u128,
    pub client: HostPort,
    pub peer: Option<HostPort>,
    pub rack: Option<String>,
    pub state: BrokerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BrokerState {
    Active,
    /// Has handed over what it could, and gets nothing new.
    Stopping,
    /// Has been silent for a whole session.
    Fenced,
}
