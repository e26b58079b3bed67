//! The messages between the supervisor and the stages, and the socket that carries them with their descriptors.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, RecvAncillaryMessage, RecvFlags, SendAncillaryMessage, SendFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cgroup::Meters;
use super::failure::Failure;
use super::plan::{Outline, Plan};

const MOST_DESCRIPTORS: usize = 32;
const LARGEST_MESSAGE: u32 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    Root,
    Sudo,
    Rootless,
}

impl Route {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::Sudo => "sudo",
            Self::Rootless => "rootless",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum ToSetup {
    /// Comes with init's channel, whose first message is the [`Plan`] with the command's three standard streams.
    Run { route: Route, outline: Box<Outline> },
    /// Removes what a killed setup stage left.
    Sweep { scratch: PathBuf, uid: u32 },
}

/// Comes with the network's wiring and then, if the flag is set, the tracer's two maps.
pub type FromSetup = Result<(Meters, bool), Failure>;

#[derive(Serialize, Deserialize)]
pub enum ToInit {
    Start,
    /// Signals all processes, and kills those that remain after `grace`.
    Stop {
        signal: i32,
        grace: Duration,
    },
}

/// For a runtime's first process. Comes with the command's streams and, if it is one, an [`OtherKernel`].
#[derive(Serialize, Deserialize)]
pub struct ToInner {
    pub route: Route,
    pub plan: Box<Plan>,
    pub meters: Meters,
}

/// Lists the optional mounts that failed. Comes with the workspace, the scratch folder, `/proc` and, if there is one,
/// an [`OtherKernel`].
pub type InitReady = Result<Vec<Failure>, Failure>;

/// What the supervisor shares with the first process of another kernel, which alone can see the tests' processes.
pub struct OtherKernel {
    pub questions: OwnedFd,
    pub tally: File,
}

impl OtherKernel {
    /// Its descriptors come after a message's first three.
    pub fn split_off(descriptors: &mut Vec<OwnedFd>) -> Option<Self> {
        let [questions, tally] = descriptors.split_off(descriptors.len().min(3)).try_into().ok()?;
        Some(Self { questions, tally: tally.into() })
    }
}

/// Init's last message. No other process is left in the sandbox by then.
pub type InitDone = Result<Ending, Failure>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ending {
    /// As a shell gives it: the exit status, or 128 plus the signal.
    pub status: u8,
    /// The programs that outlived the command, and how many of each.
    pub left: Vec<(String, u64)>,
    pub cpu_time: Duration,
    pub largest_process: u64,
    /// Set where the cap on processes is counted inside.
    pub had_too_many_threads: bool,
    /// What to say of a runtime that died under the command, unless a cap explains it.
    pub lost: Option<String>,
}

pub struct Channel(UnixStream);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self(one), Self(other)))
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut frame = vec![0; 4];
        serde_json::to_writer(&mut frame, message)?;
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_ne_bytes());
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = net::SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(io::Error::other("too many descriptors for one message"));
        }
        let sent = rustix::io::retry_on_intr(|| {
            net::sendmsg(&self.0, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)
        })?;
        (&self.0).write_all(&frame[sent..])
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = net::RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        (&self.0).read_exact(&mut length[received.bytes..])?;
        let length = u32::from_ne_bytes(length);
        if length > LARGEST_MESSAGE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut body = vec![0; length as usize];
        (&self.0).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, descriptors))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Whether a message or the end has come in time.
    pub fn has_news_within(&self, patience: Option<Duration>) -> bool {
        let patience = patience.and_then(|patience| Timespec::try_from(patience).ok());
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(self, PollFlags::IN)], patience.as_ref())) != Ok(0)
    }

    /// Tells the other side that nothing more will come, while its own end can still be watched.
    pub fn hang_up(&self) {
        _ = self.0.shutdown(std::net::Shutdown::Write);
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0.into()
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
