//! The broker process: its listeners and connections, and starting, supervising and stopping its shards.
//!
//! `broker` is the entry point. `lifecycle` has the order of start-up and shutdown, and `connection` has the
//! request loop of a Kafka connection.

mod acceptor;
mod admin;
mod advertised;
mod broker;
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
mod local_transport;
pub mod operation;
mod peer_port;
mod ports;
mod pre_auth_limit;
pub mod shares;
mod socket;
mod stall_timeout;
mod supervisor;
#[cfg(test)]
mod tests;

pub use broker::{Broker, Ready};
pub use error::ServerError;
#[cfg(test)]
pub use events::Event;
pub use events::Reporter;
pub use json::ReadRecord;
pub use local_transport::{IN_PROCESS, Line, LocalTransport};
