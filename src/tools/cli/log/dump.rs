//! `ringlane log dump`: prints a line for each batch, record or index entry, as text or as JSON.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::target::LogTarget;
use crate::protocol::record::BatchHeader;
use crate::runtime::io::ThreadOptions;
use crate::storage::log::offline::{self, DumpItem, OfflineError};
use crate::tools::cli::offline::run_on_io_thread;
use crate::tools::cli::output::CommandError;

pub fn run(path: PathBuf, json: bool) -> Result<bool, CommandError> {
    let is_dir = fs::metadata(&path).map_err(OfflineError::reading(&path))?.is_dir();
    let dir = if is_dir { Some(path.as_path()) } else { path.parent() };
    let dir = dir.filter(|_| path.extension().is_none_or(|extension| extension != "wal"));
    dir.and_then(|dir| LogTarget::new(dir).ok()).inspect(LogTarget::warn_of_wal);
    run_on_io_thread(ThreadOptions::default(), move |disk| async move {
        let (mut out, mut is_intact) = (BufWriter::new(io::stdout()), true);
        let mut show = |item: DumpItem<'_>| {
            is_intact &= !matches!(item, DumpItem::Damage { .. });
            if json { writeln!(out, "{}", as_json(item)) } else { writeln!(out, "{}", as_text(item)) }
        };
        let dumped = offline::dump(&disk, &path, is_dir, &mut show).await;
        match dumped.and_then(|()| out.flush().map_err(OfflineError::Output)) {
            Err(OfflineError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(is_intact),
            other => Ok(other.map(|()| is_intact)?),
        }
    })
}

fn as_text(item: DumpItem<'_>) -> String {
    let pairs = |fields: &[(&str, i64)]| {
        fields.iter().map(|(name, value)| format!(" {name}={value}")).collect::<String>()
    };
    match item {
        DumpItem::File(path) => format!("file {path:?}"),
        DumpItem::Batch { position, header } => {
            let flags = flags(&header).into_iter().filter(|(_, is_set)| *is_set);
            let flags: String = flags.map(|(name, _)| format!(" {name}")).collect();
            format!("batch{} codec={}{flags}", pairs(&numbers(position, &header)), codec(&header))
        }
        DumpItem::Record(record) => {
            let headers = record
                .headers
                .map(|(name, value)| format!(" header {}={}", quoted(Some(name)), quoted(value)));
            format!(
                "  record offset={} timestamp={} key={} value={}{}",
                record.offset,
                record.timestamp,
                quoted(record.key),
                quoted(record.value),
                headers.collect::<String>()
            )
        }
        DumpItem::Entry { kind, fields } => format!("{kind}{}", pairs(fields)),
        DumpItem::Destination { folder, segment } => {
            format!("entry folder={} segment={segment}", quoted(Some(folder)))
        }
        DumpItem::Line(line) => format!("line {}", quoted(Some(line))),
        DumpItem::Damage { position, problem } => format!("damage at byte {position}: {problem}"),
    }
}

fn as_json(item: DumpItem<'_>) -> Value {
    let encoded = |bytes: Option<&[u8]>| bytes.map(|bytes| STANDARD.encode(bytes));
    let object = |kind: &str, fields: &[(&str, i64)]| {
        let mut object = json!({ "type": kind });
        fields.iter().for_each(|&(name, value)| object[name] = value.into());
        object
    };
    match item {
        DumpItem::File(path) => json!({ "type": "file", "path": path.to_string_lossy() }),
        DumpItem::Batch { position, header } => {
            let mut batch = object("batch", &numbers(position, &header));
            batch["codec"] = codec(&header).into();
            flags(&header).into_iter().for_each(|(name, is_set)| batch[name] = is_set.into());
            batch
        }
        DumpItem::Record(record) => {
            let header =
                |(name, value)| json!({ "key": String::from_utf8_lossy(name), "value": encoded(value) });
            json!({
                "type": "record",
                "offset": record.offset,
                "timestamp": record.timestamp,
                "key": encoded(record.key),
                "value": encoded(record.value),
                "headers": record.headers.map(header).collect::<Value>(),
            })
        }
        DumpItem::Entry { kind, fields } => object(kind, fields),
        DumpItem::Destination { folder, segment } => {
            json!({ "type": "entry", "folder": String::from_utf8_lossy(folder), "segment": segment })
        }
        DumpItem::Line(line) => json!({ "type": "line", "text": String::from_utf8_lossy(line) }),
        DumpItem::Damage { position, problem } => {
            json!({ "type": "damage", "position": position, "problem": problem })
        }
    }
}

fn numbers(position: u64, header: &BatchHeader) -> [(&'static str, i64); 10] {
    [
        ("base_offset", header.base_offset.0),
        ("last_offset", header.last_offset().0),
        ("records", header.record_count.into()),
        ("position", position as i64),
        ("bytes", header.size_bytes as i64),
        ("max_timestamp", header.max_timestamp),
        ("leader_epoch", header.leader_epoch.0.into()),
        ("producer_id", header.producer_id.0),
        ("producer_epoch", header.producer_epoch.into()),
        ("base_sequence", header.base_sequence.into()),
    ]
}

fn flags(header: &BatchHeader) -> [(&'static str, bool); 3] {
    [
        ("transactional", header.is_transactional()),
        ("control", header.is_control()),
        ("log_append_time", header.has_log_append_time()),
    ]
}

fn codec(header: &BatchHeader) -> String {
    header.codec().map_or_else(|_| "unknown".into(), |codec| codec.to_string())
}

/// Escapes the bytes, so that the result contains no line break or terminal control sequence.
fn quoted(bytes: Option<&[u8]>) -> String {
    match bytes.map(|bytes| (bytes, str::from_utf8(bytes))) {
        None => "null".into(),
        Some((_, Ok(text))) => format!("{text:?}"),
        Some((bytes, Err(_))) => format!("\"{}\"", bytes.escape_ascii()),
    }
}
