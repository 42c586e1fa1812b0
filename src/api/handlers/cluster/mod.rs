//! Admin requests for the cluster: brokers, the quorum, log directories, elections and reassignments.

pub mod alter_partition_reassignments;
pub mod alter_replica_log_dirs;
pub mod describe_cluster;
pub mod describe_log_dirs;
pub mod describe_quorum;
pub mod elect_leaders;
pub mod list_partition_reassignments;
pub mod raft_voters;
pub mod update_features;
