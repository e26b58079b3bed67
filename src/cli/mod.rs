//! The command line: one file for each command.

mod policy_options;
mod publish;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Run generated tests as an untrusted workload
#[derive(Parser)]
#[command(name = "contain-tests", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Post result folders to GitHub as one check, with annotations, a step summary and outputs
    Publish(publish::Args),
}

pub fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Publish(args) => publish::main(args),
    }
}
