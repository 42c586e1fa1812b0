//! Fault injection: overlapping random faults, and single outages with deadlines for recovery.

pub mod outage;
pub mod storm;
