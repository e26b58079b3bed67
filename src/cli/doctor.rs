//! `contain-tests doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;

use super::{exit_code, say};
use crate::doctor;
use crate::run::Elevate;
use crate::sandbox::backend::RuntimeOptions;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Args {
    /// How to print the results
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// Examine the route that `run` takes with this option
    #[arg(long, value_name = "HOW", value_enum, default_value_t, ignore_case = true)]
    elevate: Elevate,

    /// Prove each control behind this backend [default: the one that `run` takes]
    #[arg(long, value_name = "NAME", help_heading = "Backend", ignore_case = true, value_parser = backends())]
    backend: Option<String>,

    #[command(flatten)]
    runtime: RuntimeOptions,
}

fn backends() -> PossibleValuesParser {
    PossibleValuesParser::new(["namespaces", "gvisor", "microvm"])
}

/// As `run` takes them, from any folder.
fn words(backend: Option<String>, RuntimeOptions { runtime, kernel, allow_emulation }: RuntimeOptions) -> Vec<String> {
    let whole = |path: PathBuf| std::path::absolute(&path).unwrap_or(path);
    let runtime = runtime.map(|program| if program.components().count() > 1 { whole(program) } else { program });
    let paths = [("runtime", runtime), ("kernel", kernel.map(whole))];
    let paths = paths.into_iter().filter_map(|(name, path)| Some(format!("--{name}={}", path?.display())));
    let backend = backend.map(|name| format!("--backend={}", name.to_lowercase()));
    backend.into_iter().chain(paths).chain(allow_emulation.then(|| "--allow-emulation".into())).collect()
}

pub fn main(Args { format, elevate, backend, runtime }: Args) -> ExitCode {
    let diagnosis = doctor::diagnose(elevate, &words(backend, runtime));
    let text = match format {
        Format::Text => Ok(diagnosis.to_string()),
        Format::Json => serde_json::to_string_pretty(&diagnosis).map(|json| json + "\n"),
    };
    let said = text.map(|text| say(&text)).map_err(|error| error.to_string());
    let is_clean = diagnosis.misses() == 0;
    exit_code(said.and(diagnosis.error.map_or(Ok(is_clean), Err)))
}
