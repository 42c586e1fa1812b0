//! `ringlane log repair`: reports what will be lost, asks for confirmation, and repairs.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::target::{LogTarget, TargetInspection};
use super::verify::{as_json, as_lines};
use crate::config::{BrokerConfig, ConfigSources};
use crate::shard;
use crate::storage::log::offline::{Inspection, OfflineDisk, Severity};
use crate::storage::log::{self, LogError, UnreplayedPartitions};
use crate::tools::cli::offline::{lock_data_dir, run_on_io_thread};
use crate::tools::cli::output::{CommandError, print, print_stderr};

const MAX_ANSWER_BYTES: u64 = 64;

pub fn run(dir: &Path, yes: bool, json: bool) -> Result<bool, CommandError> {
    let target = LogTarget::new(dir)?;
    if target.is_kafkas() {
        return Err(format!("{:?} was written by Apache Kafka; see `ringlane import`", target.root).into());
    }
    let lock = lock_data_dir(target.dir_to_lock())?;
    // A partition that has not been imported yet would look lost.
    if target.has_unfinished_import() {
        return Err(format!("an import into {:?} is unfinished; run it again", target.root).into());
    }
    run_on_io_thread(lock.thread_options(), move |disk| repair(disk, target, yes, json))
}

async fn repair(disk: OfflineDisk, target: LogTarget, yes: bool, json: bool) -> Result<bool, CommandError> {
    let listing = disk.io.list_dir(&target.root).await?;
    shard::check_versions(&disk.io, &target.root, &listing).await?;
    let mut unreplayed = UnreplayedPartitions::default();
    if target.has_wal() {
        unreplayed = log::replay_wal(&disk.io, &target.root, &listing, |_| true).await?;
        print_stderr("note: replayed the write-ahead log first, as the broker does at startup");
    }
    let TargetInspection { logs: mut damaged, rebuildable, cannot_skip, .. } = target.inspect(&disk).await?;
    let has_failed = |log: &Inspection| unreplayed.failure(&log.dir).is_some();
    for (log, _) in &mut damaged {
        if has_failed(log) && unreplayed.is_restorable(&log.dir) != Some(true) {
            log.mark_end_lost();
        }
    }
    damaged.retain(|(log, _)| log.worst > Severity::Note || has_failed(log));
    // Leave a replica that the broker can rebuild from another. After a repair it would be mistaken for a complete
    // copy.
    let is_rebuildable =
        |(log, _): &mut (Inspection, _)| log.loses_records() && rebuildable.contains(&log.dir);
    let left: Vec<_> = damaged.extract_if(.., is_rebuildable).map(|(log, _)| log).collect();
    let logs = || damaged.iter().map(|(log, _)| log);
    let mut failures = logs().filter_map(|log| unreplayed.failure(&log.dir));
    if let Some(error) = failures.find(|error| matches!(error, LogError::File(_))) {
        return Err(format!("cannot replay the write-ahead log: {error}. Fix that first").into());
    }
    let loses_metadata =
        |log: &&Inspection| log.dir == target.metadata_log() && (log.starts_afresh() || !log.lost.is_empty());
    if let Some(metadata) = logs().find(loses_metadata) {
        print_stderr(&as_lines(metadata).join("\n"));
        return Err(
            "the metadata log has lost entries, without which topics would disappear and producer ids would \
                    repeat; restore it from a backup"
                .into(),
        );
    }
    if let Some((log, cause)) = logs().find(|log| log.skips_offsets()).zip(cannot_skip) {
        return Err(
            format!("{:?} has lost records, and must skip their offsets, but {cause}", log.dir).into()
        );
    }
    let say = |text: &str| {
        if !json {
            return print(text);
        }
        print_stderr(text);
        Ok(())
    };
    for log in &left {
        let advice = format!(
            "{:?} is left as it is, because its partition has other replicas. Start the node: it copies a healthy \
             replica once it detects the damage. If the partition then has no leader, stop the node and repair it again",
            log.dir
        );
        say(&[as_lines(log), vec![advice]].concat().join("\n"))?;
    }
    for log in logs() {
        let cause = unreplayed.failure(&log.dir).zip(Some(unreplayed.is_restorable(&log.dir)));
        let of_wal = cause.map(|(cause, is_restorable)| match is_restorable {
            Some(true) => format!("it will get all its records from the .wal files, although {cause}"),
            Some(false) => {
                format!("it will get the intact records of the .wal files, and may lose others: {cause}")
            }
            None => format!("it will also lose the records that only the .wal files hold, since {cause}"),
        });
        let is_end_known = unreplayed.is_restorable(&log.dir) != Some(true);
        say(&[as_lines(log), vec![consequence(log, is_end_known)], Vec::from_iter(of_wal)]
            .concat()
            .join("\n"))?;
    }

    let (is_confirmed, mut kept) = (damaged.is_empty() || yes || confirm(), Vec::<PathBuf>::new());
    if is_confirmed {
        let defaults = BrokerConfig::load(&ConfigSources::default())?.0.topic_defaults;
        let dirs = logs().map(|log| log.dir.clone());
        let salvaged: BTreeSet<_> = dirs.filter(|dir| unreplayed.is_restorable(dir).is_some()).collect();
        unreplayed.salvage(&disk.io, &salvaged).await?;
        for (log, settings) in &damaged {
            let log = if salvaged.contains(&log.dir) { &log.reinspect(&disk).await? } else { log };
            for path in log.repair(&disk, defaults.resolve(settings)?).await? {
                say(&format!("saved the removed data in {path:?}"))?;
                kept.push(path);
            }
        }
        // Replay again to delete the .wal files. They stay if a directory that was not repaired still needs them.
        if !salvaged.is_empty() {
            log::replay_wal(&disk.io, &target.root, &disk.io.list_dir(&target.root).await?, |_| true).await?;
        }
    }
    say(&match damaged.len() {
        0 if !left.is_empty() => "nothing was changed".into(),
        0 => "no damage found; nothing was changed".into(),
        count if is_confirmed => format!("repaired {count} log(s)"),
        _ => "nothing was changed; answer yes, or pass --yes".into(),
    })?;
    if json {
        let (folders, kept): (Value, Value) =
            (logs().map(as_json).collect(), kept.iter().map(|path| path.to_string_lossy()).collect());
        let (repaired, left): (_, Value) =
            (is_confirmed && !damaged.is_empty(), left.iter().map(as_json).collect());
        print(&json!({ "repaired": repaired, "folders": folders, "kept": kept, "left": left }).to_string())?;
    }
    Ok(is_confirmed && left.is_empty())
}

