//! From a path as a trace spells it to a file of the repository.

use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::FileType;
use sys::Beneath;

use crate::trace::IfPresent;

const DEPENDENCIES: [&str; 9] =
    ["node_modules", "site-packages", "dist-packages", ".venv", "vendor", ".cargo", ".rustup", ".tox", ".git"];
const SOURCE_EXTENSIONS: [&str; 26] = [
    "py", "js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts", "vue", "rs", "go", "mod", "java", "kt", "groovy",
    "scala", "rb", "php", "cs", "c", "cc", "cpp", "exs", "feature", "dart",
];
const SYSTEM_FOLDERS: [&str; 7] = ["/usr", "/opt", "/lib", "/nix", "/rustc", "/tmp", "/var/tmp"];
const MAX_PATH_BYTES: usize = 1024;
const MAX_SOURCE_BYTES: u64 = 1 << 20;
const MAX_INDEX_BYTES: usize = 256 << 20;

/// Paths that leave this module through `resolve` are relative to the repository; all others, to the workspace.
#[derive(Debug)]
pub struct Sources {
    tree: Beneath,
    workspace: PathBuf,
    repository: PathBuf,
    cwd: PathBuf,
    index: OnceLock<Vec<Box<str>>>,
}

impl Sources {
    /// `tree` is the workspace as the tests left it. The repository is the workspace, or above or below it.
    pub fn new(tree: Beneath, workspace: &Path, repository: &Path, cwd: &Path) -> Self {
        let cwd = normalise(&workspace.join(cwd));
        Self { tree, workspace: normalise(workspace), repository: normalise(repository), cwd, index: OnceLock::new() }
    }

    pub fn tree(&self) -> &Beneath {
        &self.tree
    }

    /// The repository-relative path of the existing file that `mentioned` names. Never a dependency, never a guess.
    pub fn resolve(&self, mentioned: &str) -> Option<String> {
        self.in_repository(&self.find(mentioned, Path::new(""))?)
    }

