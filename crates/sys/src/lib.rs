//! The kernel's interfaces. All unsafe code lives here, behind safe functions.

#![allow(unsafe_code)]

mod beneath;
pub mod bpf;
pub mod bpf_assembler;
pub mod bpf_record;
pub mod bpf_ring;
mod claim;
pub mod clock;
pub mod ipc;
pub mod libraries;
pub mod mounts;
pub mod namespaces;
pub mod netlink;
pub mod notify;
pub mod privilege;
pub mod process;
pub mod ptrace;
pub mod queue;
pub mod random;
mod remove;
pub mod signals;
pub mod sockets;

use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub use beneath::Beneath;
pub use claim::Claim;
pub use remove::remove_tree;

/// Turns a C result into an error if it is negative.
fn check<T: Copy + Into<i64>>(result: T) -> io::Result<T> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Reads one of the machine's own text files. Files under `/proc` claim to be empty, which makes the standard
/// reader feel its way in many small reads.
pub fn read_small(path: impl AsRef<Path>) -> io::Result<String> {
    let mut content = Vec::with_capacity(8 << 10);
    // A named pipe in a checkout must not stall the run.
    let file = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    file.take(16 << 20).read_to_end(&mut content)?;
    Ok(String::from_utf8_lossy(&content).into_owned())
}

/// The sum of these entries in a text of `name number` lines, as the kernel writes them.
pub fn sum_of_counters(text: &str, names: &[&str]) -> u64 {
    let value = |line: &str| {
        let mut words = line.split_whitespace();
        names.contains(&words.next()?).then(|| words.next()?.parse::<u64>().ok())?
    };
    text.lines().filter_map(value).sum()
}
