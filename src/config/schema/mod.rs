//! Which settings exist and which values they accept. Start with `table.rs`, which lists them all.

pub mod ip_limits;
pub mod kafka_only;
pub mod keys;
pub mod listener_keys;
pub mod principal_mapping;
pub mod table;
pub mod value;
