//! Puts the hooks into the sandbox so that they load by themselves.

pub mod go;
pub mod java;
mod node;
mod python;
mod ruby;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::trace::OrTrace;

/// Read-only in the sandbox.
pub const FOLDER: &str = "/.contain-tests";
/// Writable in the sandbox. It holds the journal.
pub const WRITABLE_FOLDER: &str = "/.contain-tests/run";
/// Its name in the scratch folder.
pub const SCRATCH: &str = "hooks";
pub const JOURNAL: &str = "journal";

/// What the hooks read from `config.json`.
#[derive(Serialize)]
pub struct Config<'a> {
    pub workspace: &'a Path,
    /// The names of the secret-looking variables that were stripped.
    pub secrets: &'a [String],
    /// The names of the other removed variables that no test may be skipped for.
    pub settings: &'a [String],
    /// Whether the policy names generated tests.
    pub has_generated: bool,
    /// Whether each test, and each worker process, gets a temporary folder of its own.
    pub tmp_per_test: bool,
    /// Whether the supervisor resets a database after each test.
    pub database_reset: bool,
    /// Whether the gateway reads HTTP requests, and so asks who sent each, and has an authority for clients to trust.
    pub reads_http: bool,
}

/// What installing the hooks may look at and change.
pub struct Installation<'a> {
    pub config: Config<'a>,
    /// An image's interpreters are out of our sight, so only variables can make them load the hooks.
    pub has_image: bool,
    /// The tests' environment.
    pub environment: &'a mut BTreeMap<OsString, OsString>,
    /// Files for the sandbox. Each one's folder must be free of links. One that starts with `#!` is executable.
    pub files: &'a mut Vec<(PathBuf, String)>,
}

impl Installation<'_> {
    fn prepend(&mut self, variable: &str, item: &str, separator: &str) {
        let rest = self.environment.remove(OsStr::new(variable)).filter(|rest| !rest.is_empty());
        let rest = rest.into_iter().flat_map(|rest| [separator.into(), rest]);
        self.environment.insert(variable.into(), [OsString::from(item)].into_iter().chain(rest).collect());
    }
}

/// The hooks' code, by its path in the sandbox.
pub fn sources() -> impl Iterator<Item = (PathBuf, &'static str)> {
    python::SOURCES.iter().chain(node::SOURCES).map(|(name, text)| (Path::new(FOLDER).join(name), *text))
}

pub fn install(installation: &mut Installation<'_>) {
    // It fails only for a workspace whose path is not UTF-8, and without their settings the hooks stay idle.
    if let Some(config) = serde_json::to_string(&installation.config).or_trace("configure the hooks") {
        installation.files.push((Path::new(FOLDER).join("config.json"), config));
        python::install(installation);
        ruby::install(installation);
    }
    node::install(installation);
}
