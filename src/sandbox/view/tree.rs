//! The file view as it is being decided: what is shown, and what is hidden or replaced inside that.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use protocol::{Access, Blanks, Content, Cover, Mask, Mount};
use sys::mounts::MountEntry;

#[derive(Default)]
pub struct Tree {
    mounts: BTreeMap<PathBuf, (Content, bool)>,
    masks: BTreeMap<PathBuf, Cover>,
}

/// A path with its links resolved.
pub struct Traced {
    pub path: PathBuf,
    /// Each link on the way, and what it says.
    pub links: Vec<(PathBuf, PathBuf)>,
}

pub fn trace(path: &Path) -> io::Result<Traced> {
    let mut traced = Traced { path: "/".into(), links: Vec::new() };
    traced.follow(path).map(|()| traced)
}

impl Traced {
    fn follow(&mut self, path: &Path) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::CurDir => continue,
                Component::RootDir => {
                    self.path = "/".into();
                    continue;
                }
                Component::ParentDir => _ = self.path.pop(),
                _ => self.path.push(component),
            }
            match self.path.read_link() {
                Ok(_) if self.links.len() > 40 => return Err(rustix::io::Errno::LOOP.into()),
                Ok(target) => {
                    self.links.push((self.path.clone(), target.clone()));
                    self.path.pop();
                    self.follow(&target)?;
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn has_link_in(&self, folder: &Path) -> bool {
        self.links.iter().any(|(link, _)| link.starts_with(folder))
    }
}

impl Tree {
    pub fn put(&mut self, path: impl Into<PathBuf>, content: Content) {
        self.insert(path.into(), content, false);
    }

    fn insert(&mut self, path: PathBuf, content: Content, optional: bool) {
        self.masks.remove(&path);
        self.mounts.insert(path, (content, optional));
    }

    /// The mount through which the runner's own `path` is visible, if it is.
    fn showing(&self, path: &Path) -> Option<(&Path, &Content)> {
        let nearest =
            path.ancestors().find(|path| self.mounts.contains_key(*path) || self.masks.contains_key(*path))?;
        let (point, (content, _)) = self.mounts.get_key_value(nearest)?;
        matches!(content, Content::Folder { .. } | Content::File | Content::Socket).then_some((point, content))
    }

    pub fn shows(&self, path: &Path) -> bool {
        self.showing(path).is_some()
    }

    /// Whether the path lies in a fresh folder, where the tests can make it themselves.
    pub fn is_fresh(&self, path: &Path) -> bool {
        matches!(path.ancestors().find_map(|path| self.mounts.get(path)), Some((Content::Fresh { .. }, _)))
    }

    /// Makes the links that lead to a path work in the sandbox too.
    pub fn add_links(&mut self, traced: &Traced) {
        for (link, target) in &traced.links {
            if !self.shows(link) && !self.mounts.contains_key(link) {
                self.insert(link.clone(), Content::Link(target.clone()), true);
            }
        }
    }

    /// Shows a folder or a regular file of the runner, unless it is visible already. Anything else is an error.
    pub fn show(&mut self, traced: &Traced, access: Access, optional: bool) -> io::Result<()> {
        self.masks.remove(&traced.path);
        if !self.shows(&traced.path) {
            self.insert(traced.path.clone(), content_of(&traced.path, access)?, optional);
        }
        self.add_links(traced);
        Ok(())
    }

    /// Hides a path that exists. What is shown beneath it by a mount of its own stays.
    pub fn hide(&mut self, path: &Path) {
        if path.symlink_metadata().is_ok() && self.shows(path) {
            self.mounts.remove(path);
            self.masks.insert(path.into(), Cover::Hidden);
        }
    }

    /// Shows a copy of a file without these parts. One that is a mount of its own has no layer for a copy.
    pub fn blank(&mut self, path: &Path, blanks: Blanks) {
        match self.showing(path) {
            Some((_, Content::Folder { .. })) => _ = self.masks.insert(path.into(), Cover::Blanked(blanks)),
            _ => self.hide(path),
        }
    }

    /// Hides a path and everything beneath it.
    pub fn hide_all(&mut self, path: &Path) {
        self.hide(path);
        self.mounts.retain(|point, (content, _)| !point.starts_with(path) || matches!(content, Content::Fresh { .. }));
        let beneath = self.masks.range_mut(path.to_owned()..).take_while(|(mask, _)| mask.starts_with(path));
        beneath.for_each(|(_, cover)| *cover = Cover::Hidden);
    }

    /// Gives a file of our making this path, whether or not the runner has one there.
    pub fn write(&mut self, path: impl Into<PathBuf>, text: String) {
        let path = path.into();
        self.mounts.remove(&path);
        self.masks.insert(path, Cover::Text(text));
    }

    pub fn written(&self, path: &Path) -> Option<&str> {
        if let Cover::Text(text) = self.masks.get(path)? { Some(text) } else { None }
    }

    /// Text takes far less room in the plan.
    pub fn write_bytes(&mut self, path: impl Into<PathBuf>, bytes: Vec<u8>) {
        let path = path.into();
        self.mounts.remove(&path);
        self.masks.insert(path, String::from_utf8(bytes).map_or_else(|it| Cover::Bytes(it.into_bytes()), Cover::Text));
    }

    /// The folder may be closed to the caller. The run then goes on, with a note.
    pub fn write_into_image(&mut self, path: &Path, bytes: Vec<u8>) {
        let content = String::from_utf8(bytes).map_or_else(|it| Content::Bytes(it.into_bytes()), Content::Text);
        self.insert(path.into(), content, true);
    }

    pub fn is_cleaned(&self, path: &Path) -> bool {
        matches!(self.masks.get(path), Some(Cover::Blanked(_)))
    }

    pub fn has_mount_within(&self, path: &Path) -> bool {
        self.mount_points().any(|point| point.starts_with(path))
    }

    pub fn mount_points(&self) -> impl Iterator<Item = &Path> {
        self.mounts.keys().map(PathBuf::as_path)
    }

    pub fn masked(&self) -> impl Iterator<Item = &Path> {
        self.masks.keys().map(PathBuf::as_path)
    }

    /// The places from which on the runner's own files are out of sight.
    pub fn covered(&self) -> impl Iterator<Item = &Path> {
        self.masked().chain(self.mount_points().filter(|point| !self.shows(point)))
    }

    /// Whether `inner` lies in `folder`, with nothing out of sight on the way.
    pub fn shows_within(&self, folder: &Path, inner: &Path) -> bool {
        inner.starts_with(folder) && inner.ancestors().take_while(|step| *step != folder).all(|step| self.shows(step))
    }

    /// An overlay shows one file system, so each mount inside a shown folder needs an entry of its own.
    pub fn add_inner_mounts(&mut self, table: &[MountEntry]) {
        for MountEntry { point, .. } in table.iter().filter(|mount| mount.kind != "autofs") {
            if let Some((folder, &Content::Folder { access, .. })) = self.showing(point)
                && folder != point
            {
                // A file is bound as it is, with no overlay to keep root's secrets from tests that run as root.
                let is_roots = || point.metadata().is_ok_and(|facts| facts.uid() == 0 && facts.mode() & 0o004 == 0);
                match content_of(point, access) {
                    Ok(Content::File) if access == Access::Public && is_roots() => self.hide(point),
                    Ok(content) => self.insert(point.clone(), content, true),
                    // Such as `/dev/null`, bound over a file. The overlay would show what that covers.
                    Err(_) => self.hide(point),
                }
            }
        }
    }

    pub fn into_mounts(mut self) -> Vec<Mount> {
        let take = |(path, cover): (&PathBuf, &mut Cover)| (path.clone(), std::mem::replace(cover, Cover::Hidden));
        for (path, cover) in Vec::from_iter(self.masks.iter_mut().map(take)) {
            let folder = path.parent().and_then(|parent| self.showing(parent)).map(|(folder, _)| folder.to_owned());
            let in_hidden_folder = self.is_under_mask(&path);
            match (folder, cover) {
                (None, Cover::Text(text)) if !in_hidden_folder => self.insert(path, Content::Text(text), false),
                (None, Cover::Bytes(bytes)) if !in_hidden_folder => self.insert(path, Content::Bytes(bytes), false),
                (None, _) => {}
                (Some(_), Cover::Hidden) if self.has_mount_within(&path) => self.insert(path, Content::Empty, false),
                (Some(folder), cover) => {
                    if let (Some((Content::Folder { masks, .. }, _)), Ok(inner)) =
                        (self.mounts.get_mut(&folder), path.strip_prefix(&folder))
                    {
                        masks.push(Mask { path: inner.into(), cover });
                    }
                }
            }
        }
        self.mounts.into_iter().map(|(path, (content, optional))| Mount { path, content, optional }).collect()
    }

    fn is_under_mask(&self, path: &Path) -> bool {
        let mut above = path.ancestors().skip(1).take_while(|folder| !self.mounts.contains_key(*folder));
        above.any(|folder| self.masks.contains_key(folder))
    }
}

fn content_of(path: &Path, access: Access) -> io::Result<Content> {
    match path.metadata()? {
        facts if facts.is_dir() => Ok(Content::Folder { access, masks: Vec::new() }),
        facts if facts.is_file() => Ok(Content::File),
        _ => Err(io::Error::other("it is neither a folder nor a regular file")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_folder_with_a_mount_inside_becomes_an_empty_one() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().canonicalize().unwrap().join(path);
        for folder in ["opt/runner/work/app", "opt/runner/keys", "opt/private"] {
            std::fs::create_dir_all(at(folder)).unwrap();
        }
        std::os::unix::fs::symlink("opt/runner/work", at("work")).unwrap();
        let mut tree = Tree::default();
        tree.show(&trace(&at("opt")).unwrap(), Access::ReadOnly, false).unwrap();
        ["opt/runner", "opt/private", "opt/absent", "opt/runner/keys"].iter().for_each(|path| tree.hide(&at(path)));
        tree.show(&trace(&at("work/app")).unwrap(), Access::Throwaway, false).unwrap();

        let mounts: Vec<_> = tree.into_mounts().into_iter().map(|mount| (mount.path, mount.content)).collect();
        let masks = vec![Mask { path: "private".into(), cover: Cover::Hidden }];
        let expected = [
            (at("opt"), Content::Folder { access: Access::ReadOnly, masks }),
            (at("opt/runner"), Content::Empty),
            (at("opt/runner/work/app"), Content::Folder { access: Access::Throwaway, masks: Vec::new() }),
            (at("work"), Content::Link("opt/runner/work".into())),
        ];
        assert_eq!(mounts, expected);
    }
}
