//! Reading, searching and sending records.
//!
//! A scan keeps no state here. The page holds each partition's range, and each call takes a bounded step.

use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::record_view::RecordViewer;
use super::topics::topic_name;
use super::{CallError, CallResult, Session, WRITE_TIMEOUT, respond};
use crate::client::{OffsetSpec, RecordFilter, RegistryClient, ScanRange, SchemaVersion, TopicScanner};
use crate::protocol::types::{Offset, Record, StoredRecord, TopicName};
use crate::registry::SchemaId;

const STEP_TIME: Duration = Duration::from_millis(250);
const STEP_RECORDS: usize = 200;
const PREVIEW_BYTES: usize = 4 << 10;
const WHOLE_BYTES: usize = 16 << 20;
/// Of JSON that is parsed into a tree, which can take a hundred times its space.
const MAX_PARSED_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
struct RangesArguments {
    topic: String,
    /// Also look up the first offsets at or after this time.
    time: Option<i64>,
}

#[derive(Deserialize)]
struct ScanArguments {
    topic: String,
    ranges: Vec<ScanRange>,
    is_backwards: bool,
    search: String,
    /// For each partition.
    limit: usize,
}

#[derive(Deserialize)]
struct RecordArguments {
    topic: String,
    partition: i32,
    offset: i64,
    /// The topic to send the record to again.
    to: Option<String>,
}

#[derive(Deserialize)]
struct SendArguments {
    topic: String,
    partition: Option<i32>,
    key: Option<String>,
    value: Option<String>,
    /// Pairs of names and values.
    headers: Box<RawValue>,
    /// The value is JSON, to be encoded by this subject's latest schema.
    subject: Option<String>,
}

/// Where each partition starts, and where its committed records end. Both are null without a leader.
pub fn ranges(session: &Session) -> CallResult {
    let (RangesArguments { topic, time }, mut cluster) = (session.arguments()?, session.connect()?);
    let topic = topic_name(&topic)?;
    let partitions = cluster.partitions(&topic)?;
    let mut offsets = |spec| cluster.reachable_offsets(&topic, &partitions, spec).map(|(found, _)| found);
    let (starts, ends) = (offsets(OffsetSpec::Earliest)?, offsets(OffsetSpec::Stable)?);
    let at_time = time.map(|time| offsets(OffsetSpec::Time { epoch_ms: time.max(0) })).transpose()?;
    let ranges = partitions.iter().map(|partition| {
        let end = ends.get(partition);
        let start = match &at_time {
            Some(found) => found.get(partition).and_then(|first| if first.0 < 0 { end } else { Some(first) }),
            None => starts.get(partition),
        };
        json!({ "partition": partition, "start": start, "end": end })
    });
    respond(&Vec::from_iter(ranges))
}

pub fn scan(session: &Session) -> CallResult {
    let ScanArguments { topic, mut ranges, is_backwards, search, limit } = session.arguments()?;
    let (filter, topic) = (search.parse::<RecordFilter>().map_err(CallError::invalid)?, topic_name(&topic)?);
    let (mut cluster, started, limit) = (session.connect()?, Instant::now(), limit.clamp(1, STEP_RECORDS));
    let (mut scanner, mut viewer) =
        (TopicScanner::new(&mut cluster, &topic)?, RecordViewer::new(session, &topic));
    let (mut records, mut stepped) = (Vec::new(), 0);
    if ranges.iter().any(|range| range.from < 0) {
        return Err(CallError::invalid("An offset cannot be negative."));
    }
    // Each range gets its share of the time, so that all partitions advance together.
    let share = STEP_TIME / ranges.len().max(1) as u32;
    for range in &mut ranges {
        if stepped > 0 && (started.elapsed() > STEP_TIME || records.len() >= STEP_RECORDS) {
            break;
        }
        let (mut found, turn_began) = (Vec::new(), Instant::now());
        while !range.is_empty() {
            let is_wanted = &mut |record: &StoredRecord| viewer.matches(&filter, record);
            let step = if is_backwards { TopicScanner::step_backwards } else { TopicScanner::step_forwards };
            let more = step(&mut scanner, range, limit - found.len(), is_wanted)?;
            found.extend(more.iter().map(|record| viewer.view(range.partition, record, PREVIEW_BYTES)));
            if found.len() == limit || turn_began.elapsed() > share {
                break;
            }
        }
        records.append(&mut found);
        stepped += 1;
    }
    respond(&json!({ "ranges": ranges[..stepped], "records": records, "bytes": scanner.bytes_read }))
}

