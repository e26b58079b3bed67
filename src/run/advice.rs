//! Says when the sandbox is the likely cause of a failure, and which option would allow what was missing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use policy::finding::Level;
use policy::{Backend, Policy, WorkspaceMode};
use protocol::Route;

use crate::report::Note;

const MOST_NAMED: usize = 5;
const MOST_PATHS_CHECKED: usize = 200;

/// A phrase in the output, and what it means here.
const SIGNS: [(&[&str], &str); 4] = [
    (
        &["No usable sandbox", "Failed to move to new namespace", "without --no-sandbox", "SUID sandbox helper"],
        "Chromium cannot build its own sandbox inside this one. Start it with --no-sandbox.",
    ),
    (
        &["\"no new privileges\" flag", "sudo: effective uid is not 0", "must be owned by uid 0"],
        "sudo does not work in the sandbox. Do what needs it in an earlier step.",
    ),
    (
        &["Invalid cross-device link", "EXDEV", "CrossesDevices"],
        "The workspace, HOME and /tmp are separate mounts, so a rename between them fails. Copy instead, or make the \
         temporary file in the workspace.",
    ),
    (
        &["offline mode", "--offline", "Temporary failure in name resolution"],
        "The tests cannot download anything. Fetch dependencies in an earlier step.",
    ),
];

/// The names of outputs that people keep.
#[rustfmt::skip]
const WANTED: &[&str] = &[
    ".coverage", "coverage", "htmlcov", "coverage.xml", "coverage.json", "coverage.out", "cover.out", "coverage.txt",
    "coverage.lcov", "lcov.info", "cobertura.xml", "jacoco.exec", "jacoco.xml", "junit.xml", "report.xml", "report.html",
    "test-results", "test-results.xml", "playwright-report", "allure-results", "surefire-reports",
];

/// The output that a discarded file is or belongs to, if it looks like one that a later step would want.
pub fn wanted_output(path: &Path) -> Option<&Path> {
    let is_cache = |part: &std::ffi::OsStr| {
        ["node_modules", "site-packages", "__pycache__", ".git"].iter().any(|name| part == *name)
    };
    let wanted = path.ancestors().filter(|part| WANTED.iter().any(|name| part.ends_with(name))).last();
    wanted.filter(|_| !path.iter().any(is_cache))
}

pub fn on_discarded(outputs: &BTreeSet<PathBuf>) -> Option<Note> {
    let text = format!(
        "Thrown away with the workspace: {}. To keep one, pass --allow-write {}.",
        some_of(outputs.iter().map(|path| path.display().to_string())),
        outputs.first()?.display()
    );
    Some(Note { level: Level::Notice, text })
}

pub struct Failed<'a> {
    /// The end of the command's output.
    pub output: &'a str,
    pub removed_variables: &'a [String],
    /// Hidden or cleaned, relative to the workspace.
    pub hidden_files: &'a [PathBuf],
    pub policy: &'a Policy,
    pub route: Option<Route>,
    /// Whether the runner has this path and the sandbox does not show it.
    pub is_hidden: &'a dyn Fn(&Path) -> bool,
}

pub fn on_failure(failed: &Failed<'_>) -> Vec<Note> {
    let has = |phrase: &str| failed.output.contains(phrase);
    let signs = SIGNS
        .iter()
        .filter(|(phrases, _)| phrases.iter().any(|phrase| has(phrase)))
        .map(|(_, text)| (*text).to_owned());
    let folder_rename =
        (failed.route == Some(Route::Rootless) && SIGNS[2].0.iter().any(|phrase| has(phrase))).then(|| {
            "Without privilege, renaming a folder of the checkout fails too; --elevate sudo allows it.".to_owned()
        });
    let old_runsc = (*failed.policy.backend == Backend::Gvisor && has("': Invalid argument")).then(|| {
        "Under Debian 12's runsc, `ls` and `stat` fail with \"Invalid argument\". Use a newer one.".to_owned()
    });
    let causes = [variables(failed), hidden_paths(failed), read_only(failed), old_runsc]
        .into_iter()
        .flatten()
        .chain(signs)
        .chain(folder_rename);
    causes
        .map(|text| Note { level: Level::Warning, text: format!("The sandbox may have caused this failure. {text}") })
        .chain(swept_files(failed))
        .collect()
}

