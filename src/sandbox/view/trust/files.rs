//! Finds and reads files by their path in the sandbox, be they the runner's or an image's.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use sys::Beneath;

use super::super::Planner;
use crate::trace::IfPresent;

const MOST_LINKS: u32 = 40;
/// Fifteen times the usual bundle.
pub const LARGEST_STORE: u64 = 4 << 20;

impl Planner<'_> {
    /// What exists of a [place](super::places), free of links. One with no start of its own lies in each of `bases`.
    pub(in crate::sandbox::view) fn find_all(&self, bases: &[PathBuf], place: &str) -> Vec<PathBuf> {
        let (start, rest) = place.split_once('/').unwrap_or((place, ""));
        let (mut found, rest) = match (start, start.strip_prefix('$')) {
            ("", _) => (vec!["/".into()], rest),
            (".", _) => (vec![self.around.cwd.into(), self.around.workspace.into()], rest),
            (_, Some(wanted)) => {
                let named = self.around.passed.iter().filter(|(name, _)| fits(wanted, name));
                (
                    named.flat_map(|(_, list)| std::env::split_paths(list)).filter_map(|it| self.find(&it)).collect(),
                    rest,
                )
            }
            _ => (bases.to_vec(), place),
        };
        for wanted in rest.split_terminator('/') {
            let within = |folder: &PathBuf| {
                let mut names = if wanted.contains('*') { self.names_in(folder) } else { [wanted.into()].into() };
                names.retain(|name| fits(wanted, name));
                Vec::from_iter(names.iter().filter_map(|name| self.follow(folder.clone(), name.as_ref(), &mut 0)))
            };
            found = found.iter().flat_map(within).collect();
        }
        found
    }

    /// The path free of links, if it exists.
    pub(in crate::sandbox::view) fn find(&self, path: &Path) -> Option<PathBuf> {
        self.follow(self.around.cwd.into(), path, &mut 0).filter(|_| !path.as_os_str().is_empty())
    }

    fn follow(&self, mut reached: PathBuf, path: &Path, links: &mut u32) -> Option<PathBuf> {
        for part in path.components() {
            match part {
                Component::ParentDir => _ = reached.pop(),
                Component::RootDir => reached = "/".into(),
                Component::Normal(name) => {
                    let source = self.sources(&reached.join(name)).into_iter().next()?;
                    if source.symlink_metadata().if_present(format_args!("look at {}", source.display()))?.is_symlink()
                    {
                        *links += 1;
                        let target = source.read_link().if_present("read a link").filter(|_| *links <= MOST_LINKS)?;
                        reached = self.follow(reached, &target, links)?;
                    } else {
                        reached.push(name);
                    }
                }
                _ => {}
            }
        }
        Some(reached)
    }

    /// Where on the runner an entry lies, the topmost layer first.
    fn sources(&self, path: &Path) -> Vec<PathBuf> {
        let Some(image) = self.around.image.filter(|_| self.is_the_images(path)) else { return vec![path.into()] };
        let inner = path.strip_prefix("/").unwrap_or(path);
        let kinds = image.layers.iter().filter_map(|layer| {
            let facts = Beneath::open(layer).and_then(|layer| layer.stat(inner)).if_present("look into an image")?;
            Some((layer.join(inner), rustix::fs::FileType::from_raw_mode(facts.st_mode)))
        });
        // A device marks what a layer deleted.
        let layers = Vec::from_iter(kinds.take_while(|(_, kind)| !kind.is_char_device()).map(|(source, _)| source));
        if layers.is_empty() && self.tree.has_mount_within(path) { vec![path.into()] } else { layers }
    }

    pub(super) fn is_the_images(&self, path: &Path) -> bool {
        self.around.image.is_some() && !self.tree.mount_points().any(|point| path.starts_with(point))
    }

    pub(super) fn is_in_view(&self, path: &Path) -> bool {
        self.tree.shows(path) || self.is_the_images(path)
    }

    pub(super) fn is_folder(&self, path: &Path) -> bool {
        self.sources(path).first().is_some_and(|source| source.is_dir())
    }

    fn names_in(&self, folder: &Path) -> BTreeSet<OsString> {
        let sources = self.sources(folder).into_iter().filter(|source| !source.is_symlink());
        let entries = sources.filter_map(|source| source.read_dir().if_present("list a folder")).flatten();
        entries.filter_map(|entry| Some(entry.if_present("list a folder")?.file_name())).collect()
    }

    pub(in crate::sandbox::view) fn read_store(&self, path: &Path) -> io::Result<Vec<u8>> {
        let source = self.sources(path).into_iter().next().ok_or(io::ErrorKind::NotFound)?;
        let facts = source.metadata()?;
        // Root's own settings are kept even from tests that run as root.
        if source.starts_with("/etc") && facts.uid() == 0 && facts.mode() & 0o004 == 0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Beneath::open(Path::new("/"))?.read(source.strip_prefix("/").unwrap_or(&source), LARGEST_STORE)
    }
}

fn fits(pattern: &str, name: &OsStr) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => {
            name.to_str().and_then(|name| name.strip_prefix(start)).is_some_and(|it| it.ends_with(end))
        }
        None => name == pattern,
    }
}
