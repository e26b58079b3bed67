//! Every call that the broker stops or refuses, beyond those that each backend refuses. The filter is made from this.

use libc::*;
use rustix::io::Errno;
use sys::ipc::Kind;

use crate::call::{Call, Outcome, Step};
use crate::files::Follow::{Always, Entry, If, Never, Unless};
use crate::files::open::open;
use crate::files::{PathArgument, at, devices, exec, listing, metadata, named, plain};
use crate::waits::{Timeout, wait};
use crate::{files, ipc, network, processes, region, timeouts};

/// Which uses of a call an entry is about. Arguments are numbered from 0.
#[derive(Clone, Copy)]
pub enum When {
    Every,
    NotNull(u32),
    Is(&'static [(u32, u32)]),
    Has(u32, u32),
    /// Its first two arguments may cover part of the region.
    NearRegion,
    /// Its second argument is no request of a terminal's, or is this one.
    BeyondTerminals(u32),
}

#[derive(Clone, Copy)]
pub enum Treatment {
    Refuse(c_int),
    Handle(fn(&mut Call<'_>) -> Outcome),
    /// One such call is under way at a time. They are all that can put a link on a path, and none of them blocks.
    InTurn(fn(&mut Call<'_>) -> Outcome),
    /// The handler changes no argument and holds nothing, so a notification will do, which costs far less than a stop.
    Answer(fn(&mut Call<'_>) -> Outcome),
}

use Treatment::{Answer, Handle, InTurn, Refuse};
use When::{BeyondTerminals, Every, Has, Is, NearRegion, NotNull};

const NO_FOLLOW: u32 = AT_SYMLINK_NOFOLLOW as u32;
const OWN: PathArgument = plain(0, Never);
const TARGET: PathArgument = plain(0, Always);
const ENTRY_AT: PathArgument = at(0, 1, Entry);
const F_SETOWN_EX: u32 = 15;
const SO_BINDTOIFINDEX: u32 = 62;
const NEW_LISTENER: u32 = 1 << 3;

/// By number, where `libc` lacks them for some targets.
const FACCESSAT2: c_long = 439;
const FCHMODAT2: c_long = 452;
/// These have arguments in memory that would have to be judged, and programs do without them: `pidfd_send_signal`,
/// `pidfd_getfd`, `process_madvise`, `process_mrelease`, `setxattrat`, `getxattrat`, `listxattrat`,
/// `removexattrat`, `file_getattr` and `file_setattr`.
const ABSENT: [c_long; 10] = [424, 438, 440, 448, 463, 464, 465, 466, 468, 469];
/// No later call has been looked at.
pub const LAST_KNOWN: u32 = 469;

#[rustfmt::skip]
const FILES: &[(c_long, When, Treatment)] = &[
    (SYS_openat, Every, Handle(|call| open(call, at(0, 1, Always), call.int(2), call.int(3)))),
    // The filter also sees the calls that the broker puts in the place of others.
    (SYS_openat2, Every, Handle(|_| Err(Errno::NOSYS))),
    (SYS_newfstatat, Every, Answer(|call| files::describe(call, at(0, 1, Unless(3, NO_FOLLOW)), 2))),
    (SYS_statx, Every, Answer(|call| files::describe(call, at(0, 1, Unless(2, NO_FOLLOW)), 4))),
    (SYS_faccessat, Every, InTurn(|call| files::access(call, at(0, 1, Always), call.int(2)))),
    (FACCESSAT2, Every, InTurn(|call| files::access(call, at(0, 1, Unless(3, NO_FOLLOW)), call.int(2)))),
    (SYS_statfs, Every, InTurn(|call| files::look(call, TARGET))),
    (SYS_chdir, Every, InTurn(|call| files::look(call, TARGET))),
    (SYS_getxattr, Every, InTurn(|call| files::look(call, TARGET))),
    (SYS_lgetxattr, Every, InTurn(|call| files::look(call, OWN))),
    (SYS_listxattr, Every, InTurn(|call| files::look(call, TARGET))),
    (SYS_llistxattr, Every, InTurn(|call| files::look(call, OWN))),
    (SYS_inotify_add_watch, Every, InTurn(|call| files::look(call, plain(1, Unless(2, IN_DONT_FOLLOW))))),
    (SYS_readlinkat, Every, InTurn(|call| named::read_link(call, at(0, 1, Never), 2))),
    (SYS_getcwd, Every, Answer(named::current_folder)),
    (SYS_getdents64, Every, Handle(listing::list)),
    (SYS_execve, Every, Handle(|call| exec::execute(call, TARGET, 1))),
    (SYS_execveat, Every, Handle(|call| exec::execute(call, at(0, 1, Always), 2))),
    (SYS_mkdirat, Every, InTurn(|call| files::change(call, &[ENTRY_AT]))),
    (SYS_mknodat, Every, InTurn(|call| files::change(call, &[ENTRY_AT]))),
    (SYS_unlinkat, Every, InTurn(|call| files::change(call, &[ENTRY_AT]))),
    (SYS_symlinkat, Every, InTurn(|call| files::change(call, &[at(1, 2, Entry)]))),
    (SYS_renameat, Every, InTurn(|call| files::change(call, &[ENTRY_AT, at(2, 3, Entry)]))),
    (SYS_renameat2, Every, InTurn(|call| files::change(call, &[ENTRY_AT, at(2, 3, Entry)]))),
    (SYS_linkat, Every, InTurn(|call| files::change(call, &[at(0, 1, If(4, AT_SYMLINK_FOLLOW as u32)), at(2, 3, Entry)]))),
    (SYS_truncate, Every, Handle(|call| metadata::truncate(call, TARGET.into()))),
    (SYS_fchmod, Every, Handle(|call| metadata::set_mode(call, None, 1))),
    (SYS_fchmodat, Every, Handle(|call| metadata::set_mode(call, at(0, 1, Always).into(), 2))),
    (FCHMODAT2, Every, Handle(|call| metadata::set_mode(call, at(0, 1, Unless(3, NO_FOLLOW)).into(), 2))),
    (SYS_fchown, Every, Handle(|call| metadata::set_owner(call, None, 1))),
    (SYS_fchownat, Every, Handle(|call| metadata::set_owner(call, at(0, 1, Unless(4, NO_FOLLOW)).into(), 2))),
    (SYS_utimensat, Every, Handle(|call| metadata::set_times(call, at(0, 1, Unless(3, NO_FOLLOW)), 2, Some(1)))),
    (SYS_setxattr, Every, Handle(|call| metadata::set_attribute(call, TARGET.into()))),
    (SYS_lsetxattr, Every, Handle(|call| metadata::set_attribute(call, OWN.into()))),
    (SYS_fsetxattr, Every, Handle(|call| metadata::set_attribute(call, None))),
    (SYS_removexattr, Every, Handle(|call| metadata::remove_attribute(call, TARGET.into()))),
    (SYS_lremovexattr, Every, Handle(|call| metadata::remove_attribute(call, OWN.into()))),
    (SYS_fremovexattr, Every, Handle(|call| metadata::remove_attribute(call, None))),
    (SYS_ioctl, BeyondTerminals(devices::UNLOCK_TERMINAL), Handle(devices::control)),
    (SYS_name_to_handle_at, Every, Refuse(EOPNOTSUPP)),
];

#[cfg(not(target_arch = "x86_64"))]
const OLD_FILES: &[(c_long, When, Treatment)] = &[];
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OLD_FILES: &[(c_long, When, Treatment)] = &[
    (SYS_open, Every, Handle(|call| open(call, TARGET, call.int(1), call.int(2)))),
    (SYS_creat, Every, Handle(|call| open(call, TARGET, O_CREAT | O_WRONLY | O_TRUNC, call.int(1)))),
    (SYS_stat, Every, Answer(|call| files::describe(call, TARGET, 1))),
    (SYS_lstat, Every, Answer(|call| files::describe(call, OWN, 1))),
    (SYS_access, Every, InTurn(|call| files::access(call, TARGET, call.int(1)))),
    (SYS_readlink, Every, InTurn(|call| named::read_link(call, OWN, 1))),
    (SYS_mkdir, Every, InTurn(|call| files::change(call, &[plain(0, Entry)]))),
    (SYS_mknod, Every, InTurn(|call| files::change(call, &[plain(0, Entry)]))),
    (SYS_rmdir, Every, InTurn(|call| files::change(call, &[plain(0, Entry)]))),
    (SYS_unlink, Every, InTurn(|call| files::change(call, &[plain(0, Entry)]))),
    (SYS_symlink, Every, InTurn(|call| files::change(call, &[plain(1, Entry)]))),
    (SYS_rename, Every, InTurn(|call| files::change(call, &[plain(0, Entry), plain(1, Entry)]))),
    (SYS_link, Every, InTurn(|call| files::change(call, &[OWN, plain(1, Entry)]))),
    (SYS_chmod, Every, Handle(|call| metadata::set_mode(call, TARGET.into(), 1))),
    (SYS_chown, Every, Handle(|call| metadata::set_owner(call, TARGET.into(), 1))),
    (SYS_lchown, Every, Handle(|call| metadata::set_owner(call, OWN.into(), 1))),
    (SYS_utime, Every, Handle(|call| metadata::set_times(call, TARGET, 1, None))),
    (SYS_utimes, Every, Handle(|call| metadata::set_times(call, TARGET, 1, Some(1000)))),
    (SYS_futimesat, Every, Handle(|call| metadata::set_times(call, at(0, 1, Always), 2, Some(1000)))),
    (SYS_getdents, Every, Refuse(ENOSYS)),
    (SYS_uselib, Every, Refuse(ENOSYS)),
];

#[rustfmt::skip]
const SOCKETS: &[(c_long, When, Treatment)] = &[
    (SYS_bind, Every, Handle(network::bind)),
    (SYS_listen, Every, Handle(network::listen)),
    (SYS_connect, Every, Handle(network::connect)),
    (SYS_sendto, NotNull(4), Handle(network::send_to)),
    (SYS_sendmsg, Every, Handle(network::send_message)),
    (SYS_sendmmsg, Every, Handle(network::send_messages)),
    (SYS_getsockname, Every, Handle(network::own_name)),
    (SYS_getpeername, Every, Handle(network::connected_name)),
    (SYS_accept, NotNull(1), Handle(|call| network::peer_name(call, 1))),
    (SYS_accept4, NotNull(1), Handle(|call| network::peer_name(call, 1))),
    (SYS_recvfrom, NotNull(4), Handle(|call| network::peer_name(call, 4))),
    (SYS_recvmsg, Every, Handle(|call| network::senders(call, 1))),
    (SYS_recvmmsg, Every, Handle(|call| network::senders(call, call.arguments[2] as u32))),
    (SYS_setsockopt, Is(&[(1, SOL_IP as u32), (1, SOL_IPV6 as u32), (2, SO_BINDTODEVICE as u32), (2, SO_BINDTOIFINDEX),
        (2, SO_RCVTIMEO as u32), (2, SO_SNDTIMEO as u32)]),
        Handle(|call| timeouts::set(call).unwrap_or_else(|| network::set_option(call)))),
];

#[rustfmt::skip]
const PROCESSES: &[(c_long, When, Treatment)] = &[
    (SYS_kill, Every, Handle(processes::kill)),
    (SYS_tkill, Every, Handle(processes::only_ours::<0>)),
    (SYS_tgkill, Every, Handle(processes::only_ours::<1>)),
    (SYS_rt_sigqueueinfo, Every, Handle(processes::only_ours::<0>)),
    (SYS_rt_tgsigqueueinfo, Every, Handle(processes::only_ours::<1>)),
    (SYS_pidfd_open, Every, Handle(processes::only_ours::<0>)),
    (SYS_prlimit64, NotNull(0), Handle(processes::only_ours::<0>)),
    (SYS_sched_setaffinity, NotNull(0), Handle(processes::only_ours::<0>)),
    (SYS_sched_setscheduler, NotNull(0), Handle(processes::only_ours::<0>)),
    (SYS_sched_setparam, NotNull(0), Handle(processes::only_ours::<0>)),
    (SYS_sched_setattr, NotNull(0), Handle(processes::only_ours::<0>)),
    (SYS_migrate_pages, NotNull(0), Handle(processes::only_ours::<0>)),
    (SYS_move_pages, NotNull(0), Handle(processes::only_ours::<0>)),
    (SYS_setpriority, Every, Handle(processes::set_priority::<0>)),
    (SYS_ioprio_set, Every, Handle(processes::set_priority::<1>)),
    (SYS_fcntl, Is(&[(1, F_SETOWN as u32), (1, F_SETOWN_EX), (1, F_SETLEASE as u32)]), Handle(processes::set_owner)),
    // With the first, the broker could no longer read the process's memory. With the second, `brk` could unmap the region.
    (SYS_prctl, Is(&[(0, PR_SET_DUMPABLE as u32), (0, PR_SET_MM as u32)]),
        Handle(|call| if call.int(0) == PR_SET_DUMPABLE { Ok(Step::Answer(0)) } else { Err(Errno::PERM) })),
    // Each would take calls out of the broker's sight, or let one process change another's registers.
    (SYS_clone, Has(0, CLONE_UNTRACED as u32), Refuse(EPERM)),
    (SYS_seccomp, Has(1, NEW_LISTENER), Refuse(EINVAL)),
    (SYS_ptrace, Every, Refuse(EPERM)),
    (SYS_mmap, NearRegion, Handle(|call| if call.int(3) & MAP_FIXED == 0 { Ok(Step::Run) } else { region::guard(call) })),
    (SYS_munmap, NearRegion, Handle(region::guard)),
    (SYS_mprotect, NearRegion, Handle(region::guard)),
    (SYS_pkey_mprotect, NearRegion, Handle(region::guard)),
    (SYS_madvise, NearRegion, Handle(region::guard)),
    (SYS_mremap, Every, Handle(region::guard)),
    (SYS_remap_file_pages, Every, Refuse(ENOSYS)),
    (SYS_shmget, Every, Handle(|call| ipc::get(call, Kind::Memory, 2))),
    (SYS_shmat, Every, Handle(ipc::attach)),
    (SYS_shmctl, Every, Handle(|call| ipc::control(call, Kind::Memory, 1))),
    (SYS_semget, Every, Handle(|call| ipc::get(call, Kind::Semaphores, 2))),
    (SYS_semop, Every, Handle(|call| ipc::only_ours(call, Kind::Semaphores).and_then(|_| wait(call, Timeout::Never)))),
    (SYS_semtimedop, Every, Handle(|call| {
        ipc::only_ours(call, Kind::Semaphores).inspect_err(|_| call.state.deadlines.forget(call.thread))?;
        wait(call, Timeout::Timespec(3))
    })),
    (SYS_semctl, Every, Handle(|call| ipc::control(call, Kind::Semaphores, 2))),
    (SYS_msgget, Every, Handle(|call| ipc::get(call, Kind::Queue, 1))),
    (SYS_msgsnd, Every, Handle(|call| ipc::only_ours(call, Kind::Queue))),
    (SYS_msgrcv, Every, Handle(|call| ipc::only_ours(call, Kind::Queue))),
    (SYS_msgctl, Every, Handle(|call| ipc::control(call, Kind::Queue, 1))),
    (SYS_mq_open, Every, Refuse(ENOSYS)),
    (SYS_mq_unlink, Every, Refuse(ENOSYS)),
];

#[rustfmt::skip]
const WAITS: &[(c_long, When, Treatment)] = &[
    #[cfg(target_arch = "x86_64")]
    (SYS_epoll_wait, NotNull(3), Handle(|call| wait(call, Timeout::Milliseconds(3)))),
    (SYS_epoll_pwait, NotNull(3), Handle(|call| wait(call, Timeout::Milliseconds(3)))),
    (SYS_epoll_pwait2, Every, Handle(|call| wait(call, Timeout::Timespec(3)))),
    (SYS_rt_sigtimedwait, Every, Handle(|call| wait(call, Timeout::Timespec(2)))),
    (SYS_io_getevents, Every, Handle(|call| wait(call, Timeout::Timespec(4)))),
];

pub fn is_answered(number: c_long) -> bool {
    all().any(|(own, _, treatment)| own == number && matches!(treatment, Answer(_)))
}

/// No call is in it twice.
pub fn all() -> impl Iterator<Item = (c_long, When, Treatment)> {
    let absent = ABSENT.into_iter().map(|number| (number, Every, Refuse(ENOSYS)));
    [FILES, OLD_FILES, SOCKETS, PROCESSES, WAITS].into_iter().flatten().copied().chain(absent)
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_call_has_two_entries() {
        let numbers = std::collections::BTreeSet::from_iter(super::all().map(|(number, ..)| number));
        assert_eq!(numbers.len(), super::all().count());
    }
}
