//! Checks the hand-written code against the `kafka-protocol` crate, at every served version.

mod requests;
mod response_guard;
mod responses;

use super::samples;
