//! How long a connection has been asking for a leader that this node will not name, or cannot be sure of.

use std::cell::Cell;
use std::time::Duration;

use crate::runtime::io::Instant;

/// A tool that asks once keeps its connection, and so do clients during a short change of controller.
const UNUSED_CONNECTION_GRACE: Duration = Duration::from_secs(1);
/// For a connection that other partitions still use. Closing it more often would raise librdkafka's reconnect
/// backoff to its maximum, and so stall them too.
const USED_CONNECTION_GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct LeaderWait {
    /// The first question, and the last one that followed a produce or a fetch.
    since: Cell<Option<(Instant, Instant)>>,
    was_used: Cell<bool>,
}

impl LeaderWait {
    pub fn note_produce_or_fetch(&self) {
        self.was_used.set(true);
    }

    pub fn end(&self) {
        self.since.set(None);
    }

    /// For an answer that may be out of date. Returns whether the client should now ask another node.
    pub fn note_stale_response(&self, now: Instant) -> bool {
        let (first, unused_since) = self.since.get().unwrap_or((now, now));
        let unused_since = if self.was_used.take() { now } else { unused_since };
        self.since.set(Some((first, unused_since)));
        now - unused_since >= UNUSED_CONNECTION_GRACE
    }

    /// Likewise, for an answer that names no leader.
    pub fn note_leaderless_response(&self, now: Instant) -> bool {
        self.note_stale_response(now)
            || self.since.get().is_some_and(|(first, _)| now - first >= USED_CONNECTION_GRACE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The client asks every 250 ms, and produces in between for the first `used_ms`.
    fn closed_after_ms(used_ms: u64) -> Option<u64> {
        let (wait, start) = (LeaderWait::default(), Instant::now());
        (0..60_000).step_by(250).find(|&ms| {
            if ms < used_ms {
                wait.note_produce_or_fetch();
            }
            wait.note_leaderless_response(start + Duration::from_millis(ms))
        })
    }

    #[test]
    fn a_connection_that_other_partitions_use_is_closed_much_later() {
        assert_eq!([0, 300, 60_000].map(closed_after_ms), [1000, 1250, 30_000].map(Some));
    }
}
