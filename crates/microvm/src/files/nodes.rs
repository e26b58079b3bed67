//! The files that the guest knows, each held by a descriptor, so that renaming and deleting work as they do here.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{self, AtFlags, Mode, OFlags, StatVfsMountFlags, Statx, StatxFlags};
use rustix::io::{Errno, Result};

use super::wire::words;

const ROOT: u64 = 1;
/// For how many seconds the guest may believe what it was told.
const READ_ONLY: u64 = 24 * 3600;
const WRITABLE: u64 = 1;
const SHARED: u64 = 0;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    mount: u64,
    inode: (u32, u32, u64),
    /// For a file that had several names already. An overlay parts them at the first write.
    place: Option<(u64, CString)>,
}

impl Key {
    fn of(facts: &Statx) -> Self {
        Self { mount: facts.stx_mnt_id, inode: (facts.stx_dev_major, facts.stx_dev_minor, facts.stx_ino), place: None }
    }
}

pub struct Node {
    pub file: Arc<OwnedFd>,
    pub kind: u32,
    pub patience: u64,
    is_shared: bool,
    key: Key,
    lookups: u64,
}

pub struct Nodes {
    by_id: HashMap<u64, Node>,
    ids: HashMap<Key, u64>,
    last_id: u64,
    /// The caller's uid, which is 0 in this process.
    pub uid: u32,
    /// The root's entry beneath which the supervisor changes files too.
    shared: CString,
}

fn facts(folder: impl AsFd, name: &CStr) -> Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
    fs::statx(folder, name, flags, StatxFlags::BASIC_STATS | StatxFlags::MNT_ID)
}

fn kind(facts: &Statx) -> u32 {
    u32::from(facts.stx_mode) & libc::S_IFMT
}

/// The guest sees one device, on which no two files may have the same number.
pub fn inode_number(device: u64, inode: u64) -> u64 {
    inode ^ (device.wrapping_mul(0x9e37_79b9) & 0xf_ffff) << 32
}

impl Nodes {
    pub fn new(uid: u32, shared: CString) -> Result<Self> {
        let file = fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let (key, kind) = (Key::of(&facts(&file, c"")?), libc::S_IFDIR);
        let root = Node { file: file.into(), kind, patience: READ_ONLY, is_shared: false, key, lookups: u64::MAX / 2 };
        Ok(Self { by_id: [(ROOT, root)].into(), ids: HashMap::new(), last_id: ROOT, uid, shared })
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn get(&self, id: u64) -> Result<&Node> {
        self.by_id.get(&id).ok_or(Errno::STALE)
    }

    fn id_of(&self, facts: &Statx, parent: u64, name: &CStr) -> Option<u64> {
        let key = Key::of(facts);
        self.ids.get(&key).or_else(|| self.ids.get(&Key { place: Some((parent, name.into())), ..key })).copied()
    }

    /// The regular file of this name, if the guest knows it.
    pub fn known_file(&self, parent: u64, name: &CStr) -> Option<&Node> {
        let facts = facts(&self.get(parent).ok()?.file, name).ok().filter(|facts| kind(facts) == libc::S_IFREG)?;
        self.by_id.get(&self.id_of(&facts, parent, name)?)
    }

    /// The answer to a lookup, which the guest later tells us to forget.
    pub fn entry(&mut self, parent: u64, name: &CStr) -> Result<Vec<u8>> {
        let folder = self.get(parent)?;
        let file = fs::openat(&folder.file, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        let facts = facts(&file, c"")?;
        let id = match self.id_of(&facts, parent, name) {
            Some(id) => id,
            None => {
                let is_shared = folder.is_shared || (parent == ROOT && name == &*self.shared);
                let patience = match is_shared {
                    _ if facts.stx_mnt_id == folder.key.mount => folder.patience,
                    _ if fs::fstatvfs(&file)?.f_flag.contains(StatVfsMountFlags::RDONLY) => READ_ONLY,
                    true => SHARED,
                    false => WRITABLE,
                };
                let has_other_names = kind(&facts) != libc::S_IFDIR && facts.stx_nlink > 1;
                let key = Key { place: has_other_names.then(|| (parent, name.into())), ..Key::of(&facts) };
                self.last_id += 1;
                self.ids.insert(key.clone(), self.last_id);
                let node = Node { file: file.into(), kind: kind(&facts), patience, is_shared, key, lookups: 0 };
                self.by_id.insert(self.last_id, node);
                self.last_id
            }
        };
        let node = self.by_id.get_mut(&id).ok_or(Errno::STALE)?;
        node.lookups += 1;
        Ok([words(&[id, 0, node.patience, node.patience], &[0, 0]), self.described(&facts)].concat())
    }

    pub fn attributes(&self, id: u64) -> Result<Vec<u8>> {
        let node = self.get(id)?;
        Ok([words(&[node.patience], &[0, 0]), self.described(&facts(&node.file, c"")?)].concat())
    }

    fn described(&self, facts: &Statx) -> Vec<u8> {
        let times = [facts.stx_atime, facts.stx_mtime, facts.stx_ctime];
        let ([read, changed, touched], [a, b, c]) = (times.map(|it| it.tv_sec as u64), times.map(|it| it.tv_nsec));
        let number = inode_number(fs::makedev(facts.stx_dev_major, facts.stx_dev_minor), facts.stx_ino);
        let uid = if facts.stx_uid == 0 { self.uid } else { facts.stx_uid };
        words(
            &[number, facts.stx_size, facts.stx_blocks, read, changed, touched],
            &[a, b, c, facts.stx_mode.into(), facts.stx_nlink, uid, facts.stx_gid, 0, facts.stx_blksize, 0],
        )
    }

    pub fn forget(&mut self, id: u64, lookups: u64) {
        let Some(node) = self.by_id.get_mut(&id) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0 {
            self.ids.remove(&node.key);
            self.by_id.remove(&id);
        }
    }
}
