//! The observer in the kernel: an eBPF program that sees each system call return, and records the few that matter.
//! It writes to its own maps only, so it cannot change what a process does. Its helpers date from Linux 5.8 or before.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use libc::c_long;
use protocol::{Fd, TracerMaps};
use sys::bpf;
use sys::bpf_assembler::Operation::{Add, And, ShiftRightSigned, Xor};
use sys::bpf_assembler::Register::{self, Frame, R0, R1, R2, R3, R4, R5, R6, R7, R8, R9};
use sys::bpf_assembler::Test::{Equal, Greater, Less, SharesBits, Unequal};
use sys::bpf_assembler::Width::{Eight, Four};
use sys::bpf_assembler::{Assembler, Helper};
use sys::bpf_record::{EXECUTIONS, Effect, FORKS, PATH_CALLS, at};
use sys::bpf_ring::RING_BYTES;

/// Offsets in the kernel's `pt_regs`, which have not moved since these architectures gained eBPF.
struct Saved {
    number: i32,
    arguments: [i32; 4],
    stack: i32,
}

#[cfg(target_arch = "x86_64")]
const SAVED: Saved = Saved { number: 120, arguments: [112, 104, 96, 56], stack: 152 };
/// The result has overwritten `x0`, so the first argument is `orig_x0`.
#[cfg(target_arch = "aarch64")]
const SAVED: Saved = Saved { number: 280, arguments: [272, 8, 16, 24], stack: 248 };

const REGISTERS: Register = R6;
const RESULT: Register = R7;
const NUMBER: Register = R8;
const POINTER: Register = R9;
/// Takes the number's place once the call has been recognised.
const TEXT_LENGTH: Register = R8;

const MOST_TEXT: i32 = (at::END - at::TEXT) as i32;
/// Eight bytes at the top of the stack. Until a call is chosen nothing deeper is touched, since the verifier copies
/// the stack in use at each branch.
const SPARE: usize = at::END;

/// The device and the inode, as the kernel numbers them.
type Namespace = (u64, u64);

/// Observes until it is dropped.
pub struct Tracer {
    _attachment: OwnedFd,
    /// Dropped later: while it is open, no other namespace can get the inode number that the program looks for.
    _namespace: File,
}

impl Tracer {
    /// Observes a pid namespace.
    pub fn attach(namespace: File) -> io::Result<(Self, TracerMaps)> {
        let facts = namespace.metadata()?;
        let device = u64::from(libc::major(facts.dev())) << 20 | u64::from(libc::minor(facts.dev()));
        let (ring, lost) = (bpf::create_ring(RING_BYTES)?, bpf::create_counter()?);
        let mut code = Assembler::default();
        leave_if_ordinary(&mut code);
        leave_unless_inside(&mut code, (device, facts.ino()));
        choose(&mut code);
        find_text(&mut code);
        submit(&mut code, (device, facts.ino()), ring.as_fd(), lost.as_fd());
        let program = code.finish().ok_or(io::ErrorKind::InvalidData)?;
        Ok((
            Self { _attachment: bpf::attach(c"sys_exit", &program)?, _namespace: namespace },
            TracerMaps { ring: Fd(ring), lost: Fd(lost) },
        ))
    }
}

const fn on_stack(field: usize) -> i16 {
    field as i16 - 512
}

/// Copies from the address in R3 to the stack. What cannot be read becomes zeros, and leaves R0 negative.
fn read(code: &mut Assembler, helper: Helper, field: usize, bytes: i32) {
    code.set_sum(R1, Frame, i32::from(on_stack(field))).set(R2, bytes).call(helper);
}

fn read_register(code: &mut Assembler, target: Register, offset: i32) {
    read(code.set_sum(R3, REGISTERS, offset), Helper::ReadKernel, SPARE, 8);
    code.load(Eight, target, Frame, on_stack(SPARE));
}

/// Leaves R0 at zero only for a process in the namespace.
fn read_ids(code: &mut Assembler, (device, inode): Namespace, field: usize) {
    code.set_wide(R1, device).set_wide(R2, inode);
    code.set_sum(R3, Frame, i32::from(on_stack(field))).set(R4, 8).call(Helper::PidInNamespace);
}

fn on_call(code: &mut Assembler, number: c_long, label: &'static str) {
    code.jump_if(NUMBER, Equal, number as i32, label);
}

fn read_number(code: &mut Assembler) {
    read(code.set_sum(R3, REGISTERS, SAVED.number), Helper::ReadKernel, SPARE, 4);
    code.load(Four, NUMBER, Frame, on_stack(SPARE));
}

/// Most calls end here, after one helper: they succeeded, and `choose` would pass over them.
fn leave_if_ordinary(code: &mut Assembler) {
    code.load(Eight, RESULT, R1, 8).load(Eight, REGISTERS, R1, 0).jump_if(RESULT, Less, 0, "unusual");
    read_number(code);
    let calls = [libc::SYS_write, libc::SYS_chdir, libc::SYS_fchdir, libc::SYS_clone];
    calls.iter().chain(&EXECUTIONS).chain(FORKS).for_each(|call| on_call(code, *call, "unusual"));
    code.jump("leave").label("unusual");
}

/// The runner's other processes get no further, so their memory is never read. Pid 1 is ours.
fn leave_unless_inside(code: &mut Assembler, namespace: Namespace) {
    read_ids(code, namespace, SPARE);
    code.jump_if(R0, Unequal, 0, "leave");
    code.load(Four, R0, Frame, on_stack(SPARE + 4)).jump_if(R0, Equal, 1, "leave");
}

