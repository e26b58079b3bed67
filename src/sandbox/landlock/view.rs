//! Builds the planned view out of plain folders: what the tests may change is copied, and the rest is the runner's own.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use broker::{Layout, Listing, Place, Rights};
use protocol::{Access, Content, Cover, Failure, Mask, Mount, Plan, Step};
use rustix::fs::{self, AtFlags, Mode, OFlags};
use sys::Beneath;

use super::copy::{self, Copied};
use super::rights;
use crate::attribution::hooks;

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEV_LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
/// Names in the scratch folder.
const ROOT: &str = "root";
const READ_ONLY_WORKSPACE: &str = "workspace";

pub struct View {
    pub layout: Layout,
    pub workspace: Beneath,
    pub copied: Copied,
    pub inner_mounts: Vec<PathBuf>,
    pub skipped: Vec<Failure>,
    /// What the copies take on the disk.
    pub bytes: u64,
    pub has_terminals: bool,
}

struct Builder<'a> {
    plan: &'a Plan,
    scratch_path: &'a Path,
    /// Everything is made through it, so that no link in a copy leads elsewhere.
    scratch: Beneath,
    /// Where each is, relative to the scratch folder. With nothing, it is the runner's own.
    places: BTreeMap<PathBuf, Option<PathBuf>>,
    layout: Layout,
    listings: BTreeMap<PathBuf, Listing>,
    copied: Copied,
    bytes: u64,
}

pub fn build(plan: &Plan, scratch_path: &Path) -> Result<View, Failure> {
    let (root, temporary, binds) = (scratch_path.join(ROOT), scratch_path.join("calls"), scratch_path.join("binds"));
    [&root, &temporary, &binds].into_iter().try_for_each(std::fs::create_dir).step("fill the scratch folder")?;
    let rights = [(&root, Rights::Read), (&temporary, Rights::Read), (&binds, Rights::Bind)];
    let rights = rights.map(|(path, rights)| (path.into(), rights)).into();
    let mut builder = Builder {
        plan,
        scratch_path,
        scratch: Beneath::open(scratch_path).step("open the scratch folder")?,
        places: [("/".into(), Some(ROOT.into()))].into(),
        layout: Layout { root, temporary, binds, rights, ..Layout::default() },
        listings: BTreeMap::new(),
        copied: Copied::default(),
        bytes: 0,
    };
    let (mut skipped, mut inner_mounts) = (Vec::new(), Vec::new());
    for mount in &plan.mounts {
        match builder.add(mount).step(format_args!("show {}", mount.path.display())) {
            Err(failure) if mount.optional => skipped.push(failure),
            outcome => outcome?,
        }
        if matches!(mount.content, Content::Folder { access: Access::Throwaway, .. }) && plan.writable_only.is_none() {
            inner_mounts.extend(
                mount.path.strip_prefix(&plan.workspace).ok().filter(|it| *it != Path::new("")).map(PathBuf::from),
            );
        }
    }
    let workspace = builder.finish_workspace().step("open the copy of the workspace")?;
    let Builder { places, mut layout, listings, copied, bytes, .. } = builder;
    let has_terminals = places.contains_key(Path::new("/dev/pts"));
    let place = |real: Option<PathBuf>| real.map_or(Place::Same, |real| Place::At(scratch_path.join(real).into()));
    layout.places.extend(
        places.into_iter().filter(|(path, _)| path != Path::new("/")).map(|(path, real)| (path.into(), place(real))),
    );
    layout.listings = listings.into_iter().map(|(folder, listing)| (folder.into(), listing)).collect();
    Ok(View { layout, workspace, copied, inner_mounts, skipped, bytes, has_terminals })
}

