//! The cluster's decisions.

mod request;

pub use request::{IsrChange, Placement, Refused, Registration, Reply, Request};
