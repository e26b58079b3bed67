//! The messages between processes: an enum for each direction, with its variants in the order in which they are sent.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Failure, Fd, Groups, Plan, Route, Runtime, Spec};

#[derive(Serialize, Deserialize)]
pub enum ToSetup {
    Build {
        spec: Box<Spec>,
        /// Init's end of its channel.
        init: Fd,
        streams: Streams,
        sidecar: Option<Box<Sidecar>>,
    },
    IdsMapped,
    /// Comes in place of `Build`, to remove what a killed setup stage left.
    CleanUp {
        leftovers: Leftovers,
        needs_extra_ids: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum FromSetup {
    /// Proves that its standard input is the supervisor's socket. A sudo that logs input puts a pipe there, and must not
    /// see the plan.
    Started,
    /// What it has done since its last message, for the trace.
    Steps(Vec<String>),
    /// Its new user namespace waits for the runtime's extra ids.
    NeedsIds,
    Network(NetworkSockets),
    Ready {
        groups: Groups,
        tracer: Option<TracerMaps>,
    },
    Failed(Failure),
}

#[derive(Serialize, Deserialize)]
pub enum ToInit {
    NetworkReady,
    Start,
    /// Signals all processes, and kills those that remain after `grace`.
    Stop {
        signal: i32,
        grace: Duration,
    },
}

#[derive(Serialize, Deserialize)]
pub enum FromInit {
    Steps(Vec<String>),
    Ready(View),
    /// No other process is left in the sandbox by now.
    Ended(Ending),
    Failed(Failure),
}

/// To a runtime's first process, which speaks [`ToInit`] and [`FromInit`] once it is ready.
#[derive(Serialize, Deserialize)]
pub enum ToInner {
    Prepare { route: Route, plan: Box<Plan>, groups: Groups, streams: Streams, other_kernel: Option<OtherKernel> },
}

#[derive(Serialize, Deserialize)]
pub enum FromInner {
    Started { kernel: String },
    Ready { proc: Fd, pid_namespace: Fd },
    ReadyOnOtherKernel,
}

/// A runtime that runs beside the tests, out of their sight, and does not start them.
#[derive(Serialize, Deserialize)]
pub struct Sidecar {
    pub runtime: Runtime,
    /// Its pid 1 takes [`ToInit::Stop`] here, and says how it ended.
    pub init: Fd,
    /// The runtime's own socket.
    pub channel: Fd,
    /// Takes what it prints.
    pub log: Fd,
}

/// Where a user's earlier runs may have left something.
#[derive(Clone, Serialize, Deserialize)]
pub struct Leftovers {
    pub uid: u32,
    /// One scratch folder. The others lie beside it.
    pub scratch: PathBuf,
    pub parent_groups: Groups,
}

#[derive(Serialize, Deserialize)]
pub struct Streams {
    /// With none, the command gets the sandbox's `/dev/null`. Root could change the mode of the runner's.
    pub stdin: Option<Fd>,
    pub stdout: Fd,
    pub stderr: Fd,
}

/// Fresh sockets of the sandbox's network namespace, through which the supervisor sets it up and serves it.
#[derive(Serialize, Deserialize)]
pub struct NetworkSockets {
    pub routing: Fd,
    pub firewall: Fd,
    pub queues: [Fd; 2],
    pub diagnostics: Fd,
    /// A unix datagram socket.
    pub asker: Fd,
    /// These are IPv6 sockets, unless `raw_v6` is absent.
    pub listener: Fd,
    pub datagrams: [Fd; 3],
    pub raw_v4: Fd,
    pub raw_v6: Option<Fd>,
}

#[derive(Serialize, Deserialize)]
pub struct TracerMaps {
    pub ring: Fd,
    /// Counts the records that did not fit the ring.
    pub lost: Fd,
}

/// The folders through which the supervisor looks into the sandbox.
#[derive(Serialize, Deserialize)]
pub struct View {
    pub workspace: Fd,
    pub scratch: Fd,
    pub proc: Fd,
    pub other_kernel: Option<OtherKernel>,
    /// The optional mounts that failed.
    pub skipped: Vec<Failure>,
}

/// What the supervisor shares with the first process of another kernel, which alone can see the tests' processes.
#[derive(Serialize, Deserialize)]
pub struct OtherKernel {
    pub questions: Fd,
    /// A file that holds the size of the deleted files that are still open.
    pub tally: Fd,
}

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
    /// Set where a guest's kernel holds the cap on memory.
    pub ran_out_of_memory: bool,
    /// The packets that a guest's kernel dropped: of those that the preset allows, and of the others.
    pub packets_dropped: [u64; 2],
    /// What to say of a runtime that died under the command, unless a cap explains it.
    pub lost: Option<String>,
}
