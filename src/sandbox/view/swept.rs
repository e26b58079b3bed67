//! Chooses where to sweep for secrets, and covers what the sweep finds.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use policy::credential_files;
use protocol::{Cover, Failure};

use super::system::SYSTEM;
use super::toolchains::packages_around;
use super::tools::{GIT_CACHES, NAMING_PROGRAMS, NAMING_SOURCES};
use super::{Planner, Surroundings, conda};
use crate::sandbox::sweep::{self, Area, Root, Rules, Swept};
use crate::secrets::files::Kind;

const SYSTEM_SETTINGS: [&str; 3] = ["/etc", "/usr/etc", "/usr/local/etc"];
/// Where an installation keeps its settings, beside its `bin`.
const OWN_SETTINGS: [&str; 3] = ["etc", "conf", "init.d"];
/// These hold no files, and reading them may have effects.
const KERNELS_OWN: [&str; 7] = ["proc", "sysfs", "devtmpfs", "cgroup", "cgroup2", "debugfs", "tracefs"];

impl Planner<'_> {
    pub(super) fn sweep(&mut self) -> Result<(), Failure> {
        self.clean_git_config(Path::new("/etc/gitconfig"));
        let swept = self.sweep_in(self.roots());
        let shown: Vec<_> = swept.repositories().filter(|it| self.tree.shows(&it.root)).cloned().collect();
        let mounts = self.tree.mount_points().count();
        shown.iter().for_each(|repository| self.show_git_folders(repository));
        self.commits = swept.commits;
        if self.tree.mount_points().count() > mounts {
            self.hide_requested()?;
        }
        let outside = shown.into_iter().map(|it| it.common_dir).filter(|it| !it.starts_with(self.around.workspace));
        let roots: Vec<_> = self.shown(outside.collect::<BTreeSet<_>>(), Area::GitFolder, true).collect();
        if !roots.is_empty() {
            self.sweep_in(roots);
        }
        Ok(())
    }

    fn sweep_in(&mut self, roots: Vec<Root>) -> Swept {
        let &Surroundings { search, given_values: given, workspace, tests, .. } = self.around;
        let mut opened = Vec::new();
        let kernels_own = self.around.mount_table.iter().filter(|mount| KERNELS_OWN.contains(&&*mount.kind));
        let unseen = self.tree.covered().chain(kernels_own.map(|mount| &*mount.point));
        let mut skipped: HashSet<OsString> = unseen.map(OsString::from).collect();
        // Showing a folder does not give its secrets away, unless naming it can mean nothing else.
        for path in self.given_back() {
            if !path.is_dir() || credential_files::is_one(&path, self.real_home.as_deref()) {
                skipped.insert(path.into());
            } else if path.starts_with(workspace) && path != workspace {
                opened.push(path);
            }
        }
        let roots = roots.into_iter().filter(|root| !skipped.contains(root.path.as_os_str())).collect();
        let runner_temp = self.runner_temp.as_deref();
        let rules = Rules { search, given, skipped: &skipped, opened: &opened, workspace, runner_temp, tests };
        let mut swept = sweep::sweep(roots, &rules);
        swept.git_configs.iter().for_each(|config| self.clean_git_config(config));
        for (path, cover) in swept.covers.drain(..) {
            match cover {
                Cover::Blanked(blanks) => self.tree.blank(&path, blanks),
                _ => self.tree.hide(&path),
            }
        }
        self.project_folders.append(&mut swept.project_folders);
        self.languages.append(&mut swept.languages);
        self.secrets.append(&mut swept.values);
        swept
    }

    /// Teaches the redactor what a cleaner of its own takes out of a settings file.
    pub(super) fn learn_secrets_of(&mut self, settings: &str) {
        self.secrets.extend(self.around.search.values_in(Kind::Settings, settings.as_bytes()));
    }

    fn roots(&self) -> Vec<Root> {
        let around = self.around;
        let passed = |names: &[&str]| names.iter().flat_map(|name| self.passed_paths(name)).collect::<Vec<_>>();
        let is_installed = |path: &PathBuf| SYSTEM.iter().any(|system| path.starts_with(system));
        let requested = around.policy.read.iter().map(|path| self.absolute(path));
        let sources = passed(NAMING_SOURCES).into_iter().filter(|path| !is_installed(path));
        let programs = self.passed_paths("PATH");
        let beside_programs = programs.iter().filter_map(|folder| folder.parent()).map(PathBuf::from);
        let in_opt = Path::new("/opt").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let conda = conda::prefixes(around.passed);
        let named = passed(NAMING_PROGRAMS).into_iter().chain(conda.iter().cloned());
        let installations: Vec<_> = beside_programs.chain(named).chain(in_opt).collect();
        // They hold an environment's variables, and the commands that made it.
        let conda_records =
            conda.iter().flat_map(|it| ["conda-meta/state", "conda-meta/history"].map(|name| it.join(name)));
        let packages = programs.iter().filter_map(|folder| packages_around(folder)).map(PathBuf::from);
        let settings = installations.iter().flat_map(|folder| OWN_SETTINGS.map(|name| folder.join(name)));
        let git_caches = GIT_CACHES.iter().flat_map(|(variable, usual, inner)| {
            let usual = self.real_home.iter().map(move |home| home.join(usual));
            self.passed_paths(variable).into_iter().chain(usual).map(move |folder| folder.join(inner))
        });
        let around_workspace = around.workspace.ancestors().skip(1).map(|folder| folder.join(".git"));

        let mut roots = vec![Root { path: around.workspace.into(), area: Area::Project, with_subfolders: true }];
        let others = (self.shown(requested.chain(sources).chain(self.temp_subfolders.clone()), Area::Project, true))
            .chain(self.shown(SYSTEM_SETTINGS.map(PathBuf::from).into_iter().chain(settings), Area::System, true))
            .chain(self.shown(conda_records, Area::System, false))
            .chain(self.shown(git_caches, Area::Dependencies, true))
            .chain(self.shown(around_workspace, Area::GitFolder, true))
            .chain(self.shown(programs.iter().filter(|path| !is_installed(path)).cloned(), Area::System, false))
            .chain(self.shown(packages.filter(|path| !is_installed(path)), Area::Dependencies, true))
            .chain(self.shown(self.files_named_by_removed_variables(), Area::System, false))
            .chain(self.shown(installations.iter().filter(|path| path.is_dir()).cloned(), Area::Installation, false));
        for root in others {
            let holds_it = |known: &Root| {
                known.path == root.path || (known.with_subfolders && self.tree.shows_within(&known.path, &root.path))
            };
            if !roots.iter().any(holds_it) {
                roots.push(root);
            }
        }
        roots
    }

    fn shown(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        area: Area,
        with_subfolders: bool,
    ) -> impl Iterator<Item = Root> {
        let real = paths.into_iter().filter(|path| path.exists()).filter_map(|path| path.canonicalize().ok());
        real.filter(|path| self.tree.shows(path)).map(move |path| Root { path, area, with_subfolders })
    }

    fn files_named_by_removed_variables(&self) -> Vec<PathBuf> {
        let removed = self.around.outer.iter().filter(|(name, _)| !self.around.passed.contains_key(*name));
        let words = removed
            .filter_map(|(_, value)| value.to_str())
            .flat_map(|value| value.split([' ', '=', ':', ',', '"', '\'']));
        words.map(Path::new).filter(|path| path.is_absolute() && path.is_file()).map(PathBuf::from).collect()
    }
}
