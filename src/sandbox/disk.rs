//! Measures the disk space that the tests hold.

use std::collections::HashSet;
use std::fs::DirEntry;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{self, AtFlags, FileType, Stat};
use sys::Beneath;

use super::backend::Inside;

/// Every entry counts for at least this, so that a flood of empty files cannot use up the runner's inodes.
pub const SMALLEST_ENTRY: u64 = 1024;
const DEEPEST: u32 = 256;
const MOST_INODES_REMEMBERED: usize = 200_000;
/// The runner needs some room for the report and its own log, whoever is filling the disk.
const RESERVE: u64 = 64 << 20;
const UNBOUNDED: u64 = 1 << 60;

pub fn free_space(folder: &impl AsFd) -> u64 {
    match fs::fstatvfs(folder) {
        // A tmpfs with no size reports no blocks at all.
        Ok(facts) if facts.f_blocks == 0 => UNBOUNDED,
        Ok(facts) => facts.f_bavail.saturating_mul(facts.f_frsize),
        Err(_) => 0,
    }
}

pub fn space_of(facts: &Stat) -> u64 {
    (facts.st_blocks as u64 * 512).max(SMALLEST_ENTRY)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Fine,
    OverCap,
    /// The disk ran out before the tests reached their cap.
    Full,
}

/// Small enough that the tests can reach any cap that fitted on the disk.
fn reserve(free_at_start: u64, cap: u64) -> u64 {
    let beyond_cap = free_at_start.checked_sub(cap).unwrap_or(u64::MAX);
    RESERVE.min(free_at_start / 20).min(beyond_cap / 2)
}

/// Counting files is slow, and free space moves with other jobs too. So free space says when to count.
pub struct Gauge {
    inside: Arc<Inside>,
    free_at_start: u64,
    counted: u64,
    free_when_counted: u64,
    next_count: Instant,
}

impl Gauge {
    pub fn new(inside: Arc<Inside>) -> Self {
        let free = free_space(&inside.scratch);
        Self { inside, free_at_start: free, counted: 0, free_when_counted: free, next_count: Instant::now() }
    }

    pub fn level(&mut self, cap: u64, is_last_look: bool) -> Level {
        let (free, started) = (free_space(&self.inside.scratch), Instant::now());
        let estimate = self.counted + self.free_when_counted.saturating_sub(free);
        // Space that others freed meanwhile can hide only so much: a last count matters for a cap within reach.
        let is_due = if is_last_look { cap < estimate.saturating_add(1 << 30) } else { started >= self.next_count };
        let is_full = free <= reserve(self.free_at_start, cap);
        if estimate > cap || is_due || is_full {
            let mut count = Count::default();
            count.folder(&self.inside.scratch, 0);
            let copied = self.inside.brokered.as_ref().map_or(0, |brokered| brokered.copied_bytes);
            count.bytes = count.bytes.saturating_sub(copied).saturating_add(self.held_open());
            let unseen = if count.incomplete { self.free_at_start.saturating_sub(free) } else { 0 };
            (self.counted, self.free_when_counted) = (count.bytes.max(unseen), free);
            self.next_count = Instant::now() + (started.elapsed() * 100).max(Duration::from_millis(500));
        }
        match (self.counted >= cap, is_full) {
            (true, _) => Level::OverCap,
            (false, true) => Level::Full,
            (false, false) => Level::Fine,
        }
    }

    fn held_open(&self) -> u64 {
        let mut number = [0; 8];
        match &self.inside.other_kernel {
            Some(other) => {
                rustix::io::pread(&other.tally, &mut number, 0).map_or(0, |_| u64::from_ne_bytes(number).min(UNBOUNDED))
            }
            None => {
                let all = [&self.inside.proc].into_iter().chain(&self.inside.engine_proc);
                let paths = all.map(|proc| format!("/proc/self/fd/{}", proc.as_fd().as_raw_fd()));
                paths.map(|proc| deleted_but_open(proc.as_ref(), true, &|pid| self.inside.has_process(pid))).sum()
            }
        }
    }
}

#[derive(Default)]
struct Count {
    bytes: u64,
    incomplete: bool,
    /// Files that can be met more than once.
    seen: HashSet<u64>,
}

impl Count {
    fn add(&mut self, facts: &Stat) {
        let is_shared = facts.st_nlink != 1 && FileType::from_raw_mode(facts.st_mode).is_file();
        if !is_shared || self.seen.len() == MOST_INODES_REMEMBERED || self.seen.insert(facts.st_ino) {
            self.bytes += space_of(facts);
        }
    }

    fn folder(&mut self, folder: &Beneath, depth: u32) {
        let Ok(entries) = folder.entries(Path::new("")) else { return self.incomplete = true };
        for (name, kind) in entries {
            // These are the overlays' own, and hold nothing of the tests'.
            if depth == 0 && (name == "staging" || name.as_encoded_bytes().ends_with(b"-work")) {
                continue;
            }
            fs::statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW).iter().for_each(|facts| self.add(facts));
            if kind == FileType::Directory {
                match folder.folder(Path::new(&name)) {
                    Ok(inner) if depth < DEEPEST => self.folder(&inner, depth + 1),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    _ => self.incomplete = true,
                }
            }
        }
    }
}

/// The bytes of the deleted files that the processes in this `/proc` hold open. Where the kernel `counts_links`,
/// those that still have another name are left out.
pub(super) fn deleted_but_open(proc: &Path, counts_links: bool, is_ours: &dyn Fn(u32) -> bool) -> u64 {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
    let is_process =
        |entry: &DirEntry| entry.file_name().to_str().and_then(|name| name.parse().ok()).is_some_and(is_ours);
    let mut count = Count::default();
    for descriptor in entries(proc).filter(is_process).flat_map(|process| entries(&process.path().join("fd"))) {
        let target = fs::readlink(descriptor.path(), Vec::new()).unwrap_or_default();
        let in_memory = [&b"/memfd:"[..], b"/dev/shm/"].iter().any(|start| target.as_bytes().starts_with(start));
        if target.as_bytes().ends_with(b" (deleted)") && !in_memory {
            let facts = fs::stat(descriptor.path()).ok().filter(|facts| facts.st_nlink == 0 || !counts_links);
            facts.into_iter().for_each(|mut facts| {
                facts.st_nlink = 0;
                count.add(&facts);
            });
        }
    }
    count.bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_never_comes_before_a_cap_that_fits() {
        const MIB: u64 = 1 << 20;
        assert_eq!(reserve(100_000 * MIB, 80_000 * MIB), RESERVE);
        assert_eq!(reserve(101 * MIB, 100 * MIB), MIB / 2);
        assert_eq!(reserve(20 * MIB, 1000 * MIB), MIB);
    }
}
