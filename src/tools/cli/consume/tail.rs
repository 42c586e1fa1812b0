//! `consume --tail`: finds where the last records of each partition begin.
//!
//! Offsets cannot be counted for that, since compaction and transactions leave gaps.

use super::Args;
use super::printer::Printer;
use crate::client::{Consumer, MAX_INFLATED_BYTES, OffsetSpec, ScanRange, StartPosition, TopicScanner};
use crate::protocol::types::{Offset, TopicName};
use crate::tools::cli::output::CommandError;

/// `consumer` must stand at the start of each partition.
pub fn seek(
    args: &Args,
    consumer: &mut Consumer,
    count: usize,
    printer: &mut Printer,
) -> Result<(), CommandError> {
    let (topic, mut cluster) = (TopicName::new(&args.topic)?, args.online.connect()?);
    let spec = if args.read_uncommitted { OffsetSpec::Latest } else { OffsetSpec::Stable };
    let ends = cluster.await_offsets(&topic, &consumer.partitions().into_iter().collect(), spec)?;
    let mut scanner = TopicScanner::new(&mut cluster, &topic)?;
    (scanner.read_committed, scanner.max_inflated_bytes) = (!args.read_uncommitted, MAX_INFLATED_BYTES);
    for (partition, end) in ends {
        let (start, end) =
            (consumer.position(partition).unwrap_or(0), consumer.stop_offset(partition).unwrap_or(end));
        let (mut range, mut left, mut first) = (ScanRange::new(partition, Offset(start), end), count, end.0);
        while left > 0 && !range.is_empty() {
            // A failure to decode shows when the record is printed.
            let is_wanted = &mut |record: &_| printer.is_selected(record).unwrap_or(true);
            let found = scanner.step_backwards(&mut range, left, is_wanted)?;
            (left, first) = (left - found.len(), found.last().map_or(first, |oldest| oldest.offset));
        }
        consumer.seek(partition, StartPosition::At(first))?;
    }
    Ok(())
}
