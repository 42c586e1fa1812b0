//! What the request handlers share. Nothing here handles a request itself.

pub mod advertised_leaders;
pub mod audit;
pub mod authentication;
pub mod authorization;
pub mod broker_settings;
pub mod client_info;
pub mod config_resource;
pub mod context;
pub mod controller_requests;
pub mod group_settings;
pub mod item_error;
pub mod leader_wait;
pub mod legacy_error_codes;
pub mod log_level;
pub mod mutation_quota;
pub mod owner_streak;
pub mod partition_state;
pub mod produce_retries;
mod registry_requests;
pub mod request_quota;
pub mod response;
pub mod scatter_gather;
pub mod services;
pub mod share_sessions;
pub mod throttle;
pub mod throttle_time;
