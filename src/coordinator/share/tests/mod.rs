//! A share partition over a log that is kept in memory.

mod dead_letters;
mod delivery;
mod random;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::AcknowledgeType::*;
use super::*;
use crate::config::{BrokerConfig, ConfigSources};
use crate::protocol::record::{BatchBuilder, BatchHeader, Codec, VerifiedBatch};
use crate::protocol::types::{ErrorCode, LeaderEpoch, Offset, ProducerId};

const START_MS: i64 = 1_000_000;
const LOCK_MS: u64 = 30_000;
const PROCESS: u128 = 7;

fn settings(own: &[(&str, &str)]) -> ShareSettings {
    let own = own.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    BrokerConfig::load(&ConfigSources::default()).unwrap().0.groups.share.of_group(Some(&own))
}

fn worker(id: u64) -> Holder {
    Holder::new(&id.to_string(), PROCESS, id)
}

struct Rig {
    share: SharePartition,
    log: Vec<(BatchHeader, Bytes)>,
    log_end: i64,
    aborted: Vec<(ProducerId, Range<i64>)>,
    time: Time,
    stored: BTreeMap<u32, Bytes>,
}

impl Rig {
    fn new(own: &[(&str, &str)]) -> Self {
        let (share, time) =
            (SharePartition::new(settings(own), 0), Time { now: Instant::now(), wall_ms: START_MS });
        Self { share, log: Vec::new(), log_end: 0, aborted: Vec::new(), time, stored: BTreeMap::new() }
    }

    fn append_batch(&mut self, mut batch: VerifiedBatch) {
        batch.assign_offsets(Offset(self.log_end), LeaderEpoch(0));
        self.log_end = batch.header().next_offset().0;
        self.log.push((*batch.header(), batch.into_bytes()));
    }

    /// One batch, with a record that is due after each of the delays.
    fn append(&mut self, delays_ms: impl IntoIterator<Item = i64>) {
        let mut batch = BatchBuilder::new(Codec::None);
        delays_ms.into_iter().for_each(|ms| batch.push(self.time.wall_ms + ms, None, Some(b"job"), &[]));
        self.append_batch(batch.finish().unwrap());
    }

    /// Each range with its delivery count.
    fn fetch_with(&mut self, holder: Holder, mut demand: Demand) -> Vec<(Range<i64>, u8)> {
        let mut acquired = Vec::new();
        loop {
            self.store();
            let (known_end, schedules) = (self.share.end(), self.share.settings().schedules_by_timestamp);
            let from = self.share.next_available(0).map_or(known_end, |offsets| offsets.start);
            let rules = SurveyRules {
                offsets: from..self.log_end,
                known_end,
                latest_due_ms: if schedules { self.time.wall_ms } else { i64::MAX },
                max_extents: 16_384,
                aborted: self.aborted.clone(),
                max_inflated_bytes: 1 << 20,
            };
            let first = self.log.partition_point(|(header, _)| header.next_offset().0 <= from);
            let admitted = self.share.admit(&Survey::of(&self.log[first..], rules));
            let batch_end =
                |offset| self.log.iter().map(|(it, _)| it.next_offset().0).find(|&end| end > offset).unwrap();
            let taken = self.share.acquire(holder, admitted.clone(), &mut demand, batch_end, self.time);
            acquired.extend(
                taken.into_iter().flat_map(|(_, ranges)| ranges).map(|it| (it.offsets, it.deliveries)),
            );
            if admitted.end >= self.log_end || !acquired.is_empty() {
                return acquired;
            }
        }
    }

    fn fetch(&mut self, id: u64, max_records: u64) -> Vec<(Range<i64>, u8)> {
        self.fetch_with(worker(id), Demand::new(max_records, true))
    }

    fn acknowledge(&mut self, id: u64, all: &[Acknowledgement]) -> Result<Outcomes, ErrorCode> {
        self.share.acknowledge(worker(id), all, self.time).map_err(|error| error.error_code())
    }

    fn wait_ms(&mut self, ms: u64) {
        self.time =
            Time { now: self.time.now + Duration::from_millis(ms), wall_ms: self.time.wall_ms + ms as i64 };
        self.share.handle_timeout(self.time);
        while self.share.next_timeout_ms(self.time) == Some(0) {
            self.share.handle_timeout(self.time);
        }
    }

    /// Returns how many bytes that took.
    fn store(&mut self) -> usize {
        let pages = self.share.take_pages();
        let size_bytes = pages.iter().flat_map(|(_, page)| page).map(Bytes::len).sum();
        for (slot, page) in pages {
            self.stored.remove(&slot);
            self.stored.extend(page.map(|page| (slot, page)));
        }
        size_bytes
    }

    fn reload(&mut self) {
        self.store();
        self.share = SharePartition::new(self.share.settings().clone(), self.share.end());
        self.stored.iter().for_each(|(slot, page)| self.share.restore_page(*slot, page, self.time).unwrap());
        self.wait_ms(0);
    }
}
