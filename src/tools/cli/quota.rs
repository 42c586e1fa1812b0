//! `ringlane quota`: list, set and delete the quotas of users, client ids and addresses.

use std::process::ExitCode;

use clap::Subcommand;
use serde_json::json;

use super::online::ConnectionArgs;
use super::output::{CommandError, exit_code, print};
use super::parse;
use super::table::table;
use crate::client::{ClusterClient, QuotaEntity};

const KINDS: [&str; 3] = ["user", "client-id", "ip"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: ConnectionArgs,
}

#[derive(Subcommand)]
enum Command {
    /// List every quota
    List,
    /// Set quotas
    Set {
        #[command(flatten)]
        entity: Entity,
        /// producer_byte_rate or consumer_byte_rate, such as 10MiB; request_percentage; controller_mutation_rate; or
        /// for an address, connection_creation_rate
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = quota)]
        quotas: Vec<(String, f64)>,
    },
    /// Delete quotas
    Delete {
        #[command(flatten)]
        entity: Entity,
        /// The quotas to delete [default: all that it has]
        #[arg(value_name = "KEY")]
        keys: Vec<String>,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Entity {
    /// For this user
    #[arg(long, value_name = "NAME", conflicts_with = "default_user")]
    user: Option<String>,
    /// For each user without a quota of its own
    #[arg(long)]
    default_user: bool,
    /// For this client id
    #[arg(long, value_name = "ID", conflicts_with = "default_client_id")]
    client_id: Option<String>,
    /// For each client id without a quota of its own
    #[arg(long)]
    default_client_id: bool,
    /// For this address
    #[arg(long, value_name = "ADDRESS", conflicts_with = "default_ip")]
    ip: Option<std::net::IpAddr>,
    /// For each address without a quota of its own
    #[arg(long)]
    default_ip: bool,
}

impl Entity {
    fn parts(self) -> QuotaEntity {
        let ip = self.ip.map(|ip| ip.to_string());
        let parts =
            [(self.user, self.default_user), (self.client_id, self.default_client_id), (ip, self.default_ip)];
        let given =
            KINDS.into_iter().zip(parts).filter(|(_, (name, is_default))| name.is_some() || *is_default);
        given.map(|(kind, (name, _))| (kind.to_owned(), name)).collect()
    }
}

fn quota(text: &str) -> Result<(String, f64), String> {
    let (key, value) = parse::config(text)?;
    Ok((key, value.trim().parse().map_err(|_| "expected a number after the =")?))
}

pub fn run(args: Args) -> ExitCode {
    exit_code(execute_command(args).map(|()| true))
}

fn execute_command(Args { command, options }: Args) -> Result<(), CommandError> {
    let cluster = &mut options.connect()?;
    let (entity, verb, changes) = match command {
        Command::List => return list(cluster, options.json),
        Command::Set { entity, quotas } => {
            (entity.parts(), "set", Vec::from_iter(quotas.into_iter().map(|(key, value)| (key, Some(value)))))
        }
        Command::Delete { entity, keys } => {
            let entity = entity.parts();
            let own = cluster.quotas()?.remove(&entity).unwrap_or_default();
            if own.is_empty() || keys.iter().any(|key| !own.contains_key(key)) {
                return Err("there is no such quota; see `ringlane quota list`".into());
            }
            let chosen = own.into_keys().filter(|key| keys.is_empty() || keys.contains(key));
            (entity, "deleted", chosen.map(|key| (key, None)).collect())
        }
    };
    cluster.alter_quotas(&entity, &changes)?;
    print(&if options.json {
        json!({ verb: changes.len() }).to_string()
    } else {
        format!("{verb} {} quota(s)", changes.len())
    })
}

fn list(cluster: &mut ClusterClient, json: bool) -> Result<(), CommandError> {
    let quotas = cluster.quotas()?;
    print(&if json {
        let entries = quotas.iter().map(|(entity, values)| json!({ "entity": entity, "values": values }));
        json!({ "quotas": Vec::from_iter(entries) }).to_string()
    } else {
        let rows = quotas.iter().flat_map(|(entity, values)| {
            let name = |kind| entity.get(kind).map(|name| name.as_deref().unwrap_or("<default>").to_owned());
            values.iter().map(move |(key, value)| {
                let [user, client_id, ip] = KINDS.map(|kind| name(kind).unwrap_or_default());
                [user, client_id, ip, key.clone(), value.to_string()]
            })
        });
        table(["USER", "CLIENT-ID", "IP", "QUOTA", "VALUE"], rows)
    })
}
