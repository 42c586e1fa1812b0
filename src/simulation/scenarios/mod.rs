//! Scripted tests on a simulated cluster, for cases that random faults would rarely reach.

mod bucket;
pub mod commit_crashes;
mod descriptor_shortage;
mod log_storage;
mod topics;
