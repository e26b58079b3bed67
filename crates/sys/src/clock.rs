//! The clocks of a virtual machine, and of the machine beneath it.

use std::io;
use std::time::Duration;

use super::check;

/// Sets the time of day. Refuses anywhere but in a first process.
pub fn set(since_1970: Duration) -> io::Result<()> {
    if !rustix::process::getpid().is_init() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let time = libc::timespec { tv_sec: since_1970.as_secs() as _, tv_nsec: since_1970.subsec_nanos().into() };
    // SAFETY: the kernel only reads `time`.
    check(unsafe { libc::clock_settime(libc::CLOCK_REALTIME, &time) }).map(drop)
}

/// The processor's time stamp counter, if it has one.
pub fn cycles() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return Some(unsafe { std::arch::x86_64::_rdtsc() });
    #[cfg(not(target_arch = "x86_64"))]
    None
}
