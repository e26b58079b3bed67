//! Decides the file view: an allow-list of the runner's folders, with masks over what is secret in them.

mod cargo;
mod checkout;
mod compiled;
mod conda;
mod credentials;
mod maven;
mod profiles;
mod requests;
mod runner_temp;
mod scrub;
mod swept;
mod system;
mod toolchains;
mod tools;
mod tox;
mod tree;
mod trust;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use policy::{FilesPolicy, Globs};
use protocol::{Access, Caller, Content, Failure, Mount, Step, Writable};
use sys::mounts::MountEntry;

use super::git::Commit;
use super::image::Image;
use crate::secrets::files::Search;
pub use compiled::Language;
pub use conda::prefixes as conda_prefixes;
use tree::Tree;
pub(super) use tree::trace;
pub use trust::{Additions, Anchor, Trust};

/// The facts that the view is decided from, beside the runner's files.
pub struct Surroundings<'a> {
    pub caller: &'a Caller,
    /// As the caller spells it, links and all.
    pub workspace_as_given: &'a Path,
    pub workspace: &'a Path,
    pub cwd: &'a Path,
    /// The folders whose links a pull request could have made.
    pub checkouts: &'a [&'a Path],
    pub policy: &'a FilesPolicy,
    /// Whether the network policy could let a package manager fetch anything.
    pub may_reach_registries: bool,
    /// An image takes the place of the runner's system folders and toolchains.
    pub image: Option<&'a Image>,
    pub mount_table: &'a [MountEntry],
    /// The caller's whole environment, and the part of it that the tests get.
    pub outer: &'a BTreeMap<OsString, OsString>,
    pub passed: &'a BTreeMap<OsString, OsString>,
    /// Named by stripped variables.
    pub credential_paths: &'a [PathBuf],
    /// Finds the job's own secrets in a file.
    pub search: &'a Search,
    /// The values that the tests are given on purpose, which are no secret in a file either.
    pub given_values: &'a [String],
    /// Files that hold test code, whatever their names.
    pub tests: &'a Globs,
    /// Our own folders, such as the result folder.
    pub private: &'a [&'a Path],
    /// A fresh folder for the hooks: its path in the sandbox, and its name in the scratch folder.
    pub hooks_folder: (&'a str, &'a str),
    /// The run's authority, if it has one.
    pub anchor: Option<&'a Anchor<'a>>,
}

pub struct FileView {
    pub mounts: Vec<Mount>,
    pub writable_only: Option<Vec<Writable>>,
    pub home: PathBuf,
    /// The runner's paths that the tests cannot see or see replaced, although their folder is shown.
    pub masked: Vec<PathBuf>,
    /// The files and folders that hold credentials, if the runner has them.
    pub credentials: Vec<PathBuf>,
    /// The workspace's paths that are hidden or cleaned, relative to it.
    pub hidden_files: Vec<PathBuf>,
    /// The workspace's folders, less those of git and of dependencies.
    pub project_folders: Vec<PathBuf>,
    /// The secrets that were found in files.
    pub secrets: Vec<String>,
    /// Those of the checkouts in view.
    pub commits: Vec<Arc<Commit>>,
    pub trust: Option<Trust>,
    /// To set for the tests.
    pub hook_variables: Vec<(&'static str, OsString)>,
}

struct Planner<'a> {
    around: &'a Surroundings<'a>,
    tree: Tree,
    /// The caller's real home, if there is one.
    real_home: Option<PathBuf>,
    /// Folders that no toolchain may bring back whole.
    protected: Vec<PathBuf>,
    /// Never shown whole either, although a folder around one may be.
    tool_folders: Vec<PathBuf>,
    project_folders: Vec<PathBuf>,
    /// Its real path, if a fresh folder has taken its place.
    runner_temp: Option<PathBuf>,
    /// Those that came back into it.
    temp_subfolders: Vec<PathBuf>,
    secrets: BTreeSet<String>,
    languages: BTreeSet<Language>,
    commits: Vec<Arc<Commit>>,
}

/// A later step wins over an earlier one. `generated` has files of our making, by their path in the sandbox.
pub fn decide(around: &Surroundings<'_>, generated: Vec<(PathBuf, String)>) -> Result<FileView, Failure> {
    let mut planner = Planner {
        around,
        tree: Tree::default(),
        real_home: None,
        protected: Vec::new(),
        tool_folders: Vec::new(),
        project_folders: Vec::new(),
        runner_temp: None,
        temp_subfolders: Vec::new(),
        secrets: BTreeSet::new(),
        languages: BTreeSet::new(),
        commits: Vec::new(),
    };
    planner.show_system()?;
    planner.tree.put(around.workspace, Content::Folder { access: Access::Throwaway, masks: Vec::new() });
    planner.tree.add_links(&trace(around.workspace_as_given).step("open the workspace")?);
    planner.protected.push(around.workspace.into());
    let home = planner.replace_homes();
    planner.show_requested()?;
    planner.hide_runner();
    planner.replace_runner_temp();
    if around.image.is_none() {
        planner.show_toolchains();
        planner.show_temp_subfolders(&home);
        planner.show_profiles();
    }
    planner.hide_credentials();
    planner.show_requested_by_name()?;
    generated.into_iter().for_each(|(path, text)| planner.tree.write(path, text));
    planner.tree.put(around.hooks_folder.0, Content::Fresh { name: around.hooks_folder.1.into(), mode: 0o700 });
    planner.hide_requested()?;
    planner.sweep()?;
    planner.tree.add_inner_mounts(around.mount_table);
    let writable_only = planner.writable_paths()?;
    let hidden_files = planner.hidden_files();
    let trust = around.anchor.map(|anchor| planner.add_trust(anchor, &home)).transpose()?;
    let masked = planner.tree.masked().map(PathBuf::from).collect();
    let hook_variables = planner.hook_compiled_languages(&home);
    let credentials = planner.credential_places(&home);
    let Planner { tree, project_folders, secrets, commits, .. } = planner;
    let (mounts, secrets) = (tree.into_mounts(), secrets.into_iter().collect());
    Ok(FileView {
        credentials,
        mounts,
        writable_only,
        home,
        masked,
        hidden_files,
        project_folders,
        secrets,
        commits,
        trust,
        hook_variables,
    })
}

impl Planner<'_> {
    /// Without what we make or hide of our own, such as the result folder.
    fn hidden_files(&self) -> Vec<PathBuf> {
        let is_the_jobs = |path: &&Path| path.exists() && !self.around.private.iter().any(|own| path.starts_with(own));
        let inside = self.tree.masked().filter(|path| path.starts_with(self.around.workspace)).filter(is_the_jobs);
        inside.flat_map(|path| path.strip_prefix(self.around.workspace)).map(PathBuf::from).collect()
    }

    /// The absolute path that a variable of the caller names.
    fn outer_path(&self, name: &str) -> Option<PathBuf> {
        self.around.outer.get(OsStr::new(name)).map(PathBuf::from).filter(|path| path.is_absolute())
    }
}
