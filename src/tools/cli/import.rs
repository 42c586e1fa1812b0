//! `ringlane import`: the options and output of the import from a stopped Kafka broker.

use std::path::PathBuf;
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressStyle};

use super::offline::{lock_data_dir, run_on_io_thread};
use super::output::{CommandError, exit_code, print, print_stderr};
use crate::config::KafkaRetentionSettings;
use crate::runtime::io::host;
use crate::tools::import::{self, ImportProgress, ImportReport};

const BAR: &str = "{wide_bar} {bytes} of {total_bytes}, {eta} left";

#[derive(clap::Args)]
pub struct Args {
    /// One of Kafka's log.dirs; it is not modified
    kafka_log_dir: PathBuf,
    /// A new data directory, or one created by an earlier import from the same cluster
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Kafka's server.properties, for its retention and compaction defaults [default: only topics with their own
    /// retention setting delete records]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> ExitCode {
    exit_code(run_import(args))
}

fn run_import(Args { kafka_log_dir, data_dir, config, json }: Args) -> Result<bool, CommandError> {
    import::check_directories(&kafka_log_dir, &data_dir)?;
    let read = |path: PathBuf| -> Result<_, CommandError> {
        let bytes = host::read_small_file(&path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
        let is_empty =
            || format!("{path:?} has no settings, so it is not the file that Kafka ran with").into();
        KafkaRetentionSettings::read(&path, &bytes)?.ok_or_else(is_empty)
    };
    let settings = config.map(read).transpose()?;
    let lock = lock_data_dir(&data_dir)?;
    let report = run_on_io_thread(lock.thread_options(), |disk| async move {
        // The progress bar is shown only on a terminal. The text lines are always printed.
        let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(BAR)?);
        let show = |progress| match progress {
            ImportProgress::Planned { bytes } => bar.set_length(bytes),
            ImportProgress::Read { bytes } => bar.inc(bytes),
            ImportProgress::Copying { name, number, of } => {
                bar.suspend(|| print_stderr(&format!("[{number}/{of}] copying {name}")))
            }
        };
        let report = import::run(&disk, &kafka_log_dir, &data_dir, settings, &show).await;
        bar.finish_and_clear();
        Ok(report?)
    })?;
    print(&if json { serde_json::to_string(&report)? } else { as_text(&report) })?;
    Ok(report.not_taken.is_empty())
}

fn as_text(report: &ImportReport) -> String {
    let imported = report.imported.iter().map(|each| {
        format!(
            "imported {}-{}: start offset {}, end offset {}",
            each.topic, each.partition, each.start_offset, each.end_offset
        )
    });
    let warnings = report.warnings.iter().map(|warning| format!("warning: {warning}"));
    let not_taken = report.not_taken.iter().map(|problem| format!("not imported: {problem}"));
    let total = format!(
        "{} partition(s) imported, {} already imported earlier, {} item(s) not imported",
        report.imported.len(),
        report.already_imported,
        report.not_taken.len()
    );
    imported.chain(warnings).chain(not_taken).chain([total]).collect::<Vec<_>>().join("\n")
}
