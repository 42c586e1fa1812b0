//! Kafka's protocol as data: shared types, record batches, and request and response frames. It does no I/O.

pub mod record;
pub mod types;
pub mod varint;
pub mod wire;
