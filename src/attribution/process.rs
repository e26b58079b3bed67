//! Finds the process behind a socket, through the sandbox's own `/proc`.

use std::cell::Cell;
use std::path::Path;

use crate::sys::Beneath;

/// A flood of processes or descriptors must not stall the gateway.
const MOST_DESCRIPTORS_SEARCHED: usize = 20_000;

pub struct Processes {
    pub proc: Beneath,
    /// Attempts come in runs from one process, and as a rule on the same descriptor.
    last_found: Cell<(u32, u32)>,
}

impl Processes {
    pub fn new(proc: Beneath) -> Self {
        Self { proc, last_found: Cell::new((0, 0)) }
    }

    /// The pid and the descriptor.
    pub fn holder_of(&self, socket_inode: u32) -> Option<(u32, u32)> {
        let wanted = format!("socket:[{socket_inode}]");
        let holds = |&(pid, fd): &(u32, u32)| {
            rustix::fs::readlinkat(&self.proc, format!("{pid}/fd/{fd}"), Vec::new())
                .is_ok_and(|link| link.as_bytes() == wanted.as_bytes())
        };
        let last = self.last_found.get();
        let found = Some(last).filter(holds).or_else(|| {
            let pids = [last.0].into_iter().chain(self.newest_first("").filter(|pid| *pid != last.0));
            let descriptors = pids.flat_map(|pid| self.newest_first(&format!("{pid}/fd")).map(move |fd| (pid, fd)));
            descriptors.take(MOST_DESCRIPTORS_SEARCHED).find(holds)
        });
        found.inspect(|found| self.last_found.set(*found))
    }

    /// The numbered entries of a folder, from the highest down.
    pub fn newest_first(&self, folder: &str) -> impl Iterator<Item = u32> + use<> {
        let entries = self.proc.entries(Path::new(folder)).into_iter().flatten();
        entries.filter_map(|(name, _)| name.to_str()?.parse().ok()).collect::<Vec<_>>().into_iter().rev()
    }

    /// The start of a file about a process, or nothing if the process has gone.
    pub fn read(&self, pid: u32, file: &str, most_bytes: u64) -> String {
        let mut content = Vec::with_capacity(1024);
        if let Ok(file) = self.proc.file(Path::new(&format!("{pid}/{file}"))) {
            _ = std::io::Read::read_to_end(&mut std::io::Read::take(file, most_bytes), &mut content);
        }
        String::from_utf8_lossy(&content).into_owned()
    }

    pub fn name(&self, pid: u32) -> Option<String> {
        const CUT_AT: usize = 15;
        let name = self.read(pid, "comm", 64).trim_end().to_owned();
        // Node names its first thread so.
        if name.len() == CUT_AT || name == "MainThread" {
            let arguments = self.read(pid, "cmdline", 256);
            let program = arguments.split(['\0', ' ']).next().and_then(|path| path.rsplit('/').next());
            if let Some(whole) = program.filter(|program| program.starts_with(&name) || name == "MainThread") {
                return Some(whole.into());
            }
        }
        (!name.is_empty()).then_some(name)
    }

    pub fn parent(&self, pid: u32) -> Option<u32> {
        self.read(pid, "stat", 256).rsplit(')').next()?.split(' ').nth(2)?.parse().ok().filter(|parent| *parent > 1)
    }
}
