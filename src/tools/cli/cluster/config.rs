//! `ringlane cluster config`: the brokers' settings.

use serde_json::json;

use super::node_id;
use crate::client::{ClusterClient, SettingsOwner};
use crate::config::{ConfigSource, has_no_effect};
use crate::protocol::types::NodeId;
use crate::tools::cli::online::ConnectionArgs;
use crate::tools::cli::output::{CommandError, print, print_stderr};
use crate::tools::cli::parse;
use crate::tools::cli::table::{cell, table};

const SOURCES: [(ConfigSource, &str); 3] = [
    (ConfigSource::DynamicBroker, "node"),
    (ConfigSource::DynamicCluster, "cluster"),
    (ConfigSource::StaticBroker, "start-up"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Show or change this node's settings [default: show those of the node with the lowest id, and change all]
    #[arg(long, value_name = "ID", value_parser = node_id)]
    node: Option<NodeId>,
    /// A setting to change, such as log.retention.ms=30d; may be repeated
    #[arg(long, visible_alias = "set", value_name = "KEY=VALUE", value_parser = parse::config)]
    config: Vec<(String, String)>,
    /// A changed setting to take back; may be repeated
    #[arg(long, value_name = "KEY")]
    delete_config: Vec<String>,
    /// Also show the settings that have their defaults
    #[arg(long, conflicts_with_all = ["config", "delete_config"])]
    all: bool,
}

pub fn run(
    online: &ConnectionArgs,
    Args { node, config, delete_config, all }: Args,
) -> Result<bool, CommandError> {
    let (mut cluster, changes) = (online.connect()?, parse::changes(config, delete_config));
    if changes.is_empty() {
        return show(connect_to(&mut cluster, node)?, all, online.json);
    }
    if node.is_some() {
        (_, cluster) = connect_to(&mut cluster, node)?;
    }
    let owner = SettingsOwner::Brokers(node);
    cluster.configure(owner, &changes, false)?;
    for (key, _) in changes.iter().filter(|(key, value)| value.is_some() && has_no_effect(key)) {
        if cluster.feature_level()?.is_some() {
            print_stderr(&format!("warning: {key} has no effect in ringlane"));
        }
    }
    print(&if online.json {
        json!({ "node": node, "altered": true }).to_string()
    } else {
        format!("altered the settings of {owner}")
    })?;
    Ok(true)
}

/// A broker describes and changes only its own settings.
fn connect_to(
    cluster: &mut ClusterClient,
    wanted: Option<NodeId>,
) -> Result<(NodeId, ClusterClient), CommandError> {
    let mut running = cluster.describe_cluster()?.1.into_iter().filter(|(_, node)| node.is_live);
    let missing = || {
        wanted.map_or("no broker is running".to_owned(), |id| format!("node {id} is not a running broker"))
    };
    let (id, node) = running.find(|(id, _)| wanted.is_none_or(|wanted| wanted == *id)).ok_or_else(missing)?;
    Ok((id, cluster.connect_to(&node.address)?))
}

fn show((node, mut broker): (NodeId, ClusterClient), all: bool, json: bool) -> Result<bool, CommandError> {
    let settings =
        broker.settings(SettingsOwner::Brokers(Some(node)))?.into_iter().filter_map(|(key, it)| {
            let source = SOURCES.iter().find(|(source, _)| source.code() == it.source).map(|(_, name)| *name);
            Some((key, it.value, source.or(all.then_some("default"))?))
        });
    print(&if json {
        let configs = settings.map(|(key, value, from)| (key, json!({ "value": value, "from": from })));
        json!({ "node": node, "configs": serde_json::Map::from_iter(configs) }).to_string()
    } else {
        let rows = settings.map(|(key, value, from)| [key, cell(value), from.to_owned()]);
        format!("settings of node {node}\n\n{}", table(["CONFIG", "VALUE", "FROM"], rows))
    })?;
    Ok(true)
}
