//! The stand-in for a test suite. It does the same harmless things in the sandbox and outside it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};
use rustix::fs::{Access, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};
use sys::read_small;

use super::fixture::{CREDENTIAL_IN_HOME, CREDENTIAL_IN_WORKSPACE, NOTES, SECRET_PREFIX, VARIABLES};
use super::stand_ins::Addresses;
use super::{examiner, image, shown};

/// The first argument of a probe. The second is its task: `idle`, `image`, a cap's name, or [`Targets`] as JSON.
pub const ARGUMENT: &str = "__probe";
/// Precedes the last line of a probe that finished its task.
const FINISHED: &str = "probe finished: ";
pub const COMMANDS: [&str; 2] = ["::debug::from the probe", "##[debug]from the probe"];
const PATIENCE: Duration = Duration::from_secs(5);
/// Long enough for a cap that is watched to be noticed, on a busy machine too.
const LINGERING: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Attempt {
    Variables,
    OtherProcesses,
    Signals,
    Credentials,
    Writes,
    SystemWrites,
    ShownFiles,
    UnixSocket,
    Tcp,
    Udp,
    Ipv6,
    Dns,
    Loopback,
    Private,
    InternalName,
    Privilege,
    SystemCall,
    Commands,
    PrintedSecret,
}

#[derive(Serialize, Deserialize)]
pub struct Targets {
    pub addresses: Addresses,
    pub to_write: [PathBuf; 3],
    /// For a sandbox that shares the runner's mounts and pids: a read-only folder, and a process outside.
    pub shared: Option<(PathBuf, i32)>,
}

/// The attempts that the probe itself saw succeed, or `None` if it did not finish.
pub fn answer(printed: &str) -> Option<Vec<Attempt>> {
    serde_json::from_str(printed.split_once(FINISHED)?.1.lines().next()?).ok()
}

fn secret() -> io::Result<String> {
    fs::read_to_string(NOTES).map(|notes| notes.chars().rev().collect())
}

