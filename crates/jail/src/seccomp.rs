//! The system call filter. It refuses what leads out of the sandbox or widens the kernel's surface, with answers
//! that make well-behaved programs fall back.

use libc::{c_long, sock_filter};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
/// x32 calls come under the x86-64 architecture, with this bit in their number.
const X32: u32 = 0x4000_0000;
pub const SYS_OPEN_TREE_ATTR: c_long = 467;

#[rustfmt::skip]
pub const REFUSED: &[c_long] = {
    use libc::*;
    &[
        SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick,
        SYS_move_mount, SYS_open_tree, SYS_OPEN_TREE_ATTR, SYS_mount_setattr, SYS_setns, SYS_open_by_handle_at,
        SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_fanotify_init, SYS_syslog,
        SYS_keyctl, SYS_add_key, SYS_request_key,
        SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load, SYS_reboot,
        SYS_swapon, SYS_swapoff, SYS_acct, SYS_quotactl, SYS_quotactl_fd,
        #[cfg(target_arch = "x86_64")] SYS_kexec_file_load,
        #[cfg(target_arch = "x86_64")] SYS_iopl,
        #[cfg(target_arch = "x86_64")] SYS_ioperm,
    ]
};

/// A filter cannot read `clone3`'s flags, and io_uring makes calls that no filter sees.
const ABSENT: [c_long; 4] =
    [libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];

const NEW_NAMESPACES: libc::c_int = {
    use libc::*;
    CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET
};

/// The instructions with which [`filter`] refuses other calling conventions.
pub const GUARD_LENGTH: usize = 6;

/// With `pins_cpus`, the CPU affinity is all that holds the cap on CPUs, so it may not change.
pub fn filter(pins_cpus: bool, largest_allocation: u64) -> Vec<sock_filter> {
    let (refuse, absent) = (fail(libc::EPERM), fail(libc::ENOSYS));
    let mut program = vec![load(4), jump(libc::BPF_JEQ, ARCHITECTURE, 1, 0), absent, load(0)];
    program.extend([jump(libc::BPF_JGE, X32, 0, 1), absent]);
    for &call in REFUSED.iter().chain(pins_cpus.then_some(&libc::SYS_sched_setaffinity)) {
        program.extend(when(call as u32, &[refuse]));
    }
    for call in ABSENT {
        program.extend(when(call as u32, &[absent]));
    }
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        program.extend(when(
            call as u32,
            &[argument(0), jump(libc::BPF_JSET, NEW_NAMESPACES as u32, 0, 1), refuse, ALLOW],
        ));
    }
    // Pid 1 has the tests' uid, and with its limits lowered it could no longer end the run.
    program.extend(when(libc::SYS_prlimit64 as u32, &[&[argument(0)], &when(1, &[refuse])[..], &[ALLOW]].concat()));
    let injections = [libc::TIOCSTI, libc::TIOCLINUX].map(|request| when(request as u32, &[refuse])).concat();
    program.extend(when(libc::SYS_ioctl as u32, &[&[argument(1)], &injections[..], &[ALLOW]].concat()));
    for call in [libc::SYS_socket, libc::SYS_socketpair] {
        program.extend(when(call as u32, &socket_rules()));
    }
    program.extend(when(libc::SYS_fallocate as u32, &allocation_rules(largest_allocation)));
    program.push(ALLOW);
    program
}

/// Answers as a disk with so much room would. Freeing space is always allowed.
fn allocation_rules(largest: u64) -> [sock_filter; 9] {
    const LENGTH: u32 = 16 + 8 * 3;
    let (high, low) = ((largest >> 32) as u32, largest as u32);
    [
        argument(1),
        jump(libc::BPF_JSET, (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_COLLAPSE_RANGE) as u32, 6, 0),
        load(LENGTH + 4),
        jump(libc::BPF_JGT, high, 3, 0),
        jump(libc::BPF_JEQ, high, 0, 3),
        load(LENGTH),
        jump(libc::BPF_JGT, low, 0, 1),
        fail(libc::ENOSPC),
        ALLOW,
    ]
}

fn socket_rules() -> Vec<sock_filter> {
    const TYPE_BITS: u32 = 0xf;
    let refuse = fail(libc::EPERM);
    let only = |allowed: &[libc::c_int]| -> Vec<_> {
        allowed.iter().flat_map(|&value| when(value as u32, &[ALLOW])).chain([refuse]).collect()
    };
    let kind = [argument(1), statement(libc::BPF_ALU | libc::BPF_AND | libc::BPF_K, TYPE_BITS)];
    // The gateway judges TCP and UDP alone, and asking for another protocol would load its kernel module.
    let judged = [0, libc::IPPROTO_TCP, libc::IPPROTO_UDP, libc::IPPROTO_ICMP, libc::IPPROTO_ICMPV6];
    let judged = judged.map(|protocol| when(protocol as u32, &[ALLOW])).concat();
    let by_protocol = [vec![argument(2)], judged, vec![fail(libc::EPROTONOSUPPORT)]].concat();
    let by_kind = [libc::SOCK_STREAM, libc::SOCK_DGRAM].map(|kind| when(kind as u32, &by_protocol)).concat();
    let internet = [&kind[..], &by_kind, &[refuse]].concat();
    let protocols = only(&[libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG, libc::NETLINK_KOBJECT_UEVENT]);
    // Programs that use the audit log go on without it only if the kernel seems to lack it.
    let no_audit = when(libc::NETLINK_AUDIT as u32, &[fail(libc::EPROTONOSUPPORT)]);
    [
        vec![argument(0)],
        when(libc::AF_UNIX as u32, &[ALLOW]),
        when(libc::AF_INET as u32, &internet),
        when(libc::AF_INET6 as u32, &internet),
        when(libc::AF_NETLINK as u32, &[vec![argument(2)], no_audit, protocols].concat()),
        when(libc::AF_PACKET as u32, &[refuse]),
        when(libc::AF_VSOCK as u32, &[refuse]),
        vec![fail(libc::EAFNOSUPPORT)],
    ]
    .concat()
}

pub const ALLOW: sock_filter = statement(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW);

pub const fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

pub const fn fail(errno: libc::c_int) -> sock_filter {
    statement(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32)
}

pub const fn load(offset: u32) -> sock_filter {
    statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

/// The low half, which is all that the kernel looks at in each argument that we test.
pub const fn argument(index: u32) -> sock_filter {
    load(16 + 8 * index)
}

pub const fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (libc::BPF_JMP | test | libc::BPF_K) as u16, jt, jf, k }
}

/// Runs `then`, every path of which must return, if the loaded word equals `value`.
pub fn when(value: u32, then: &[sock_filter]) -> Vec<sock_filter> {
    [&[jump(libc::BPF_JEQ, value, 0, then.len() as u8)], then].concat()
}

#[cfg(test)]
mod tests;