    /// The text of that file.
    pub fn text(&self, mentioned: &str) -> Option<String> {
        let bytes = self
            .tree
            .read(Path::new(&self.find(mentioned, Path::new(""))?), MAX_SOURCE_BYTES)
            .if_present(format_args!("read {mentioned}"))?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub(super) fn in_repository(&self, path: &str) -> Option<String> {
        Some(from_root(&self.repository, &self.workspace, path.as_ref())?.to_str()?.to_owned())
    }

    /// A relative path starts from the folder `near` (that of a report), the command's folder, or one above them.
    pub(super) fn find(&self, mentioned: &str, near: &Path) -> Option<String> {
        let path = as_path(mentioned)?;
        if path.is_absolute() {
            return self.existing(&path);
        }
        let near = self.workspace.join(near);
        let below_cwd = near.ancestors().take_while(|folder| !self.cwd.starts_with(folder));
        let mut bases = below_cwd.chain(self.cwd.ancestors().filter(|folder| self.could_lead_inside(folder)));
        let direct = bases.find_map(|base| self.existing(&base.join(&path)));
        direct.or_else(|| self.only_file_ending_with(path.strip_prefix(".").unwrap_or(&path)))
    }

    /// For a report made in another checkout: the file with which an absolute path ends, folder included.
    pub(super) fn find_moved(&self, mentioned: &str, near: &Path) -> Option<String> {
        let path = as_path(mentioned).filter(|path| path.is_absolute() && !is_dependency(path))?;
        if path.starts_with(&self.workspace) || SYSTEM_FOLDERS.iter().any(|system| path.starts_with(system)) {
            return None;
        }
        let parts: Vec<Component> = path.components().skip(1).collect();
        let bases = [self.workspace.join(near), self.cwd.clone(), self.workspace.clone()];
        (parts.len().saturating_sub(12)..parts.len().saturating_sub(1)).find_map(|start| {
            let ending: PathBuf = parts[start..].iter().collect();
            bases.iter().find_map(|base| self.existing(&base.join(&ending)))
        })
    }

    /// All source files, ordered by file name; none in a tree too large to search, where nothing is known to be unique.
    pub(super) fn files(&self) -> &[Box<str>] {
        self.index.get_or_init(|| self.walk().unwrap_or_default())
    }

    pub(super) fn existing_file(&self, path: &str) -> Option<String> {
        self.existing(&self.workspace.join(path))
    }

    fn could_lead_inside(&self, folder: &Path) -> bool {
        folder.starts_with(&self.workspace) || folder.starts_with(&self.repository)
    }

    fn existing(&self, absolute: &Path) -> Option<String> {
        let absolute = normalise(absolute);
        let path = absolute.strip_prefix(&self.workspace).ok().filter(|path| !is_dependency(path))?;
        let is_file = FileType::from_raw_mode(
            self.tree.stat(path).if_present(format_args!("look at {}", path.display()))?.st_mode,
        ) == FileType::RegularFile;
        path.to_str().filter(|_| is_file).map(str::to_owned)
    }

    fn only_file_ending_with(&self, ending: &Path) -> Option<String> {
        let name = ending.file_name()?.to_str().filter(|name| is_source(name) && !is_dependency(ending))?;
        let files = self.files();
        let first = files.partition_point(|file| file_name(file) < name);
        let namesakes = files[first..].iter().take_while(|file| file_name(file) == name);
        only(namesakes.filter(|file| Path::new(&***file).ends_with(ending))).map(|file| file.to_string())
    }

    fn walk(&self) -> Option<Vec<Box<str>>> {
        let (mut files, mut folders) = (Vec::<Box<str>>::new(), vec![String::new()]);
        let mut bytes_left = MAX_INDEX_BYTES;
        while let Some(folder) = folders.pop() {
            for (name, kind) in
                self.tree.entries(Path::new(&folder)).if_present(format_args!("list {folder}")).into_iter().flatten()
            {
                let Some(name) = name.to_str() else { continue };
                match kind {
                    FileType::Directory if !holds_no_sources(&folder, name) => folders.push(format!("{folder}{name}/")),
                    FileType::RegularFile if is_source(name) => files.push(format!("{folder}{name}").into()),
                    _ => continue,
                }
                bytes_left = bytes_left.checked_sub(folder.len() + name.len())?;
            }
        }
        files.sort_unstable_by(|left, right| (file_name(left), left).cmp(&(file_name(right), right)));
        Some(files)
    }
}

/// A path of the workspace, from the repository's root. One beside a checkout in a subfolder starts with `..`.
pub fn from_root(repository: &Path, workspace: &Path, path: &Path) -> Option<PathBuf> {
    let path = workspace.join(path);
    let mut folders =
        repository.ancestors().take_while(|folder| *folder == repository || folder.starts_with(workspace));
    let mut up = PathBuf::new();
    folders.find_map(|folder| {
        let found = path.strip_prefix(folder).ok().map(|rest| up.join(rest));
        up.push("..");
        found
    })
}

/// The item, if there is exactly one.
pub(super) fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

fn is_source(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| SOURCE_EXTENSIONS.contains(&extension))
}

fn is_dependency(path: &Path) -> bool {
    path.iter().any(|part| DEPENDENCIES.iter().any(|name| part == *name))
}

fn holds_no_sources(parent: &str, name: &str) -> bool {
    // Under `src`, `target` is a package and not Cargo's or Maven's output.
    let is_output = name == "__pycache__" || (name == "target" && !parent.split('/').any(|part| part == "src"));
    is_output || DEPENDENCIES.contains(&name)
}

fn as_path(mentioned: &str) -> Option<PathBuf> {
    if mentioned.is_empty() || mentioned.len() > MAX_PATH_BYTES {
        return None;
    }
    if mentioned.starts_with("file://") {
        url::Url::parse(mentioned).ok()?.to_file_path().ok()
    } else {
        Some(mentioned.into())
    }
}

pub fn normalise(absolute: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for part in absolute.components() {
        if part == Component::ParentDir {
            path.pop();
        } else {
            path.push(part);
        }
    }
    path
}
