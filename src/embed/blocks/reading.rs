//! Finding and reading committed blocks, on a leader or a follower.

use std::ops::Range;

use super::{BlockBuffer, BlockReplica, to_public_error};
use crate::protocol::types::{Error, Offset};
use crate::shard::ReplicaManager;
use crate::storage::log::{LogError, ReadLimits, Records};

const READ_BYTES: usize = 1 << 20;
const READ_AHEAD: ReadLimits =
    ReadLimits { max_bytes: READ_BYTES, max_pinned_bytes: 4 * READ_BYTES, ..ONE_BLOCK };
pub(super) const ONE_BLOCK: ReadLimits = ReadLimits { max_bytes: 0, max_pinned_bytes: 0, ..ReadLimits::STEP };

impl BlockReplica {
    /// Reads committed blocks from `offset`, or from the log's start if it is `None`.
    pub async fn read(self, replicas: &ReplicaManager, offset: Option<Offset>) -> Result<BlockBuffer, Error> {
        let partition = self.partition(replicas)?;
        let offset = offset.unwrap_or(partition.log().map_err(to_public_error)?.start_offset());
        blocks_from(offset, &async |at| partition.read_own_committed(at, READ_AHEAD).await)
            .await
            .map_err(to_public_error)
    }

    /// The offset of the last committed block that begins at or before `position`, or else the log's start.
    pub async fn seek(self, replicas: &ReplicaManager, position: u64) -> Result<Offset, Error> {
        let partition = self.partition(replicas)?;
        let offsets = partition.log().map_err(to_public_error)?.start_offset()..partition.high_watermark();
        let found =
            search(offsets, position, &async |at| partition.read_own_committed(at, ONE_BLOCK).await).await?;
        Ok(found.max(partition.log().map_err(to_public_error)?.start_offset()))
    }
}

/// Reads past any lost offsets, so the result is empty only if no block follows `offset`.
pub(super) async fn blocks_from(
    mut offset: Offset,
    read: &impl AsyncFn(Offset) -> Result<Records, LogError>,
) -> Result<BlockBuffer, LogError> {
    loop {
        let blocks = BlockBuffer::new(offset, read(offset).await?);
        if !blocks.is_empty() || blocks.offset == offset {
            return Ok(blocks);
        }
        offset = blocks.offset;
    }
}

/// Binary search for the last offset whose block begins at or before `position`. Returns the first offset if
/// there is none.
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
            // The log was trimmed during the search.
            Err(LogError::OutOfRange { start, .. }) if start > middle => found = start.0,
            Err(error) => return Err(to_public_error(error)),
        }
    }
    Ok(Offset(found))
}
