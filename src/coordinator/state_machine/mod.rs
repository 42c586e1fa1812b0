//! What the coordinators' state machines share. Each keeps its state as keyed records in one partition of a
//! compacted internal topic, its state partition.
//!
//! A state machine changes its state at once and leaves its records in a [`RecordOutbox`]. The runtime holds
//! responses back until those records are committed, and reloads the log if they cannot be.

mod clock;
mod fields;
mod outbox;
mod sweep;

use std::time::Instant;

pub use clock::SteadyClock;
pub use fields::{FieldReader, FieldWriter, RecordFormatError};
pub use outbox::{MAX_WRITE_BYTES, RecordOutbox, StateRecord, topic_id_of};
pub use sweep::KeySweep;

use crate::cluster::metadata::Image;
use crate::protocol::record::{BatchHeader, TransactionMarker};
use crate::protocol::types::{ProducerId, TopicId};

/// What one call into a state machine gets: the current time, and the outbox for its records.
pub struct Step<'a> {
    pub now: Instant,
    pub wall_ms: i64,
    pub outbox: &'a mut RecordOutbox,
}

pub trait StateMachine: 'static {
    const TOPIC: &'static str;

    /// Receives the current metadata image, before the replay and before each step.
    fn on_metadata_image(&mut self, _image: &Image, _now: Instant) {}

    #[cfg(test)]
    fn plant_bug(&mut self, _bug: Option<crate::protocol::types::PlantedBug>) {}

    /// Applies one record of the log. The key, the value and the topic id are those of a [`StateRecord`].
    fn replay(
        &mut self,
        batch: &BatchHeader,
        key: &[u8],
        value: Option<&[u8]>,
        topic_id: Option<TopicId>,
    ) -> Result<(), RecordFormatError>;

    fn replay_marker(&mut self, _producer: ProducerId, _marker: TransactionMarker) {}

    /// Called once the whole log has been replayed.
    fn on_loaded(&mut self, step: &mut Step<'_>);

    /// A record that changes nothing: the tombstone of a key that is never used.
    fn no_op_record() -> StateRecord;

    fn next_timeout(&self) -> Option<Instant>;

    /// Does a bounded part of what is due, and is called again while [`Self::next_timeout`] has passed.
    fn handle_timeout(&mut self, step: &mut Step<'_>);
}

/// The state partition that holds `key`, chosen as in Kafka by Java's hash of the string.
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
