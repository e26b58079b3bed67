//! Looks at processes through a `/proc`.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rustix::fs::{self, Mode, OFlags};
use sys::sockets::{self, Transport};

use super::ask::Asker;
use crate::trace::{IfPresent, OrTrace};

/// A flood of processes or descriptors must not stall the gateway.
const MOST_DESCRIPTORS_SEARCHED: usize = 20_000;
const LARGEST_SOCKET_TABLE: u64 = 4 << 20;

/// Paths are relative to `/proc`. What has gone gives nothing.
pub trait Inspector {
    /// The pid and the descriptor of the socket that sends from `from` to `to`.
    fn holder(&self, transport: Transport, from: SocketAddr, to: SocketAddr) -> Option<(u32, u32)>;
    /// The answer of the process's hook.
    fn ask(&self, pid: u32, fd: u32) -> Option<String>;
    /// The numbered entries of a folder.
    fn numbered(&self, folder: &str) -> Vec<u32>;
    fn read(&self, path: &str, most_bytes: u64) -> String;
    fn link(&self, path: &str) -> Option<String>;
    /// A process's memory or program, which only our own kernel gives.
    fn file(&self, _path: &str) -> Option<File> {
        None
    }
}

pub struct Direct {
    proc: OwnedFd,
    /// Without it, sockets are found in the slower tables under `/proc/net`.
    diagnostics: Option<OwnedFd>,
    asker: Asker,
    /// Attempts come in runs from one process, and as a rule on the same descriptor.
    last_found: Cell<(u32, u32)>,
}

impl Direct {
    pub fn new(proc: OwnedFd, diagnostics: Option<OwnedFd>, asker: OwnedFd) -> Self {
        Self { proc, diagnostics, asker: Asker::new(asker), last_found: Cell::new((0, 0)) }
    }

    /// The paths are of our making, and pass through no link that a test could set.
    fn open(&self, path: &str) -> rustix::io::Result<OwnedFd> {
        fs::openat(&self.proc, path, OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
    }

    fn inode(&self, transport: Transport, from: SocketAddr, to: SocketAddr) -> Option<u64> {
        if let Some(diagnostics) = &self.diagnostics {
            return sockets::inode(diagnostics, transport, from, to).map(u64::from);
        }
        let tables = if transport == Transport::Tcp { ["net/tcp", "net/tcp6"] } else { ["net/udp", "net/udp6"] };
        tables.into_iter().find_map(|table| listed_inode(&self.read(table, LARGEST_SOCKET_TABLE), from, to))
    }
}

/// A socket that is not connected, or not yet, has no remote port. With two that fit, neither is certain.
fn listed_inode(table: &str, from: SocketAddr, to: SocketAddr) -> Option<u64> {
    let port = |end: &str| u16::from_str_radix(end.rsplit(':').next()?, 16).ok();
    let mut fitting = table.lines().filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let fits = port(fields.get(1)?)? == from.port() && [0, to.port()].contains(&port(fields.get(2)?)?);
        fields.get(9).filter(|_| fits)?.parse().ok()
    });
    fitting.next().filter(|_| fitting.next().is_none())
}

impl Inspector for Direct {
    fn holder(&self, transport: Transport, from: SocketAddr, to: SocketAddr) -> Option<(u32, u32)> {
        let wanted = format!("socket:[{}]", self.inode(transport, from, to)?);
        let holds = |&(pid, fd): &(u32, u32)| self.link(&format!("{pid}/fd/{fd}")).is_some_and(|link| link == wanted);
        let newest_first = |folder: &str| self.numbered(folder).into_iter().rev();
        let last = self.last_found.get();
        let found = Some(last).filter(holds).or_else(|| {
            let pids = [last.0].into_iter().chain(newest_first(".").filter(|pid| *pid != last.0));
            let descriptors = pids.flat_map(|pid| newest_first(&format!("{pid}/fd")).map(move |fd| (pid, fd)));
            descriptors.take(MOST_DESCRIPTORS_SEARCHED).find(holds)
        });
        found.inspect(|found| self.last_found.set(*found))
    }

    fn ask(&self, pid: u32, fd: u32) -> Option<String> {
        self.asker.ask(pid, fd)
    }

    fn numbered(&self, folder: &str) -> Vec<u32> {
        let entries = self
            .open(folder)
            .and_then(fs::Dir::new)
            .map_err(io::Error::from)
            .if_present(format_args!("list /proc/{folder}"));
        let entries =
            entries.into_iter().flatten().filter_map(|entry| entry.or_trace(format_args!("list /proc/{folder}")));
        entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect()
    }

    fn read(&self, path: &str, most_bytes: u64) -> String {
        let mut content = Vec::with_capacity(1024);
        let file = self.open(path).map_err(io::Error::from);
        file.and_then(|file| File::from(file).take(most_bytes).read_to_end(&mut content))
            .if_present(format_args!("read /proc/{path}"));
        String::from_utf8_lossy(&content).into_owned()
    }

    /// `exe` is the kernel's own link, and leads to a regular file.
    fn file(&self, path: &str) -> Option<File> {
        let opened = fs::openat(&self.proc, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        opened.map_err(io::Error::from).if_present(format_args!("open /proc/{path}")).map(File::from)
    }

    fn link(&self, path: &str) -> Option<String> {
        fs::readlinkat(&self.proc, path, Vec::new())
            .map_err(io::Error::from)
            .if_present(format_args!("read /proc/{path}"))?
            .into_string()
            .ok()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_listed_socket_is_found_by_its_ports_unless_two_fit() {
        let row = |local, remote, inode| format!("0: 0100007F:{local} 0:{remote} 01 0:0 00:0 0 5150 0 {inode} 1\n");
        let table = [row("9C40", "01BB", 7), row("9C40", "0050", 8), row("9C41", "0000", 9), row("9C41", "01BB", 10)];
        let find = |from: u16, to: u16| {
            super::listed_inode(&table.concat(), ([127, 0, 0, 1], from).into(), ([192, 0, 2, 1], to).into())
        };
        assert_eq!(
            [find(40_000, 443), find(40_001, 53), find(40_001, 443), find(1, 443)],
            [Some(7), Some(9), None, None]
        );
    }
}
