//! The command line: one file for each command.

mod policy_options;

use std::process::ExitCode;

use clap::Parser;

/// Run generated tests as an untrusted workload
#[derive(Parser)]
#[command(name = "contain-tests", version, max_term_width = 110)]
struct Cli {}

pub fn main() -> ExitCode {
    let Cli {} = Cli::parse();
    ExitCode::SUCCESS
}
