//! The options of the commands that talk to a running cluster.

use std::path::Path;

use crate::client::{Client, ClientError, ClusterClient, ConnectOptions};
use crate::config::{BOOTSTRAP_VARIABLE, CLIENT_CONFIG_VARIABLE};

pub const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";

#[derive(clap::Args)]
pub struct ConnectionArgs {
    /// Any broker of the cluster, or a comma-separated list of brokers
    #[arg(long, global = true, value_name = "HOST:PORT", env = BOOTSTRAP_VARIABLE, default_value = DEFAULT_BOOTSTRAP)]
    bootstrap: String,
    #[command(flatten)]
    security: SecurityArgs,
    /// Print the report as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct SecurityArgs {
    /// A .properties file with the settings for TLS and SASL
    #[arg(long, global = true, value_name = "FILE", env = CLIENT_CONFIG_VARIABLE, value_hint = clap::ValueHint::FilePath)]
    #[arg(value_parser = |path: &str| ConnectOptions::default().with_config_file(Path::new(path)).map(|it| (path.to_owned(), it)))]
    client_config: Option<(String, ConnectOptions)>,
}

impl SecurityArgs {
    pub fn options(&self) -> ConnectOptions {
        self.client_config.clone().unwrap_or_default().1
    }
}

impl ConnectionArgs {
    pub fn connect(&self) -> Result<ClusterClient, ClientError> {
        ClusterClient::connect(&self.bootstrap, self.security.options())
    }

    /// The connection options as command-line flags, so that a suggested command reaches the same cluster.
    pub fn as_flags(&self) -> String {
        let config = self.security.client_config.iter().flat_map(|(path, _)| ["--client-config", path]);
        shlex::try_join(["--bootstrap", &self.bootstrap].into_iter().chain(config))
            .expect("an argument has no NUL")
    }

    pub fn client(&self) -> Client {
        Client::with_options(self.bootstrap.clone(), self.security.options())
    }
}
