//! Keeps git working in every kind of checkout, without the tokens and secret files that checkouts carry.

use std::collections::{BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::{Planner, scrub};
use crate::sandbox::git::Repository;
use crate::sandbox::plan::Access;
use crate::sys::read_small;

/// The search for further checkouts is bounded, so that start-up does not grow with the workspace.
const MOST_FOLDERS_SEARCHED: usize = 128;
const MOST_ENTRIES_READ: usize = 1024;
const DEEPEST: usize = 3;
const MOST_LENDERS: usize = 32;
const NEVER_HOLD_CHECKOUTS: [&str; 5] = [".git", "node_modules", "target", ".venv", "__pycache__"];
const SECRET_IF_UNTRACKED: [&str; 4] = [".npmrc", ".pypirc", ".netrc", ".git-credentials"];

impl Planner<'_> {
    pub(super) fn clean_checkouts(&mut self) {
        let workspace = self.around.workspace;
        let on_the_way = self.around.cwd.ancestors().take_while(|folder| folder.starts_with(workspace));
        let mut checkouts: Vec<_> = on_the_way.map(PathBuf::from).chain(folders_near_the_top(workspace)).collect();
        let requested = self.around.policy.read.iter().filter_map(|path| self.absolute(path).canonicalize().ok());
        checkouts
            .extend(requested.chain(workspace.ancestors().map(PathBuf::from)).filter(|folder| self.tree.shows(folder)));
        checkouts.sort();
        checkouts.dedup();
        for repository in checkouts.iter().filter_map(|folder| Repository::at(folder)) {
            self.show_git_folders(&repository);
            self.clean_git_folder(&repository.common_dir, 0);
            if repository.root != workspace {
                self.hide_secret_files(&repository.root, Some(&repository));
            }
        }
        self.hide_secret_files(workspace, Repository::around(workspace).as_ref());
        self.clean_config(Path::new("/etc/gitconfig"));
    }

    /// A linked worktree or a submodule keeps its data outside, and a clone may borrow objects from another.
    fn show_git_folders(&mut self, repository: &Repository) {
        self.bring_back(&repository.common_dir, Access::Throwaway);
        self.show_lenders(&repository.common_dir.join("objects"), &mut BTreeSet::new());
    }

    fn show_lenders(&mut self, objects: &Path, seen: &mut BTreeSet<PathBuf>) {
        for lender in read_small(objects.join("info/alternates")).unwrap_or_default().lines() {
            let lender = objects.join(lender);
            if seen.len() < MOST_LENDERS
                && lender.join("pack").is_dir()
                && lender.canonicalize().is_ok_and(|real| seen.insert(real))
            {
                self.bring_back(&lender, Access::ReadOnly);
                self.show_lenders(&lender, seen);
            }
        }
    }

    /// Submodules and linked worktrees have folders of their own, at any depth. A half-made one has no `HEAD`.
    fn clean_git_folder(&mut self, folder: &Path, depth: usize) {
        self.clean_config(&folder.join("config"));
        self.clean_config(&folder.join("config.worktree"));
        if folder.join("credentials").is_file() {
            self.tree.hide(&folder.join("credentials"));
        }
        let holders = match folder.join("HEAD").is_file() {
            true => vec![folder.join("modules"), folder.join("worktrees")],
            false => vec![folder.into()],
        };
        if depth < 16 {
            for inner in holders.iter().flat_map(|holder| subfolders(holder)) {
                self.clean_git_folder(&inner, depth + 1);
            }
        }
    }

    fn clean_config(&mut self, file: &Path) {
        let Some(file) =
            file.is_file().then(|| file.canonicalize().ok()).flatten().filter(|file| self.tree.shows(file))
        else {
            return;
        };
        let text = read_small(&file).unwrap_or_default();
        let clean = scrub::git_config(&text);
        if clean == text {
            return;
        }
        self.tree.write(&file, clean);
        let includes = text.lines().filter_map(|line| line.split_once('=')).filter(|(key, _)| key.trim() == "path");
        for included in includes.filter_map(|(_, path)| Some(file.parent()?.join(path.trim().trim_matches('"')))) {
            self.clean_config(&included);
        }
    }

    fn hide_secret_files(&mut self, folder: &Path, repository: Option<&Repository>) {
        let mut unless_tracked = Vec::new();
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name();
            let name = name.to_string_lossy();
            if name.starts_with("gha-creds-") && name.ends_with(".json") {
                self.tree.hide(&entry.path());
            } else if SECRET_IF_UNTRACKED.contains(&&*name)
                || (name.starts_with(".env") && !entry.path().join("pyvenv.cfg").exists())
            {
                unless_tracked.push(entry.path());
            }
        }
        if let Some(repository) = repository {
            remove_tracked(&mut unless_tracked, repository);
        }
        unless_tracked.iter().for_each(|path| self.tree.hide(path));
    }
}

fn remove_tracked(paths: &mut Vec<PathBuf>, repository: &Repository) {
    // `0` follows `/`, so this sorts after everything in a folder of that name too.
    let in_index = |path: &PathBuf| Some(format!("{}0", path.strip_prefix(&repository.root).ok()?.display()));
    let Some(last) = paths.iter().filter_map(in_index).max() else { return };
    repository.tracked(|tracked| {
        let full = repository.root.join(tracked);
        paths.retain(|path| !full.starts_with(path));
        if tracked.as_os_str().as_encoded_bytes() > last.as_bytes() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

/// Every folder at the top, and those below it as far as the bounds allow.
fn folders_near_the_top(workspace: &Path) -> Vec<PathBuf> {
    let is_candidate = |folder: &PathBuf| !NEVER_HOLD_CHECKOUTS.iter().any(|name| folder.ends_with(name));
    let mut found: Vec<_> = subfolders(workspace).filter(is_candidate).collect();
    let mut waiting: VecDeque<_> = found.iter().map(|folder| (folder.clone(), 1)).collect();
    let mut entries_left = MOST_ENTRIES_READ;
    while let Some((folder, depth)) =
        waiting.pop_front().filter(|_| found.len() < MOST_FOLDERS_SEARCHED && entries_left > 0)
    {
        for entry in folder.read_dir().into_iter().flatten().take(entries_left.min(64)).flatten() {
            entries_left -= 1;
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) && is_candidate(&entry.path()) {
                found.push(entry.path());
                waiting.extend((depth + 1 < DEEPEST).then(|| (entry.path(), depth + 1)));
            }
        }
    }
    found
}
