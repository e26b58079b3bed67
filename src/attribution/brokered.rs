//! Looks at processes whose addresses and paths the broker has changed.

use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;

use sys::sockets::Transport;

use super::inspector::{Direct, Inspector};
use crate::wiring::Rendezvous;

pub struct Brokered(pub Direct, pub Rc<Rendezvous>);

impl Inspector for Brokered {
    fn holder(&self, transport: Transport, from: SocketAddr, to: SocketAddr) -> Option<(u32, u32)> {
        let Self(direct, rendezvous) = self;
        if transport == Transport::Udp {
            return direct.holder(transport, from, *rendezvous.outlets.borrow().get(&to)?);
        }
        let known = rendezvous.connectors.borrow().get(&from).copied();
        // A client that a server sees at `::1` is at an alias too.
        let from = if from.is_ipv6() { SocketAddr::new(rendezvous.aliases.of(from.ip()), from.port()) } else { from };
        known.or_else(|| {
            rendezvous.aliases.candidates(to).into_iter().find_map(|own| direct.holder(transport, from, own))
        })
    }

    fn ask(&self, pid: u32, fd: u32) -> Option<String> {
        self.0.ask(pid, fd)
    }

    fn numbered(&self, folder: &str) -> Vec<u32> {
        self.0.numbered(folder)
    }

    fn read(&self, path: &str, most_bytes: u64) -> String {
        self.0.read(path, most_bytes)
    }

    fn file(&self, path: &str) -> Option<std::fs::File> {
        self.0.file(path)
    }

    fn link(&self, path: &str) -> Option<String> {
        self.1.layout.as_seen(Path::new(&self.0.link(path)?)).into_os_string().into_string().ok()
    }
}
