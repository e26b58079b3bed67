//! Looks at the processes of another kernel, by asking the first of them. Its answers only explain, like the hooks'.

use std::cell::Cell;
use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, RecvFlags, SendFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sys::sockets::Transport;

use super::inspector::{Direct, Inspector};
use crate::trace::OrTrace;
use crate::wiring::asker;

const LARGEST_MESSAGE: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(1);
/// The gateway stands still while we wait. So slow answers may take this long in all, and a tenth of the run besides.
const MOST_TIME_STALLED: Duration = Duration::from_secs(3);
const SLOW: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
enum Question {
    Holder(Transport, SocketAddr, SocketAddr),
    Ask(u32, u32),
    Numbered(String),
    Read(String, u64),
    Link(String),
}

pub struct Remote {
    socket: OwnedFd,
    last_id: Cell<u64>,
    began: Instant,
    stalled: Cell<Duration>,
}

impl Remote {
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket, last_id: Cell::new(0), began: Instant::now(), stalled: Cell::default() }
    }

    fn put<T: DeserializeOwned>(&self, question: Question) -> Option<T> {
        let asked = Instant::now();
        let answer =
            (self.stalled.get() < MOST_TIME_STALLED + self.began.elapsed() / 10).then(|| self.exchange(question));
        self.stalled.set(self.stalled.get() + asked.elapsed().saturating_sub(SLOW));
        answer?
    }

    fn exchange<T: DeserializeOwned>(&self, question: Question) -> Option<T> {
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        let question = serde_json::to_vec(&(id, question)).ok()?;
        net::send(&self.socket, &question, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
            .or_trace("ask the sandbox about a process")?;
        let (asked, mut buffer) = (Instant::now(), vec![0; LARGEST_MESSAGE]);
        while let Some(left) = PATIENCE.checked_sub(asked.elapsed()) {
            _ = poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Timespec::try_from(left).ok().as_ref());
            match net::recv(&self.socket, &mut buffer[..], RecvFlags::DONTWAIT) {
                Err(rustix::io::Errno::AGAIN) => {}
                Ok((0, _)) => return None,
                Err(error) => return Err(error).or_trace("hear from the sandbox about a process"),
                Ok((length, _)) => match serde_json::from_slice::<(u64, Option<T>)>(&buffer[..length]) {
                    Ok((answered, answer)) if answered == id => return answer,
                    _ => {}
                },
            }
        }
        None
    }
}

impl Inspector for Remote {
    fn holder(&self, transport: Transport, from: SocketAddr, to: SocketAddr) -> Option<(u32, u32)> {
        self.put(Question::Holder(transport, from, to))
    }

    fn ask(&self, pid: u32, fd: u32) -> Option<String> {
        self.put(Question::Ask(pid, fd))
    }

    fn numbered(&self, folder: &str) -> Vec<u32> {
        self.put(Question::Numbered(folder.into())).unwrap_or_default()
    }

    fn read(&self, path: &str, most_bytes: u64) -> String {
        self.put(Question::Read(path.into(), most_bytes)).unwrap_or_default()
    }

    fn link(&self, path: &str) -> Option<String> {
        self.put(Question::Link(path.into()))
    }
}

/// The other end, which runs inside until the socket closes.
pub fn answer_questions(socket: OwnedFd) {
    let (Ok(proc), Ok(asker)) =
        (File::open("/proc"), std::os::unix::net::UnixDatagram::unbound().and_then(|socket| asker(socket.into(), "")))
    else {
        return;
    };
    let (inspector, mut buffer) = (Direct::new(proc.into(), None, asker), vec![0; LARGEST_MESSAGE]);
    while let Ok((length, _)) = rustix::io::retry_on_intr(|| net::recv(&socket, &mut buffer[..], RecvFlags::empty())) {
        let Ok((id, question)) = serde_json::from_slice::<(u64, Question)>(&buffer[..length]) else { return };
        let answer = match question {
            Question::Holder(transport, from, to) => json!(inspector.holder(transport, from, to)),
            Question::Ask(pid, fd) => json!(inspector.ask(pid, fd)),
            Question::Numbered(folder) => json!(inspector.numbered(&folder)),
            Question::Read(path, most_bytes) => json!(inspector.read(&path, most_bytes)),
            Question::Link(path) => json!(inspector.link(&path)),
        };
        let text = Some(json!([id, answer]).to_string()).filter(|text| text.len() <= LARGEST_MESSAGE);
        _ = net::send(&socket, text.unwrap_or_else(|| format!("[{id},null]")).as_bytes(), SendFlags::NOSIGNAL);
    }
}
