//! Makes the go command link the hook into test programs.

use std::path::{Path, PathBuf};

use super::FOLDER;

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("go/", $name)))),*] };
}

pub fn files() -> impl Iterator<Item = (PathBuf, String)> {
    let sources = sources!["toolexec.sh", "tests.go", "origin.go", "journal.go", "children.go", "network.go"];
    sources.into_iter().map(|(name, text)| (Path::new(FOLDER).join("go").join(name), text.into()))
}

/// A value for `GOFLAGS`. Ours comes first, so that the job's own `-toolexec` wins.
pub fn flags(own: &str) -> String {
    format!("-toolexec={FOLDER}/go/toolexec.sh {own}").trim_end().into()
}

/// The file of `go env -w`, in which the last line for a name counts. Go takes a carriage return as part of the value.
pub fn settings(own: &str) -> String {
    let own_flags = own.split('\n').filter_map(|line| line.strip_prefix("GOFLAGS=")).next_back();
    let others = own.split_terminator('\n').filter(|line| !line.starts_with("GOFLAGS="));
    others
        .chain([&*format!("GOFLAGS={}", flags(own_flags.unwrap_or_default()))])
        .flat_map(|line| [line, "\n"])
        .collect()
}
