//! Runs generated tests as an untrusted workload. The supported interface is the `contain-tests` command.

#[cfg(not(target_os = "linux"))]
compile_error!("contain-tests is built on Linux namespaces and runs on Linux only");

mod attribution;
mod cli;
mod digest;
mod doctor;
mod engine;
mod events;
mod gateway;
mod github;
mod guest;
mod launcher;
mod report;
mod run;
mod sandbox;
mod secrets;
mod settings;
mod stdio;
mod trace;
mod wiring;

/// Runs the command line of this process. Call it before any thread exists: the sandbox's stages start here too.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
