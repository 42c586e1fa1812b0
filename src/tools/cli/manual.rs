//! `ringlane manual`: a man page for each command.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use super::output::exit_code;

#[derive(clap::Args)]
pub struct Args {
    /// The directory to write the pages to, such as /usr/local/share/man/man1
    dir: PathBuf,
}

pub fn run(Args { dir }: Args, command: clap::Command) -> ExitCode {
    let written = fs::create_dir_all(&dir).and_then(|()| clap_mangen::generate_to(command, &dir));
    exit_code(written.map(|()| true).map_err(|error| format!("cannot write to {dir:?}: {error}").into()))
}
