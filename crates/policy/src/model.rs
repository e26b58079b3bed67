//! The merged policy and its defaults.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::{Backend, Database, Globs, NetworkPolicy, Setting, Widening};
use crate::finding::Level;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub network: NetworkPolicy,
    /// The administrator's, which also bounds the servers of `databases`.
    pub network_ceiling: Option<NetworkPolicy>,
    pub env: EnvPolicy,
    pub files: FilesPolicy,
    pub limits: Limits,
    /// The generated tests, relative to the workspace.
    pub tests: Globs,
    /// Variables that the scan takes for secret, besides those that look it.
    pub secret_names: Globs,
    pub junit: Globs,
    pub databases: Vec<Setting<Database>>,
    pub fail_on: Setting<FailOn>,
    pub backend: Setting<Backend>,
    pub image: Option<Setting<String>>,
    /// With any, the tests get a Docker engine that holds them.
    pub docker_images: Vec<Setting<String>>,
    /// The policy file, if there is one: absolute, or relative to the workspace.
    pub file: Option<PathBuf>,
    pub has_baseline: bool,
    /// Where the file is wider than the baseline. None of it is in force.
    pub widenings: Vec<Widening>,
}

impl Policy {
    /// Whether the tests get a random value in place of this variable's.
    pub fn has_decoy(&self, name: &str) -> bool {
        self.env.decoy.matches(name) || self.network.http.injects(name)
    }
}

#[derive(Clone, Default)]
pub struct EnvPolicy {
    /// Names that pass besides the built-in harmless ones.
    pub allow: Globs,
    /// Names that are removed on purpose, however they would pass.
    pub deny: Globs,
    /// What a change adds to `deny` beyond the baseline. It removes a variable too, but quietens no finding.
    pub unreviewed_deny: Globs,
    /// Names and values; a later entry wins.
    pub set: Vec<Setting<(String, String)>>,
    /// Names that get a random value in place of the real one.
    pub decoy: Globs,
}

impl EnvPolicy {
    pub fn removes(&self, name: &str) -> bool {
        self.deny.matches(name) || self.unreviewed_deny.matches(name)
    }
}

/// Leaves the values out, since they may be secrets.
impl fmt::Debug for EnvPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.set.iter().map(|entry| &entry.0).collect();
        f.debug_struct("EnvPolicy")
            .field("allow", &self.allow)
            .field("deny", &self.deny)
            .field("unreviewed_deny", &self.unreviewed_deny)
            .field("set", &names)
            .field("decoy", &self.decoy)
            .finish()
    }
}

#[derive(Clone, Debug, Default)]
pub struct FilesPolicy {
    pub workspace: Setting<WorkspaceMode>,
    /// As written: relative to the workspace, absolute, or starting with `~`.
    pub read: Vec<Setting<PathBuf>>,
    /// Those of `read` that only lie in a folder that the baseline or the ceiling names. They give no secret back.
    pub unreviewed_read: Vec<PathBuf>,
    /// The patterns of `tests` that the baseline lacks. They keep no file from the sweep for secrets.
    pub unreviewed_tests: Vec<String>,
    pub sockets: Vec<Setting<PathBuf>>,
    /// Relative to the workspace.
    pub write: Globs,
    /// Relative to the workspace, absolute if outside it, or starting with `~/`.
    pub hide: Globs,
    pub tmp_per_test: Setting<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WorkspaceMode {
    #[default]
    Overlay,
    ReadOnly,
}

impl WorkspaceMode {
    pub(crate) const ALL: [Self; 2] = [Self::Overlay, Self::ReadOnly];
}

impl fmt::Display for WorkspaceMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Overlay => "overlay",
            Self::ReadOnly => "read-only",
        })
    }
}

/// `None` leaves a cap to its default, which depends on the machine.
#[derive(Clone, Debug)]
pub struct Limits {
    pub timeout: Setting<Duration>,
    pub cpu_time: Option<Setting<Duration>>,
    pub memory: Option<Setting<u64>>,
    pub disk: Option<Setting<u64>>,
    pub output: Setting<u64>,
    pub cpus: Option<Setting<f64>>,
    pub processes: Setting<u64>,
    /// Set by a baseline that leaves the cap to its default: the policy file can then only lower it. The default
    /// is a share of the machine, so only the run can tell which of the two is less.
    pub memory_within_default: bool,
    pub disk_within_default: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(3600).into(),
            cpu_time: None,
            memory: None,
            disk: None,
            output: (64 << 20).into(),
            cpus: None,
            processes: 4096.into(),
            memory_within_default: false,
            disk_within_default: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FailOn {
    #[default]
    Error,
    Warning,
    Never,
}

impl FailOn {
    pub(crate) const ALL: [Self; 3] = [Self::Error, Self::Warning, Self::Never];

    /// Whether a finding of this level makes the verdict `violated`.
    pub fn trips(self, level: Level) -> bool {
        match self {
            Self::Error => level >= Level::Error,
            Self::Warning => level >= Level::Warning,
            Self::Never => false,
        }
    }
}

impl fmt::Display for FailOn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Never => "never",
        })
    }
}
