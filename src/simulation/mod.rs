//! Deterministic simulation of whole clusters: the real server, on virtual time, simulated disks and a simulated
//! network.
//!
//! A seed decides the cluster's configuration, what its clients do, and which faults occur when. The clients and an
//! audit of every replica report what they see to one [`history::History`], which panics at a contradiction.

// The layers, lowest first. Each uses only those before it.
mod plan;

mod history;

mod broker;

mod client;

mod workload;

mod cluster;

mod faults;

mod restores;

mod run;

mod scenarios;

mod tests;
