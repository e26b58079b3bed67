//! Tracing other processes: their stops and their registers.

use std::io;
use std::os::fd::AsRawFd;

use super::check;

const IS_X86: bool = cfg!(target_arch = "x86_64");
/// Places in `user_regs_struct`.
const ARGUMENTS: [usize; 6] = if IS_X86 { [14, 13, 12, 7, 9, 8] } else { [0, 1, 2, 3, 4, 5] };
const NUMBER: usize = if IS_X86 { 15 } else { 8 };
const RESULT: usize = if IS_X86 { 10 } else { 0 };
const COUNTER: usize = if IS_X86 { 16 } else { 32 };
const REGISTERS: usize = if IS_X86 { 27 } else { 34 };
const CALL_INSTRUCTION_BYTES: u64 = if IS_X86 { 2 } else { 4 };

const NT_PRSTATUS: usize = 1;
const NT_ARM_SYSTEM_CALL: usize = 0x404;
/// The kernel's own: start the call again if the handler asks for that, in any case, or unless a handler runs.
const ERESTARTSYS: i64 = 512;
const ERESTARTNOINTR: i64 = 513;
const ERESTARTNOHAND: i64 = 514;

/// Why a traced thread has stopped, or how it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// As a shell gives it.
    Ended(u8),
    /// Before a call that its filter hands to the tracer.
    Filtered,
    /// At the start or the end of a call, after [`Resume::UntilCall`].
    Call,
    Executed,
    Signal(i32),
    /// By a signal, with the rest of its process.
    Suspended,
    Other,
}

#[derive(Clone, Copy)]
pub enum Resume {
    Freely = libc::PTRACE_CONT as isize,
    UntilCall = libc::PTRACE_SYSCALL as isize,
    /// It stays suspended until it gets SIGCONT.
    Later = 0x4208,
}

/// `data` is a number, or the address of memory that fits the request.
unsafe fn request(request: libc::c_long, thread: i32, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: the caller's promise.
    check(unsafe { libc::syscall(libc::SYS_ptrace, request, thread as libc::c_long, address, data) }).map(drop)
}

/// Traces a process and all that come of it. They are killed if this process ends.
pub fn seize(pid: i32) -> io::Result<()> {
    use libc::*;
    const SEIZE: c_long = 0x4206;
    let events = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC;
    let options = events | PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL;
    // SAFETY: it takes no pointer.
    unsafe { request(SEIZE, pid, 0, options as usize) }
}

/// Nothing, if no thread has news. `ECHILD` if none is left.
pub fn next_stop() -> io::Result<Option<(i32, Stop)>> {
    const EVENT_STOP: i32 = 128;
    let mut status = 0;
    // SAFETY: the kernel writes one `int`.
    let thread = check(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL) })?;
    let stop = match (libc::WSTOPSIG(status), status >> 16) {
        _ if libc::WIFEXITED(status) => Stop::Ended(libc::WEXITSTATUS(status) as u8),
        _ if libc::WIFSIGNALED(status) => Stop::Ended(128 + libc::WTERMSIG(status) as u8),
        (_, libc::PTRACE_EVENT_SECCOMP) => Stop::Filtered,
        (_, libc::PTRACE_EVENT_EXEC) => Stop::Executed,
        (signal, EVENT_STOP) if signal != libc::SIGTRAP => Stop::Suspended,
        (signal, 0) if signal == libc::SIGTRAP | 0x80 => Stop::Call,
        (signal, 0) => Stop::Signal(signal),
        _ => Stop::Other,
    };
    Ok((thread != 0).then_some((thread, stop)))
}

/// `signal` is 0 for none.
pub fn resume(thread: i32, how: Resume, signal: i32) -> io::Result<()> {
    // SAFETY: it takes no pointer.
    unsafe { request(how as libc::c_long, thread, 0, signal as usize) }
}

/// At the end of a call: the result with which the kernel makes it again, unless a handler runs. The kernel looks at
/// that only on its way to a signal or a stop, and another thread may have taken the signal, so this asks for a stop.
pub fn restart_unless_handled(thread: i32) -> io::Result<i64> {
    interrupt(thread).map(|()| -ERESTARTNOHAND)
}

/// Makes the thread stop. A call that it waits in ends as for a signal.
pub fn interrupt(thread: i32) -> io::Result<()> {
    const INTERRUPT: libc::c_long = 0x4207;
    // SAFETY: it takes no pointer.
    unsafe { request(INTERRUPT, thread, 0, 0) }
}

/// After [`Stop::Executed`]: a thread that runs a program takes over its process's id.
pub fn former_id(thread: i32) -> io::Result<i32> {
    let mut id: libc::c_ulong = 0;
    // SAFETY: the kernel writes one `unsigned long`.
    unsafe { request(libc::PTRACE_GETEVENTMSG as _, thread, 0, (&raw mut id).expose_provenance()) }?;
    Ok(id as i32)
}

