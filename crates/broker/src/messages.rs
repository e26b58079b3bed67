//! What the supervisor and the broker tell each other.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use protocol::{Ending, Failure, Fd, Plan, Streams};
use serde::{Deserialize, Serialize};
use sys::sockets::Transport;

use crate::{Aliases, Layout, audit};

#[derive(Serialize, Deserialize)]
pub enum ToBroker {
    /// The scratch folder, which it removes when this socket closes.
    Own(PathBuf),
    Build {
        plan: Box<Plan>,
        layout: Box<Layout>,
        aliases: Aliases,
        streams: Streams,
        gateway: Fd,
        audit: Box<audit::Writer>,
    },
    Start,
    /// Signals every process, and kills those that remain after `grace`.
    Stop {
        signal: i32,
        grace: Duration,
    },
}

#[derive(Serialize, Deserialize)]
pub enum FromBroker {
    Ready,
    Failed(Failure),
    Ended(Ending),
}

/// For the gateway: where should this socket go instead? The thread stands still meanwhile.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Question {
    pub thread: i32,
    pub pid: i32,
    pub descriptor: i32,
    pub inode: u64,
    pub transport: Transport,
    pub to: SocketAddr,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub question: Question,
    /// A socket of the gateway's, or the number of an error.
    pub outcome: Result<SocketAddr, i32>,
}
