//! What is known of the sandbox's processes, whichever kernel they run on.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use sys::sockets::Transport;
use wire::journal::{Answer, Origin};

use super::brokered::Brokered;
use super::inspector::{Direct, Inspector};
use super::remote::Remote;
use crate::trace::OrTrace;
use crate::wiring::Probes;

pub struct Processes(Box<dyn Inspector>);

impl Processes {
    /// `proc` is the sandbox's own.
    pub fn in_sight(proc: OwnedFd, Probes { diagnostics, asker, rendezvous }: Probes) -> Self {
        let direct = Direct::new(proc, Some(diagnostics), asker);
        match rendezvous {
            Some(rendezvous) => Self(Box::new(Brokered(direct, rendezvous))),
            None => Self(Box::new(direct)),
        }
    }

    /// For processes on another kernel, whose first process answers on this socket.
    pub fn through(socket: OwnedFd) -> Self {
        Self(Box::new(Remote::new(socket)))
    }

    /// The pid and the descriptor.
    pub(super) fn holder(&self, transport: Transport, from: SocketAddr, to: SocketAddr) -> Option<(u32, u32)> {
        self.0.holder(transport, from, to)
    }

    /// Where the process's hook says that it stands.
    pub(super) fn ask(&self, pid: u32, fd: u32) -> Option<Origin> {
        Some(serde_json::from_str::<Answer>(&self.0.ask(pid, fd)?).or_trace("parse a hook's answer")?.origin)
    }

    pub(super) fn newest_first(&self, folder: &str) -> impl Iterator<Item = u32> + use<> {
        self.0.numbered(folder).into_iter().rev()
    }

    /// The start of a file about a process, or nothing if the process has gone.
    pub(super) fn read(&self, pid: u32, file: &str, most_bytes: u64) -> String {
        self.0.read(&format!("{pid}/{file}"), most_bytes)
    }

    pub(super) fn link(&self, pid: u32, name: &str) -> Option<String> {
        self.0.link(&format!("{pid}/{name}"))
    }

    pub(super) fn open(&self, pid: u32, file: &str) -> Option<std::fs::File> {
        self.0.file(&format!("{pid}/{file}"))
    }

    pub(super) fn name(&self, pid: u32) -> Option<String> {
        const CUT_AT: usize = 15;
        let name = self.read(pid, "comm", 64).trim_end().to_owned();
        // Node names its first thread so.
        let is_a_threads = name.ends_with("MainThread");
        if name.len() == CUT_AT || is_a_threads {
            let arguments = self.read(pid, "cmdline", 256);
            let program = arguments.split(['\0', ' ']).next().and_then(|path| path.rsplit('/').next());
            if let Some(whole) = program.filter(|program| program.starts_with(&name) || is_a_threads) {
                return Some(whole.into());
            }
        }
        (!name.is_empty()).then_some(name)
    }

    pub(super) fn has_child(&self, pid: u32, thread: u32, child: u32) -> bool {
        self.read(pid, &format!("task/{thread}/children"), 4096).split(' ').any(|listed| listed.parse() == Ok(child))
    }

    pub(super) fn parent(&self, pid: u32) -> Option<u32> {
        self.read(pid, "stat", 256).rsplit(')').next()?.split(' ').nth(2)?.parse().ok().filter(|parent| *parent > 1)
    }
}
