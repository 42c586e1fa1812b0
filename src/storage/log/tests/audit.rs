//! Comparing all that a log serves with its model.

use super::CheckResult;
use super::model::{BatchSpec, StoredRecord};
use super::rig::{Action, MAX_INFLATED_BYTES, Rig};
use crate::protocol::record::{self, BatchHeader, Inflater};
use crate::protocol::types::{LeaderEpoch, Offset};
use crate::storage::log::{LogError, ReadLimits, Records};

pub fn unpack(read: &Records) -> Vec<(BatchHeader, Vec<StoredRecord>)> {
    let mut inflater = Inflater::default();
    let unpack = |(header, batch): (BatchHeader, &[u8])| {
        header.check_crc(batch).unwrap();
        let records = record::records(batch, &mut inflater, MAX_INFLATED_BYTES).unwrap().map(Result::unwrap);
        let stored = records.map(|record| StoredRecord {
            offset: record.offset.0,
            timestamp: record.timestamp,
            key: record.key.unwrap().to_vec(),
            value: record.value.map(<[u8]>::to_vec),
        });
        (header, stored.collect())
    };
    read.chunks.iter().flat_map(|chunk| record::batches(chunk)).map(Result::unwrap).map(unpack).collect()
}

impl Rig {
    pub fn ask<T>(&self, future: impl Future<Output = Result<T, LogError>>) -> Result<T, String> {
        self.node.run(future).expect("no halt is planned").map_err(|error| error.to_string())
    }

    /// One read's records from `offset` on, and the offset at which to continue.
    pub fn read(&self, offset: i64, max_bytes: usize) -> Result<(Vec<StoredRecord>, i64), String> {
        let read = self.ask(self.log().read(Offset(offset), ReadLimits { max_bytes, ..ReadLimits::STEP }))?;
        let batches = unpack(&read);
        ensure!(read.size_bytes <= max_bytes || batches.len() == 1, "a read at {offset} is over its limit");
        for (header, _) in &batches {
            let base = header.base_offset;
            let entry = self.model.entries.iter().find(|entry| entry.base == base.0);
            let is_right = entry.is_some_and(|entry| entry.epoch == header.leader_epoch);
            ensure!(is_right && header.next_offset().0 > offset, "served a wrong batch at {base}");
            ensure!(self.log().epoch_at(base) == Some(header.leader_epoch), "a wrong history at {base}");
        }
        let records = batches.into_iter().flat_map(|(_, records)| records);
        Ok((records.filter(|record| record.offset >= offset).collect(), read.next.0))
    }

    pub fn read_all(&self) -> Result<Vec<StoredRecord>, String> {
        let (mut offset, mut all) = (self.log().start_offset().0, Vec::new());
        while offset < self.log().end_offset().0 {
            let (records, next) = self.read(offset, 1 << 20)?;
            ensure!(next > offset, "a read at {offset} makes no progress");
            all.extend(records);
            offset = next;
        }
        Ok(all)
    }

    /// Checks the bounds and every record, and narrows the model to what was found.
    pub fn audit(&mut self) -> CheckResult {
        self.model.accept_bounds(self.log().start_offset().0, self.log().end_offset().0)?;
        self.model.accept_records(&self.read_all()?)?;
        self.audit_isolation()
    }

    /// Reads at one offset, and looks up the timestamp of the record there. The model's bounds must be exact.
    pub fn probe(&self, offset: i64, max_bytes: usize) -> CheckResult {
        let (found, next) = self.read(offset, max_bytes)?;
        let expected = self.model.records().filter(|record| (offset..next).contains(&record.offset));
        ensure!(expected.map(|record| &**record).eq(&found), "a read at {offset} is wrong");
        self.probe_isolation(offset, max_bytes)?;
        let timestamp = found.first().map_or(i64::MAX, |record| record.timestamp);
        let first_at = |time| self.model.records().find(|it| it.timestamp >= time).map(|it| it.offset);
        let answer =
            self.ask(self.log().offset_for_timestamp(timestamp, MAX_INFLATED_BYTES))?.map(|it| it.offset.0);
        ensure!(answer == first_at(timestamp), "time {timestamp} leads to {answer:?}");
        let latest = self.model.records().map(|record| record.timestamp).max().and_then(first_at);
        let answer = self.ask(self.log().offset_of_max_timestamp(MAX_INFLATED_BYTES))?.map(|it| it.offset.0);
        ensure!(answer == latest, "the latest time is at {latest:?}, not {answer:?}");
        Ok(())
    }

    pub fn probe_everywhere(&self) -> CheckResult {
        (self.model.min_start..=self.model.min_end).try_for_each(|offset| self.probe(offset, 1))
    }

    /// Sends the producer's last batches again.
    pub fn retry(&self) -> CheckResult {
        for entry in self.model.producers_batches().take(5).filter(|entry| entry.base >= self.model.min_start)
        {
            let (batches, epoch) = ([entry.batch.clone()], LeaderEpoch(self.model.epoch));
            let found = self.ask(async { self.log().append(&batches, epoch).await.remove(0) })?.base_offset;
            ensure!(found.0 == entry.base, "a retry of the batch at {} went to {found}", entry.base);
        }
        Ok(())
    }

    pub fn reopen(&mut self) -> CheckResult {
        self.act(&Action::Open).map_err(|stop| format!("it does not open: {stop:?}"))?;
        self.audit()?;
        self.model.durable_end = self.model.min_end;
        Ok(())
    }

    pub fn write_more(&mut self) -> CheckResult {
        self.retry()?;
        // The large one starts a new segment, at once or after the small one.
        let sizes = if self.io.random().is_multiple_of(2) { [40, 1800] } else { [1800, 40] };
        let more = Action::Append(sizes.map(|bytes| BatchSpec::of([200], bytes)).to_vec());
        self.act(&more).map_err(|stop| format!("it takes no write: {stop:?}"))
    }

    /// The log opens and is right, and what it then acknowledges survives another power cut.
    pub fn recover_and_carry_on(&mut self) -> CheckResult {
        self.reopen()?;
        self.write_more()?;
        self.cut_power();
        self.reopen()?;
        self.probe(self.model.min_start.midpoint(self.model.min_end), 1)
    }
}
