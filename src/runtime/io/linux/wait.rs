//! What a socket, a file or a whole shard waits for, on either reactor.

use std::io::{self, ErrorKind};
use std::time::Instant;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Read,
    Write,
}

#[derive(Clone, Copy)]
pub(super) enum Sleep {
    Not,
    /// Until an event, a wake-up from another thread, or this time.
    Until(Option<Instant>),
}

pub(super) fn must_retry(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
