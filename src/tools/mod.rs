//! The `ringlane` program: its commands, the load tool, and the import from Kafka.

mod bench;
pub mod cli;
mod import;
