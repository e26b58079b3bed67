//! Keeps unpacked images for later runs, in a folder that only the caller can enter.
//!
//! An image is made under the folder's lock and gets its name only when it is whole. A run holds a shared lock on the
//! image that it uses, so that no other removes it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use crate::digest::sha256;
use crate::trace::{OrTrace, is_absent};

const NAME: &str = "contain-tests-images";
/// What is being made or removed. Whoever has the lock removes what a killed run left here.
const DRAFT: &str = "draft";
const FILES: &str = "files";
const DESCRIPTION: &str = "description.json";
/// Those in use stay even beyond these.
const MOST_IMAGES: usize = 8;
const MOST_BYTES: u64 = 16 << 30;
/// Less than the age at which a machine starts to remove single files from its temporary folders.
const LONGEST_STAY: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub variables: Vec<(String, String)>,
    pub bytes: u64,
}

pub struct Cached {
    pub files: PathBuf,
    pub description: Description,
    pub lock: File,
}

pub struct Cache {
    /// Free of links.
    folder: PathBuf,
}

/// Where it may be, the best first.
pub fn places() -> Vec<PathBuf> {
    let own = [std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from), std::env::home_dir().map(|it| it.join(".cache"))];
    let own = own.into_iter().flatten().filter(|folder| folder.is_absolute()).map(|folder| folder.join(NAME));
    own.chain(["/var/tmp", "/tmp"].map(|folder| format!("{folder}/{NAME}-{}", geteuid().as_raw()).into())).collect()
}

impl Cache {
    /// Takes the first of `places` that neither a pull request nor another user can have filled.
    pub fn open(places: &[PathBuf], is_outside_checkouts: impl Fn(&Path) -> bool) -> io::Result<Self> {
        let make = |place: &PathBuf| {
            let nearest = place.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(place);
            let facts = nearest.metadata()?;
            let is_for_all = facts.mode() & libc::S_ISVTX != 0;
            if !is_outside_checkouts(nearest) || !(facts.uid() == geteuid().as_raw() || is_for_all) {
                return Err(io::Error::other("it is in a checkout, or in another user's folder"));
            }
            DirBuilder::new().recursive(true).mode(0o700).create(place)?;
            let facts = place.symlink_metadata()?;
            if !facts.is_dir() || facts.uid() != geteuid().as_raw() || facts.mode() & 0o077 != 0 {
                return Err(io::Error::other("it is not the caller's alone"));
            }
            match File::open(place)?.try_lock() {
                Err(TryLockError::Error(error)) => Err(error),
                _ => place.canonicalize(),
            }
        };
        let found = places.iter().find_map(|it| make(it).or_trace(format_args!("keep images in {}", it.display())));
        let advice = "no folder can hold it; set XDG_CACHE_HOME to one of your own, outside the workspace";
        found.map(|folder| Self { folder }).ok_or_else(|| io::Error::other(advice))
    }

    /// `source` must identify the content. If it is new, `unpack` fills an empty folder.
    pub fn get(&self, source: &str, unpack: impl FnOnce(&Path) -> io::Result<Description>) -> io::Result<Cached> {
        // Nothing is synced to the disk, so no image is trusted after the machine has started again.
        let boot = sys::read_small("/proc/sys/kernel/random/boot_id")?;
        let place = self.folder.join(sha256(format!("{} {boot} {source}", env!("CARGO_PKG_VERSION")).as_bytes()));
        if let Some(found) = take(&place).filter(|_| !is_old(&place)) {
            return Ok(found);
        }
        let lock = File::open(&self.folder)?;
        lock.lock()?;
        self.tidy()?;
        // Another run may have made it meanwhile.
        if let Some(found) = take(&place) {
            return Ok(found);
        }
        tracing::debug!("unpacking the image to {}", place.display());
        let draft = self.folder.join(DRAFT);
        let made = fs::create_dir_all(draft.join(FILES)).and_then(|()| unpack(&draft.join(FILES))).and_then(|it| {
            fs::write(draft.join(DESCRIPTION), serde_json::to_vec(&it)?)?;
            fs::rename(&draft, &place)
        });
        let found = made.and_then(|()| take(&place).ok_or_else(|| io::Error::other("it has left the cache")));
        self.tidy().or_trace("tidy the cache of images");
        found
    }

    /// Needs the folder's lock.
    fn tidy(&self) -> io::Result<()> {
        let draft = self.folder.join(DRAFT);
        sys::remove_tree(&draft).or_else(|error| if is_absent(&error) { Ok(()) } else { Err(error) })?;
        let facts = self.folder.read_dir()?.flatten().filter_map(|it| Some((it.metadata().ok()?, it.path())));
        let mut images =
            Vec::from_iter(facts.filter(|(it, _)| it.is_dir()).map(|(it, path)| (it.modified().ok(), path)));
        images.sort();
        let (mut count, mut bytes) = (0, 0);
        for (_, place) in images.into_iter().rev() {
            let size = describe(&place).filter(|_| !is_old(&place)).map(|it| it.bytes);
            let fits = size.is_some_and(|size| count < MOST_IMAGES && bytes + size <= MOST_BYTES);
            let lock = File::open(&place)?;
            if fits || lock.try_lock().is_err() {
                (count, bytes) = (count + 1, bytes + size.unwrap_or_default());
            } else {
                fs::rename(&place, &draft)?;
                sys::remove_tree(&draft)?;
            }
        }
        Ok(())
    }
}

fn take(place: &Path) -> Option<Cached> {
    let lock = File::open(place).ok()?;
    lock.lock_shared().or_trace("lock an image")?;
    // It may have been removed, and even made again, before we had the lock.
    (lock.metadata().ok()?.ino() == place.metadata().ok()?.ino()).then_some(())?;
    lock.set_modified(SystemTime::now()).or_trace("mark an image as used");
    Some(Cached { files: place.join(FILES), description: describe(place)?, lock })
}

fn describe(place: &Path) -> Option<Description> {
    serde_json::from_slice(&fs::read(place.join(DESCRIPTION)).ok()?).or_trace("read an image's description")
}

fn is_old(place: &Path) -> bool {
    let made = place.join(DESCRIPTION).metadata().and_then(|facts| facts.modified());
    made.is_ok_and(|made| made.elapsed().is_ok_and(|age| age > LONGEST_STAY))
}
