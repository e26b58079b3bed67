//! `contain-tests run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use policy::parse_duration;

use super::key_options::RunKeys;
use super::policy_options::PolicyOptions;
use crate::run::{self, App, Elevate, Endpoint, Program, Request};
use crate::sandbox::backend::RuntimeOptions;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Options {
    /// The folder that the tests see as a throw-away copy [default: GITHUB_WORKSPACE, else the git root, else the
    /// current folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,

    /// The result folder [default: a new one outside the workspace]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// How to get the privilege that building the sandbox takes
    #[arg(long, value_name = "HOW", value_enum, default_value_t, ignore_case = true)]
    elevate: Elevate,

    #[command(flatten)]
    runtime: RuntimeOptions,

    /// Start the app under test with this bash script, in the sandbox, and stop it after the command
    #[arg(long, value_name = "SCRIPT", help_heading = "The app", value_parser = script)]
    start: Vec<String>,

    /// Start the command once this port is open, or this URL answers with a status below 500
    #[arg(long, value_name = "URL|HOST:PORT", help_heading = "The app")]
    wait_for: Vec<Endpoint>,

    /// How long to wait for that
    #[arg(long, value_name = "DURATION", help_heading = "The app", default_value = "60s", value_parser = parse_duration)]
    wait_timeout: Duration,

    #[command(flatten)]
    policy: PolicyOptions<RunKeys>,
}

fn script(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the script is empty") } else { Ok(text.into()) }
}

impl Options {
    pub fn run(self, program: Program) -> u8 {
        let Self { workspace, out, elevate, runtime, start, wait_for, wait_timeout, policy } = self;
        let app = App { scripts: start, wait_for, wait_timeout };
        let load_policy = Box::new(|workspace: &_| policy.load(workspace));
        run::execute(out, Ok(Request { program, app, workspace, elevate, runtime, load_policy }))
    }
}

pub fn main(Args { options, command }: Args) -> ExitCode {
    options.run(Program::Words(command)).into()
}
