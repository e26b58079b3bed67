//! `contain-tests action`: the action's run step. Its inputs come by environment, so none is ever in an argv.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, Parser};

use super::run::Options;
use crate::github::standby;
use crate::report::{self, Verdict};
use crate::run::{self, Program};
use crate::trace::OrTrace;

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Inputs {
    #[command(flatten)]
    options: Options,
}

pub fn input(name: &str) -> Option<String> {
    let value = std::env::var(format!("CONTAIN_TESTS_INPUT_{}", name.to_ascii_uppercase().replace('-', "_"))).ok()?;
    (!value.trim().is_empty()).then_some(value)
}

pub fn main() -> ExitCode {
    let standby = standby::Line::open();
    let status = match enter_working_directory().and_then(|()| Ok((options()?, script()?))) {
        Ok((options, script)) => options.run(script),
        Err(text) => refuse(text),
    };
    // A command may exit with a signal's status by itself.
    let was_interrupted = || {
        let report = input("out").and_then(|out| report::read(Path::new(&out)).or_trace("read the report"));
        report.is_some_and(|report| report.verdict == Verdict::Cancelled)
    };
    match standby {
        Some(standby) if status > 128 && was_interrupted() => standby.interrupted(),
        Some(standby) => standby.ended(status),
        None => {}
    }
    status.into()
}

/// Leaves the cause in the result folder, where the publish step finds it. Returns the exit status.
pub fn refuse(cause: String) -> u8 {
    run::execute(input("out").map(PathBuf::from), Err(cause))
}

fn enter_working_directory() -> Result<(), String> {
    let Some(folder) = input("working-directory") else { return Ok(()) };
    let refuse = |why: &dyn std::fmt::Display| format!("cannot use the working-directory {folder}: {why}");
    std::env::set_current_dir(folder.trim()).map_err(|error| refuse(&error))?;
    let job_folder = std::env::var_os("GITHUB_WORKSPACE")
        .and_then(|folder| Path::new(&folder).canonicalize().or_trace("resolve GITHUB_WORKSPACE"));
    let is_inside = job_folder.is_none_or(|job| std::env::current_dir().is_ok_and(|cwd| cwd.starts_with(job)));
    let names_workspace = input("workspace").is_some_and(|workspace| Path::new(workspace.trim()).is_absolute());
    if is_inside || names_workspace { Ok(()) } else { Err(refuse(&"it lies outside the workspace")) }
}

/// Each option of `run` is an input of the same name, and a list has one item a line.
fn options() -> Result<Options, String> {
    let mut words = Vec::new();
    for option in Inputs::command().get_arguments() {
        let Some((name, value)) = option.get_long().and_then(|name| Some((name, input(name)?))) else { continue };
        let items = value.lines().map(str::trim).filter(|item| !item.is_empty());
        match (option.get_action(), value.trim().to_ascii_lowercase().as_str()) {
            // Like `run`, it is one script.
            _ if name == "start" => words.push(format!("--{name}={value}")),
            (ArgAction::SetTrue, "true") => words.push(format!("--{name}")),
            (ArgAction::SetTrue, "false") => {}
            (ArgAction::SetTrue, _) => return Err(format!("the input {name} is true or false")),
            (ArgAction::Set, text) if text.contains('\n') => return Err(format!("the input {name} takes one value")),
            _ => words.extend(items.map(|item| format!("--{name}={item}"))),
        }
    }
    let parsed = Inputs::try_parse_from(words).map(|inputs| inputs.options);
    parsed.map_err(|error| {
        error.to_string().trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().into()
    })
}

fn script() -> Result<Program, String> {
    let text = input("run").ok_or("the input run is required: it is the script that runs the tests")?;
    let shell = input("shell").unwrap_or_default();
    // A bare name means what it means in a workflow step.
    let shell = match shell.trim() {
        "" => "bash -eo pipefail",
        "bash" => "bash --noprofile --norc -eo pipefail",
        "sh" => "sh -e",
        other => other,
    };
    let shell = shlex::split(shell).ok_or("the input shell has a quote that is not closed")?;
    Ok(Program::Script { shell, text })
}
