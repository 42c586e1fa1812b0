//! Finding and reading committed blocks, on a leader or a follower.

use super::{Blocks, Replica, explain};
use crate::log::{LogError, ReadLimits};
use crate::shard::Shard;
use crate::types::{Error, Offset};

const READ_BYTES: usize = 1 << 20;
const MANY: ReadLimits = ReadLimits { max_bytes: READ_BYTES, max_pinned_bytes: 4 * READ_BYTES, ..ONE };
pub(super) const ONE: ReadLimits = ReadLimits { max_bytes: 0, at_least_one: true, max_pinned_bytes: 0 };

impl Replica {
    /// From `offset`, or from the log's start.
    pub async fn read(self, shard: &Shard, offset: Option<Offset>) -> Result<Blocks, Error> {
        let partition = self.partition(shard)?;
        let offset = offset.unwrap_or(partition.log().map_err(explain)?.start_offset());
        Ok(Blocks::new(offset, partition.read_own_committed(offset, MANY).await.map_err(explain)?))
    }

    /// The offset of the last committed block that begins at or before `position`, or else the log's start.
    pub async fn seek(self, shard: &Shard, position: u64) -> Result<Offset, Error> {
        let partition = self.partition(shard)?;
        let (mut found, mut past) =
            (partition.log().map_err(explain)?.start_offset().0, partition.high_watermark().0);
        while past - found > 1 {
            let middle = Offset(found + (past - found) / 2);
            match partition.read_own_committed(middle, ONE).await.map(|it| Blocks::new(middle, it)) {
                Ok(blocks) if blocks.positions()?.0 <= position => found = middle.0,
                Ok(_) => past = middle.0,
                // It was trimmed meanwhile.
                Err(LogError::OutOfRange { start, .. }) if start > middle => found = start.0,
                Err(error) => return Err(explain(error)),
            }
        }
        Ok(Offset(found).max(partition.log().map_err(explain)?.start_offset()))
    }
}
