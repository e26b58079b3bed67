//! How the tests' traffic gets to the relays: as packets from a network of their own, or by the broker's redirection.

mod brokered;
mod inject;
mod outlets;
mod packets;

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::judge::Judge;
use super::{Flow, dns, tcp, udp};
use crate::trace::OrTrace;
use crate::wiring::Wiring;
pub use packets::{Packets, Services};

/// A client that gave up meanwhile never completes the handshake.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(5);

pub trait Entrance {
    fn serve(self: Rc<Self>);

    /// Takes all that waits in the sockets now.
    fn take_pending(self: Rc<Self>);

    /// How many packets the kernel dropped: of those that the preset allows, and of the others.
    fn dropped(&self) -> [u64; 2];
}

/// Answers a datagram's sender. Like any packet, an answer may be lost.
pub trait Replies {
    fn reply(&self, flow: Flow, payload: &[u8]);

    /// As a closed port does.
    fn refuse(&self, flow: Flow);
}

#[derive(Clone)]
pub struct Relays {
    pub judge: Rc<Judge>,
    pub dns: Rc<dns::Server>,
    pub tcp: Rc<tcp::Relay>,
    pub udp: Rc<udp::Relay>,
}

/// The relays need a way to reply before the entrance can have them.
pub fn open(wiring: Wiring, relays: impl FnOnce(Rc<dyn Replies>) -> Relays) -> io::Result<(Rc<dyn Entrance>, Relays)> {
    match wiring {
        Wiring::Packets(sockets) => {
            packets::Packets::new(sockets, relays).map(|it| (it.relays.clone(), Rc::new(it) as _))
        }
        Wiring::Broker { questions, rendezvous } => {
            brokered::Brokered::new(questions, rendezvous, relays).map(|it| (it.relays.clone(), Rc::new(it) as _))
        }
    }
    .map(|(relays, entrance)| (entrance, relays))
}

/// Calls `take` whenever the socket is readable.
async fn read(socket: &AsyncFd<OwnedFd>, take: impl Fn() -> io::Result<()>) {
    loop {
        if socket.async_io(Interest::READABLE, |_| take()).await.or_trace("read from the sandbox's network").is_none() {
            // A full buffer or descriptor table passes; the packets meanwhile stay in the sandbox.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// Calls `take` until its socket is empty.
fn take_all(take: impl Fn() -> io::Result<()>) {
    loop {
        match take().inspect_err(trace_unless_empty) {
            // After `ENOBUFS` more may wait. `finish` counts what the kernel dropped.
            Err(error) if error.raw_os_error() != Some(libc::ENOBUFS) => return,
            _ => {}
        }
    }
}

fn trace_unless_empty(error: &io::Error) {
    if error.kind() != io::ErrorKind::WouldBlock {
        tracing::debug!("cannot read from the sandbox's network: {error}");
    }
}
