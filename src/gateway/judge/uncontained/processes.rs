//! What `/proc` tells of the runner's own processes.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use sys::read_small;

use crate::trace::{IfPresent, OrTrace};

const MOST_ANCESTORS: usize = 16;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

pub struct Variables {
    pub pairs: Vec<(String, String)>,
    /// False if the program has written its title over them, as gunicorn, nginx, puma and Redis do.
    pub are_whole: bool,
}

/// A port that Docker's proxy leads to a container.
pub struct Forward {
    pub port: u16,
    pub to: SocketAddr,
}

/// As a rule the oldest comes first.
fn all() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").or_trace("list the runner's processes").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Process)
}

/// The processes that have one of these sockets open, of those that the caller may look into.
pub fn holders(inodes: &[u32]) -> Vec<Process> {
    let wanted: Vec<_> = inodes.iter().map(|inode| format!("socket:[{inode}]")).collect();
    let is_wanted = |entry: fs::DirEntry| {
        fs::read_link(entry.path())
            .is_ok_and(|link| wanted.iter().any(|it| it.as_bytes() == link.as_os_str().as_bytes()))
    };
    // Most processes are other users', so a refusal is not worth a trace.
    all()
        .filter(|it| fs::read_dir(format!("/proc/{}/fd", it.0)).is_ok_and(|fds| fds.flatten().any(is_wanted)))
        .collect()
}

/// Every user can read the proxies' arguments.
pub fn forwards() -> Vec<Forward> {
    let forward = |process: Process| {
        let arguments = process.arguments();
        let value = |option: &str| arguments.iter().skip_while(|word| *word != option).nth(1);
        let address: IpAddr = value("-container-ip")?.parse().ok()?;
        let to = SocketAddr::new(address, value("-container-port")?.parse().ok()?);
        Some(Forward { port: value("-host-port")?.parse().ok()?, to })
    };
    all().filter_map(forward).collect()
}

/// Those of the job's that are still running a command other than this one.
pub fn sudos() -> impl Iterator<Item = Process> {
    let own = Vec::from_iter(Process::own().lineage().map(|process| process.0));
    all().filter(move |it| it.name() == "sudo" && it.is_in_our_cgroups() && !own.contains(&it.0))
}

impl Process {
    pub fn own() -> Self {
        Self(std::process::id())
    }

    fn read(self, file: &str) -> Option<String> {
        read_small(format!("/proc/{}/{file}", self.0)).if_present(format_args!("read /proc/{}/{file}", self.0))
    }

    /// The first word of its title. The others may hold a secret.
    pub fn name(self) -> String {
        let title = self.read("cmdline").unwrap_or_default();
        let program = title.split(['\0', ' ', ':']).next().and_then(|path| path.rsplit('/').next());
        program.filter(|name| !name.is_empty()).unwrap_or("a process").into()
    }

    pub fn arguments(self) -> Vec<String> {
        self.read("cmdline").unwrap_or_default().split_terminator('\0').skip(1).map(Into::into).collect()
    }

    /// For `sudo`. Its own options end at the command.
    pub fn keeps_variables(self) -> bool {
        let mut words = self.arguments().into_iter();
        while let Some(option) = words.next().filter(|word| word.starts_with('-')) {
            let is_short = !option.starts_with("--");
            if option.starts_with("--preserve-env") || (is_short && option.contains('E')) {
                return true;
            }
            if (is_short && option.ends_with(['u', 'g', 'D'])) || ["--user", "--group", "--chdir"].contains(&&*option) {
                words.next();
            }
        }
        false
    }

    pub fn folder(self) -> PathBuf {
        format!("/proc/{}/cwd", self.0).into()
    }

    /// It and its ancestors, the nearest first.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |child| child.parent()).take(MOST_ANCESTORS)
    }

    fn parent(self) -> Option<Self> {
        self.read("stat")?.rsplit(')').next()?.split(' ').nth(2)?.parse().ok().filter(|pid| *pid > 1).map(Self)
    }

    /// What a step starts stays in the job's cgroups, and what the service manager starts does not.
    pub fn is_in_our_cgroups(self) -> bool {
        self.read("cgroup") == Self::own().read("cgroup")
    }

    /// Those that it was started with.
    pub fn variables(self) -> Variables {
        let Some(block) = self.read("environ") else { return Variables { pairs: Vec::new(), are_whole: false } };
        let entries = || block.split_terminator('\0').map(|entry| entry.split_once('='));
        let pairs = entries().flatten().map(|(name, value)| (name.into(), value.into())).collect();
        Variables { pairs, are_whole: entries().all(|entry| entry.is_some_and(|(name, _)| !name.ends_with(' '))) }
    }
}
