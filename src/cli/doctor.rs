//! `contain-tests doctor`.

use std::process::ExitCode;

use super::{exit_code, say};
use crate::doctor;
use crate::run::Elevate;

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
}

pub fn main(Args { format, elevate }: Args) -> ExitCode {
    let diagnosis = doctor::diagnose(elevate);
    let text = match format {
        Format::Text => Ok(diagnosis.to_string()),
        Format::Json => serde_json::to_string_pretty(&diagnosis).map(|json| json + "\n"),
    };
    let said = text.map(|text| say(&text)).map_err(|error| error.to_string());
    let is_clean = diagnosis.misses() == 0;
    exit_code(said.and(diagnosis.error.map_or(Ok(is_clean), Err)))
}
