//! Walks a path as the kernel would if the view were made of mounts.

use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode, ResolveFlags};
use rustix::io::{Errno, Result};

use super::without_links;
use crate::processes::Members;
use crate::{Layout, Listing, Place, Rights};

const MOST_LINKS: usize = 40;

pub struct View {
    pub layout: Layout,
    places: HashMap<OsString, Place>,
    pub listings: HashMap<OsString, Listing>,
    writable: Vec<PathBuf>,
}

pub struct Located {
    pub real: PathBuf,
    /// Whether the kernel, given the tests' own path, would get somewhere else.
    pub is_elsewhere: bool,
    pub kind: Kind,
    /// What is there, if one look could tell.
    pub object: Result<OwnedFd>,
}

impl Located {
    pub fn is_missing(&self) -> bool {
        matches!(self.object, Err(Errno::NOENT))
    }

    pub fn into_object(self, follows: bool) -> Result<OwnedFd> {
        match self.object {
            Err(Errno::LOOP) => {
                fs::openat2(fs::CWD, &self.real, super::only_a_path(follows), Mode::empty(), self.links())
            }
            object => object,
        }
    }

    /// What keeps the kernel from following a link that has been put in the way since.
    pub fn links(&self) -> ResolveFlags {
        if self.kind == Kind::ThroughProc { ResolveFlags::empty() } else { ResolveFlags::NO_SYMLINKS }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// It lies in the folder that `/proc` has for one of the tests' processes.
    AboutOurs,
    /// It is one of the links there, which is the kernel's to follow.
    ThroughProc,
}

/// A path under way, in the tests' terms and as the kernel would have it.
struct Walk {
    seen: PathBuf,
    unaided: PathBuf,
    has_diverged: bool,
    must_be_folder: bool,
}

impl View {
    pub fn new(mut layout: Layout) -> Self {
        let (places, listings) = (layout.places.drain(..).collect(), layout.listings.drain(..).collect());
        let writable =
            layout.rights.drain(..).filter(|(_, rights)| *rights == Rights::All).map(|(path, _)| path.into());
        Self { writable: writable.collect(), layout, places, listings }
    }

    pub fn is_writable(&self, real: &Path) -> bool {
        self.writable.iter().any(|folder| real.starts_with(folder))
    }

    /// Devices are neither this nor writable.
    pub fn is_read_only(&self, real: &Path) -> bool {
        !self.is_writable(real) && !real.starts_with("/dev")
    }

    fn real(&self, seen: &Path) -> PathBuf {
        let found = seen.ancestors().find_map(|folder| Some((folder, self.places.get(folder.as_os_str())?)));
        let (folder, base) = match found {
            Some((_, Place::Same)) => return seen.into(),
            Some((folder, Place::At(base))) => (folder.as_os_str().len(), base.as_os_str()),
            None => (usize::from(seen == Path::new("/")), self.layout.root.as_os_str()),
        };
        OsString::from_iter([base, OsStr::from_bytes(&seen.as_os_str().as_bytes()[folder..])]).into()
    }

    /// `start` is the real path of the folder that a relative path begins in.
    pub fn locate(&self, start: &Path, text: &[u8], follows: bool, caller: (i32, &mut Members)) -> Result<Located> {
        // A real path that has leaked, as through `/proc/self/maps`, works too.
        let spelt = Path::new(OsStr::from_bytes(text));
        let seen = Some(self.layout.as_seen(spelt)).filter(|seen| seen != spelt);
        let must_be_folder = text.ends_with(b"/");
        let mut walk = Walk {
            seen: self.layout.as_seen(start),
            unaided: start.into(),
            has_diverged: seen.is_some(),
            must_be_folder,
        };
        let mut left = parts(seen.as_ref().map_or(text, |seen| seen.as_os_str().as_bytes()));
        // Such a path names no entry, so it cannot be renamed or removed.
        let ends_in_dots =
            matches!(text.rsplit(|byte| *byte == b'/').find(|part| !part.is_empty()), Some(b"." | b".."));
        let follows = follows || ends_in_dots;
        let found = self.look(&walk.seen, &left, follows);
        let kind = match found {
            Err(Errno::LOOP) => self.follow(&mut walk, &mut left, follows, caller)?,
            // It could lapse before the kernel gets there, and what lies beyond has not been looked at.
            Err(Errno::ACCESS) => return Err(Errno::ACCESS),
            _ => Kind::Plain,
        };
        // What is left is the kernel's to find or to miss.
        let mut real = self.real(&walk.seen.iter().chain(left.iter().map(OsString::as_os_str)).collect::<PathBuf>());
        walk.unaided.extend(left);
        let is_elsewhere = walk.has_diverged || real != walk.unaided;
        let ending = if ends_in_dots { Some(".") } else { walk.must_be_folder.then_some("") };
        real.extend(ending);
        let object = if ending.is_some() { Err(Errno::LOOP) } else { found };
        Ok(Located { real, is_elsewhere, kind, object })
    }