fn consequence(log: &Inspection, is_end_known: bool) -> String {
    let dir = &log.dir;
    let next = match log.skips_offsets() {
        true => "its next record gets an offset far past any that it may have assigned".into(),
        false if !is_end_known => "its offsets go on after its last record".into(),
        false => format!("its next record gets offset {}", log.offsets.end),
    };
    if log.starts_afresh() {
        return format!("{dir:?} will start again, empty. All its records are lost; {next}");
    }
    let ranges: Vec<_> =
        log.lost.iter().map(|lost| format!("{} to {}", lost.start, lost.end.0 - 1)).collect();
    let loss = match (ranges.is_empty(), log.bad_bytes) {
        (true, 0) => "no offsets".into(),
        (true, bytes) => format!("no offsets, and {bytes} bytes that hold no valid batch"),
        (false, _) => format!("offsets {}", ranges.join(", ")),
    };
    format!("{dir:?} will lose {loss}; {next}")
}

/// Asks for confirmation. Anything but "y" or "yes" declines, as does the end of the input.
fn confirm() -> bool {
    print_stderr("Go ahead? [y/N]");
    let mut answer = String::new();
    let is_read = io::stdin().lock().take(MAX_ANSWER_BYTES).read_line(&mut answer).is_ok();
    is_read && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
