//! A connection to one broker: sockets, TLS, SASL, framing and version negotiation.

pub mod address;
pub mod connection;
mod login;
pub mod options;
pub mod sasl;
pub mod tls;
pub mod transport;
