//! Seccomp's notifications: another process answers a system call.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use super::check;

/// `SECCOMP_IOCTL_NOTIF_RECV`, `_SEND` and `_SET_FLAGS`.
const RECEIVE: u32 = 0xc050_2100;
const SEND: u32 = 0xc018_2101;
const SET_FLAGS: u32 = 0x4008_2104;
const SYNC_WAKE_UP: usize = 1;

/// Installs a filter, and returns its listener. Once a call has been received, only a fatal signal ends it.
pub fn install(filter: &[libc::sock_filter]) -> io::Result<OwnedFd> {
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let listener = crate::privilege::add_filter(filter, flags)?;
    // SAFETY: with these flags the kernel returns a descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
}

pub struct Listener(OwnedFd);

pub struct Notification {
    pub id: u64,
    pub thread: i32,
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Listener {
    pub fn new(listener: OwnedFd) -> Self {
        let listener = Self(listener);
        // From Linux 6.6, the caller and the listener then hand one core back and forth, and none has to wake.
        // SAFETY: it takes no pointer.
        _ = unsafe { listener.request(SET_FLAGS, SYNC_WAKE_UP) };
        listener
    }

    /// `data` is a number, or the address of memory that fits the request.
    unsafe fn request(&self, request: u32, data: usize) -> io::Result<()> {
        // SAFETY: the caller's promise.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, data) }).map(drop)
    }

    /// It blocks unless the listener has been readable since the last one.
    pub fn receive(&self) -> io::Result<Notification> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: the kernel writes one such structure.
        unsafe { self.request(RECEIVE, (&raw mut call).expose_provenance()) }?;
        Ok(Notification {
            id: call.id,
            thread: call.pid as i32,
            number: call.data.nr.into(),
            arguments: call.data.args,
        })
    }

    /// With no result, the kernel makes the call.
    pub fn reply(&self, id: u64, result: Option<i64>) -> io::Result<()> {
        let flags = if result.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let reply = libc::seccomp_notif_resp { id, val: result.unwrap_or(0), error: 0, flags };
        // SAFETY: the kernel reads one such structure.
        unsafe { self.request(SEND, (&raw const reply).expose_provenance()) }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
