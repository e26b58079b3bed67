//! From a descriptor to the namespace that it belongs to.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use super::check;

const SIOCGSKNS: libc::Ioctl = 0x894c;
const NS_GET_USERNS: libc::Ioctl = 0xb701;

pub fn network_of(socket: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    related(socket, SIOCGSKNS)
}

/// The user namespace that owns it.
pub fn owner_of(namespace: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    related(namespace, NS_GET_USERNS)
}

fn related(to: BorrowedFd<'_>, request: libc::Ioctl) -> io::Result<OwnedFd> {
    // SAFETY: both requests take no argument, and return a new descriptor that nothing else owns.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::ioctl(to.as_raw_fd(), request))?)) }
}
