//! What a shard runs on: tasks, time, files and sockets, and the metrics that it keeps.

pub mod blocking;
pub mod io;
pub mod log_level;
pub mod metrics;