impl Builder<'_> {
    fn add(&mut self, Mount { path, content, .. }: &Mount) -> io::Result<()> {
        match content {
            Content::Folder { access: Access::Throwaway, masks } => self.copy(path, masks),
            Content::Folder { access, masks } => self.show_folder(path, masks, *access == Access::Public),
            Content::File => self.show(path, Some(Rights::Read)),
            Content::Socket => self.show(path, None).map(|()| self.layout.sockets.push(path.clone())),
            Content::Moved(real) => {
                self.write(path, b"")?;
                self.places.remove(path);
                self.layout.places.push((path.into(), Place::At(real.into())));
                self.layout.rights.push((real.into(), Rights::Read));
                Ok(())
            }
            Content::Link(target) => self.link(path, target),
            Content::Text(text) => self.write(path, text.as_bytes()),
            Content::Bytes(bytes) => self.write(path, bytes),
            // The supervisor finds these by their names.
            Content::Fresh { name, mode } if path.starts_with(hooks::FOLDER) => {
                self.set_apart(path, name, *mode, Rights::All)
            }
            Content::Supplied { name } => self.set_apart(path, name, 0o700, Rights::Read),
            Content::Fresh { mode, .. } => self.fresh(path, *mode),
            Content::Empty | Content::MountPoint => self.folder(path).map(drop),
            Content::Proc => self.show(path, Some(Rights::List)).map(|()| self.layout.rights.extend(rights::in_proc())),
            Content::Sys => self.show(path, Some(Rights::List)).map(|()| self.layout.rights.extend(rights::in_sys())),
            Content::Dev => self.devices(),
        }
    }

    /// Where a path is in the scratch folder, unless it is the runner's own.
    fn place_of(&self, path: &Path) -> Option<PathBuf> {
        let (folder, place) = path.ancestors().find_map(|folder| self.places.get_key_value(folder))?;
        Some(place.as_ref()?.iter().chain(path.strip_prefix(folder).ok()?).collect())
    }

    /// Makes a path the tests' own. Returns its parent, which now exists, and its name there.
    fn own(&mut self, path: &Path, is_folder: bool) -> io::Result<(Beneath, PathBuf)> {
        if self.place_of(path).is_none() {
            // The first part that the runner lacks, or else the last.
            let missing = path.ancestors().take_while(|part| part.symlink_metadata().is_err()).last();
            let top = missing.unwrap_or(path);
            if let Some((parent, name)) = missing.and_then(|it| it.parent().zip(it.file_name())) {
                self.listings.entry(parent.into()).or_default().added.push((name.into(), is_folder || top != path));
            }
            self.places.insert(top.into(), Some(Path::new(ROOT).join(top.strip_prefix("/").unwrap_or(top))));
        }
        let place = self.place_of(path).ok_or(io::ErrorKind::NotFound)?;
        let (parent, name) = place.parent().zip(place.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        Ok((self.scratch.make_folder(parent, 0o755)?, name.into()))
    }

    fn folder(&mut self, path: &Path) -> io::Result<Beneath> {
        self.own(path, true).and_then(|(parent, name)| parent.make_folder(&name, 0o755))
    }

    fn allow(&mut self, path: &Path, rights: Rights) {
        self.layout.rights.extend(self.place_of(path).map(|place| (self.scratch_path.join(place).into(), rights)));
    }

    fn fresh(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        fs::chmodat(self.folder(path)?, ".", Mode::from_raw_mode(mode), AtFlags::empty())?;
        self.allow(path, Rights::All);
        Ok(())
    }

    /// For a folder that must not get the rights of those around it.
    fn set_apart(&mut self, path: &Path, name: &str, mode: u32, rights: Rights) -> io::Result<()> {
        self.folder(path)?;
        self.scratch.make_folder(Path::new(name), mode)?;
        self.places.insert(path.into(), Some(name.into()));
        self.layout.moved.push((self.scratch_path.join(name), path.into()));
        self.allow(path, rights);
        Ok(())
    }

    fn create(&mut self, path: &Path, mode: u32) -> io::Result<File> {
        let (parent, name) = self.own(path, false)?;
        let file = parent.open_with(&name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, Mode::RUSR)?;
        Ok(fs::fchmod(&file, Mode::from_raw_mode(mode & 0o777)).map(|()| file.into())?)
    }

    fn write(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let real = path.symlink_metadata().ok().filter(|real| real.is_file());
        let is_program = bytes.starts_with(b"#!") || bytes.starts_with(b"\x7fELF");
        let mode = real.map_or(if is_program { 0o755 } else { 0o644 }, |real| real.mode() | 0o400);
        self.create(path, mode)?.write_all(bytes)
    }

    fn link(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        self.own(path, false).and_then(|(parent, name)| Ok(fs::symlinkat(target, parent, name)?))
    }

    /// The runner's own. In a folder of the tests', an empty entry stands for it in listings.
    fn show(&mut self, path: &Path, rights: Option<Rights>) -> io::Result<()> {
        match (self.place_of(path), path.metadata()?.is_dir()) {
            (None, _) => {}
            (Some(_), true) => drop(self.folder(path)?),
            (Some(_), false) => drop(self.create(path, 0o444)?),
        }
        self.places.insert(path.into(), None);
        self.layout.rights.extend(rights.map(|rights| (path.into(), rights)));
        Ok(())
    }

    fn hide(&mut self, path: &Path) {
        if let (None, Some((parent, name))) = (self.place_of(path), path.parent().zip(path.file_name())) {
            self.listings.entry(parent.into()).or_default().hidden.push(name.into());
            self.places.insert(path.into(), Some(Path::new(ROOT).join(path.strip_prefix("/").unwrap_or(path))));
        }
    }

    fn cover(&mut self, folder: &Path, Mask { path: inner, cover }: &Mask) -> io::Result<()> {
        let path = folder.join(inner);
        match cover {
            Cover::Hidden => self.hide(&path),
            Cover::Text(text) => self.write(&path, text.as_bytes())?,
            Cover::Bytes(bytes) => self.write(&path, bytes)?,
            Cover::Blanked(blanks) => match Beneath::open(folder).and_then(|folder| folder.file(inner)) {
                Ok(real) if !blanks.copy(&real, &self.create(&path, real.metadata()?.mode() | 0o400)?)? => {
                    self.own(&path, false)
                        .and_then(|(parent, name)| Ok(fs::unlinkat(parent, name, AtFlags::empty())?))?;
                }
                Ok(_) => {}
                Err(_) => self.hide(&path),
            },
        }
        Ok(())
    }

    /// The paths beneath a folder, relative to it, that have a mask or a mount of their own.
    fn exceptions(&self, folder: &Path, masks: &[Mask]) -> Vec<PathBuf> {
        let mounts = self.plan.mounts.iter().filter_map(|mount| mount.path.strip_prefix(folder).ok());
        mounts
            .filter(|inner| *inner != Path::new(""))
            .chain(masks.iter().map(|mask| &*mask.path))
            .map(PathBuf::from)
            .collect()
    }

    fn show_folder(&mut self, path: &Path, masks: &[Mask], only_public: bool) -> io::Result<()> {
        self.show(path, Some(Rights::List))?;
        let mut exceptions = self.exceptions(path, masks);
        let private = if only_public { rights::private_entries(path, &exceptions) } else { Vec::new() };
        // It may be in a shown folder, and holds the copies with more rights than the tests may have.
        exceptions.extend(self.scratch_path.strip_prefix(path).map(PathBuf::from));
        masks.iter().try_for_each(|mask| self.cover(path, mask))?;
        exceptions.extend(private);
        self.layout
            .rights
            .extend(rights::readable(path, &exceptions).into_iter().map(|path| (path.into(), Rights::Read)));
        Ok(())
    }

    fn copy(&mut self, path: &Path, masks: &[Mask]) -> io::Result<()> {
        let is_sealed = self.plan.writable_only.is_some() && path.starts_with(&self.plan.workspace);
        if is_sealed && path == self.plan.workspace {
            self.set_apart(path, READ_ONLY_WORKSPACE, 0o755, Rights::Read)?;
        }
        let (source, target) = (Beneath::open(path)?, self.folder(path)?);
        let (bytes, copied) = copy::tree(&source, &target, &self.exceptions(path, masks))?;
        self.bytes += bytes;
        if let Ok(inner) = path.strip_prefix(&self.plan.workspace) {
            self.copied.add(inner, copied);
        }
        if !is_sealed {
            self.allow(path, Rights::All);
        }
        masks.iter().try_for_each(|mask| self.cover(path, mask))
    }

    /// The machine has one pool of terminals. So the tests get it only if nobody else has one, which they could open.
    fn devices(&mut self) -> io::Result<()> {
        self.fresh(Path::new("/dev/shm"), 0o1777)?;
        DEV_LINKS.into_iter().try_for_each(|(path, target)| self.link(Path::new(path), Path::new(target)))?;
        let terminals = rights::are_terminals_free().then_some(["/dev/ptmx", "/dev/pts"]);
        let mut present =
            DEVICES.into_iter().chain(terminals.into_iter().flatten()).map(Path::new).filter(|it| it.exists());
        present.try_for_each(|path| match path.read_link() {
            Ok(target) => self.link(path, &target),
            Err(_) => self.show(path, Some(Rights::Device)),
        })
    }

    fn finish_workspace(&mut self) -> io::Result<Beneath> {
        let plan = self.plan;
        for writable in plan.writable_only.iter().flatten() {
            let path = plan.workspace.join(&writable.path);
            let (parent, name) = self.own(&path, writable.is_folder)?;
            match (parent.stat(&name), writable.is_folder) {
                (Ok(_), _) => {}
                (Err(_), true) => drop(self.folder(&path)?),
                (Err(_), false) => drop(self.create(&path, 0o644)?),
            }
            self.allow(&path, Rights::All);
        }
        self.copied.close(&self.scratch)?;
        self.scratch.folder(&self.place_of(&plan.workspace).ok_or(io::ErrorKind::NotFound)?)
    }
}
