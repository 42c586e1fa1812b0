//! `HOST:PORT` addresses, as they are written in settings. Host names are not resolved here.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use super::error::quoted;

const MAX_HOST_BYTES: usize = 253;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct HostPort {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("{} is not HOST:PORT, such as 127.0.0.1:9092 or [::1]:9092", quoted(.0))]
    Malformed(String),
    #[error("the port {} is not a number from 0 to 65535", quoted(.0))]
    InvalidPort(String),
}

impl HostPort {
    /// Whether the host means "every interface", which no client can connect to.
    pub fn is_wildcard(&self) -> bool {
        self.host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_unspecified())
    }

    /// Whether this can be advertised. A wildcard host and port 0 can only be bound.
    pub(super) fn is_connectable(&self) -> bool {
        !self.is_wildcard() && self.port != 0
    }
}

impl FromStr for HostPort {
    type Err = AddressError;

    /// As in Kafka's `listeners`, `:9092` means every interface.
    fn from_str(text: &str) -> Result<Self, AddressError> {
        let malformed = || AddressError::Malformed(text.to_owned());
        let (host, port) = text.trim().rsplit_once(':').ok_or_else(malformed)?;
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
            None if matches!(host, "" | "0") => "0.0.0.0",
            None if is_host_name(host) => host,
            _ => return Err(malformed()),
        };
        let port = port.parse().map_err(|_| AddressError::InvalidPort(port.to_owned()))?;
        Ok(Self { host: host.to_owned(), port })
    }
}

fn is_host_name(host: &str) -> bool {
    host.len() <= MAX_HOST_BYTES && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