/// A file's name may be in the output for other reasons, so this is only a notice.
fn swept_files(failed: &Failed<'_>) -> Option<Note> {
    let is_gits = |path: &Path| path.iter().any(|name| name == ".git");
    let files = failed.hidden_files.iter().filter(|path| !is_gits(path) && !failed.policy.files.hide.covers(path));
    let is_named = |path: &Path| failed.output.contains(&*path.to_string_lossy());
    let by_path = files.clone().filter(|path| is_named(path)).max_by_key(|path| path.as_os_str().len());
    let by_name = || files.clone().find(|path| path.file_name().is_some_and(|name| is_named(name.as_ref())));
    let file = by_path.or_else(by_name)?.display();
    let text =
        format!("The tests did not get the secrets in {file}. If they need them, --allow-read {file} gives them back.");
    Some(Note { level: Level::Notice, text })
}

fn variables(failed: &Failed<'_>) -> Option<String> {
    let words: BTreeSet<_> = failed.output.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
    let named: Vec<_> =
        failed.removed_variables.iter().filter(|name| name.len() > 2 && words.contains(name.as_str())).collect();
    let first = named.first()?;
    let names = some_of(named.iter().map(|name| name.to_string()));
    Some(format!(
        "The output names {names}, which the tests did not get: --allow-env {first} passes it on, and --env {first}=VALUE sets a fake."
    ))
}

/// The absolute paths in the lines that hold one of these phrases.
fn paths_in<'a>(output: &'a str, phrases: &'a [&str]) -> impl Iterator<Item = &'a Path> {
    let lines = output.lines().filter(|line| phrases.iter().any(|phrase| line.contains(phrase)));
    let words = lines.flat_map(|line| line.split([' ', '\'', '"', '`', ':', ',', '(', ')', '‘', '’']));
    words.filter(|word| word.starts_with('/') && word.len() > 1).map(Path::new).take(MOST_PATHS_CHECKED)
}

fn hidden_paths(failed: &Failed<'_>) -> Option<String> {
    let phrases = ["o such file", "ENOENT", "not found", "NotFound", "does not exist", "annot find", "annot open"];
    let hidden: BTreeSet<_> = paths_in(failed.output, &phrases).filter(|path| (failed.is_hidden)(path)).collect();
    let first = hidden.first()?;
    let is_socket = first.metadata().is_ok_and(|facts| std::os::unix::fs::FileTypeExt::is_socket(&facts.file_type()));
    let option = if is_socket { "--allow-socket" } else { "--allow-read" };
    let paths = some_of(hidden.iter().map(|path| path.display().to_string()));
    Some(format!("The runner has {paths}, and the tests cannot see that: {option} {} shows it.", first.display()))
}

fn read_only(failed: &Failed<'_>) -> Option<String> {
    let phrases = ["ead-only file system", "EROFS", "ReadOnlyFilesystem"];
    phrases.iter().any(|phrase| failed.output.contains(phrase)).then(|| match *failed.policy.files.workspace {
        WorkspaceMode::ReadOnly => "The workspace is read-only: --allow-write PATH opens a part of it, and --workspace-mode overlay all.".into(),
        WorkspaceMode::Overlay => {
            let path = paths_in(failed.output, &phrases).next().map_or("a system folder".into(), |path| path.display().to_string());
            format!("A write to {path} was refused. The tests can write to the workspace, HOME and TMPDIR only; --allow-write keeps files in the workspace.")
        }
    })
}

pub fn some_of(items: impl ExactSizeIterator<Item = String>) -> String {
    crate::report::listed(items, MOST_NAMED)
}
