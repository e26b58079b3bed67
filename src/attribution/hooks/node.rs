//! Makes Node load its hook, through a `node` script that comes before the real one on the tests' PATH.
//!
//! Setting NODE_OPTIONS would not do: commands overwrite it, and every other program would see it changed.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::{FOLDER, Installation};
use crate::trace::IfPresent;

/// Coverage tools pass over a folder named `node_modules`.
macro_rules! sources {
    ($($name:literal),*) => { &[$((concat!("node_modules/", $name), include_str!(concat!("node/", $name)))),*] };
}

pub const SOURCES: &[(&str, &str)] = sources![
    "preload.cjs",
    "main.cjs",
    "journal.cjs",
    "patch.cjs",
    "real-fs.cjs",
    "inherit.cjs",
    "stack.cjs",
    "tests.cjs",
    "network.cjs",
    "clients.cjs",
    "servers.cjs",
    "children.cjs",
    "files.cjs",
    "variables.cjs",
    "trust.cjs",
    "runner.cjs",
    "marks.cjs",
    "jest.cjs",
    "mocha.cjs",
    "playwright.cjs",
    "playwright-counts.cjs",
    "playwright-reporter.cjs",
    "chromium.cjs",
    "vitest.cjs",
    "node-test.cjs"
];
const LAUNCHER: &str = include_str!("node/launcher.sh");

pub fn install(installation: &mut Installation<'_>) {
    if installation.has_image {
        installation.prepend("NODE_OPTIONS", &format!("--require={FOLDER}/node_modules/preload.cjs"), " ");
        return;
    }
    let Some(path) = installation.environment.get_mut(OsStr::new("PATH")) else { return };
    let folders: Vec<_> = std::env::split_paths(path).collect();
    let Some(real) = folders.iter().position(|folder| folder.join("node").is_file()) else { return };
    // Any other folder may be hidden from the tests, or be theirs to list and to change.
    let is_system = |folder: &PathBuf| folder.starts_with("/usr") && !folder.starts_with(installation.config.workspace);
    let mut earlier = folders[..real]
        .iter()
        .rev()
        .filter_map(|folder| folder.canonicalize().if_present(format_args!("resolve {}", folder.display())));
    let (system, own) =
        (earlier.find(|folder| is_system(folder) && folder.is_dir()), Path::new(FOLDER).join("node-bin"));
    if system.is_none() {
        *path = OsString::from_iter([own.as_os_str(), OsStr::new(":"), path]);
    }
    // Other shells drop the variables whose names they cannot spell. With -p, bash reads no start-up file.
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash -p" } else { "/bin/sh" };
    let launchers =
        system.into_iter().chain([own]).map(|folder| (folder.join("node"), format!("#!{shell}\n{LAUNCHER}")));
    installation.files.extend(launchers);
}
