//! Records that a state machine has produced, and that are not in the log yet.

use crate::protocol::record::{BatchBuilder, Codec, RecordView, VerifiedBatch};
use crate::protocol::types::{Offset, ProducerId, TopicId};

/// The largest atomic write. It is below the size that recovery accepts as one torn write.
pub const MAX_WRITE_BYTES: usize = 6 << 20;
/// Writes share a batch until it is this large.
const BATCH_BYTES: usize = 256 << 10;
const TOPIC_ID_HEADER: &[u8] = b"topic.id";

pub struct StateRecord {
    pub key: Vec<u8>,
    /// `None` deletes the key.
    pub value: Option<Vec<u8>>,
    /// Stored in a record header, so that the value can keep a version that every lag monitor reads.
    pub topic_id: Option<TopicId>,
}

impl StateRecord {
    /// An upper bound that includes the record's framing.
    pub fn size_bytes(&self) -> usize {
        let header_bytes = self.topic_id.map_or(0, |id| 2 + TOPIC_ID_HEADER.len() + size_of_val(&id));
        32 + self.key.len() + self.value.as_ref().map_or(0, Vec::len) + header_bytes
    }
}

pub fn topic_id_of(record: &RecordView<'_>) -> Option<TopicId> {
    let (_, value) = record.headers.clone().find(|(name, _)| *name == TOPIC_ID_HEADER)?;
    uuid::Uuid::from_slice(value?).ok().map(TopicId)
}

pub struct RecordOutbox {
    sealed: Vec<VerifiedBatch>,
    open: Option<BatchBuilder>,
    size_bytes: usize,
    end: Offset,
}

impl RecordOutbox {
    pub fn after(log_end: Offset) -> Self {
        Self { sealed: Vec::new(), open: None, size_bytes: 0, end: log_end }
    }

    /// The log's end offset once all of these records are appended.
    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// The entries go in one batch, so they are stored or lost together.
    pub fn push(&mut self, now_ms: i64, entries: &[StateRecord]) {
        if self.open.as_ref().is_some_and(|open| open.size_bytes() >= BATCH_BYTES) {
            self.seal();
        }
        for entry in entries {
            let open = self.open.get_or_insert_with(|| BatchBuilder::new(Codec::None));
            let header = entry.topic_id.as_ref().map(|id| (TOPIC_ID_HEADER, Some(&id.0.as_bytes()[..])));
            open.push(now_ms, Some(&entry.key), entry.value.as_deref(), header.as_slice());
            self.size_bytes += entry.size_bytes();
            self.end.0 += 1;
        }
    }

    /// Like [`Self::push`], but entries that are too large for one batch take several. A failover may then keep
    /// only the first of them.
    pub fn push_in_order(&mut self, now_ms: i64, mut entries: &[StateRecord]) {
        while !entries.is_empty() {
            let mut size_bytes = 0;
            let fits = |entry: &&StateRecord| {
                size_bytes += entry.size_bytes();
                size_bytes <= MAX_WRITE_BYTES
            };
            let count = entries.iter().take_while(fits).count().max(1);
            self.push(now_ms, &entries[..count]);
            entries = &entries[count..];
        }
    }

    pub fn push_in_transaction(
        &mut self,
        now_ms: i64,
        (id, epoch): (ProducerId, i16),
        entries: &[StateRecord],
    ) {
        if !entries.is_empty() {
            self.seal();
            self.open = Some(BatchBuilder::new(Codec::None).with_producer(id, epoch, -1).in_transaction());
            self.push(now_ms, entries);
            self.seal();
        }
    }

    pub fn push_batch(&mut self, batch: VerifiedBatch) {
        self.seal();
        self.size_bytes += batch.size_bytes();
        self.end.0 += i64::from(batch.header().record_count);
        self.sealed.push(batch);
    }

    pub fn take(&mut self) -> Vec<VerifiedBatch> {
        self.seal();
        self.size_bytes = 0;
        std::mem::take(&mut self.sealed)
    }

    fn seal(&mut self) {
        self.sealed.extend(self.open.take().map(|open| open.finish().expect("writes are bounded")));
    }
}
