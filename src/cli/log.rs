//! `contain-tests log`

use std::io::IsTerminal;
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;

use crate::github::defuse;
use crate::report::{self, Query};
use crate::sandbox::Repository;
use crate::trace::IfPresent;

#[derive(clap::Args)]
pub struct Args {
    /// Result folders of `run`, or folders that hold them, up to 16 levels down
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,

    /// Only runs of this test file, or of the files in this folder; relative to the repository's root
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,

    /// Only runs of this test: its name, its class or group, or FILE::NAME
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    test: Option<String>,

    /// How to print the answer
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    /// An OpenTelemetry trace of each run, as protobuf
    Otlp,
    /// Findings and events as Falco's JSON lines
    Falco,
}

pub fn main(Args { folders, file, test, format }: Args) -> ExitCode {
    let query = Query { file: file.as_deref().map(as_recorded), test };
    if matches!(format, Format::Otlp) && std::io::stdout().is_terminal() {
        return super::exit_code(Err("the otlp format is binary: send it to a file or a pipe".into()));
    }
    let mut history = report::search(&folders, &query);
    let answer = match format {
        Format::Text => report::history_text(&history, &query).into(),
        Format::Json => (serde_json::to_string_pretty(&history).expect("every key is a string") + "\n").into(),
        Format::Otlp => report::otlp(&mut history, &query),
        Format::Falco => report::falco(&mut history, &query).into(),
    };
    // These have no place for what is missing.
    for problem in history.problems.iter().filter(|_| matches!(format, Format::Otlp | Format::Falco)) {
        eprintln!("contain-tests: {}", defuse(&format!("{} is incomplete: {}", problem.folder, problem.cause)));
    }
    match super::write_whole(&answer) {
        Err(problem) => super::exit_code(Err(problem)),
        Ok(()) if history.searched == 0 => ExitCode::from(2),
        Ok(()) => ExitCode::from(u8::from(history.runs.is_empty())),
    }
}

/// Reports hold paths from the repository's root, but a shell completes them from the current folder.
fn as_recorded(path: &Path) -> PathBuf {
    let in_checkout = || {
        let path = if path.is_absolute() && !path.exists() {
            path.into()
        } else {
            path.canonicalize().if_present(format_args!("resolve {}", path.display()))?
        };
        Some(path.strip_prefix(Repository::around(&path)?.root).ok()?.into())
    };
    in_checkout().unwrap_or_else(|| path.components().filter(|part| *part != Component::CurDir).collect())
}
