//! Admin requests, which the command-line tools send through a `ClusterClient`.

mod bucket;
pub mod elections;
pub mod groups;
pub mod log_dirs;
pub mod nodes;
pub mod placement;
pub mod quorum;
pub mod reassignments;
mod registry;
pub mod security;
pub mod settings;
pub mod share_groups;
pub mod topics;
