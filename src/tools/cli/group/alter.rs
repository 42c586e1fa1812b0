//! `ringlane group alter`: a group's own settings.

use super::name;
use crate::client::{ClusterClient, SettingsOwner};
use crate::tools::cli::output::{CommandError, print};
use crate::tools::cli::parse;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("change").required(true).multiple(true)))]
pub struct Args {
    /// The group's id
    #[arg(value_name = "GROUP", value_parser = name)]
    id: String,
    /// A setting to change, such as share.auto.offset.reset=earliest; may be repeated
    #[arg(long, group = "change", value_name = "KEY=VALUE", value_parser = parse::config)]
    config: Vec<(String, String)>,
    /// A setting to reset to its default; may be repeated
    #[arg(long, group = "change", value_name = "KEY")]
    delete_config: Vec<String>,
}

pub fn run(
    cluster: &mut ClusterClient,
    Args { id, config, delete_config }: Args,
    json: bool,
) -> Result<bool, CommandError> {
    cluster.configure(SettingsOwner::Group(&id), &parse::changes(config, delete_config), false)?;
    print(&if json {
        serde_json::json!({ "group": id, "altered": true }).to_string()
    } else {
        format!("altered group {id:?}")
    })?;
    Ok(true)
}
