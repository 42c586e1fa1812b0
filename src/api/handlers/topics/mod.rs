//! Admin requests for topics and their partitions.

pub mod create_partitions;
pub mod create_topics;
pub mod delete_records;
pub mod delete_topics;
pub mod describe_producers;
pub mod describe_topic_partitions;
