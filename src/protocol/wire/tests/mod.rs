//! Holds the hand-written parts to the `kafka-protocol` crate, at every served version.

mod replies;
mod reply_guard;
mod requests;

use super::samples;
