//! `ringlane log repair`: say what will be lost, ask, and mend.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::target::{Inspection, Target};
use super::verify::{as_json, as_lines};
use crate::config::{BrokerConfig, Sources};
use crate::shard;
use crate::storage::log::offline::{Disk, Severity, Survey};
use crate::storage::log::{self, LogError, Unreplayed};
use crate::tools::cli::offline::{lock, on_thread};
use crate::tools::cli::output::{Failure, print, tell};

const MAX_ANSWER_BYTES: u64 = 64;

pub fn run(dir: &Path, yes: bool, json: bool) -> Result<bool, Failure> {
    let target = Target::new(dir)?;
    if target.is_kafkas() {
        return Err(format!("{:?} was written by Apache Kafka; see `ringlane import`", target.root).into());
    }
    let lock = lock(target.guarded_dir())?;
    // A partition that is yet to be copied would look lost.
    if target.has_unfinished_import() {
        return Err(format!("an import into {:?} is unfinished; run it again", target.root).into());
    }
    on_thread(lock.thread_options(), move |disk| repair(disk, target, yes, json))
}

async fn repair(disk: Disk, target: Target, yes: bool, json: bool) -> Result<bool, Failure> {
    let listing = disk.io.list_dir(&target.root).await?;
    shard::check_versions(&disk.io, &target.root, &listing).await?;
    let mut unreplayed = Unreplayed::default();
    if target.has_wal() {
        unreplayed = log::replay_wal(&disk.io, &target.root, &listing, |_| true).await?;
        tell("note: replayed the write-ahead log first, as a start would");
    }
    let Inspection { folders: mut unsound, healable, cannot_skip, .. } = target.inspect(&disk).await?;
    let has_failed = |survey: &Survey| unreplayed.failure(&survey.dir).is_some();
    for (survey, _) in &mut unsound {
        if has_failed(survey) && unreplayed.is_restorable(&survey.dir) != Some(true) {
            survey.lose_end();
        }
    }
    unsound.retain(|(survey, _)| survey.worst > Severity::Note || has_failed(survey));
    // Repaired, such a copy would pass for a complete one.
    let heals = |(survey, _): &mut (Survey, _)| survey.loses_records() && healable.contains(&survey.dir);
    let left: Vec<_> = unsound.extract_if(.., heals).map(|(survey, _)| survey).collect();
    let surveys = || unsound.iter().map(|(survey, _)| survey);
    let mut failures = surveys().filter_map(|survey| unreplayed.failure(&survey.dir));
    if let Some(error) = failures.find(|error| matches!(error, LogError::File(_))) {
        return Err(format!("cannot replay the write-ahead log: {error}. Mend that first").into());
    }
    let is_vital = |survey: &&Survey| {
        survey.dir == target.metadata_log() && (survey.starts_afresh() || !survey.lost.is_empty())
    };
    if let Some(metadata) = surveys().find(is_vital) {
        tell(&as_lines(metadata).join("\n"));
        return Err(
            "the metadata log has lost commands, without which topics would vanish and producer ids \
                    repeat; restore it from a backup"
                .into(),
        );
    }
    if let Some((survey, cause)) = surveys().find(|survey| survey.skips_offsets()).zip(cannot_skip) {
        return Err(
            format!("{:?} has lost records, and must skip their offsets, but {cause}", survey.dir).into()
        );
    }
    let say = |text: &str| {
        if !json {
            return print(text);
        }
        tell(text);
        Ok(())
    };
    for survey in &left {
        let advice = format!(
            "{:?} is left as it is, because its partition has other replicas. Start the node: it copies a sound \
             one once it meets the damage. If the partition then has no leader, stop the node and repair it again",
            survey.dir
        );
        say(&[as_lines(survey), vec![advice]].concat().join("\n"))?;
    }
    for survey in surveys() {
        let cause = unreplayed.failure(&survey.dir).zip(Some(unreplayed.is_restorable(&survey.dir)));
        let of_wal = cause.map(|(cause, is_restorable)| match is_restorable {
            Some(true) => format!("it will get all its records from the .wal files, although {cause}"),
            Some(false) => {
                format!("it will get the sound records of the .wal files, and may lose others: {cause}")
            }
            None => format!("it will also lose the records that only the .wal files hold, since {cause}"),
        });
        let is_end_known = unreplayed.is_restorable(&survey.dir) != Some(true);
        say(&[as_lines(survey), vec![consequence(survey, is_end_known)], Vec::from_iter(of_wal)]
            .concat()
            .join("\n"))?;
    }

    let (is_agreed, mut kept) = (unsound.is_empty() || yes || ask(), Vec::<PathBuf>::new());
    if is_agreed {
        let defaults = BrokerConfig::load(&Sources::default())?.0.topic_defaults;
        let dirs = surveys().map(|survey| survey.dir.clone());
        let salvaged: BTreeSet<_> = dirs.filter(|dir| unreplayed.is_restorable(dir).is_some()).collect();
        unreplayed.salvage(&disk.io, &salvaged).await?;
        for (survey, settings) in &unsound {
            let survey = if salvaged.contains(&survey.dir) { &survey.again(&disk).await? } else { survey };
            for path in survey.repair(&disk, defaults.resolve(settings)?).await? {
                say(&format!("kept what was removed in {path:?}"))?;
                kept.push(path);
            }
        }
        // The files go now, unless a folder that was not repaired still needs them.
        if !salvaged.is_empty() {
            log::replay_wal(&disk.io, &target.root, &disk.io.list_dir(&target.root).await?, |_| true).await?;
        }
    }
    say(&match unsound.len() {
        0 if !left.is_empty() => "nothing was changed".into(),
        0 => "all is sound; nothing was changed".into(),
        count if is_agreed => format!("repaired {count} folder(s)"),
        _ => "nothing was changed; answer yes, or pass --yes".into(),
    })?;
    if json {
        let (folders, kept): (Value, Value) =
            (surveys().map(as_json).collect(), kept.iter().map(|path| path.to_string_lossy()).collect());
        let (repaired, left): (_, Value) =
            (is_agreed && !unsound.is_empty(), left.iter().map(as_json).collect());
        print(&json!({ "repaired": repaired, "folders": folders, "kept": kept, "left": left }).to_string())?;
    }
    Ok(is_agreed && left.is_empty())
}

fn consequence(survey: &Survey, is_end_known: bool) -> String {
    let dir = &survey.dir;
    let next = match survey.skips_offsets() {
        true => "its next record gets an offset far past any that it may have given out".into(),
        false if !is_end_known => "its offsets go on after its last record".into(),
        false => format!("its next record gets offset {}", survey.offsets.end),
    };
    if survey.starts_afresh() {
        return format!("{dir:?} will start again, empty. All its records are lost; {next}");
    }
    let ranges: Vec<_> =
        survey.lost.iter().map(|lost| format!("{} to {}", lost.start, lost.end.0 - 1)).collect();
    let loss = match (ranges.is_empty(), survey.bad_bytes) {
        (true, 0) => "no offsets".into(),
        (true, bytes) => format!("no offsets, and {bytes} bytes that hold no sound batch"),
        (false, _) => format!("offsets {}", ranges.join(", ")),
    };
    format!("{dir:?} will lose {loss}; {next}")
}

/// Anything but a yes is a no, and so is the end of the input.
fn ask() -> bool {
    tell("Go ahead? [y/N]");
    let mut answer = String::new();
    let is_read = io::stdin().lock().take(MAX_ANSWER_BYTES).read_line(&mut answer).is_ok();
    is_read && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
