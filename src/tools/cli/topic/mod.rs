//! `ringlane topic`: create, list, describe, alter, trim and delete topics.

mod describe;
mod trim;

use std::process::ExitCode;

use clap::{ArgGroup, Subcommand};
use serde_json::json;

use super::online::ConnectionArgs;
use super::output::{CommandError, exit_code, print, print_stderr, size};
use super::parse;
use super::table::{cell, table};
use crate::client::{ClientError, ClusterClient, NewTopic, SettingsOwner, TopicChange};
use crate::protocol::types::{ErrorCode, TopicName};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: ConnectionArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Create a topic
    Create {
        /// The topic's name
        #[arg(value_parser = TopicName::new)]
        name: TopicName,
        /// Number of partitions [default: the broker's num.partitions]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// Replication factor [default: the broker's default.replication.factor]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
        replicas: Option<i16>,
        /// A setting, such as retention.ms=30d or retention.bytes=10GiB; may be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = parse::config)]
        config: Vec<(String, String)>,
        /// Succeed if the topic exists, and leave it as it is
        #[arg(long)]
        if_not_exists: bool,
    },
    /// List the topics and their sizes
    List {
        /// Include internal topics, such as __consumer_offsets
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions, offsets, sizes and settings
    Describe {
        /// The topic's name
        #[arg(value_parser = TopicName::new)]
        name: TopicName,
        /// Include the settings that the topic inherits from the broker
        #[arg(long)]
        all_configs: bool,
    },
    /// Add partitions to a topic, or change its settings
    #[command(group(ArgGroup::new("change").required(true).multiple(true)))]
    Alter {
        /// The topic's name
        #[arg(value_parser = TopicName::new)]
        name: TopicName,
        /// The new, higher number of partitions; keys then map to other partitions
        #[arg(long, group = "change", value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// A setting to change; may be repeated
        #[arg(long, group = "change", value_name = "KEY=VALUE", value_parser = parse::config)]
        config: Vec<(String, String)>,
        /// A setting to reset to the broker's default; may be repeated
        #[arg(long, group = "change", value_name = "KEY")]
        delete_config: Vec<String>,
    },
    /// Delete a topic's oldest records; only previews unless --execute is given
    Trim(trim::Args),
    /// Delete a topic and its records
    Delete {
        /// The topic's name
        #[arg(value_parser = TopicName::new)]
        name: TopicName,
        /// Succeed if there is no such topic
        #[arg(long)]
        if_exists: bool,
    },
}

pub fn run(args: Args) -> ExitCode {
    exit_code(execute_command(args))
}

fn execute_command(Args { command, options }: Args) -> Result<bool, CommandError> {
    let (cluster, json) = (&mut options.connect()?, options.json);
    let (name, verb, is_done) = match command {
        Command::List { internal } => return list(cluster, internal, json),
        Command::Describe { name, all_configs } => return describe::show(cluster, &name, all_configs, json),
        Command::Trim(args) => return trim::run(cluster, &args, json),
        Command::Create { name, partitions, replicas, config, if_not_exists } => {
            let topic = NewTopic { name, partitions: partitions.unwrap_or(-1), replicas, configs: config };
            let is_new = cluster.create_topic(&topic)?;
            if is_new {
                cluster.await_topic(&topic.name).map_err(|error| {
                    format!("topic {} was created, but is not served yet: {error}", topic.name)
                })?;
                warn_of_settings_without_effect(cluster, &topic.name);
            } else if !if_not_exists {
                return Err(format!("topic {} already exists", topic.name).into());
            }
            (topic.name, "created", is_new)
        }
        Command::Alter { name, partitions, config, delete_config } => {
            let settings = parse::changes(config, delete_config);
            let altered = cluster.alter_topic(&name, &TopicChange { partitions, settings });
            altered.map_err(|error| explain_error(error, &name))?;
            warn_of_settings_without_effect(cluster, &name);
            (name, "altered", true)
        }
        Command::Delete { name, if_exists } => match cluster.delete_topic(&name) {
            Ok(()) => (name, "deleted", true),
            Err(error) if if_exists && is_missing(&error) => (name, "deleted", false),
            Err(error) => return Err(explain_error(error, &name)),
        },
    };
    print(&match (json, is_done) {
        (true, _) => json!({ "topic": &*name, verb: is_done }).to_string(),
        (false, true) => format!("{verb} topic {name}"),
        (false, false) => format!("topic {name} did not need to be {verb}"),
    })?;
    Ok(true)
}

/// It is silent for a user who may not read the settings.
fn warn_of_settings_without_effect(cluster: &mut ClusterClient, name: &TopicName) {
    let notes =
        cluster.settings(SettingsOwner::Topic(name)).and_then(|settings| cluster.without_effect(&settings));
    notes.iter().flatten().for_each(|note| print_stderr(&format!("warning: {note}")));
}

fn list(cluster: &mut ClusterClient, internal: bool, json: bool) -> Result<bool, CommandError> {
    let (topics, sizes) = (cluster.describe_topics(None)?, cluster.partition_sizes(None)?);
    let topics = topics.iter().filter(|it| internal || !it.is_internal).map(|it| it.summary(&sizes));
    print(&if json {
        json!({ "topics": topics.collect::<Vec<_>>() }).to_string()
    } else {
        let rows = topics.map(|it| {
            let [partitions, replicas, behind, offline] =
                [it.partitions, it.replicas, it.under_replicated, it.offline].map(|count| count.to_string());
            [it.topic, partitions, replicas, behind, offline, cell(it.size_bytes.map(size))]
        });
        table(["TOPIC", "PARTITIONS", "REPLICAS", "UNDER-REPLICATED", "OFFLINE", "SIZE"], rows)
    })?;
    Ok(true)
}

fn is_missing(error: &ClientError) -> bool {
    error.code() == Some(ErrorCode::UnknownTopicOrPartition)
}

fn explain_error(error: ClientError, name: &TopicName) -> CommandError {
    if is_missing(&error) {
        format!("there is no topic {name}; see `ringlane topic list`").into()
    } else {
        error.into()
    }
}
