//! Admin requests, which the commands and the console send through a `ClusterClient`.

mod bucket;
pub mod elections;
pub mod groups;
pub mod lag;
pub mod log_dirs;
pub mod nodes;
pub mod offset_reset;
mod offsets;
pub mod placement;
pub mod quorum;
pub mod quotas;
pub mod reassignments;
pub mod registry;
pub mod security;
pub mod settings;
pub mod share_groups;
pub mod topics;
