//! What we need to know of a git checkout, read from its files: git itself would run the checkout's helpers.

mod head;
mod index;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use crate::sys::read_small;

#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    pub root: PathBuf,
    /// Holds `HEAD` and the index.
    pub git_dir: PathBuf,
    /// Holds the objects and the configuration. Differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
}

impl Repository {
    pub fn around(folder: &Path) -> Option<Self> {
        folder.ancestors().find_map(Self::at)
    }

    pub fn at(root: &Path) -> Option<Self> {
        let dot_git = root.join(".git");
        let git_dir = match dot_git.metadata().ok()?.is_file() {
            true => root.join(read_small(&dot_git).ok()?.strip_prefix("gitdir:")?.trim()),
            false => dot_git,
        };
        let git_dir = git_dir.canonicalize().ok()?;
        let common_dir = match read_small(git_dir.join("commondir")) {
            Ok(path) => git_dir.join(path.trim()).canonicalize().ok()?,
            Err(_) => git_dir.clone(),
        };
        let is_git = git_dir.join("HEAD").is_file() && common_dir.join("objects").is_dir();
        is_git.then(|| Self { root: root.into(), git_dir, common_dir })
    }

    /// Visits the tracked paths, relative to the root, in byte order, until `visit` breaks off.
    /// A split index is visited in parts, each in order.
    pub fn tracked(&self, mut visit: impl FnMut(&Path) -> ControlFlow<()>) {
        let config = read_small(self.common_dir.join("config")).unwrap_or_default().to_ascii_lowercase();
        let sha256 = config.lines().any(|line| line.contains("objectformat") && line.contains("sha256"));
        let entries = self.git_dir.read_dir().into_iter().flatten().flatten();
        let shared = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"sharedindex."));
        for file in shared.map(|entry| entry.path()).chain([self.git_dir.join("index")]) {
            // Without a readable index nothing counts as tracked, which hides more and never less.
            _ = index::read(&file, if sha256 { 32 } else { 20 }, &mut visit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_tracked_files_in_every_index_format() {
        let variants: [(&str, &[&str]); 4] = [
            ("sha1", &["--index-version=2"]),
            ("sha1", &["--index-version=4"]),
            ("sha256", &["--skip-worktree", "a/long-name"]),
            ("sha1", &["--split-index"]),
        ];
        for (hash, update) in variants {
            let root = tempfile::tempdir().unwrap();
            let git = |words: &[&str]| {
                assert!(std::process::Command::new("git").args(words).current_dir(&root).status().unwrap().success());
            };
            std::fs::create_dir(root.path().join("a")).unwrap();
            let names = [".env.example", "a/long-name", "a/long-names", "z"];
            names.iter().for_each(|name| std::fs::write(root.path().join(name), "").unwrap());
            git(&["init", "-q", "--object-format", hash]);
            git(&["add", "-f", "."]);
            git(&[&["update-index"], update].concat());
            let mut found = Vec::new();
            Repository::around(&root.path().join("a")).unwrap().tracked(|path| {
                found.push(path.to_str().unwrap().to_owned());
                ControlFlow::Continue(())
            });
            assert_eq!(found, names, "{hash} {update:?}");
        }
    }
}
