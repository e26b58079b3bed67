//! The options that choose a policy, shared by every command that needs one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use policy::{Policy, PolicyError};

use super::key_options::{KeyOptions, Keys};
use crate::{github, run, settings};

#[derive(clap::Args)]
pub struct PolicyOptions<K: Keys> {
    /// The policy file; options add to its lists and replace its single values [default:
    /// .github/contain-tests.yml in the workspace, if there is one]
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,

    /// The reviewed policy: the policy file can only be stricter than it, and each widening is reported
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

    #[command(flatten)]
    keys: KeyOptions<K>,
}

impl<K: Keys> PolicyOptions<K> {
    pub fn load(self, workspace: &Path) -> Result<Policy, PolicyError> {
        let text = |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
        let variables: Vec<_> = std::env::vars_os().filter_map(text).collect();
        let (file, baseline) = (self.policy.as_deref(), self.baseline.as_deref());
        let checkout = github::inner_checkout(workspace).map(|checkout| checkout.root);
        let checkout = checkout.as_deref().and_then(|root| root.strip_prefix(workspace).ok());
        settings::load_effective(
            workspace,
            settings::Sources { checkout, file, baseline, options: self.keys.layer, variables: &variables },
        )
    }
}

#[derive(clap::Args)]
pub struct Effective<K: Keys> {
    /// The folder whose policy applies [default: GITHUB_WORKSPACE, else the git root, else the current folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,

    #[command(flatten)]
    pub options: Box<PolicyOptions<K>>,
}

impl<K: Keys> Effective<K> {
    pub fn workspace(&self) -> Result<PathBuf, String> {
        run::find_workspace(self.workspace.as_deref())
    }

    pub fn load(self) -> Result<Policy, String> {
        let workspace = self.workspace()?;
        self.options.load(&workspace).map_err(|error| error.to_string())
    }

    /// One that knows which targets the recordings name.
    pub fn load_with_recordings(self) -> Result<Policy, String> {
        let (workspace, mut policy) = (self.workspace()?, self.load()?);
        run::load_recordings(&mut policy, &workspace)?;
        Ok(policy)
    }
}
