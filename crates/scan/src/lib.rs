//! Checks test files without running them. The parsers are C code that reads untrusted text, so they run in a
//! process of their own, which is given no secret.

mod analysis;
mod files;
pub mod skips;
pub mod source;
pub mod worker;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use policy::finding::Finding;
use policy::{Key, Policy};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use analysis::Language;
pub use files::{files_under, looks_like_test};

/// What the rules need to know of the policy.
const RELEVANT_KEYS: [Key; 10] = [
    Key::NetworkPreset,
    Key::NetworkAllow,
    Key::NetworkDeny,
    Key::NetworkHttp,
    Key::NetworkStubs,
    Key::EnvInject,
    Key::EnvAllow,
    Key::EnvDeny,
    Key::EnvDecoy,
    Key::SecretNames,
];

const MOST_UNPARSED_NAMED: usize = 50;

#[derive(Serialize, Deserialize)]
enum Task {
    Scan(Job),
    Skips(skips::Job),
}

#[derive(Serialize, Deserialize)]
struct Job {
    root: PathBuf,
    workspace: PathBuf,
    /// Relative to `root`, or absolute if they lie outside it.
    files: Vec<PathBuf>,
    /// The values of [`RELEVANT_KEYS`].
    policy: Vec<Vec<String>>,
    /// The targets that recordings name, and the rules of `--record`.
    recorded: Vec<String>,
    record: Vec<String>,
    /// Variables that the tests get a made-up value for.
    provided: Vec<String>,
    has_database: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub file: String,
    pub reason: String,
}

/// A file that was scanned only as far as it parses.
#[derive(Serialize, Deserialize)]
pub struct Unparsed {
    pub file: String,
    pub line: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Scan {
    pub findings: Vec<Finding>,
    /// Findings past the most that are listed.
    pub unlisted: u64,
    /// Findings that a comment silenced.
    pub silenced: u64,
    pub skipped: Vec<Skipped>,
    pub unparsed: Vec<Unparsed>,
    pub files: u64,
    pub lines: u64,
}

impl Scan {
    pub fn found_no_file(&self) -> bool {
        self.files == 0 && self.skipped.is_empty()
    }

    /// What a reader must know besides the findings.
    pub fn notes(&self) -> Vec<String> {
        let skipped = self.skipped.iter().map(|Skipped { file, reason }| format!("{file} was not scanned: {reason}."));
        let silenced =
            (self.silenced > 0).then(|| format!("Findings silenced by `contain-tests:` comments: {}.", self.silenced));
        let unlisted = (self.unlisted > 0).then(|| format!("Further findings, not listed: {}.", self.unlisted));
        let unparsed = self.unparsed.iter().take(MOST_UNPARSED_NAMED).map(|Unparsed { file, line }| {
            format!(
                "{file} was scanned only in part: cannot parse line {line}, which has a syntax error or unknown syntax."
            )
        });
        let unnamed = self.unparsed.len().saturating_sub(MOST_UNPARSED_NAMED);
        let unnamed = (unnamed > 0).then(|| format!("Further files that do not parse: {unnamed}."));
        silenced.into_iter().chain(unlisted).chain(skipped).chain(unparsed).chain(unnamed).collect()
    }
}

/// `root` is the repository's root. Files in other languages are passed over. `plain` are the variables that pass as
/// plain settings.
pub fn scan(
    root: &Path,
    workspace: &Path,
    files: Vec<PathBuf>,
    policy: &Policy,
    plain: &BTreeSet<String>,
) -> io::Result<Scan> {
    let sources = files.into_iter().filter(|file| Language::of(file).is_some());
    let (files, unnameable): (Vec<_>, Vec<_>) = sources.partition(|file| file.to_str().is_some());
    let set = policy.env.set.iter().map(|entry| entry.0.clone()).chain(plain.iter().cloned());
    let job = Job {
        root: root.into(),
        workspace: workspace.into(),
        files,
        policy: RELEVANT_KEYS
            .iter()
            .map(|key| policy.values(*key).into_iter().map(|text| text.value).collect())
            .collect(),
        recorded: policy.network.http.recorded.iter().map(ToString::to_string).collect(),
        record: policy.network.http.record.iter().map(ToString::to_string).collect(),
        provided: set.chain(policy.databases.iter().map(|database| database.variable.clone())).collect(),
        has_database: !policy.databases.is_empty(),
    };
    let mut scan = if job.files.is_empty() { Scan::default() } else { in_worker(&Task::Scan(job))? };
    let reason = "its name is not UTF-8";
    scan.skipped
        .extend(unnameable.iter().map(|file| Skipped { file: file.to_string_lossy().into(), reason: reason.into() }));
    Ok(scan)
}

fn in_worker<T: DeserializeOwned>(task: &Task) -> io::Result<T> {
    let mut command = Command::new("/proc/self/exe");
    command.arg(worker::ARGUMENT).env_clear().current_dir("/");
    let mut worker = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    // The worker reads all of its job before it writes.
    let sent = worker.stdin.take().map_or(Ok(()), |mut stdin| stdin.write_all(&serde_json::to_vec(task)?));
    let output = worker.wait_with_output()?;
    if !output.status.success() {
        tracing::debug!("the scanning process said: {}", String::from_utf8_lossy(&output.stderr));
        return Err(io::Error::other(format!("the scanning process ended with {}", output.status)));
    }
    sent?;
    Ok(serde_json::from_slice(&output.stdout)?)
}
