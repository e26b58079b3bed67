//! Identities, capabilities and system call filters of the calling thread.

use std::io;

use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets, Gid, Uid};

use super::check;

/// Makes file access count as this user's, and returns the pair that counted before. For anyone but root this
/// also suspends the capabilities that override file permissions.
pub fn set_file_identity(uid: u32, gid: u32) -> (u32, u32) {
    let old_gid = nix::unistd::setfsgid(gid.into());
    (nix::unistd::setfsuid(uid.into()).as_raw(), old_gid.as_raw())
}

/// Changes user and group while keeping every capability.
pub fn become_user(uid: u32, gid: u32) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    thread::set_keep_capabilities(true)?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    let held = thread::capabilities(None)?;
    Ok(thread::set_capabilities(None, CapabilitySets { effective: held.permitted, ..held })?)
}

/// Gives up every capability for good, even for uid 0 and across `execve`.
pub fn drop_capabilities() -> io::Result<()> {
    // Until now the capabilities have kept this user's other processes from tracing us. `execve` resets this.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED)?;
    // By number, so that capabilities newer than this code go too; the kernel says EINVAL past its last one.
    for capability in 0..64 as libc::c_ulong {
        // SAFETY: this `prctl` takes no pointer.
        match check(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) }) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) && capability > 0 => break,
            result => result?,
        };
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    Ok(thread::set_no_new_privs(true)?)
}

/// For a process that may lack even the capability to give up the others for good. With no new privileges, running a
/// program as root brings none back.
pub fn drop_what_is_held() -> io::Result<()> {
    if thread::capabilities(None)?.effective.contains(CapabilitySet::SETPCAP) {
        return drop_capabilities();
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    confirm_none()
}

/// For a process that another program should have started with no capability.
pub fn confirm_none() -> io::Result<()> {
    if !thread::capabilities(None)?.permitted.is_empty() {
        return Err(io::Error::other("the runtime has left it capabilities"));
    }
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(thread::set_no_new_privs(true)?)
}

pub fn install_seccomp(filter: &[libc::sock_filter]) -> io::Result<()> {
    // Without the flag, kernels before 5.16 switch on mitigations that slow the tests down a great deal. gVisor lacks it.
    add_filter(filter, libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW).or_else(|_| add_filter(filter, 0)).map(drop)
}

pub(crate) fn add_filter(filter: &[libc::sock_filter], flags: libc::c_ulong) -> io::Result<libc::c_long> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // SAFETY: the kernel only reads the `len` instructions, and copies them before it returns.
    check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
}
