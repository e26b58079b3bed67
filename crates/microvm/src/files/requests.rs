//! Carries out the guest's requests, one at a time. None can block, since only files and folders are opened.

use std::collections::HashMap;
use std::ffi::CStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, PoisonError};

use rustix::buffer::spare_capacity;
use rustix::fs::{self, AtFlags, FallocateFlags, FileType, Gid, Mode, OFlags, RenameFlags, Timespec, Timestamps, Uid};
use rustix::io::{Errno, Result};

use super::Deleted;
use super::nodes::{Nodes, inode_number};
use super::wire::{self, Fields, LARGEST_TRANSFER, words};

const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const SETATTR: u32 = 4;
const READLINK: u32 = 5;
const SYMLINK: u32 = 6;
const MKNOD: u32 = 8;
const MKDIR: u32 = 9;
const UNLINK: u32 = 10;
const RMDIR: u32 = 11;
const RENAME: u32 = 12;
const LINK: u32 = 13;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const STATFS: u32 = 17;
const RELEASE: u32 = 18;
const FSYNC: u32 = 20;
const INIT: u32 = 26;
const OPENDIR: u32 = 27;
const READDIR: u32 = 28;
const RELEASEDIR: u32 = 29;
const CREATE: u32 = 35;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;
const FALLOCATE: u32 = 43;
const RENAME2: u32 = 45;

/// Reads ahead, truncates on opening, writes in bulk, drops the cache of a file that changed, and caches links.
const FEATURES: u32 = 1 | 1 << 3 | 1 << 5 | 1 << 12 | 1 << 23;
const KEEP_CACHE: u32 = 2;
/// Each write comes with its position, so appending is the guest's business.
const OPEN_FLAGS: OFlags = OFlags::RWMODE.union(OFlags::TRUNC);

pub struct Server {
    pub nodes: Nodes,
    /// `/proc/self/fd`, the only way to open or change a file by its descriptor.
    own_descriptors: OwnedFd,
    handles: HashMap<u64, OwnedFd>,
    last_handle: u64,
    deleted: Deleted,
}

fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits & 0o7777)
}

impl Server {
    pub fn new(nodes: Nodes, own_descriptors: OwnedFd, deleted: Deleted) -> Self {
        Self { nodes, own_descriptors, handles: HashMap::new(), last_handle: 0, deleted }
    }

    pub fn answer(&mut self, request: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut fields = Fields(request);
        let (_, operation, unique, id) = (fields.u32()?, fields.u32()?, fields.u64()?, fields.u64()?);
        fields.take::<16>()?;
        match operation {
            FORGET => self.nodes.forget(id, fields.u64()?),
            BATCH_FORGET => {
                fields.u64()?;
                while let (Ok(id), Ok(lookups)) = (fields.u64(), fields.u64()) {
                    self.nodes.forget(id, lookups);
                }
            }
            INTERRUPT => {}
            _ => return Ok(Some(wire::answer(unique, self.carry_out(operation, id, fields)))),
        }
        Ok(None)
    }