    /// Most paths have no link in them, which one call can tell. `ELOOP` is for the others.
    fn look(&self, start: &Path, parts: &VecDeque<OsString>, follows: bool) -> Result<OwnedFd> {
        let whole: PathBuf = start.iter().chain(parts.iter().map(OsString::as_os_str)).collect();
        if whole.starts_with("/proc") || parts.iter().any(|part| part == "..") {
            return Err(Errno::LOOP);
        }
        without_links(&self.real(&whole), follows)
    }

    /// Takes the parts from `left`. Only the last may be missing.
    fn follow(
        &self,
        walk: &mut Walk,
        left: &mut VecDeque<OsString>,
        follows: bool,
        (thread, members): (i32, &mut Members),
    ) -> Result<Kind> {
        let (mut links, first) = (0, &walk.seen.clone());
        while let Some(part) = left.pop_front() {
            if part == ".." {
                let real = self.real(&walk.seen);
                kind_of(&walk.seen, members)?;
                if walk.seen != *first {
                    without_links(&real.join("."), true)?;
                }
                walk.has_diverged |= real != walk.unaided;
                _ = (walk.seen.pop(), walk.unaided.pop());
                continue;
            }
            walk.seen.push(&part);
            walk.unaided.push(&part);
            if left.is_empty() && !follows && process_in(&walk.seen).is_none() {
                break;
            }
            let real = self.real(&walk.seen);
            let target = match real.to_str() {
                Some("/proc/self") => Ok(members.process_of(thread).to_string().into()),
                Some("/proc/thread-self") => Ok(format!("{}/task/{thread}", members.process_of(thread)).into()),
                _ => read_link(&real),
            };
            let target: PathBuf = match target {
                Ok(target) if process_in(&walk.seen).is_some() => {
                    kind_of(&walk.seen, members)?;
                    // The kernel would go on from there among the runner's own files.
                    match (left.is_empty() && !(follows && part == "root"), target.is_absolute()) {
                        (true, _) => return Ok(Kind::ThroughProc),
                        (false, false) => return Err(Errno::NOTDIR),
                        (false, true) => walk.has_diverged = true,
                    }
                    target
                }
                Ok(target) => target,
                Err(Errno::INVAL) => continue,
                Err(Errno::NOENT) if left.is_empty() => break,
                Err(errno) => return kind_of(&walk.seen, members).and(Err(errno)),
            };
            links += 1;
            if links > MOST_LINKS {
                return Err(Errno::LOOP);
            }
            walk.has_diverged |= real != walk.unaided;
            _ = (walk.seen.pop(), walk.unaided.pop());
            if target.is_absolute() {
                (walk.seen, walk.unaided) = ("/".into(), "/".into());
            }
            walk.must_be_folder |= left.is_empty() && target.as_os_str().as_bytes().ends_with(b"/");
            let seen = self.layout.as_seen(&target);
            walk.has_diverged |= seen != target;
            parts(seen.as_os_str().as_bytes()).into_iter().rev().for_each(|part| left.push_front(part));
        }
        kind_of(&walk.seen, members)
    }
}

/// `EINVAL` for anything but a link.
fn read_link(real: &Path) -> Result<PathBuf> {
    let target = fs::readlinkat(without_links(real, false)?, "", Vec::new());
    let target = target.map_err(|errno| if errno == Errno::NOENT { Errno::INVAL } else { errno })?;
    Ok(OsStr::from_bytes(target.as_bytes()).into())
}

fn parts(path: &[u8]) -> VecDeque<OsString> {
    let parts = path.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b"."));
    parts.map(|part| OsStr::from_bytes(part).into()).collect()
}

fn process_in(seen: &Path) -> Option<i32> {
    seen.strip_prefix("/proc").ok()?.iter().next()?.to_str()?.parse().ok()
}

fn kind_of(seen: &Path, members: &Members) -> Result<Kind> {
    match process_in(seen) {
        None => Ok(Kind::Plain),
        Some(pid) if members.has(pid) => Ok(Kind::AboutOurs),
        Some(_) => Err(Errno::NOENT),
    }
}
