//! The broker process: its listeners and connections, and starting, supervising and stopping its shards.
//!
//! `broker` is the entry point. `lifecycle` has the order of start-up and shutdown, and `connection` has the
//! request loop of a Kafka connection.

mod acceptor;
mod admin;
mod advertised;
mod broker;
mod close_reason;
mod connection;
mod cpu_placement;
mod disk_usage;
mod error;
mod events;
mod frame_reader;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod http;
mod json;
pub mod lifecycle;
pub mod listener;
mod local_connection;
mod local_transport;
pub mod operation;
mod peer_port;
mod placement;
mod ports;
mod pre_auth_limit;
mod registry;
mod socket;
pub mod socket_limits;
mod stall_timeout;
mod supervisor;
#[cfg(test)]
mod tests;
mod tunnel;

pub use admin::console::{Console, ConsoleCall, ConsoleError};
pub use broker::{BrokerServer, ReadyServer};
pub use error::ServerError;
pub use events::EventReporter;
#[cfg(test)]
pub use events::ServerEvent;
pub use json::ReadRecord;
pub use local_connection::LocalConnection;
pub use local_transport::{IN_PROCESS, LocalTransport};
