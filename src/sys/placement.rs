//! Keeps two processes that have work for each other off one CPU.

use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Moves this thread to another CPU if the process `other` is on ours. The scheduler can take many
/// milliseconds to part the two.
pub fn make_way_for(other: u32) -> Option<()> {
    const PROCESSOR_AFTER_NAME: usize = 36;
    let facts = super::read_small(format!("/proc/{other}/stat")).ok()?;
    let its_cpu = facts.rsplit_once(')')?.1.split_whitespace().nth(PROCESSOR_AFTER_NAME)?.parse().ok()?;
    let allowed = sched_getaffinity(None).ok().filter(|_| sched_getcpu() == its_cpu)?;
    let mut elsewhere = allowed;
    elsewhere.unset(its_cpu);
    sched_setaffinity(None, &elsewhere).ok()?;
    sched_setaffinity(None, &allowed).ok()
}
