//! Sockets with a time-out of their own, which makes any signal end a call on them with `EINTR`. Most programs have
//! none, so reads and writes are stopped only in a process that has set one.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use libc::*;

use crate::call::{Call, Outcome, State, Step, descriptor_path};
use crate::network::remembered;
use crate::{filter, waits};

/// Each has the socket as its first argument, except for a `splice` that sends.
const RECEIVING: [c_long; 8] =
    [SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_splice, SYS_accept, SYS_accept4];
const SENDING: [c_long; 6] = [SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_SENDFILE, SYS_connect];
/// `libc` lacks it for arm64.
const SYS_SENDFILE: c_long = if cfg!(target_arch = "x86_64") { 40 } else { 71 };

#[derive(Default)]
pub struct Timeouts {
    /// By inode, for receiving and for sending. Zero stands for none.
    sockets: BTreeMap<u64, [Duration; 2]>,
    /// The processes that have added the filter.
    pub filtered: HashSet<i32>,
}

fn inode(thread: i32, descriptor: i32) -> Option<u64> {
    let name = descriptor_path(thread, descriptor).read_link().ok()?;
    name.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

/// For `setsockopt`. Nothing, if it is about another option.
pub fn set(call: &mut Call<'_>) -> Option<Outcome> {
    let side = [SO_RCVTIMEO, SO_SNDTIMEO].iter().position(|it| [SOL_SOCKET, *it] == [call.int(1), call.int(2)])?;
    let (Ok([seconds, microseconds]), Some(inode)) =
        (call.memory.words(call.arguments[3]), inode(call.thread, call.int(0)))
    else {
        return Some(Ok(Step::Run));
    };
    let timeout = Duration::from_secs(seconds).saturating_add(Duration::from_micros(microseconds));
    if !timeout.is_zero() && call.state.timeouts.filtered.insert(call.state.members.process_of(call.thread)) {
        return Some(add_filter(call));
    }
    call.on_success(move |state, _, result| {
        remembered(&mut state.timeouts.sockets, inode)[side] = timeout;
        Ok(result)
    });
    Some(Ok(Step::Run))
}

fn add_filter(call: &mut Call<'_>) -> Outcome {
    let program = filter::stopping(RECEIVING.into_iter().chain(SENDING));
    let encode = |it: &sock_filter| [&it.code.to_ne_bytes()[..], &[it.jt, it.jf], &it.k.to_ne_bytes()].concat();
    let header = [program.len() as u64, call.put(&Vec::from_iter(program.iter().flat_map(encode)))?];
    let header = call.put(header.map(u64::to_ne_bytes).as_flattened())?;
    call.arguments[..3].copy_from_slice(&[SECCOMP_SET_MODE_FILTER.into(), SECCOMP_FILTER_FLAG_TSYNC, header]);
    call.number = SYS_seccomp;
    // A filter of the program's own may refuse it, which is no reason to refuse the option.
    call.held.finish.push(Box::new(|_, _, _| Ok(Some(0))));
    Ok(Step::RunFirst)
}

pub fn is_about_one(number: c_long) -> bool {
    RECEIVING.contains(&number) || SENDING.contains(&number)
}

/// For any call that the kernel is about to make.
pub fn keep(call: &mut Call<'_>) {
    let (thread, sockets) = (call.thread, &call.state.timeouts.sockets);
    if !is_about_one(call.number) || sockets.is_empty() {
        return;
    }
    let of = |index| inode(thread, call.int(index)).and_then(|inode| sockets.get(&inode).copied());
    let (timeouts, is_sending) = match of(0) {
        None if call.number == SYS_splice => (of(2).unwrap_or_default(), true),
        first => (first.unwrap_or_default(), SENDING.contains(&call.number)),
    };
    waits::wait_on_socket(call, timeouts[usize::from(is_sending)]);
    if [SYS_accept, SYS_accept4].contains(&call.number) && timeouts != [Duration::ZERO; 2] {
        call.on_success(move |State { timeouts: all, .. }, _, accepted| {
            inode(thread, accepted as i32)
                .into_iter()
                .for_each(|inode| *remembered(&mut all.sockets, inode) = timeouts);
            Ok(accepted)
        });
    }
}
