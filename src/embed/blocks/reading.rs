//! Finding and reading committed blocks, on a leader or a follower.

use std::ops::Range;

use super::{Blocks, Replica, explain};
use crate::protocol::types::{Error, Offset};
use crate::shard::ReplicaManager;
use crate::storage::log::{LogError, ReadLimits, Records};

const READ_BYTES: usize = 1 << 20;
const MANY: ReadLimits = ReadLimits { max_bytes: READ_BYTES, max_pinned_bytes: 4 * READ_BYTES, ..ONE };
pub(super) const ONE: ReadLimits = ReadLimits { max_bytes: 0, max_pinned_bytes: 0, ..ReadLimits::STEP };

impl Replica {
    /// From `offset`, or from the log's start.
    pub async fn read(self, replicas: &ReplicaManager, offset: Option<Offset>) -> Result<Blocks, Error> {
        let partition = self.partition(replicas)?;
        let offset = offset.unwrap_or(partition.log().map_err(explain)?.start_offset());
        blocks_from(offset, &async |at| partition.read_own_committed(at, MANY).await).await.map_err(explain)
    }

    /// The offset of the last committed block that begins at or before `position`, or else the log's start.
    pub async fn seek(self, replicas: &ReplicaManager, position: u64) -> Result<Offset, Error> {
        let partition = self.partition(replicas)?;
        let offsets = partition.log().map_err(explain)?.start_offset()..partition.high_watermark();
        let found =
            search(offsets, position, &async |at| partition.read_own_committed(at, ONE).await).await?;
        Ok(found.max(partition.log().map_err(explain)?.start_offset()))
    }
}

/// Empty only if no block follows `offset`.
pub(super) async fn blocks_from(
    mut offset: Offset,
    read: &impl AsyncFn(Offset) -> Result<Records, LogError>,
) -> Result<Blocks, LogError> {
    loop {
        let blocks = Blocks::new(offset, read(offset).await?);
        if !blocks.is_empty() || blocks.offset == offset {
            return Ok(blocks);
        }
        offset = blocks.offset;
    }
}

/// The last of `offsets` whose block begins at or before `position`, or else the first.
pub(super) async fn search(
    offsets: Range<Offset>,
    position: u64,
    read: &impl AsyncFn(Offset) -> Result<Records, LogError>,
) -> Result<Offset, Error> {
    let (mut found, mut past) = (offsets.start.0, offsets.end.0);
    while past - found > 1 {
        let middle = Offset(found + (past - found) / 2);
        match blocks_from(middle, read).await {
            Ok(blocks) if !blocks.is_empty() && blocks.positions()?.0 <= position => found = blocks.offset.0,
            Ok(_) => past = middle.0,
            // It was trimmed meanwhile.
            Err(LogError::OutOfRange { start, .. }) if start > middle => found = start.0,
            Err(error) => return Err(explain(error)),
        }
    }
    Ok(Offset(found))
}