fn read(session: &Session, arguments: &RecordArguments) -> Result<StoredRecord, CallError> {
    let &RecordArguments { partition, offset, .. } = arguments;
    let (topic, mut cluster) = (topic_name(&arguments.topic)?, session.connect()?);
    let end = cluster.await_offsets(&topic, &[partition].into(), OffsetSpec::Stable)?[&partition];
    let range = ScanRange::new(partition, Offset(offset), end.min(Offset(offset.saturating_add(1))));
    let found = if offset < 0 { None } else { TopicScanner::new(&mut cluster, &topic)?.first(range)? };
    found
        .ok_or_else(|| CallError::missing(format!("Partition {partition} has no record at offset {offset}.")))
}

pub fn get(session: &Session) -> CallResult {
    let arguments: RecordArguments = session.arguments()?;
    let record = read(session, &arguments)?;
    respond(&RecordViewer::new(session, &arguments.topic).view(arguments.partition, &record, WHOLE_BYTES))
}

pub fn send(session: &Session) -> CallResult {
    let SendArguments { topic, partition, key, value, headers, subject } = session.arguments()?;
    let to_encode = value.as_ref().filter(|_| subject.is_some());
    if headers.get().len().max(to_encode.map_or(0, String::len)) > MAX_PARSED_BYTES {
        let limit = format!("{} KiB of headers, or of JSON for a schema", MAX_PARSED_BYTES >> 10);
        return Err(CallError::invalid(format!("The console sends at most {limit}. Use ringlane produce.")));
    }
    let headers: Vec<(String, String)> = serde_json::from_str(headers.get()).map_err(CallError::invalid)?;
    let value = match (value, subject) {
        (Some(json), Some(subject)) => {
            let mut registry = RegistryClient::new(session.connect()?);
            let latest: SchemaVersion = registry.version(&subject, None)?;
            let payload = registry.parse(&latest)?.encode(&json, None).map_err(CallError::invalid)?;
            Some(SchemaId::prepend(latest.id, &payload).into())
        }
        (value, _) => value.map(Bytes::from),
    };
    let headers = headers.into_iter().map(|(name, value)| (name, Some(value.into()))).collect();
    produce(
        session,
        &topic_name(&topic)?,
        partition,
        &Record { key: key.map(Bytes::from), value, headers, timestamp: None },
    )
}

/// Sends a stored record's key, value and headers again, byte for byte. In its own topic it keeps its partition.
pub fn resend(session: &Session) -> CallResult {
    let arguments: RecordArguments = session.arguments()?;
    let StoredRecord { key, value, headers, .. } = read(session, &arguments)?;
    let to = arguments.to.as_ref().unwrap_or(&arguments.topic);
    let partition = (*to == arguments.topic).then_some(arguments.partition);
    produce(session, &topic_name(to)?, partition, &Record { key, value, headers, timestamp: None })
}

fn produce(session: &Session, topic: &TopicName, partition: Option<i32>, record: &Record) -> CallResult {
    // A producer would create a topic whose name was mistyped.
    session.connect()?.partitions(topic)?;
    let producer =
        session.client.producer(&**topic).linger(Duration::ZERO).delivery_timeout(WRITE_TIMEOUT).connect()?;
    let delivery =
        partition.map_or_else(|| producer.send(record), |partition| producer.send_to(partition, record))?;
    respond(&json!({ "partition": delivery.partition(), "offset": delivery.wait()? }))
}