    fn carry_out(&mut self, operation: u32, id: u64, mut fields: Fields<'_>) -> Result<Vec<u8>> {
        let empty = |()| Vec::new();
        match operation {
            INIT => {
                Ok(words(&[], &[7, 31, LARGEST_TRANSFER, FEATURES, 0, LARGEST_TRANSFER, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0]))
            }
            LOOKUP => match self.nodes.entry(id, fields.name()?) {
                // An entry with no node, which the guest may remember.
                Err(Errno::NOENT) => Ok([words(&[0, 0, self.nodes.get(id)?.patience], &[]), vec![0; 104]].concat()),
                entry => entry,
            },
            GETATTR => self.nodes.attributes(id),
            SETATTR => self.change(id, fields).and_then(|()| self.nodes.attributes(id)),
            READLINK => Ok(fs::readlinkat(self.file(id)?, c"", Vec::new())?.into_bytes()),
            SYMLINK | MKNOD | MKDIR | LINK => {
                self.make(operation, id, fields).and_then(|name| self.nodes.entry(id, name))
            }
            UNLINK => {
                let name = fields.name()?;
                self.deleting(id, name, || fs::unlinkat(self.file(id)?, name, AtFlags::empty())).map(empty)
            }
            RMDIR => fs::unlinkat(self.file(id)?, fields.name()?, AtFlags::REMOVEDIR).map(empty),
            RENAME | RENAME2 => {
                let to = fields.u64()?;
                let flags = RenameFlags::from_bits_retain(if operation == RENAME2 { fields.u64()? as u32 } else { 0 });
                let (old, new) = (fields.name()?, fields.name()?);
                self.deleting(to, new, || fs::renameat_with(self.file(id)?, old, self.file(to)?, new, flags)).map(empty)
            }
            OPEN => {
                let file = self.reopen(id, libc::S_IFREG, OFlags::from_bits_retain(fields.u32()?) & OPEN_FLAGS)?;
                Ok(self.hand_out(file, if self.nodes.get(id)?.patience == 0 { 0 } else { KEEP_CACHE }))
            }
            OPENDIR => self.reopen(id, libc::S_IFDIR, OFlags::RDONLY).map(|folder| self.hand_out(folder, 0)),
            CREATE => {
                let flags = OFlags::from_bits_retain(fields.u32()?) & (OPEN_FLAGS | OFlags::EXCL);
                let (bits, _, name) = (fields.u32()?, fields.u64()?, fields.name()?);
                let flags = flags | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let file = fs::openat(self.file(id)?, name, flags, mode(bits))?;
                Ok([self.nodes.entry(id, name)?, self.hand_out(file, 0)].concat())
            }
            RELEASE | RELEASEDIR => self.handles.remove(&fields.u64()?).map(|_| Vec::new()).ok_or(Errno::BADF),
            READ | READDIR | WRITE | FSYNC | FALLOCATE => use_handle(operation, self.handle(fields.u64()?)?, fields),
            STATFS => {
                let it = fs::fstatvfs(self.file(id)?)?;
                let sizes = [it.f_bsize, it.f_namemax, it.f_frsize, 0, 0, 0, 0, 0, 0, 0].map(|size| size as u32);
                Ok(words(&[it.f_blocks, it.f_bfree, it.f_bavail, it.f_files, it.f_ffree], &sizes))
            }
            // The guest then does without, or does it alone, as with locks.
            _ => Err(Errno::NOSYS),
        }
    }

    fn file(&self, id: u64) -> Result<&OwnedFd> {
        Ok(&self.nodes.get(id)?.file)
    }

    fn handle(&self, handle: u64) -> Result<&OwnedFd> {
        self.handles.get(&handle).ok_or(Errno::BADF)
    }

    /// Its name among our descriptors.
    fn number(&self, id: u64) -> Result<String> {
        Ok(self.file(id)?.as_raw_fd().to_string())
    }

    fn reopen(&self, id: u64, kind: u32, flags: OFlags) -> Result<OwnedFd> {
        if self.nodes.get(id)?.kind != kind {
            return Err(Errno::INVAL);
        }
        fs::openat(&self.own_descriptors, self.number(id)?, flags | OFlags::CLOEXEC, Mode::empty())
    }

    fn hand_out(&mut self, file: OwnedFd, flags: u32) -> Vec<u8> {
        self.last_handle += 1;
        self.handles.insert(self.last_handle, file);
        words(&[self.last_handle], &[flags, 0])
    }

    fn deleting(&self, folder: u64, name: &CStr, delete: impl FnOnce() -> Result<()>) -> Result<()> {
        let file = self.nodes.known_file(folder, name).map(|node| Arc::downgrade(&node.file));
        delete().map(|()| self.deleted.lock().unwrap_or_else(PoisonError::into_inner).extend(file))
    }

