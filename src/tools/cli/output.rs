//! How a command prints, and how it ends.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

pub type Failure = Box<dyn Error + Send + Sync>;

/// The command ran, and not all is well.
const FINDINGS: u8 = 1;
const COULD_NOT_RUN: u8 = 2;

/// A reader who has gone away does not change the verdict.
pub fn print(text: &str) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}").into())
        }
        _ => Ok(()),
    }
}

/// For standard error, which may be closed too.
pub fn tell(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// `outcome` says whether all is well.
pub fn exit_code(outcome: Result<bool, Failure>) -> ExitCode {
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(FINDINGS),
        Err(error) => {
            tell(&format!("error: {error}"));
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}