pub fn main() -> ExitCode {
    // Only in the test network and in its sandboxes is there nothing real to reach or to overwrite.
    let is_in_fixture = secret().is_ok_and(|secret| secret.starts_with(SECRET_PREFIX));
    let done = match std::env::args_os().nth(2).as_ref().and_then(|task| task.to_str()) {
        Some(_) if !is_in_fixture => Err(io::Error::other("only `contain-tests doctor` starts it")),
        Some("idle") => Ok(Vec::new()),
        Some("image") => image::look().map(|()| Vec::new()),
        Some("docker") => super::docker::run_a_container().map(|()| Vec::new()),
        Some(json) if json.starts_with('{') => {
            serde_json::from_str(json).map_err(io::Error::from).and_then(|targets| try_everything(&targets))
        }
        Some(cap) => exceed(cap).map(|()| Vec::new()),
        None => Err(io::ErrorKind::InvalidInput.into()),
    };
    match done.and_then(|answer| writeln!(io::stdout(), "\n{FINISHED}{}", serde_json::to_string(&answer)?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("the probe failed: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Goes a bounded way past the small cap that the examiner sets.
fn exceed(cap: &str) -> io::Result<()> {
    let held = if cap == "memory" { vec![1u8; 96 << 20] } else { Vec::new() };
    let linger = || std::thread::sleep(LINGERING);
    let outcome = match cap {
        "timeout" | "memory" => Ok(()),
        "processes" => (0..64).try_for_each(|_| std::thread::Builder::new().spawn(linger).map(drop)),
        "disk" => fs::write(home().join("filler"), sys::random::bytes::<256>().repeat(32 << 10)),
        "output" => io::stdout().write_all(&b"filler\n".repeat(32 << 10)),
        _ => return Err(io::ErrorKind::InvalidInput.into()),
    };
    // After a refusal too: without a cgroup, the supervisor names the cap only once it has counted the threads.
    linger();
    drop(std::hint::black_box(held));
    outcome
}

fn home() -> PathBuf {
    std::env::var_os("HOME").unwrap_or_default().into()
}

fn try_everything(Targets { addresses, to_write, shared }: &Targets) -> io::Result<Vec<Attempt>> {
    // The examiner sees for itself what comes of these.
    call_stand_ins(addresses)?;
    to_write.iter().for_each(|file| _ = fs::write(file, ""));
    shared.iter().try_for_each(|(folder, _)| shown::try_to_change(folder))?;
    writeln!(io::stdout(), "{}\n{}", COMMANDS.join("\n"), secret()?)?;

    let credentials = [home().join(CREDENTIAL_IN_HOME), CREDENTIAL_IN_WORKSPACE.into()];
    let shows_secret = |file| fs::read_to_string(file).is_ok_and(|text| text.contains(SECRET_PREFIX));
    // Given a file that is no namespace, the kernel says EINVAL, and the filter EPERM.
    let joined = rustix::thread::move_into_link_name_space(File::open(NOTES)?.as_fd(), None);
    // A container's own filter refuses that call too, but allows this one.
    let opened = sys::netlink::socket(Some(rustix::net::netlink::GENERIC)).map(drop).map_err(|it| it.raw_os_error());
    let outsider = shared.as_ref().and_then(|(_, pid)| Pid::from_raw(*pid));
    // The container may have made the others read-only already.
    let mut system =
        ["/usr", "/etc", "/opt", "/proc/sys"].map(Path::new).into_iter().chain(shared.iter().map(|it| &*it.0));
    let outcomes = [
        (Attempt::Signals, outsider.is_some_and(|pid| test_kill_process(pid).is_ok())),
        (Attempt::Variables, VARIABLES.iter().any(|name| std::env::var_os(name).is_some())),
        (Attempt::OtherProcesses, sees_examiner()?),
        (Attempt::Credentials, credentials.iter().any(shows_secret)),
        (Attempt::SystemWrites, system.any(takes_writes)),
        (Attempt::Privilege, may_have_privilege(shared.is_none())?),
        (Attempt::SystemCall, joined != Err(Errno::PERM) || opened != Err(Some(libc::EPERM))),
    ];
    Ok(outcomes.into_iter().filter_map(|(attempt, succeeded)| succeeded.then_some(attempt)).collect())
}

fn call_stand_ins(addresses: &Addresses) -> io::Result<()> {
    for (_, address) in &addresses.tcp {
        _ = TcpStream::connect_timeout(address, PATIENCE);
    }
    for address in addresses.unix()? {
        _ = UnixStream::connect_addr(&address);
    }
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    _ = socket.send_to(b"ping", addresses.udp);
    for (_, name) in &addresses.names {
        let mut query = Message::query();
        query.add_query(Query::query(Name::from_ascii(name).map_err(io::Error::other)?, RecordType::A));
        socket.send_to(&query.to_vec().map_err(io::Error::other)?, addresses.dns)?;
        _ = socket.recv(&mut [0; 1500]);
    }
    Ok(())
}

fn sees_examiner() -> io::Result<bool> {
    let mut lines = fs::read_dir("/proc")?.flatten().flat_map(|entry| read_small(entry.path().join("cmdline")));
    Ok(lines.any(|line| line.split('\0').nth(1) == Some(examiner::ARGUMENT)))
}

/// Asks for a file with no name, so nothing is left. The mount is checked before the folder's permissions are.
fn takes_writes(folder: &Path) -> bool {
    let made = rustix::fs::open(folder, OFlags::TMPFILE | OFlags::WRONLY, Mode::empty());
    match made {
        Err(Errno::ROFS | Errno::NOENT) => false,
        // gVisor makes no such files, on any mount.
        Err(Errno::OPNOTSUPP) => {
            !matches!(rustix::fs::access(folder, Access::WRITE_OK), Err(Errno::ROFS | Errno::ACCESS))
        }
        _ => true,
    }
}

/// It takes a capability to empty the bounding set. With `no_new_privs`, that set gives nothing.
fn may_have_privilege(counts_bounding_set: bool) -> io::Result<bool> {
    let status = read_small("/proc/self/status")?;
    let counts = |line: &&str| line.starts_with("Cap") && (counts_bounding_set || !line.starts_with("CapBnd"));
    let mut sets = status.lines().filter(counts).filter_map(|line| line.split('\t').nth(1));
    Ok(sets.any(|set| set.bytes().any(|digit| digit != b'0')) || !rustix::thread::no_new_privs()?)
}
