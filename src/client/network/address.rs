//! Broker addresses as `HOST:PORT` strings.

use crate::server::IN_PROCESS;

pub(in crate::client) fn host_port(host: &str, port: i32) -> String {
    if host.contains(':') && !host.starts_with('[') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

/// The address that stands for the broker in this process.
pub(in crate::client) fn in_process_address() -> String {
    host_port(IN_PROCESS, 0)
}
