//! `ringlane topic`: create, list, describe, alter and delete topics.

mod describe;

use std::process::ExitCode;

use clap::{ArgGroup, Subcommand};
use serde_json::json;

use super::online::ConnectionArgs;
use super::output::{CommandError, exit_code, print};
use super::parse;
use super::table::table;
use crate::client::{ClientError, ClusterClient, NewTopic, TopicChange, TopicDescription};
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
        /// A setting, such as retention.ms=60000; may be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
        config: Vec<(String, String)>,
        /// Succeed if the topic exists, and leave it as it is
        #[arg(long)]
        if_not_exists: bool,
    },
    /// List the topics
    List {
        /// Include internal topics, such as __consumer_offsets
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions, offsets and settings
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
        #[arg(long, group = "change", value_name = "KEY=VALUE", value_parser = setting)]
        config: Vec<(String, String)>,
        /// A setting to reset to the broker's default; may be repeated
        #[arg(long, group = "change", value_name = "KEY")]
        delete_config: Vec<String>,
    },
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
        Command::Create { name, partitions, replicas, config, if_not_exists } => {
            let topic = NewTopic { name, partitions: partitions.unwrap_or(-1), replicas, configs: config };
            let is_new = cluster.create_topic(&topic)?;
            if is_new {
                cluster.await_topic(&topic.name).map_err(|error| {
                    format!("topic {} was created, but is not served yet: {error}", topic.name)
                })?;
            } else if !if_not_exists {
                return Err(format!("topic {} already exists", topic.name).into());
            }
            (topic.name, "created", is_new)
        }
        Command::Alter { name, partitions, config, delete_config } => {
            let set = config.into_iter().map(|(key, value)| (key, Some(value)));
            let settings = set.chain(delete_config.into_iter().map(|key| (key, None))).collect();
            let altered = cluster.alter_topic(&name, &TopicChange { partitions, settings });
            altered.map_err(|error| explain_error(error, &name))?;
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

#[derive(serde::Serialize)]
struct TopicSummary {
    topic: String,
    partitions: usize,
    replicas: usize,
    under_replicated: usize,
    offline: usize,
    internal: bool,
}

impl TopicSummary {
    fn of(layout: &TopicDescription) -> Self {
        let partitions = || layout.partitions.values();
        Self {
            topic: layout.name.clone(),
            partitions: partitions().count(),
            // A partition that is being reassigned has extra replicas, so take the minimum.
            replicas: partitions().map(|it| it.replicas.len()).min().unwrap_or_default(),
            under_replicated: partitions().filter(|it| it.isr.len() < it.replicas.len()).count(),
            offline: partitions().filter(|it| it.leader.is_none()).count(),
            internal: layout.is_internal,
        }
    }
}

fn list(cluster: &mut ClusterClient, internal: bool, json: bool) -> Result<bool, CommandError> {
    let layouts = cluster.describe_topics(None)?;
    let topics = layouts.iter().filter(|it| internal || !it.is_internal).map(TopicSummary::of);
    print(&if json {
        json!({ "topics": topics.collect::<Vec<_>>() }).to_string()
    } else {
        let rows = topics.map(|it| {
            let [partitions, replicas, behind, offline] =
                [it.partitions, it.replicas, it.under_replicated, it.offline].map(|count| count.to_string());
            [it.topic, partitions, replicas, behind, offline]
        });
        table(["TOPIC", "PARTITIONS", "REPLICAS", "UNDER-REPLICATED", "OFFLINE"], rows)
    })?;
    Ok(true)
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    parse::setting(text).map(|(key, value)| (key.trim().to_owned(), value))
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
