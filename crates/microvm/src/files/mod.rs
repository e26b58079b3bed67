//! Shares the view with the guest, whose kernel's FUSE requests come over a port.
//!
//! A monitor's own sharing does not do: 9p loses a file that is deleted while open, as pytest's are, and Firecracker
//! shares no folders. This process has the view for its root and the tests' own rights, so it enforces nothing.

mod nodes;
mod requests;
pub mod wire;

use std::ffi::CString;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{self, Resource, Rlimit};

use nodes::Nodes;
use requests::Server;

const BETWEEN_TALLIES: Duration = Duration::from_millis(100);

/// The files that lost a name while the guest knew them.
type Deleted = Arc<Mutex<Vec<Weak<OwnedFd>>>>;

/// Starts its threads. `tally` gets the size of the deleted files that are still open.
pub fn serve(port: UnixStream, own_descriptors: OwnedFd, uid: u32, shared: &Path, tally: File) -> io::Result<()> {
    let maximum = process::getrlimit(Resource::Nofile).maximum;
    process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    // The guest has applied the tests' own.
    process::umask(rustix::fs::Mode::empty());
    let nodes = Nodes::new(uid, CString::new(shared.file_name().unwrap_or_default().as_bytes())?)?;
    let deleted = Deleted::default();
    let server = Server::new(nodes, own_descriptors, deleted.clone());
    thread::Builder::new().spawn(move || keep_tally(&deleted, &tally))?;
    let serving = thread::Builder::new().spawn(move || {
        let Err(error) = answer_all(server, &port, maximum.map_or(usize::MAX, |descriptors| descriptors as usize / 2));
        eprintln!("cannot serve the guest's files: {error}");
        sys::process::exit(1)
    });
    serving.map(drop)
}

fn answer_all(mut server: Server, mut port: &UnixStream, most_nodes: usize) -> io::Result<std::convert::Infallible> {
    let (mut requests, mut buffer) = (BufReader::new(port), vec![0; wire::LARGEST_MESSAGE]);
    let mut too_many = most_nodes;
    loop {
        if let Some(answer) = server.answer(wire::read_message(&mut requests, &mut buffer)?)? {
            port.write_all(&answer)?;
        }
        let count = server.nodes.count();
        if count > too_many {
            port.write_all(&wire::FORGET_SOME)?;
            too_many = count + most_nodes / 8;
        } else if count < most_nodes {
            too_many = most_nodes;
        }
    }
}

fn keep_tally(deleted: &Deleted, tally: &File) {
    loop {
        let (began, mut bytes, mut seen) = (Instant::now(), 0, std::collections::HashSet::new());
        deleted.lock().unwrap_or_else(PoisonError::into_inner).retain(|file| {
            let facts = file.upgrade().and_then(|file| rustix::fs::fstat(file).ok());
            let facts = facts.filter(|facts| facts.st_nlink == 0 && seen.insert((facts.st_dev, facts.st_ino)));
            facts.inspect(|facts| bytes += facts.st_blocks as u64 * 512).is_some()
        });
        _ = tally.write_at(&u64::to_ne_bytes(bytes), 0);
        thread::sleep((began.elapsed() * 50).max(BETWEEN_TALLIES));
    }
}
