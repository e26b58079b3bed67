//! Hides the known credential files wherever some folder around them is shown.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use policy::credential_files::{IN_HOME, IN_SYSTEM};

use super::Planner;
use super::tools::TOOLS;

impl Planner<'_> {
    pub(super) fn hide_credentials(&mut self) {
        IN_SYSTEM.iter().for_each(|path| self.tree.hide(Path::new(path)));
        if let Some(home) = self.real_home.clone() {
            IN_HOME.iter().for_each(|path| self.tree.hide(&home.join(path)));
        }
        // The target of a linked credential file or folder may be shown where the link is not.
        let in_home = self.real_home.iter().flat_map(|home| IN_HOME.iter().map(|path| home.join(path)));
        let moved = self.in_moved_folders().into_iter().chain(in_home.filter(|path| path.is_symlink()));
        let named = self.around.credential_paths.iter().map(|path| self.around.cwd.join(path));
        for path in moved
            .chain(named)
            .chain(self.ssh_keys())
            .filter(|path| path.exists())
            .filter_map(|path| path.canonicalize().ok())
            .collect::<Vec<_>>()
        {
            let is_needed = path.is_dir() && (self.tree.has_mount_within(&path) || self.around.cwd.starts_with(&path));
            if !is_needed {
                self.tree.hide(&path);
            }
        }
    }

    /// Where credentials may lie, whether or not a folder around them is shown.
    pub(super) fn credential_places(&self, home: &Path) -> Vec<PathBuf> {
        let homes = self.real_home.as_deref().filter(|real| *real != home).into_iter().chain([home]);
        let mut places: Vec<_> = homes.flat_map(|home| IN_HOME.iter().map(|path| home.join(path))).collect();
        places.extend(IN_SYSTEM.iter().map(PathBuf::from).chain(self.in_moved_folders()));
        let named = self.around.credential_paths.iter().map(|path| self.around.cwd.join(path));
        places.extend(named.filter(|path| !self.tree.has_mount_within(path)));
        places
    }

    /// The keys that git is told to use.
    fn ssh_keys(&self) -> Vec<PathBuf> {
        let name = OsStr::new("GIT_SSH_COMMAND");
        let command = self.around.outer.get(name).filter(|_| !self.around.passed.contains_key(name));
        let words = command.and_then(|command| shlex::split(command.to_str()?)).unwrap_or_default();
        let keys = words.iter().zip(words.iter().skip(1)).filter_map(|(before, word)| {
            let option = word.trim_start_matches("-o").split_once(['=', ' ']);
            let identity = option.filter(|(name, _)| name.eq_ignore_ascii_case("IdentityFile")).map(|(_, key)| key);
            identity.or(word.strip_prefix("-i")).or((before == "-i").then_some(word)).filter(|key| !key.is_empty())
        });
        keys.map(|key| if key.starts_with('~') { self.absolute(key.as_ref()) } else { self.around.cwd.join(key) })
            .collect()
    }

    /// The credential files of tools whose folder a variable has moved.
    fn in_moved_folders(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for tool in TOOLS {
            for folder in tool.variables.split_whitespace().filter_map(|name| self.outer_path(name)) {
                let inner = IN_HOME.iter().filter_map(|file| Path::new(file).strip_prefix(tool.folder).ok());
                files.extend(inner.map(|file| folder.join(file)));
            }
        }
        files
    }
}
