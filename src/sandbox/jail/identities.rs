//! The ids that a runtime's user namespace knows.

use std::process::Command;

use protocol::{Caller, Cause, Failure};
use sys::read_small;

use crate::sandbox::programs::{self, SYSTEM_PATH};
use crate::trace::IfPresent;

/// The first id and the count of each range that the machine has set aside for the caller.
pub struct Subordinate {
    pub users: Vec<(u32, u32)>,
    pub groups: Vec<(u32, u32)>,
}

impl Subordinate {
    pub(super) fn of(caller: &Caller) -> Option<Self> {
        let (passwd, uid) = (read_small("/etc/passwd").unwrap_or_default(), caller.uid.to_string());
        let accounts = passwd.lines().filter(|line| line.split(':').nth(2) == Some(&uid));
        let owners: Vec<_> = accounts.filter_map(|line| line.split(':').next()).chain([&*uid]).collect();
        let [users, groups] = ["/etc/subuid", "/etc/subgid"]
            .map(|file| ranges(&read_small(file).if_present("read the subordinate ids").unwrap_or_default(), &owners));
        (!users.is_empty() && !groups.is_empty()).then_some(Self { users, groups })
    }

    /// Maps these ids and the caller's, each to itself, in the new user namespace of `process`.
    pub fn grant(&self, caller: &Caller, process: u32) -> Result<(), Failure> {
        for (program, own, ranges) in [("newuidmap", caller.uid, &self.users), ("newgidmap", caller.gid, &self.groups)]
        {
            let ranges = [(own, 1)].into_iter().chain(ranges.iter().copied());
            let mut command = Command::new(program);
            command.env_clear().env("PATH", SYSTEM_PATH).arg(process.to_string());
            command.args(ranges.flat_map(|(first, count)| [first, first, count]).map(|number| number.to_string()));
            programs::output(&mut command).map_err(|why| {
                Failure::new(Cause::Privilege, format!("{program}, of the package uidmap, failed: {why}"))
            })?;
        }
        Ok(())
    }

    /// The uid and gid maps, as rootless containers have them: the caller is root, and the ranges follow.
    pub(super) fn maps(&self, caller: &Caller) -> [String; 2] {
        let map = |own: u32, ranges: &[(u32, u32)]| {
            let (mut text, mut next) = (format!("0 {own} 1\n"), 1);
            for &(first, count) in ranges {
                text += &format!("{next} {first} {count}\n");
                next += u64::from(count);
            }
            text
        };
        [map(caller.uid, &self.users), map(caller.gid, &self.groups)]
    }
}

fn ranges(file: &str, owners: &[&str]) -> Vec<(u32, u32)> {
    let range = |line: &str| match line.trim().split(':').collect::<Vec<_>>()[..] {
        [owner, first, count] if owners.contains(&owner) => first.parse().ok().zip(count.parse().ok()),
        _ => None,
    };
    let mut ranges: Vec<_> = file.lines().filter_map(range).filter(|(first, count)| *first > 0 && *count > 0).collect();
    ranges.sort_unstable();
    ranges.dedup();
    ranges
}

#[cfg(test)]
mod tests {
    #[test]
    fn ranges_are_found_by_name_or_number_and_never_hold_root() {
        let file = "other:100000:65536\nrunner:300000:10\n1001:200000:5\nrunner:0:1\nrunner:x:1\nrunner:300000:10\n";
        assert_eq!(super::ranges(file, &["runner", "1001"]), [(200_000, 5), (300_000, 10)]);
    }
}
