//! `ringlane bench`: the load tool's options and exit status.

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> ExitCode {
    eprintln!("error: the load tool is not built yet");
    ExitCode::FAILURE
}
