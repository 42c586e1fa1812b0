//! `ringlane completions`: the script by which a shell completes commands and options.

use std::process::ExitCode;

use clap_complete::Shell;

use super::output::{exit_code, print};

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will load the script
    shell: Shell,
}

pub fn run(Args { shell }: Args, mut command: clap::Command) -> ExitCode {
    // The generator panics when a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "ringlane", &mut script);
    exit_code(print(String::from_utf8_lossy(&script).trim_end()).map(|()| true))
}
