//! Printing, and the exit status of a command.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use crate::registry::format::STACK_BYTES;
use crate::runtime::io::host;

pub type CommandError = Box<dyn Error + Send + Sync>;

/// The command ran, but found a problem.
const FOUND_PROBLEMS: u8 = 1;
const COULD_NOT_RUN: u8 = 2;

/// Prints to standard output. A closed pipe is not an error, so it does not change the exit status.
pub fn print(text: &str) -> Result<(), CommandError> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}").into())
        }
        _ => Ok(()),
    }
}

/// Prints to standard error, and ignores failures, since that may be closed too.
pub fn print_stderr(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// `Ok(true)` means success, and `Ok(false)` means that the command found a problem.
pub fn exit_code(outcome: Result<bool, CommandError>) -> ExitCode {
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(FOUND_PROBLEMS),
        Err(error) => {
            print_stderr(&format!("error: {error}"));
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}

/// Runs a command that parses schemas.
pub fn run_with_stack(command: impl FnOnce() -> Result<bool, CommandError> + Send) -> ExitCode {
    exit_code(host::with_stack(STACK_BYTES, command).unwrap_or_else(|cause| Err(cause.into())))
}

/// A size for people, such as `1.50 MiB`.
pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// Milliseconds since 1970, as `--at` and `--to-time` take them.
pub fn time(epoch_ms: i64) -> String {
    jiff::Timestamp::from_millisecond(epoch_ms).map_or(epoch_ms.to_string(), |time| format!("{time:.3}"))
}
