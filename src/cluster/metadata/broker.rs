//! A node, as the cluster knows it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Policy;
use crate::config::{Durability, HostPort, MIN_ISR, TopicConfig, TopicDefaults, TopicOverrides};
use crate::protocol::types::NodeId;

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
    /// That of its first listener.
    pub client: HostPort,
    /// By their names.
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

    /// Where it takes the clients that came by `listener`. Those of no listener go to the first.
    pub fn address_for(&self, listener: Option<&str>) -> Option<&HostPort> {
        listener
            .filter(|_| !self.listeners.is_empty())
            .map_or(Some(&self.client), |name| self.listeners.get(name))
    }
}

/// The node's own defaults for the topic settings that tell which replicas have every acknowledged record.
/// They differ between nodes during a rolling change. Unknown ones count as the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReplicaDefaults {
    /// 0 if it goes by the number of replicas. A controller of the first level takes that as 1, the safe side.
    pub min_insync_replicas: i32,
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

    /// Turns `config`, which another node resolved from the topic's `own` settings, into this node's.
    pub fn apply(self, own: &TopicOverrides, policy: &Policy, mut config: TopicConfig) -> TopicConfig {
        if !own.contains_key(MIN_ISR) && !policy.sets_for_all(MIN_ISR) {
            config.min_insync_replicas =
                usize::try_from(self.min_insync_replicas).ok().filter(|&count| count > 0);
        }
        if !own.contains_key("durability") && !config.kind.is_always_synced() {
            config.durability = if self.syncs { Durability::Fsync } else { Durability::Write };
        }
        config
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BrokerState {
    Active,
    /// Has handed over what it could, and gets nothing new.
    Stopping,
    /// Has been silent for a whole session.
    Fenced,
    /// Its disk is full or does not answer. It keeps only the partitions that no other node can take.
    Degraded,
}
