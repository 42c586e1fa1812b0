//! The options of the commands that talk to a running cluster.

use crate::client::{Client, ClientError, Cluster, ConnectOptions};

#[derive(clap::Args)]
pub struct Options {
    /// Any broker of the cluster, or several with commas between
    #[arg(long, global = true, value_name = "HOST:PORT", default_value = "127.0.0.1:9092")]
    bootstrap: String,
    /// Print the report as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Options {
    pub fn connect(&self) -> Result<Cluster, ClientError> {
        Cluster::connect(&self.bootstrap, ConnectOptions::default())
    }

    pub fn client(&self) -> Client {
        Client::with_options(self.bootstrap.clone(), ConnectOptions::default())
    }
}
