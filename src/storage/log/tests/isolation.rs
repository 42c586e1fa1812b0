//! A read_committed consumer, and what the model says that it must conclude.

use std::collections::BTreeSet;

use super::CheckResult;
use super::audit::unpack;
use super::model::{StoredRecord, TxnOutcome};
use super::rig::Rig;
use crate::protocol::types::Offset;
use crate::storage::log::{ReadLimits, Records};

/// As a stock consumer does: a listed producer is ignored from the listed offset to its next abort marker.
pub fn committed_records(read: &Records, from: i64) -> Vec<StoredRecord> {
    let (mut listed, mut ignored, mut kept) = (read.aborted.clone(), BTreeSet::new(), Vec::new());
    for (header, records) in unpack(read) {
        ignored.extend(listed.extract_if(.., |it| it.first <= header.last_offset()).map(|it| it.producer));
        if header.is_control() {
            if records[0].key == [0; 4] {
                ignored.remove(&header.producer_id);
            }
        } else if !(header.is_transactional() && ignored.contains(&header.producer_id)) {
            kept.extend(records.into_iter().filter(|record| record.offset >= from));
        }
    }
    kept
}

impl Rig {
    /// Checks one fetch against the model, and returns the offset at which to continue.
    pub fn probe_isolation(&self, offset: i64, max_bytes: usize) -> Result<i64, String> {
        let (stable, expected) = (self.log().last_stable_offset().0, self.model.stable_offsets());
        ensure!(expected.contains(&stable), "the stable offset is {stable}, not in {expected:?}");
        let read = self
            .ask(self.log().read_committed(Offset(offset), ReadLimits { max_bytes, ..ReadLimits::STEP }))?;
        let next = read.next.0;
        ensure!(next <= stable.max(offset), "a read at {offset} passes the stable offset");
        let expected = self
            .model
            .records_that_are(TxnOutcome::Committed)
            .filter(|it| (offset..next).contains(&it.offset));
        ensure!(
            expected.map(|it| &**it).eq(&committed_records(&read, offset)),
            "a committed read at {offset} is wrong"
        );
        Ok(next)
    }

    pub fn audit_isolation(&self) -> CheckResult {
        if self.model.entries.iter().all(|entry| entry.part.is_none()) {
            return self.probe_isolation(self.model.min_end, 1).map(drop);
        }
        for max_bytes in [500, 1 << 20] {
            let mut offset = self.model.min_start;
            loop {
                let next = self.probe_isolation(offset, max_bytes)?;
                if next >= self.log().last_stable_offset().0 {
                    break;
                }
                ensure!(next > offset, "a committed read at {offset} makes no progress");
                offset = next;
            }
        }
        Ok(())
    }
}
