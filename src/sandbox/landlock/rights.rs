//! Chooses Landlock's rules for the runner's folders. A rule holds for all that is beneath it, and none can take a right
//! back. So a folder with something closed in it gets one for each of its other entries.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use broker::Rights;

use crate::trace::IfPresent;

/// What tells of the machine, and of no process.
#[rustfmt::skip]
const IN_PROC: [&str; 19] = [
    "cgroups", "cmdline", "cpuinfo", "crypto", "devices", "diskstats", "filesystems", "interrupts", "loadavg", "meminfo",
    "partitions", "pressure", "stat", "swaps", "sys", "uptime", "version", "vmstat", "zoneinfo",
];
const IN_SYS: [&str; 8] = ["block", "bus", "class", "dev", "devices", "fs/cgroup", "kernel/mm", "module"];

fn readable_in(folder: &str, names: &[&str]) -> Vec<(OsString, Rights)> {
    names.iter().map(|name| (Path::new(folder).join(name).into(), Rights::Read)).collect()
}

pub fn in_proc() -> Vec<(OsString, Rights)> {
    readable_in("/proc", &IN_PROC)
}

pub fn in_sys() -> Vec<(OsString, Rights)> {
    readable_in("/sys", &IN_SYS)
}

fn entries(folder: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    folder.read_dir().if_present(format_args!("list {}", folder.display())).into_iter().flatten().flatten()
}

/// The fewest paths that cover a folder without the `exceptions`, which are relative to it.
pub fn readable(top: &Path, exceptions: &[PathBuf]) -> Vec<PathBuf> {
    let closed: HashSet<&Path> = exceptions.iter().map(PathBuf::as_path).collect();
    let around: HashSet<&Path> = closed.iter().flat_map(|path| path.ancestors().skip(1)).collect();
    if closed.is_empty() {
        return vec![top.into()];
    }
    let open_folders = around.iter().filter(|folder| !folder.ancestors().any(|part| closed.contains(part)));
    let inner = open_folders.flat_map(|folder| {
        let entries = entries(&top.join(folder))
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_file()));
        entries.map(|entry| folder.join(entry.file_name()))
    });
    inner.filter(|path| !closed.contains(&**path) && !around.contains(&**path)).map(|path| top.join(path)).collect()
}

/// What not every user may read, relative to the folder. Tests that run as root own most of it.
pub fn private_entries(top: &Path, known: &[PathBuf]) -> Vec<PathBuf> {
    let (mut private, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in entries(&top.join(&folder)).filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
        {
            let path = folder.join(entry.file_name());
            match entry.metadata() {
                _ if known.contains(&path) => {}
                Ok(facts) if facts.is_dir() && facts.mode() & 0o001 != 0 => folders.push(path),
                Ok(facts) if facts.is_file() && facts.mode() & 0o004 != 0 => {}
                _ => private.push(path),
            }
        }
    }
    private
}

pub fn are_terminals_free() -> bool {
    entries(Path::new("/dev/pts")).all(|entry| entry.file_name() == "ptmx")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_rule_lies_above_or_beneath_what_is_closed() {
        let top = tempfile::tempdir().unwrap();
        ["a/b/key/inner", "a/b/open", "a/c/d", "e"]
            .iter()
            .for_each(|it| std::fs::create_dir_all(top.path().join(it)).unwrap());
        std::os::unix::fs::symlink("a/b/key", top.path().join("link")).unwrap();
        let mut found = readable(top.path(), &["a/b/key".into(), "a/b/key/inner/deep".into()]);
        found.sort();
        assert_eq!(found, ["a/b/open", "a/c", "e"].map(|path| top.path().join(path)));
        assert_eq!(readable(top.path(), &[]), [top.path()]);
    }
}