    /// Returns the name of the new entry.
    fn make<'a>(&self, operation: u32, id: u64, mut fields: Fields<'a>) -> Result<&'a CStr> {
        let folder = self.file(id)?;
        match operation {
            SYMLINK => {
                let name = fields.name()?;
                fs::symlinkat(fields.text()?, folder, name).map(|()| name)
            }
            MKNOD => {
                let (bits, _, name) = (fields.u32()?, fields.take::<12>()?, fields.name()?);
                fs::mknodat(folder, name, FileType::from_raw_mode(bits), mode(bits), 0).map(|()| name)
            }
            MKDIR => {
                let (bits, _, name) = (fields.u32()?, fields.u32()?, fields.name()?);
                fs::mkdirat(folder, name, mode(bits)).map(|()| name)
            }
            _ => {
                let (old, name) = (self.number(fields.u64()?)?, fields.name()?);
                fs::linkat(&self.own_descriptors, old, folder, name, AtFlags::SYMLINK_FOLLOW).map(|()| name)
            }
        }
    }

    fn change(&self, id: u64, mut fields: Fields<'_>) -> Result<()> {
        let (wanted, handle, size, _) = (fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?);
        let (seconds, _) = ([fields.u64()?, fields.u64()?], fields.u64()?);
        let (nanoseconds, _) = ([fields.u32()?, fields.u32()?], fields.u32()?);
        let (bits, _, uid, gid) = (fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?);
        let [has_mode, has_uid, has_gid, has_size, has_read, has_changed, has_handle, is_read_now, is_changed_now] =
            std::array::from_fn(|bit| wanted & 1 << bit != 0);
        if has_mode {
            fs::chmodat(&self.own_descriptors, self.number(id)?, mode(bits), AtFlags::empty())?;
        }
        if has_uid || has_gid {
            let uid = has_uid.then(|| Uid::from_raw_unchecked(if uid == self.nodes.uid { 0 } else { uid }));
            fs::chownat(self.file(id)?, c"", uid, has_gid.then(|| Gid::from_raw_unchecked(gid)), AtFlags::EMPTY_PATH)?;
        }
        match (has_size, has_handle) {
            (true, true) => fs::ftruncate(self.handle(handle)?, size)?,
            (true, false) => fs::ftruncate(self.reopen(id, libc::S_IFREG, OFlags::WRONLY)?, size)?,
            (false, _) => {}
        }
        let time = |index: usize, is_given, is_now| match (is_given, is_now) {
            (_, true) => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
            (true, _) => Timespec { tv_sec: seconds[index] as i64, tv_nsec: nanoseconds[index].into() },
            _ => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        };
        let (last_access, last_modification) = (time(0, has_read, is_read_now), time(1, has_changed, is_changed_now));
        let times = Timestamps { last_access, last_modification };
        fs::utimensat(&self.own_descriptors, self.number(id)?, &times, AtFlags::empty())
    }
}

fn use_handle(operation: u32, file: &OwnedFd, mut fields: Fields<'_>) -> Result<Vec<u8>> {
    if operation == FSYNC {
        return fs::fsync(file).map(|()| Vec::new());
    }
    let (position, length) = (fields.u64()?, fields.u64()?);
    // Only an allocation's length is a long field.
    let size = (length as u32).min(LARGEST_TRANSFER) as usize;
    match operation {
        READ => {
            let mut bytes = Vec::with_capacity(size);
            rustix::io::pread(file, spare_capacity(&mut bytes), position)?;
            bytes.truncate(size);
            Ok(bytes)
        }
        READDIR => list(file, position, size),
        WRITE => {
            fields.take::<16>()?;
            rustix::io::pwrite(file, fields.0, position).map(|written| words(&[], &[written as u32, 0]))
        }
        _ => {
            fs::fallocate(file, FallocateFlags::from_bits_retain(fields.u32()?), position, length).map(|()| Vec::new())
        }
    }
}

fn list(folder: &OwnedFd, position: u64, size: usize) -> Result<Vec<u8>> {
    fs::seek(folder, fs::SeekFrom::Start(position))?;
    let (device, mut buffer, mut listing) = (fs::fstat(folder)?.st_dev, Vec::with_capacity(size), Vec::new());
    let mut entries = fs::RawDir::new(folder, buffer.spare_capacity_mut());
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        let kind = if entry.file_type() == FileType::Unknown { 0 } else { entry.file_type().as_raw_mode() >> 12 };
        let end = listing.len() + (24 + name.len()).next_multiple_of(8);
        if end > size {
            break;
        }
        listing
            .extend(words(&[inode_number(device, entry.ino()), entry.next_entry_cookie()], &[name.len() as u32, kind]));
        listing.extend_from_slice(name);
        listing.resize(end, 0);
    }
    Ok(listing)
}
