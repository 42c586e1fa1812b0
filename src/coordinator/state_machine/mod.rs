//! What the coordinators' state machines share: each keeps its state as keyed records in one partition
//! of a compacted topic.
//!
//! A machine changes at once and leaves its records in an [`Outbox`]. Whoever drives it holds replies back
//! until those are committed, and starts again from the log if they cannot be.

mod clock;
mod fields;
mod outbox;
mod sweep;

use std::time::Instant;

pub use clock::SteadyClock;
pub use fields::{FormatError, Reader, Writer};
pub use outbox::{Entry, MAX_WRITE_BYTES, Outbox, topic_id_of};
pub use sweep::Sweep;

use crate::cluster::metadata::Image;
use crate::protocol::record::{BatchHeader, Marker};
use crate::protocol::types::{ProducerId, TopicId};

/// One moment in a machine's life, and where its records go.
pub struct Step<'a> {
    pub now: Instant,
    pub wall_ms: i64,
    pub outbox: &'a mut Outbox,
}

pub trait Machine: 'static {
    const TOPIC: &'static str;

    /// The metadata as it is now: before the replay, and before each step.
    fn follow(&mut self, _image: &Image, _now: Instant) {}

    #[cfg(test)]
    fn plant(&mut self, _bug: Option<crate::protocol::types::PlantedBug>) {}

    /// The key, the value and the id are those of an [`Entry`].
    fn replay(
        &mut self,
        batch: &BatchHeader,
        key: &[u8],
        value: Option<&[u8]>,
        topic_id: Option<TopicId>,
    ) -> Result<(), FormatError>;

    fn replay_marker(&mut self, _producer: ProducerId, _marker: Marker) {}

    /// The whole log has been replayed.
    fn begin(&mut self, step: &mut Step<'_>);

    /// A record that changes nothing: the tombstone of a key that is never used.
    fn blank() -> Entry;

    fn next_timeout(&self) -> Option<Instant>;

    /// Does a bounded part of what is due, and is called again while [`Self::next_timeout`] has passed.
    fn handle_timeout(&mut self, step: &mut Step<'_>);
}

/// The partition that holds `key`, as Kafka chooses it: by Java's hash of the string.
pub fn partition_for(key: &str, partitions: usize) -> usize {
    let hash = key.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % partitions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_java() {
        // "hello" gives 99162322, the next i32::MIN, and the last two UTF-16 units 1772899.
        assert_eq!(["hello", "polygenelubricants", "😀"].map(|key| partition_for(key, 50)), [22, 0, 49]);
    }
}
