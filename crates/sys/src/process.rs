//! Making, replacing and ending processes. Only the sandbox's single-threaded stages may fork.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::SigSet;
use rustix::process::Pid;

use super::check;

pub enum Fork {
    Parent(Pid),
    Child,
}

fn forked(result: libc::c_long) -> io::Result<Fork> {
    Ok(Pid::from_raw(check(result)? as i32).map_or(Fork::Child, Fork::Parent))
}

/// Fails unless this is the only thread: the kernel lets no other process unshare its thread group.
fn ensure_single_thread() -> io::Result<()> {
    match unshare(CloneFlags::CLONE_THREAD) {
        // A container's filter refuses every `unshare`.
        Err(nix::Error::EPERM) if std::fs::read_dir("/proc/self/task")?.count() == 1 => Ok(()),
        outcome => Ok(outcome?),
    }
}

pub fn fork() -> io::Result<Fork> {
    ensure_single_thread()?;
    // SAFETY: with no other thread, the child inherits no lock that is held.
    forked(unsafe { libc::fork() }.into())
}

/// Forks straight into a version 2 cgroup, so that the child is never outside it.
pub fn fork_into(cgroup: BorrowedFd<'_>) -> io::Result<Fork> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    ensure_single_thread()?;
    // The fields of `struct clone_args`, of which we set `flags`, `exit_signal` and `cgroup`.
    let arguments: [u64; 11] =
        [CLONE_INTO_CGROUP, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, 0, 0, cgroup.as_raw_fd() as u64];
    // SAFETY: without CLONE_VM the child runs on a copy of this stack, as after `fork`, and there is no other thread.
    forked(unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) })
}

/// The child is pid 1 of a new pid namespace, and this process's later children are not in it.
pub fn fork_as_init() -> io::Result<Fork> {
    ensure_single_thread()?;
    let flags = (libc::CLONE_NEWPID | libc::SIGCHLD) as libc::c_ulong;
    // SAFETY: without CLONE_VM the child runs on a copy of this stack, as after `fork`, and there is no other thread.
    forked(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })
}

/// Ends a forked child without running the parent's destructors or exit handlers.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` takes no pointer and does not return.
    unsafe { libc::_exit(status) }
}

/// Marks every descriptor above the standard three, those that our caller leaked to us included.
pub fn close_extra_descriptors_on_exec() -> io::Result<()> {
    // SAFETY: with this flag nothing is closed now, so no owned descriptor dangles.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) }).map(drop)
}

/// Only for a forked child that goes on to `execute` or `exit`, and uses or drops no other descriptor before.
pub fn close_extra_descriptors_but(kept: BorrowedFd<'_>) -> io::Result<()> {
    let kept = kept.as_raw_fd();
    let close_range = |first: RawFd, last: RawFd| {
        // SAFETY: it takes no pointer, and the owners of these descriptors never run again.
        first > last || check(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) }).is_ok()
    };
    if close_range(3, kept - 1) && close_range(kept.max(2) + 1, RawFd::MAX) {
        return Ok(());
    }
    // Older releases of gVisor lack the call.
    let names: io::Result<Vec<_>> = std::fs::read_dir("/proc/self/fd")?.map(|entry| Ok(entry?.file_name())).collect();
    for number in names?.iter().filter_map(|name| name.to_str()?.parse::<RawFd>().ok()) {
        if number > 2 && number != kept {
            // SAFETY: as above. The listing's own number is closed already, and is refused.
            unsafe { libc::close(number) };
        }
    }
    Ok(())
}

/// A copy of a descriptor that this process was started with.
pub fn take_inherited(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: copying changes nothing for the descriptor's owner, and the copy is new, so nothing else owns it.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3))?)) }
}

/// For a library's type that takes only raw descriptors.
pub fn adopt<T: FromRawFd>(descriptor: OwnedFd) -> T {
    // SAFETY: the descriptor is open, and its only owner gives it up.
    unsafe { T::from_raw_fd(descriptor.into_raw_fd()) }
}

/// Makes the program get its standard input as descriptor 3 too. Only for `exec`, since `spawn` may need that number.
pub fn pass_input_as_third_descriptor(command: &mut std::process::Command) {
    // SAFETY: the closure makes one system call. What held the number is replaced by the program next.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, || check(libc::dup2(0, 3)).map(drop)) };
}

/// Ignored and blocked signals survive `execve`, and would keep a cancellation from the tests.
pub fn restore_default_signals() -> io::Result<()> {
    for signal in 1..32 {
        // SAFETY: the default action is no handler of ours. SIGKILL and SIGSTOP refuse, which is harmless.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

/// Any signal, the real-time ones too, to a process or to the process of a thread.
pub fn signal(pid: i32, signal: i32) -> io::Result<()> {
    assert!(pid > 0, "this would signal a group");
    // SAFETY: it takes no pointer.
    check(unsafe { libc::kill(pid, signal) }).map(drop)
}

/// Makes the child start a session of its own.
pub fn detach_from_terminal(command: &mut std::process::Command) {
    // SAFETY: between fork and exec the closure makes one system call, and neither allocates nor locks.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, || Ok(nix::unistd::setsid().map(drop)?)) };
}

/// Another process's soft limit. The safe wrappers can only read one while they set it.
pub fn soft_limit_of(pid: Pid, resource: rustix::process::Resource) -> io::Result<u64> {
    let mut limits = [0u64; 2];
    let (pid, unchanged) = (pid.as_raw_nonzero().get(), std::ptr::null::<u64>());
    // SAFETY: the kernel writes one `rlimit64`, which is two such numbers.
    check(unsafe { libc::syscall(libc::SYS_prlimit64, pid, resource as u32, unchanged, limits.as_mut_ptr()) })?;
    Ok(limits[0])
}
