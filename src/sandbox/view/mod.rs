//! Decides the file view: an allow-list of the runner's folders, with masks over what is secret in them.

mod cargo;
mod checkout;
mod credentials;
mod maven;
mod requests;
mod scrub;
mod system;
mod toolchains;
mod tools;
mod tree;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::backend::Image;
use super::failure::{Failure, Step};
use super::plan::{Access, Caller, Content, Mount, Writable};
use crate::policy::FilesPolicy;
use crate::sys::mounts::MountEntry;
use tree::{Tree, trace};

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
    /// Our own folders, such as the result folder.
    pub private: &'a [&'a Path],
    /// A fresh folder for the hooks: its path in the sandbox, and its name in the scratch folder.
    pub hooks_folder: (&'a str, &'a str),
}

pub struct FileView {
    pub mounts: Vec<Mount>,
    pub writable_only: Option<Vec<Writable>>,
    pub home: PathBuf,
    /// The runner's paths that the tests cannot see or see replaced, although their folder is shown.
    pub masked: Vec<PathBuf>,
    /// The files and folders that hold credentials, if the runner has them.
    pub credentials: Vec<PathBuf>,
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
}

/// A later step wins over an earlier one. `generated` has files of our making, by their path in the sandbox.
pub fn decide(around: &Surroundings<'_>, generated: Vec<(PathBuf, String)>) -> Result<FileView, Failure> {
    let mut planner =
        Planner { around, tree: Tree::default(), real_home: None, protected: Vec::new(), tool_folders: Vec::new() };
    planner.show_system()?;
    planner.tree.put(around.workspace, Content::Folder { access: Access::Throwaway, masks: Vec::new() });
    planner.tree.add_links(&trace(around.workspace_as_given).step("open the workspace")?);
    planner.protected.push(around.workspace.into());
    let home = planner.replace_homes();
    planner.show_requested()?;
    planner.hide_runner();
    if around.image.is_none() {
        planner.show_toolchains();
    }
    planner.clean_checkouts();
    planner.hide_credentials();
    planner.show_requested_by_name()?;
    generated.into_iter().for_each(|(path, text)| planner.tree.write(path, text));
    planner.tree.put(around.hooks_folder.0, Content::Fresh { name: around.hooks_folder.1.into(), mode: 0o700 });
    planner.hide_requested()?;
    planner.tree.add_inner_mounts(around.mount_table);
    let writable_only = planner.writable_paths()?;
    let masked = planner.tree.masked().map(PathBuf::from).collect();
    let credentials = planner.credential_places(&home);
    Ok(FileView { credentials, mounts: planner.tree.into_mounts(), writable_only, home, masked })
}

impl Planner<'_> {
    /// The absolute path that a variable of the caller names.
    fn outer_path(&self, name: &str) -> Option<PathBuf> {
        self.around.outer.get(OsStr::new(name)).map(PathBuf::from).filter(|path| path.is_absolute())
    }
}
