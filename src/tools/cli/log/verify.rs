//! `ringlane log verify`, and the formatting of findings, which `log repair` shares.

use std::path::Path;

use serde_json::{Value, json};

use super::target::LogTarget;
use crate::runtime::io::{ThreadOptions, host};
use crate::storage::log::WalFinding;
use crate::storage::log::offline::{Finding, Severity, Survey};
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
    let surveys: Vec<&Survey> = inspection.logs.iter().map(|(survey, _)| survey).collect();
    let wal: Vec<_> = wal.into_iter().map(as_finding).collect();
    let severities = surveys.iter().map(|survey| survey.worst).chain(wal.iter().map(|it| it.severity));
    let worst = severities.max().unwrap_or(Severity::Note);
    if json {
        let folders: Value = surveys.iter().copied().map(as_json).collect();
        let unknown_dirs: Value = inspection.unknown_dirs.iter().map(|dir| dir.to_string_lossy()).collect();
        let (sound, wal): (_, Value) = (worst == Severity::Note, wal.iter().map(finding_as_json).collect());
        print(
            &json!({ "sound": sound, "folders": folders, "unknown_folders": unknown_dirs, "wal": wal })
                .to_string(),
        )?;
        return Ok(worst == Severity::Note);
    }
    let mut lines: Vec<String> =
        surveys.iter().copied().flat_map(as_lines).chain(wal.iter().map(as_line)).collect();
    lines.extend(
        inspection
            .unknown_dirs
            .iter()
            .map(|dir| format!("note: {dir:?} belongs to no known topic, and was not read")),
    );
    let verdict = match worst {
        Severity::Note => "no damage found",
        Severity::Mendable => "there are problems, but the broker repairs all of them by itself",
        Severity::Damage => "there is damage; restore from a backup, or see `ringlane log repair`",
    };
    let batches: u64 = surveys.iter().map(|survey| survey.batches).sum();
    lines.push(format!("read {batches} valid batches in {} log(s): {verdict}", surveys.len()));
    print(&lines.join("\n"))?;
    Ok(worst == Severity::Note)
}

fn as_finding(WalFinding { path, position, problem, affected }: WalFinding) -> Finding {
    let names: Vec<_> = affected.iter().filter_map(|dir| Some(format!("{:?}", dir.file_name()?))).collect();
    let (severity, consequence) = match names.is_empty() {
        true => (Severity::Mendable, "no partition goes offline".into()),
        false => (Severity::Damage, format!("it may hold records of {}", names.join(", "))),
    };
    Finding { severity, path, position: Some(position), problem: format!("{problem}; {consequence}") }
}

fn as_line(Finding { severity, path, position, problem }: &Finding) -> String {
    let label = match severity {
        Severity::Note => "note",
        Severity::Mendable => "mendable",
        Severity::Damage => "damage",
    };
    let location = position.map(|position| format!(" at byte {position}")).unwrap_or_default();
    format!("{label}: {path:?}{location}: {problem}")
}

fn finding_as_json(Finding { severity, path, position, problem }: &Finding) -> Value {
    json!({ "severity": severity, "path": path.to_string_lossy(), "position": position, "problem": problem })
}

pub fn as_lines(survey: &Survey) -> Vec<String> {
    let more = (survey.unlisted_findings > 0)
        .then(|| format!("and {} more in {:?}", survey.unlisted_findings, survey.dir));
    survey.findings.iter().map(as_line).chain(more).collect()
}

pub fn as_json(survey: &Survey) -> Value {
    let lost =
        survey.lost.iter().map(|lost| json!({ "first_offset": lost.start, "last_offset": lost.end.0 - 1 }));
    json!({
        "path": survey.dir.to_string_lossy(),
        "start_offset": survey.offsets.start,
        "end_offset": survey.offsets.end,
        "batches": survey.batches,
        "findings": survey.findings.iter().map(finding_as_json).collect::<Value>(),
        "unlisted_findings": survey.unlisted_findings,
        "lost": lost.collect::<Value>(),
        "skips_offsets": survey.skips_offsets(),
        "all_lost": survey.starts_afresh(),
    })
}
