//! `ringlane log verify`, and the formatting of findings, which `log repair` shares.

use std::path::Path;

use serde_json::{Value, json};

use super::target::LogTarget;
use crate::runtime::io::{ThreadOptions, host};
use crate::storage::log::WalFinding;
use crate::storage::log::offline::{Finding, Inspection, Severity};
use crate::tools::cli::offline::run_on_io_thread;
use crate::tools::cli::output::{CommandError, print, print_stderr};

pub fn run(dir: &Path, json: bool) -> Result<bool, CommandError> {
    let target = LogTarget::new(dir)?;
    if host::is_in_use(&target.root) {
        print_stderr(
            "warning: a broker is running here, and a file that it changes meanwhile may look damaged",
        );
    }
    if target.has_unfinished_import() {
        print_stderr("warning: an import into this directory is unfinished; run it again");
    }
    target.warn_of_wal();
    let (inspection, wal) = run_on_io_thread(ThreadOptions::default(), |disk| async move {
        Ok((target.inspect(&disk).await?, target.verify_wal(&disk).await?))
    })?;
    let logs: Vec<&Inspection> = inspection.logs.iter().map(|(log, _)| log).collect();
    let wal: Vec<_> = wal.into_iter().map(as_finding).collect();
    let severities = logs.iter().map(|log| log.worst).chain(wal.iter().map(|it| it.severity));
    let worst = severities.max().unwrap_or(Severity::Note);
    if json {
        let folders: Value = logs.iter().copied().map(as_json).collect();
        let unknown_dirs: Value = inspection.unknown_dirs.iter().map(|dir| dir.to_string_lossy()).collect();
        let (sound, wal): (_, Value) = (worst == Severity::Note, wal.iter().map(finding_as_json).collect());
        print(
            &json!({ "sound": sound, "folders": folders, "unknown_folders": unknown_dirs, "wal": wal })
                .to_string(),
        )?;
        return Ok(worst == Severity::Note);
    }
    let mut lines: Vec<String> =
        logs.iter().copied().flat_map(as_lines).chain(wal.iter().map(as_line)).collect();
    lines.extend(
        inspection
            .unknown_dirs
            .iter()
            .map(|dir| format!("note: {dir:?} belongs to no known topic, and was not read")),
    );
    let verdict = match worst {
        Severity::Note => "no damage found",
        Severity::AutoRepairable => "there are problems, but the broker repairs all of them by itself",
        Severity::Damage => "there is damage; restore from a backup, or see `ringlane log repair`",
    };
    let batches: u64 = logs.iter().map(|log| log.batches).sum();
    lines.push(format!("read {batches} valid batches in {} log(s): {verdict}", logs.len()));
    print(&lines.join("\n"))?;
    Ok(worst == Severity::Note)
}

fn as_finding(WalFinding { path, position, problem, affected }: WalFinding) -> Finding {
    let names: Vec<_> = affected.iter().filter_map(|dir| Some(format!("{:?}", dir.file_name()?))).collect();
    let (severity, consequence) = match names.is_empty() {
        true => (Severity::AutoRepairable, "no partition goes offline".into()),
        false => (Severity::Damage, format!("it may hold records of {}", names.join(", "))),
    };
    Finding { severity, path, position: Some(position), problem: format!("{problem}; {consequence}") }
}

fn as_line(Finding { severity, path, position, problem }: &Finding) -> String {
    let label = match severity {
        Severity::Note => "note",
        Severity::AutoRepairable => "mendable",
        Severity::Damage => "damage",
    };
    let location = position.map(|position| format!(" at byte {position}")).unwrap_or_default();
    format!("{label}: {path:?}{location}: {problem}")
}

fn finding_as_json(Finding { severity, path, position, problem }: &Finding) -> Value {
    json!({ "severity": severity, "path": path.to_string_lossy(), "position": position, "problem": problem })
}

pub fn as_lines(log: &Inspection) -> Vec<String> {
    let more =
        (log.unlisted_findings > 0).then(|| format!("and {} more in {:?}", log.unlisted_findings, log.dir));
    log.findings.iter().map(as_line).chain(more).collect()
}

pub fn as_json(log: &Inspection) -> Value {
    let lost =
        log.lost.iter().map(|lost| json!({ "first_offset": lost.start, "last_offset": lost.end.0 - 1 }));
    json!({
        "path": log.dir.to_string_lossy(),
        "start_offset": log.offsets.start,
        "end_offset": log.offsets.end,
        "batches": log.batches,
        "findings": log.findings.iter().map(finding_as_json).collect::<Value>(),
        "unlisted_findings": log.unlisted_findings,
        "lost": lost.collect::<Value>(),
        "skips_offsets": log.skips_offsets(),
        "all_lost": log.starts_afresh(),
    })
}