fn transfer<T: Copy>(direction: libc::c_long, thread: i32, set: usize, mut values: T) -> io::Result<T> {
    let mut space = libc::iovec { iov_base: (&raw mut values).cast(), iov_len: size_of::<T>() };
    // SAFETY: the kernel touches at most `iov_len` bytes of `values`, which are plain numbers in each use.
    unsafe { request(direction, thread, set, (&raw mut space).expose_provenance()) }?;
    Ok(values)
}

/// Those of a thread that is stopped in a system call.
#[derive(Clone, Copy)]
pub struct Registers([u64; REGISTERS]);

impl Registers {
    const GET: libc::c_long = 0x4204;
    const SET: libc::c_long = 0x4205;

    pub fn of(thread: i32) -> io::Result<Self> {
        transfer(Self::GET, thread, NT_PRSTATUS, [0; REGISTERS]).map(Self)
    }

    pub fn number(&self) -> i64 {
        self.0[NUMBER] as i32 as i64
    }

    pub fn arguments(&self) -> [u64; 6] {
        ARGUMENTS.map(|place| self.0[place])
    }

    pub fn result(&self) -> i64 {
        self.0[RESULT] as i64
    }

    fn store(self, thread: i32) -> io::Result<()> {
        transfer(Self::SET, thread, NT_PRSTATUS, self.0).map(drop)
    }

    fn store_with_number(mut self, thread: i32, number: i64) -> io::Result<()> {
        if IS_X86 {
            self.0[NUMBER] = number as u64;
        } else {
            transfer(Self::SET, thread, NT_ARM_SYSTEM_CALL, number as i32)?;
        }
        self.store(thread)
    }

    /// At the start of a call: the thread makes this one instead.
    pub fn replace_call(mut self, thread: i32, number: i64, arguments: [u64; 6]) -> io::Result<()> {
        ARGUMENTS.into_iter().zip(arguments).for_each(|(place, argument)| self.0[place] = argument);
        self.store_with_number(thread, number)
    }

    /// At the start of a call: the kernel skips it.
    pub fn answer(mut self, thread: i32, result: i64) -> io::Result<()> {
        self.0[RESULT] = result as u64;
        self.store_with_number(thread, -1)
    }

    /// At the end of a call, with the registers of its start: it seems to have been that call, with this result.
    pub fn finish(mut self, thread: i32, result: i64) -> io::Result<()> {
        self.0[RESULT] = result as u64;
        self.store(thread)
    }

    /// Likewise, but the thread makes that call again.
    pub fn repeat(mut self, thread: i32) -> io::Result<()> {
        self.0[COUNTER] -= CALL_INSTRUCTION_BYTES;
        if IS_X86 {
            self.0[RESULT] = self.0[NUMBER];
        }
        self.store_with_number(thread, -1)
    }

    /// At a signal, which must not end a call that only waited for a notification's answer. A traced thread is woken even
    /// by one that it ignores, which must not end a call on a socket that has a time-out. arm64 has decided by then.
    pub fn spare_call(self, thread: i32, is_notified: fn(i64) -> bool) -> io::Result<()> {
        match self.result().wrapping_neg() {
            _ if !IS_X86 || self.number() < 0 || self.number() == libc::SYS_close => Ok(()),
            ERESTARTSYS if is_notified(self.number()) => self.finish(thread, -ERESTARTNOINTR),
            errno if errno == i64::from(libc::EINTR) => self.finish(thread, -ERESTARTNOHAND),
            _ => Ok(()),
        }
    }
}

/// The arguments of the `mmap` that reserves memory which its process can only read.
pub const fn read_only_mapping(address: u64, length: u64) -> [u64; 6] {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    [address, length, libc::PROT_READ as u64, flags as u64, u64::MAX, 0]
}

/// Makes that mapping in this process.
pub fn map_read_only(address: u64, length: u64) -> io::Result<()> {
    let [address, length, protection, flags, descriptor, offset] = read_only_mapping(address, length);
    // SAFETY: with these flags no mapping is replaced.
    check(unsafe { libc::syscall(libc::SYS_mmap, address, length, protection, flags, descriptor, offset) }).map(drop)
}

/// What `statx` with this mask, or else `stat`, would put into a traced thread's buffer.
pub fn raw_status(object: &impl AsRawFd, mask: Option<u32>) -> io::Result<Vec<u8>> {
    const STATX_BYTES: usize = 256;
    let mut bytes = vec![0u8; if mask.is_some() { STATX_BYTES } else { size_of::<libc::stat>() }];
    let (descriptor, buffer) = (object.as_raw_fd(), bytes.as_mut_ptr());
    // SAFETY: the buffer has the size of the kernel's structure, and the path is an empty string.
    check(unsafe {
        match mask {
            Some(mask) => libc::syscall(libc::SYS_statx, descriptor, c"".as_ptr(), libc::AT_EMPTY_PATH, mask, buffer),
            None => libc::syscall(libc::SYS_fstat, descriptor, buffer),
        }
    })?;
    Ok(bytes)
}
