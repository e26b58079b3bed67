//! Finds the cgroups beneath which a run may make its own.

use std::path::{Path, PathBuf};

use protocol::{Caps, Group, Groups};
use sys::mounts::MountEntry;
use sys::read_small;

use crate::trace::{IfPresent, OrTrace};

/// The groups that this process is in.
pub struct Membership<'a> {
    mounts: &'a [MountEntry],
    lines: String,
}

impl<'a> Membership<'a> {
    pub fn current(mounts: &'a [MountEntry]) -> Self {
        Self { mounts, lines: read_small("/proc/self/cgroup").or_trace("find our cgroups").unwrap_or_default() }
    }

    /// Our group in the hierarchy that has this version 1 controller, else in the version 2 hierarchy.
    fn own(&self, controller: &str) -> Option<Group> {
        let has = |list: &str| list.split(',').any(|name| name == controller);
        let groups = || self.lines.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (controllers, path) = groups().find(|(list, _)| has(list)).or(groups().find(|(list, _)| list.is_empty()))?;
        let v2 = controllers.is_empty();
        let fits = |mount: &&MountEntry| {
            if v2 { mount.kind == "cgroup2" } else { mount.kind == "cgroup" && has(&mount.options) }
        };
        self.mounts.iter().rev().filter(fits).find_map(|mount| {
            Some(Group { path: mount.point.join(Path::new(path).strip_prefix(&mount.root).ok()?), v2 })
        })
    }

    /// Where a new group gets this controller. In version 2 a group that holds processes cannot pass controllers
    /// down, so ours becomes a sibling unless the own group is the root.
    fn parent_for(&self, controller: &str) -> Option<Group> {
        let own = self.own(controller)?;
        if !own.v2 {
            return Some(own);
        }
        // Every version 2 group counts CPU time, so that count goes wherever the memory cap goes.
        let controller = if controller == "cpuacct" { "memory" } else { controller };
        let passes_down = |path: &&Path| {
            let enabled =
                read_small(path.join("cgroup.subtree_control")).if_present("read a cgroup").unwrap_or_default();
            enabled.split_whitespace().any(|name| name == controller)
        };
        own.path.ancestors().take(2).find(passes_down).map(|path| Group { path: path.into(), v2: true })
    }

    /// The tightest memory limit that already binds this process.
    pub fn memory_limit(&self) -> Option<u64> {
        let own = self.own("memory")?;
        let file = if own.v2 { "memory.max" } else { "memory.limit_in_bytes" };
        let limits = own.path.ancestors().map_while(|group| read_small(group.join(file)).ok());
        limits.filter_map(|limit| limit.trim().parse().ok()).min()
    }

    /// Runtimes size their heaps by the limit that they read, so a cap that nobody asked for must not show.
    pub fn group_to_show(&self, caps: &Caps) -> Option<PathBuf> {
        let own = self.own("memory")?;
        // In version 2 one group holds every cap.
        let holds_a_chosen_cap = caps.memory.required || (own.v2 && caps.cpus.is_some());
        (!holds_a_chosen_cap).then_some(own.path)
    }

    pub fn parent_groups(&self) -> Groups {
        let [memory, processes, cpu_time, cpus] = ["memory", "pids", "cpuacct", "cpu"].map(|it| self.parent_for(it));
        Groups { memory, processes, cpu_time, cpus }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use sys::mounts;

    use super::*;

    #[test]
    fn a_version_1_controller_wins_and_the_mounts_root_is_taken_off() {
        let table = mounts::parse(
            "1 0 0:1 /docker/a /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n2 0 0:2 / /cg/unified rw - cgroup2 cgroup2 rw",
        );
        let membership = Membership { mounts: &table, lines: "3:cpu,cpuacct:/docker/a/job\n0::/job\n".into() };
        assert_eq!(membership.own("cpuacct"), Some(Group { path: "/cg/cpu/job".into(), v2: false }));
        assert_eq!(membership.own("pids"), Some(Group { path: "/cg/unified/job".into(), v2: true }));
    }

    #[test]
    fn in_version_2_the_new_group_is_a_sibling_and_the_own_limit_is_the_tightest() {
        let root = tempfile::tempdir().unwrap();
        let slice = root.path().join("system.slice");
        fs::create_dir_all(slice.join("runner.service")).unwrap();
        fs::write(slice.join("cgroup.subtree_control"), "memory pids\n").unwrap();
        fs::write(slice.join("memory.max"), "4096\n").unwrap();
        fs::write(slice.join("runner.service/memory.max"), "max\n").unwrap();
        let table = mounts::parse(&format!("2 0 0:2 / {} rw - cgroup2 cgroup2 rw", root.path().display()));
        let membership = Membership { mounts: &table, lines: "0::/system.slice/runner.service\n".into() };
        assert_eq!(membership.parent_for("memory"), Some(Group { path: slice, v2: true }));
        assert_eq!(membership.parent_for("cpu"), None);
        assert_eq!(membership.memory_limit(), Some(4096));
    }
}