fn choose(code: &mut Assembler) {
    const PATH_IN: [&str; 4] = ["path in 0", "path in 1", "path in 2", "path in 3"];
    read_number(code);
    code.jump_if(RESULT, Less, 0, "failed");
    on_call(code, libc::SYS_write, "wrote");
    on_call(code, libc::SYS_chdir, PATH_IN[0]);
    on_call(code, libc::SYS_fchdir, "no text");
    EXECUTIONS.iter().for_each(|call| on_call(code, *call, "executed"));
    code.jump_if(RESULT, Equal, 0, "leave");
    FORKS.iter().for_each(|call| on_call(code, *call, "no text"));
    code.jump_if(NUMBER, Unequal, libc::SYS_clone as i32, "leave");
    read_register(code, R0, SAVED.arguments[0]);
    code.jump_if(R0, SharesBits, libc::CLONE_THREAD, "leave").jump("no text");

    // A hook's message. Its place among the records says which test was running.
    code.label("wrote");
    read_register(code, R3, SAVED.arguments[1]);
    read(code, Helper::ReadUser, SPARE, 4);
    code.load(Four, R0, Frame, on_stack(SPARE));
    for start in [b"{\"pi", b"{\"op"] {
        code.jump_if(R0, Equal, i32::from_ne_bytes(*start), "no text");
    }
    code.jump("leave");

    code.label("failed").jump_if(RESULT, Equal, -libc::EPERM, "no text");
    code.jump_if(RESULT, Equal, -libc::EROFS, "refused").jump_if(RESULT, Equal, -libc::EACCES, "refused");
    code.jump_if(RESULT, Unequal, -libc::ENOENT, "leave");
    let (opens, changes): (Vec<_>, Vec<_>) = PATH_CALLS.iter().partition(|call| call.effect != Effect::Changes);
    on_call(code, libc::SYS_connect, "socket");
    code.jump("absent").label("refused");
    changes.iter().for_each(|call| on_call(code, call.number, PATH_IN[call.path]));
    code.label("absent");
    opens.iter().for_each(|call| on_call(code, call.number, PATH_IN[call.path]));
    code.jump("leave");
    // A unix socket's path follows the two bytes of its family.
    read_register(code.label("socket"), R3, SAVED.arguments[1]);
    code.apply(Add, R3, 2).jump("path");
    for (label, offset) in PATH_IN.into_iter().zip(SAVED.arguments) {
        read_register(code.label(label), R3, offset);
        code.jump("path");
    }
}

fn find_text(code: &mut Assembler) {
    read(code.label("path"), Helper::ReadUserString, at::TEXT, MOST_TEXT);
    code.jump_if(R0, Less, 1, "no text").jump_if(R0, Greater, MOST_TEXT, "no text").set(TEXT_LENGTH, R0).jump("submit");

    // The caller's memory is gone, but the new stack ends with the program's path. All pages from the first argument
    // to that end have just been written, and none beyond, so a binary search for the last readable one finds it.
    const PAGE: i32 = 4096;
    read_register(code.label("executed"), POINTER, SAVED.stack);
    read(code.set_sum(R3, POINTER, 8), Helper::ReadUser, SPARE, 8);
    code.load(Eight, POINTER, Frame, on_stack(SPARE)).apply(And, POINTER, -PAGE);
    for step in (0..11).rev().map(|power| PAGE << power) {
        read(code.set_sum(R3, POINTER, step), Helper::ReadUser, SPARE, 1);
        // Adds the step if the read worked. Branches would multiply the verifier's work.
        code.apply(ShiftRightSigned, R0, 63).apply(Xor, R0, -1).apply(And, R0, step).apply(Add, POINTER, R0);
    }
    read(code.set_sum(R3, POINTER, PAGE - MOST_TEXT), Helper::ReadUser, at::TEXT, MOST_TEXT);
    code.set(TEXT_LENGTH, MOST_TEXT).jump("submit");

    code.label("no text").set(TEXT_LENGTH, 0);
}

fn submit(code: &mut Assembler, namespace: Namespace, ring: BorrowedFd<'_>, lost: BorrowedFd<'_>) {
    const UNREAD_BYTES: i32 = 0;
    const NO_WAKEUP: i32 = 1;
    const WAKEUP: i32 = 2;
    code.label("submit").store(Four, Frame, on_stack(at::RESULT), RESULT);
    read_ids(code, namespace, at::IDS);
    read(code.set_sum(R3, REGISTERS, SAVED.number), Helper::ReadKernel, at::NUMBER, 4);
    for (index, offset) in SAVED.arguments.into_iter().take(3).enumerate() {
        read(code.set_sum(R3, REGISTERS, offset), Helper::ReadKernel, at::ARGUMENTS + 8 * index, 8);
    }
    code.set_sum(R1, Frame, i32::from(on_stack(at::NAME))).set(R2, 16).call(Helper::CurrentName);

    // The reader comes by itself now and then. It is woken only when the ring fills.
    code.set_map(R1, ring).set(R2, UNREAD_BYTES).call(Helper::RingQuery).set(R4, NO_WAKEUP);
    code.jump_if(R0, Less, (RING_BYTES / 4) as i32, "output").set(R4, WAKEUP).label("output");
    code.set_map(R1, ring).set_sum(R2, Frame, i32::from(on_stack(0))).set_sum(R3, TEXT_LENGTH, at::TEXT as i32);
    code.call(Helper::RingOutput).jump_if(R0, Equal, 0, "leave");
    code.set_map_value(R1, lost).set(R5, 1).add_atomically(R1, R5).label("leave");
}
