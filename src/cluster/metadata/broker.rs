//! A broker's registration in the metadata. The field names are the stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Policy;
use crate::config::{Durability, HostPort, MIN_ISR, TopicConfig, TopicDefaults, TopicOverrides};
use crate::protocol::types::NodeId;

/// The client host that a node registers if it is only a controller. The `.invalid` domain never resolves.
pub const CONTROLLER_ONLY_HOST: &str = "controller.invalid";
/// ringlane's own tagged field of such a node in a DescribeQuorum response: one byte, which is 1 if it is running.
pub const CONTROLLER_ONLY_TAG: i32 = 10_002;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Broker {
    pub id: NodeId,
    /// The broker epoch: the image's version when the broker registered.
    pub epoch: u64,
    /// Identifies the process.
    pub incarnation: u128,
    /// Identifies the data directory, and is the node's id in Raft.
    pub disk: u64,
    /// The kernel's boot id. A change means that the page cache was lost.
    pub boot: u128,
    /// The address of the first client listener.
    pub client: HostPort,
    /// The client listeners' addresses, by listener name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub listeners: BTreeMap<String, HostPort>,
    pub peer: Option<HostPort>,
    pub rack: Option<String>,
    pub state: BrokerState,
    #[serde(default)]
    pub defaults: ReplicaDefaults,
}

impl Broker {
    pub fn is_active(&self) -> bool {
        self.state == BrokerState::Active
    }

    /// Such a node holds no replicas, and clients are not told of it.
    pub fn is_controller_only(&self) -> bool {
        self.client.host == CONTROLLER_ONLY_HOST
    }

    /// The address to advertise to clients of `listener`. Without a listener name, it is the first
    /// listener's.
    pub fn address_for(&self, listener: Option<&str>) -> Option<&HostPort> {
        listener
            .filter(|_| !self.listeners.is_empty())
            .map_or(Some(&self.client), |name| self.listeners.get(name))
            .filter(|_| !self.is_controller_only())
    }
}

/// A node's defaults for the topic settings that decide which replicas hold every acknowledged record. They
/// differ between nodes during a rolling change. If they are unknown, the weakest values are assumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReplicaDefaults {
    /// 0 if the minimum depends on the number of replicas. A controller of the first feature level reads 0 as
    /// 1, which is safe.
    pub min_insync_replicas: i32,
    /// Whether the default durability is `fsync`.
    pub syncs: bool,
}

impl Default for ReplicaDefaults {
    fn default() -> Self {
        Self { min_insync_replicas: 1, syncs: false }
    }
}

impl ReplicaDefaults {
    pub fn of(defaults: &TopicDefaults) -> Self {
        let config = defaults.resolve(&TopicOverrides::new()).expect("only a topic's own settings can fail");
        Self {
            min_insync_replicas: config.min_insync_replicas.unwrap_or(0) as i32,
            syncs: config.durability == Durability::Fsync,
        }
    }

    /// Takes a `config` that another node resolved from the topic's `overrides`, and returns what this node
    /// would resolve.
    pub fn apply(self, overrides: &TopicOverrides, policy: &Policy, mut config: TopicConfig) -> TopicConfig {
        if !overrides.contains_key(MIN_ISR) && !policy.is_set_cluster_wide(MIN_ISR) {
            config.min_insync_replicas =
                usize::try_from(self.min_insync_replicas).ok().filter(|&count| count > 0);
        }
        if !overrides.contains_key("durability") && !config.kind.is_always_synced() {
            config.durability = if self.syncs { Durability::Fsync } else { Durability::Write };
        }
        config
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BrokerState {
    Active,
    /// In controlled shutdown. It has handed over the leaderships that it could, and gets no new ones.
    Stopping,
    /// It has sent no heartbeat within the session timeout.
    Fenced,
    /// Its disk is full or unresponsive. It keeps only the partitions that no other node can take over.
    Degraded,
}
