//! Asks a process's hook where it is, while the gateway holds the packet that the process waits for.

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, RecvFlags, SendFlags, SocketAddrUnix};
use wire::journal::{Answer, LONGEST_LINE, Question};

use crate::trace::OrTrace;
use crate::wiring::ASKER;

const PATIENCE: Duration = Duration::from_millis(200);
/// The gateway stands still while we wait, so a hook that keeps silent is soon asked no more.
const MOST_TIME_WASTED: Duration = Duration::from_secs(1);

pub struct Asker {
    /// A datagram socket in the sandbox's network namespace, where the hooks' abstract addresses are.
    socket: OwnedFd,
    /// What comes before the sandbox's abstract names.
    prefix: Vec<u8>,
    last_id: Cell<u64>,
    wasted: Cell<Duration>,
}

impl Asker {
    pub fn new(socket: OwnedFd) -> Self {
        let own = net::getsockname(&socket).ok().and_then(|own| SocketAddrUnix::try_from(own).ok());
        let prefix = own.as_ref().and_then(|own| own.abstract_name()?.strip_suffix(ASKER.as_bytes()));
        Self {
            prefix: prefix.unwrap_or_default().into(),
            socket,
            last_id: Cell::new(0),
            wasted: Cell::new(Duration::ZERO),
        }
    }

    /// Gives the text of an [`Answer`].
    pub fn ask(&self, pid: u32, fd: u32) -> Option<String> {
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        let hook =
            SocketAddrUnix::new_abstract_name(&[&self.prefix, format!("contain-tests/{pid}").as_bytes()].concat())
                .ok()?;
        let question =
            serde_json::to_vec(&Question { id, fd }).ok().filter(|_| self.wasted.get() < MOST_TIME_WASTED)?;
        net::sendto(&self.socket, &question, SendFlags::DONTWAIT, &hook)
            .or_trace(format_args!("ask a hook in process {pid}"))?;
        let (asked, mut buffer) = (Instant::now(), vec![0; LONGEST_LINE]);
        while let Some(left) = PATIENCE.checked_sub(asked.elapsed()) {
            _ = poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Timespec::try_from(left).ok().as_ref());
            let length = net::recv(&self.socket, &mut buffer[..], RecvFlags::DONTWAIT).map_or(0, |(length, _)| length);
            match serde_json::from_slice::<Answer>(&buffer[..length]) {
                Ok(answer) if answer.id == id => return String::from_utf8(buffer[..length].into()).ok(),
                _ => {}
            }
        }
        self.wasted.set(self.wasted.get() + PATIENCE);
        None
    }
}
