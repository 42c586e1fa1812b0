//! The applications that run against the cluster, each with the checks of what it was promised.

pub mod compacted_topic;
pub mod consumers;
pub mod group_membership;
pub mod job_queue;
pub mod producers;
pub mod resuming_group;
pub mod schemas;
pub mod steady_load;
pub mod topic_changes;
pub mod transaction_checker;
pub mod transactions;
