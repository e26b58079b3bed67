//! The command line: one file for each command.

mod action;
mod baseline;
mod doctor;
mod findings;
mod key_options;
mod log;
mod policy;
mod policy_options;
mod publish;
mod run;
mod scan;
mod standby;
mod workflow;

use std::io::{self, Write};
use std::process::ExitCode;

use ::scan::worker;
use clap::{Parser, Subcommand};

use crate::doctor::{examiner, probe};
use crate::sandbox::inner;
use crate::sandbox::network::inbound;
use crate::trace::{self, OrTrace};
use crate::{guest, launcher};

/// Run generated tests as an untrusted workload
#[derive(Parser)]
#[command(name = "contain-tests", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Trace each step and decision on standard error [also on with RUNNER_DEBUG=1, or a filter in CONTAIN_TESTS_LOG]
    #[arg(long, global = true, display_order = 900)]
    verbose: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Contain one command, write the result folder and print a summary
    #[command(override_usage = "contain-tests run [OPTIONS] -- COMMAND [ARG]...")]
    Run(Box<run::Args>),
    #[command(hide = true)]
    Action,
    #[command(hide = true)]
    Baseline,
    #[command(hide = true)]
    Standby,
    /// Post result folders to GitHub as one check, with annotations, a step summary and outputs
    Publish(publish::Args),
    /// Check test files for secrets, live calls, stray writes and destructive SQL, without running them
    Scan(scan::Args),
    /// Search result folders: whether a file or a test ever ran, when, under which policy, and what it did
    Log(log::Args),
    /// Check, show, compare and write policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Find, or rewrite, the workflow steps that run generated tests uncontained
    #[command(subcommand)]
    Workflow(workflow::Command),
    /// Prove each control on this machine, against fixtures and a disconnected network
    Doctor(doctor::Args),
}

pub fn main() -> ExitCode {
    let first = std::env::args_os().nth(1).unwrap_or_default();
    match first.to_str() {
        Some(jail::ARGUMENT) => return jail::main(),
        Some(broker::ARGUMENT) => return broker::main(),
        Some(inner::ARGUMENT) => return inner::main(crate::attribution::answer_questions),
        Some(microvm::host::ARGUMENT) => return microvm::host::main(),
        Some(guest::ARGUMENT) => return guest::main(crate::attribution::answer_questions),
        Some(launcher::ARGUMENT) => return launcher::main(),
        Some(crate::engine::ARGUMENT) => return crate::engine::main(),
        Some(inbound::ARGUMENT) => return inbound::main(),
        Some(examiner::ARGUMENT) => return examiner::main(),
        Some(probe::ARGUMENT) => return probe::main(),
        Some(worker::ARGUMENT) => return worker::main(),
        _ => {}
    }

    // Any status below 123 could be the tests' own.
    let is_run = std::env::args_os().skip(1).find(|word| word != "--verbose").is_some_and(|word| word == "run");
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if is_run && error.use_stderr() => {
            _ = error.print();
            return ExitCode::from(125);
        }
        Err(error) => error.exit(),
    };
    let is_asked_for = cli.verbose || action::input("verbose").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if let Err(error) = trace::start(is_asked_for) {
        eprintln!("contain-tests: cannot start the trace: {error}");
        return ExitCode::from(if is_run { 125 } else { 2 });
    }
    tracing::debug!("contain-tests {}", env!("CARGO_PKG_VERSION"));
    let status = match cli.command {
        Command::Run(args) => run::main(*args),
        Command::Action => action::main(),
        Command::Baseline => baseline::main(),
        Command::Standby => standby::main(),
        Command::Doctor(args) => doctor::main(args),
        Command::Log(args) => log::main(args),
        Command::Scan(args) => scan::main(args),
        Command::Policy(command) => policy::main(command),
        Command::Publish(args) => publish::main(args),
        Command::Workflow(command) => workflow::main(command),
    };
    trace::flush();
    status
}

/// Prints text that may quote a checkout, so that a runner obeys none of it. A reader that has gone is no error.
fn say(text: &str) {
    write_whole(&crate::github::defuse(text)).or_trace("print");
}

/// For output that is saved and applied, where a part must not pass for the whole. A reader may stop, as `head` does.
fn write_whole(text: &(impl AsRef<[u8]> + ?Sized)) -> Result<(), String> {
    match io::stdout().write_all(text.as_ref()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(format!("cannot write the output: {error}")),
        _ => Ok(()),
    }
}

/// 0 when clean, 1 with findings, 2 when the job could not be done.
fn exit_code(is_clean: Result<bool, String>) -> ExitCode {
    // The message takes several writes, between which no line of the trace may land.
    trace::flush();
    is_clean.map(|is_clean| u8::from(!is_clean)).map_or_else(
        |problem| {
            eprintln!("contain-tests: {}", crate::github::defuse(&problem));
            ExitCode::from(2)
        },
        ExitCode::from,
    )
}
