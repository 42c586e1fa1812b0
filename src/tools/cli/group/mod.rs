//! `ringlane group`: list, describe, alter, reset and delete consumer groups and share groups.

mod alter;
mod delete;
mod describe;
mod describe_share;
mod reset;
mod selection;

use std::process::ExitCode;
use std::time::Duration;

use clap::Subcommand;

use super::online::ConnectionArgs;
use super::output::{CommandError, exit_code, print};
use super::table::{cell, table};
use crate::client::{ClusterClient, GroupDescription, SettingsOwner};

/// The longest string of Kafka's protocol.
const MAX_NAME_BYTES: usize = i16::MAX as usize;
/// A lag that is not found in this time is shown as unknown.
const LAG_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: ConnectionArgs,
}

#[derive(Subcommand)]
enum Command {
    /// List the groups of all brokers, with their lag in records
    List,
    /// Show a group's state, members, offsets and lag, and a share group's backlog
    Describe {
        /// The group's id
        #[arg(value_parser = name)]
        group: String,
    },
    /// Change the settings of a group, which need not exist yet
    Alter(alter::Args),
    /// Reset the committed offsets of a group that has no members; only previews unless --execute is given
    Reset(reset::Args),
    /// Delete a group without members, or some of a group's offsets
    Delete(delete::Args),
}

pub fn run(args: Args) -> ExitCode {
    exit_code(execute_command(args))
}

fn execute_command(Args { command, options }: Args) -> Result<bool, CommandError> {
    let (cluster, json) = (&mut options.connect()?, options.json);
    match command {
        Command::List => list(cluster, json),
        Command::Describe { group } => match require_group(cluster, &group)? {
            found if found.is_share_group() => describe_share::show(cluster, &found, json),
            found => describe::show(cluster, &found, json),
        },
        Command::Alter(args) => alter::run(cluster, args, json),
        Command::Reset(args) => reset::run(cluster, &args, json),
        Command::Delete(args) => delete::run(cluster, &args, json),
    }
}

fn list(cluster: &mut ClusterClient, json: bool) -> Result<bool, CommandError> {
    let groups = cluster.list_groups()?;
    let lags = cluster.total_lags(&groups, LAG_TIMEOUT)?;
    let groups = groups.into_iter().zip(lags);
    print(&if json {
        let groups = groups.map(|(group, lag)| {
            let mut group = serde_json::json!(group);
            group["lag"] = lag.into();
            group
        });
        serde_json::json!({ "groups": Vec::from_iter(groups) }).to_string()
    } else {
        let rows = groups.map(|(it, lag)| {
            [it.group, it.state, it.protocol_type, it.coordinator.to_string(), it.group_protocol, cell(lag)]
        });
        table(["GROUP", "STATE", "TYPE", "COORDINATOR", "PROTOCOL", "LAG"], rows)
    })?;
    Ok(true)
}

fn name(text: &str) -> Result<String, String> {
    if text.len() > MAX_NAME_BYTES {
        return Err(format!("expected at most {MAX_NAME_BYTES} bytes"));
    }
    Ok(text.to_owned())
}

fn require_group(cluster: &mut ClusterClient, group: &str) -> Result<GroupDescription, CommandError> {
    if let Some(found) = cluster.describe_group(group)? {
        return Ok(found);
    }
    let settings = cluster.own_settings(SettingsOwner::Group(group)).unwrap_or_default();
    let settings = Vec::from_iter(settings.iter().map(|(key, value)| format!("{key}={value}")));
    Err(match settings.is_empty() {
        true => format!("there is no group {group:?}; see `ringlane group list`").into(),
        false => {
            format!("there is no group {group:?} until a member joins; its settings are {settings:?}").into()
        }
    })
}
