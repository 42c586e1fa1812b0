//! `ringlane serve`: run the broker until a signal stops it.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::online::DEFAULT_BOOTSTRAP;
use super::output::print;
use crate::cluster::quorum::METADATA_DIR;
use crate::config::{BrokerConfig, ConfigSources, HostFiles, ListenerConfig, LoggingConfig};
use crate::runtime::io::host;
use crate::runtime::log_level::SetLogLevel;
use crate::server::{BrokerServer, ReadyServer};

const BAD_SETTING: u8 = 2;
const FAILURE: u8 = 1;

#[derive(Default, clap::Args)]
pub struct Args {
    /// For trying it out: serve the console and the schema registry on loopback, start groups without a delay, and print the addresses
    #[arg(long)]
    dev: bool,
    /// A Java .properties file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting; overrides the environment and the settings file
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Where the logs are kept [default: ./ringlane-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// The address to bind [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address to advertise to clients [default: the one they connected to]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// The address to bind for the console, /metrics, /healthz and /readyz [default: none]
    #[arg(long, value_name = "HOST:PORT")]
    admin_listen: Option<String>,
    /// The address to bind for JSON lines [default: none]
    #[arg(long, value_name = "HOST:PORT")]
    json_listen: Option<String>,
    /// The address to bind for the schema registry [default: none]
    #[arg(long, value_name = "HOST:PORT")]
    registry_listen: Option<String>,
    /// Number of shards, which are the threads that own partitions [default: the number of CPUs this process may use]
    #[arg(long, value_name = "N")]
    shards: Option<String>,
    /// The CPUs to pin the shards to, such as 0-3,8 [default: the first allowed ones]
    #[arg(long, value_name = "LIST|none")]
    cpus: Option<String>,
    /// This broker's id [default: the data directory's, or 1 for a new one]
    #[arg(long, value_name = "N")]
    node_id: Option<String>,
    /// The address to bind for other nodes [default: this node's entry in --voters]
    #[arg(long, value_name = "HOST:PORT")]
    peer_listen: Option<String>,
    /// The peer addresses of the cluster's initial voters [default: a single-node cluster]
    #[arg(long, value_name = "ID@HOST:PORT,...")]
    voters: Option<String>,
}

pub fn run(args: Args) -> ExitCode {
    let (is_dev, settings) = (args.dev, settings(args));
    let plain = LoggingConfig { is_json: false, level: tracing::Level::INFO };
    let (_logging, set_log_level) =
        super::logging::to_stderr(settings.as_ref().map_or(plain, |(config, _)| config.logging));
    let served = settings.map_err(|message| (BAD_SETTING, message)).and_then(|(config, warnings)| {
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        serve(config, is_dev, set_log_level)
    });
    served.map_or_else(
        |(status, message)| {
            message.lines().for_each(|line| tracing::error!("{line}"));
            ExitCode::from(status)
        },
        |()| ExitCode::SUCCESS,
    )
}

/// The settings that `serve` would use.
pub fn config(
    config: Option<PathBuf>,
    data_dir: Option<String>,
    set: Vec<String>,
) -> Result<BrokerConfig, String> {
    settings(Args { config, data_dir, set, ..Args::default() }).map(|(config, _)| config)
}

/// Also returns warnings.
fn settings(args: Args) -> Result<(BrokerConfig, Vec<String>), String> {
    let flags = [
        ("data-dir", args.data_dir),
        ("listen", args.listen),
        ("advertise", args.advertise),
        ("admin-listen", args.admin_listen),
        ("json-listen", args.json_listen),
        ("registry-listen", args.registry_listen),
        ("shards", args.shards),
        ("cpus", args.cpus),
        ("node-id", args.node_id),
        ("peer-listen", args.peer_listen),
        ("voters", args.voters),
    ];
    let read = |path: PathBuf| match host::read_small_file(&path) {
        Ok(bytes) => Ok((path, bytes)),
        Err(error) => Err(format!("cannot read the settings file {}: {error}", path.display())),
    };
    let sources = ConfigSources {
        flags: flags.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect(),
        sets: args.set,
        environment: env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
            .collect(),
        file: args.config.map(read).transpose()?,
        is_dev: args.dev,
        host: Some(HostFiles {
            read: host::read_small_file,
            is_data_dir: |dir| dir.join(METADATA_DIR).exists(),
        }),
    };
    BrokerConfig::load(&sources).map_err(|error| error.to_string())
}

fn serve(config: BrokerConfig, is_dev: bool, set_log_level: SetLogLevel) -> Result<(), (u8, String)> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])
        .map_err(|error| (FAILURE, format!("cannot catch signals: {error}")))?;
    let data_dir = config.data_dir.clone();
    let scheme = |listener: &Option<ListenerConfig>| match listener
        .as_ref()
        .is_some_and(|it| it.security.tls.is_some())
    {
        true => "https",
        false => "http",
    };
    let schemes = [scheme(&config.admin_listener), scheme(&config.registry_listener)];
    let served = BrokerServer::claim(config, true).and_then(|mut broker| {
        broker.set_log_level = Some(set_log_level);
        let reporter = broker.reporter();
        thread::spawn(move || {
            signals.forever().for_each(|signal| {
                if signal == SIGHUP { reporter.request_reload() } else { reporter.request_stop() }
            })
        });
        broker.run(crate::console::start, |ready| {
            log_addresses(&ready, &data_dir);
            if is_dev {
                drop(print(&welcome(&ready, schemes, &data_dir)));
            }
        })
    });
    served
        .map_err(|error| (if error.is_bad_setting() { BAD_SETTING } else { FAILURE }, error.to_string()))?;
    tracing::info!("stopped");
    Ok(())
}

fn log_addresses(ready: &ReadyServer, data_dir: &Path) {
    ready.admin_address.inspect(|address| tracing::info!("serving metrics and the console on {address}"));
    ready.json_address.inspect(|address| tracing::info!("taking JSON lines on {address}"));
    ready.registry_address.inspect(|address| tracing::info!("serving the schema registry on {address}"));
    let role = ready.address.map_or("as a controller".to_owned(), |address| format!("on {address}"));
    tracing::info!("ready {role}: {} shard(s), data in {}", ready.shards, data_dir.display());
}

/// What `--dev` prints.
fn welcome(ready: &ReadyServer, [admin, registry]: [&str; 2], data_dir: &Path) -> String {
    let lines = [
        ("Kafka clients", ready.address.map(|address| address.to_string())),
        ("Console", ready.admin_address.map(|address| format!("{admin}://{address}/"))),
        ("Schema registry", ready.registry_address.map(|address| format!("{registry}://{address}"))),
        ("Data", Some(data_dir.display().to_string())),
    ];
    let lines = lines.into_iter().filter_map(|(name, text)| Some(format!("  {name:<17}{}\n", text?)));
    let other =
        ready.address.map(|address| address.to_string()).filter(|address| address != DEFAULT_BOOTSTRAP);
    let flag = other.map(|address| format!(" --bootstrap {address}")).unwrap_or_default();
    format!(
        "\nringlane is ready. Ctrl-C stops it.\n\n{}\nTry this in another terminal:\n\n  \
         echo hello | ringlane produce greetings{flag}\n  ringlane consume greetings --tail 10{flag}\n",
        lines.collect::<String>()
    )
}
