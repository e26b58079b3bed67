//! The engine's seccomp filter: the tests' own, opened for what it takes to build a container. Docker's profile closes
//! that again for the container, and alone it would leave open ways past the network policy, such as `io_uring`.

use jail::seccomp::{ALLOW, argument, filter, jump, load, when};
use libc::{c_long, sock_filter};

#[rustfmt::skip]
const NEEDED: &[c_long] = {
    use libc::*;
    &[
        SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_move_mount,
        SYS_open_tree, SYS_mount_setattr, SYS_setns, SYS_clone, SYS_clone3, SYS_unshare, SYS_keyctl, SYS_prlimit64,
    ]
};

pub fn for_engine(pins_cpus: bool, largest_allocation: u64) -> Vec<sock_filter> {
    let tests = filter(pins_cpus, largest_allocation);
    // It begins by refusing other calling conventions, and leaves the call's number loaded.
    let (guard, rules) = tests.split_at(jail::seccomp::GUARD_LENGTH);
    let needed = NEEDED.iter().flat_map(|call| when(*call as u32, &[ALLOW]));
    let equal = |value: i32, if_so, if_not| jump(libc::BPF_JEQ, value as u32, if_so, if_not);
    // For iptables and its like: netlink, and a raw socket, which takes a capability that no container has.
    let sockets = [
        equal(libc::SYS_socket as i32, 0, 9),
        argument(0),
        equal(libc::AF_NETLINK, 0, 2),
        argument(2),
        equal(libc::NETLINK_NETFILTER, 4, 5),
        equal(libc::AF_INET, 1, 0),
        equal(libc::AF_INET6, 0, 3),
        argument(2),
        equal(libc::IPPROTO_RAW, 0, 1),
        ALLOW,
        load(0),
    ];
    guard.iter().copied().chain(needed).chain(sockets).chain(rules.iter().copied()).collect()
}
