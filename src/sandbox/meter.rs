//! Reads what the sandbox's processes use: from their cgroups, or else from the sandbox's `/proc`.

use std::path::Path;
use std::time::Duration;

use protocol::Group;
use sys::{Beneath, read_small, sum_of_counters};

use super::backend::Inside;
use crate::trace::OrTrace;

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// What cannot be dropped from memory: page cache does not count.
    pub memory: u64,
    pub cpu_time: Duration,
    /// Counted only where no cgroup does it.
    pub threads: u64,
    pub killed_for_memory: bool,
    pub refused_a_process: bool,
}

pub fn read(inside: &Inside, wants_cpu_time: bool) -> Reading {
    let groups = &inside.groups;
    let needs_proc =
        groups.memory.is_none() || groups.processes.is_none() || (wants_cpu_time && groups.cpu_time.is_none());
    let mut reading = if needs_proc { from_proc(inside) } else { Reading::default() };
    if inside.other_kernel.is_some() {
        // These threads are another kernel's own.
        reading.threads = 0;
    }
    if let Some(group) = &groups.memory {
        reading.memory = counters(group, "memory.stat", &Group::HELD_MEMORY);
        let events = if group.v2 { "memory.events" } else { "memory.oom_control" };
        reading.killed_for_memory = counters(group, events, &["oom_kill"]) > 0;
    }
    if let Some(group) = &groups.processes {
        (reading.threads, reading.refused_a_process) = (0, counters(group, "pids.events", &["max"]) > 0);
    }
    match &groups.cpu_time {
        Some(group) if group.v2 => {
            reading.cpu_time = Duration::from_micros(counters(group, "cpu.stat", &["usage_usec"]))
        }
        Some(group) => {
            let usage = read_small(group.path.join("cpuacct.usage")).or_trace("read the CPU time").unwrap_or_default();
            reading.cpu_time = Duration::from_nanos(usage.trim().parse().unwrap_or(0));
        }
        None => {}
    }
    reading
}

/// The sum of these entries in a file of `name number` lines.
fn counters(group: &Group, file: &str, names: &[&str]) -> u64 {
    sum_of_counters(&read_small(group.path.join(file)).or_trace(format_args!("read {file}")).unwrap_or_default(), names)
}

/// The sandbox's processes and its Docker engine's, each with the `/proc` that lists it.
fn pids(inside: &Inside) -> impl Iterator<Item = (&Beneath, u32)> {
    let all = [&inside.proc].into_iter().chain(&inside.engine_proc).flat_map(|proc| {
        let names = proc.entries(Path::new("")).into_iter().flatten();
        names.filter_map(move |(name, _)| Some((proc, name.to_str()?.parse().ok()?)))
    });
    all.filter(|(_, pid)| *pid == inside.first_process() || inside.has_process(*pid))
}

fn proc_text(proc: &Beneath, pid: u32, file: &str) -> String {
    String::from_utf8_lossy(&proc.read(Path::new(&format!("{pid}/{file}")), 16 << 10).unwrap_or_default()).into_owned()
}

fn from_proc(inside: &Inside) -> Reading {
    let (mut reading, mut ticks) = (Reading::default(), 0);
    for (proc, pid) in pids(inside) {
        let stat = proc_text(proc, pid, "stat");
        let fields: Vec<u64> =
            stat.rsplit(')').next().unwrap_or_default().split(' ').map(|field| field.parse().unwrap_or(0)).collect();
        let (Some([user, system, children_user, children_system]), Some(threads), Some(pages)) =
            (fields.get(12..).and_then(<[u64]>::first_chunk), fields.get(18), fields.get(22))
        else {
            continue;
        };
        ticks += children_user + children_system;
        // The first process is ours, and only the time of those that it reaped is the tests'.
        if pid != inside.first_process() {
            ticks += user + system;
            reading.threads += threads;
            reading.memory += pages * rustix::param::page_size() as u64;
        }
    }
    reading.cpu_time = Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
    reading
}

/// The quick reading from `/proc` counts a shared page once for each process. This slow one counts it once.
pub fn proportional_memory(inside: &Inside) -> u64 {
    pids(inside)
        .map(|(proc, pid)| sum_of_counters(&proc_text(proc, pid, "smaps_rollup"), &["Pss_Anon:", "Pss_Shmem:"]) << 10)
        .sum()
}
