//! `ringlane completions`: prints a shell completion script.

use std::process::ExitCode;

use clap_complete::Shell;

use super::output::{exit_code, print};

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will load the script
    shell: Shell,
}

pub fn run(Args { shell }: Args, mut command: clap::Command) -> ExitCode {
    // Generate into a buffer, because the generator panics if a write fails, for example to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "ringlane", &mut script);
    exit_code(print(String::from_utf8_lossy(&script).trim_end()).map(|()| true))
}
