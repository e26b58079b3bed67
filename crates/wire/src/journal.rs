//! What the hooks write to the journal: one JSON object a line, each appended with a single `write`.
//! It begins with the key `pid` or `op`, by which the observer in the kernel recognises the write.
//!
//! Nothing here is trusted. A message can add detail to a finding, and can never remove one or change a decision.

use serde::Deserialize;

/// Longer lines are skipped.
pub const LONGEST_LINE: usize = 16 << 10;

/// A file and a line. A stack has those of the workspace's own code, innermost first.
pub type Place = (String, u32);

#[derive(Debug, Deserialize)]
pub struct Message {
    /// The writer, as the sandbox numbers it.
    pub pid: u32,
    #[serde(flatten)]
    pub what: What,
    #[serde(flatten)]
    pub origin: Origin,
}

/// Where in the tests something comes from. A hook leaves out what it is not sure of.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Origin {
    /// The test's name within its file, such as `TestCart::test_total[2]` or `cart > adds an item`.
    pub test: Option<String>,
    /// The absolute path of the file that defines the test.
    pub test_file: Option<String>,
    /// The innermost frame in the test's file, or else in the workspace's own code. Absolute.
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The request that a server is doing this for, if it has not answered yet.
    pub serving: Option<Box<Serving>>,
    /// Other tests run in other threads. A claim then stands until its own test ends, and no longer.
    #[serde(default)]
    pub is_concurrent: bool,
}

/// A TCP connection: the client's port, and the server's address and port.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Ends {
    pub from: u16,
    pub host: String,
    pub port: u16,
}

/// An HTTP/1 request, as its server knows it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Serving {
    #[serde(flatten)]
    pub ends: Ends,
    /// The client's address.
    pub client: String,
    /// The journal's length when the request arrived. The last `request` before that, with the same ends, is its own.
    pub since: u64,
    /// The innermost frame of the server's own code.
    pub place: Option<Place>,
}

impl Serving {
    pub fn id(&self) -> (u16, u64) {
        (self.ends.from, self.since)
    }
}

#[derive(Debug, Deserialize)]
#[serde(tag = "op", rename_all = "kebab-case")]
pub enum What {
    /// A test begins. This and `end` void the writer's earlier claims, except those for children.
    /// `is_inner` says that a test started its run.
    Start {
        #[serde(default)]
        is_inner: bool,
    },
    /// A test that began was interrupted, will be tried again, or is counted by another process.
    Stop,
    /// A runner began or, with a status, ended. Finding no test is status 0 where the hook can tell.
    Runner { name: String, status: Option<i32> },
    /// Written before a runner's first test, if its hook cannot tell whether a test has started that run.
    Lineage { ancestors: Vec<u32> },
    /// The script that this process runs, or a file from which a test is inherited.
    Uses { path: String },
    /// A test is over, teardown included. For a failure the origin has the failing line. A file that fails to load
    /// is a failure with no `test`. A run that a test itself starts reports no `end`, so that it is not counted.
    /// `is_retry` is for a hook that could not hold an earlier try's failure back: this `end` replaces that one.
    End {
        outcome: Outcome,
        message: Option<String>,
        #[serde(default)]
        is_retry: bool,
        listed: Option<Box<Listed>>,
    },
    /// Written before a `connect` or a first `sendto`. The last claim for a target stands until it is voided, so a
    /// hook need not repeat it. `host` is the address or the name, whichever the hook knows.
    /// `imminent` says that the call follows at once, so another thread's test ending meanwhile does not void it.
    /// A server gives `fd` where it can, since it makes the same call for several requests at once.
    Connect { host: String, port: u16, imminent: Option<bool>, fd: Option<u32> },
    /// Written before each HTTP request is sent: to a local server, by a server, or at all if the gateway reads them.
    /// `is_multiplexed` says that others may be in flight on the connection.
    Request {
        #[serde(flatten)]
        ends: Ends,
        fd: u32,
        inode: u64,
        #[serde(default)]
        is_multiplexed: bool,
    },
    /// The origin's request, which an earlier message named, has been answered. This voids the claims made for it.
    Served,
    /// Written before a name is looked up.
    Lookup { host: String, imminent: Option<bool> },
    /// Written before opening a hidden credential file, or a file for writing outside the writable folders.
    Open { path: String },
    /// Written before a child is started. `id` is unique within the writer. `last_pid` is the newest so far, by which
    /// a child that an earlier call left running is told from this one.
    /// `thread` is the caller's id in the kernel, by which the children of calls that overlap are told apart.
    Spawn { id: u64, last_pid: Option<u32>, thread: Option<u32> },
    /// Written once the child's pid is known, or else when the call is over. `last_pid` is then the newest so far.
    Spawned { id: u64, child: Option<u32>, last_pid: Option<u32> },
    /// The writer has started a browser, and will say what its pages request.
    Browser { child: u32 },
    /// A page of that browser makes a request, or has just made one. The origin has the test that drives it.
    Page { browser: u32, host: String, port: u16 },
    /// The workspace's own code read a stripped, secret-looking variable and found it absent.
    Env { name: String, reader: Option<Place> },
    /// Some code read a removed setting and found it absent. `is_direct` says that it was the workspace's own.
    Miss { name: String, stack: Vec<Place>, is_direct: bool },
    /// A test was skipped after a miss. Python gives a stack for each thing that skips it, and Node its titles.
    Skip {
        #[serde(default)]
        causes: Vec<Vec<Place>>,
        #[serde(default)]
        titles: Vec<String>,
        #[serde(default)]
        reason: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Passed,
    /// Passed on a retry. The tries before it get no `end`.
    Flaky,
    Failed,
    Skipped,
}

/// How Gradle's report lists a test. Only its retries, which run in another process, have the same task and `id`.
#[derive(Debug, PartialEq, Deserialize)]
pub struct Listed {
    pub task: String,
    pub class: String,
    pub title: String,
    pub id: String,
}

/// For a connection with no claim, as a C library makes it, the packet is held while the supervisor sends this as a
/// datagram to the abstract unix socket `contain-tests/PID`, if the process has one. The hook answers the sender
/// with an [`Origin`] plus the same `id`.
#[derive(Debug, serde::Serialize)]
pub struct Question {
    pub id: u64,
    /// The socket's descriptor in that process.
    pub fd: u32,
}

#[derive(Debug, Deserialize)]
pub struct Answer {
    pub id: u64,
    #[serde(flatten)]
    pub origin: Origin,
}
