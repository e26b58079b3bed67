//! What only a process inside another kernel can count: its threads, and the deleted files that they hold open.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::sandbox::disk::deleted_but_open;

const BETWEEN_TALLIES: Duration = Duration::from_millis(250);

pub struct Census {
    most_threads: u64,
    /// Shared with the supervisor, which adds the number in it to the disk in use.
    tally: File,
    next_tally: Instant,
}

impl Census {
    pub fn new(most_threads: u64, tally: File) -> Self {
        Self { most_threads, tally, next_tally: Instant::now() + BETWEEN_TALLIES }
    }

    pub fn finds_too_many_threads(&mut self) -> bool {
        let started = Instant::now();
        if started >= self.next_tally {
            _ = self.tally.write_at(&deleted_but_open(Path::new("/proc"), false, &|_| true).to_ne_bytes(), 0);
            self.next_tally = Instant::now() + (started.elapsed() * 50).max(BETWEEN_TALLIES);
        }
        u64::from(rustix::system::sysinfo().procs) > self.most_threads
    }
}
