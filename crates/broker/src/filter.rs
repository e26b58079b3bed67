//! The filter that hands calls to the broker. It comes on top of the one that every backend has, which refuses other
//! architectures.

use std::io;
use std::os::fd::OwnedFd;

use jail::seccomp::{ALLOW, argument, fail, jump, load, statement, when};
use libc::{BPF_JEQ, BPF_JGT, BPF_JSET, sock_filter};

use crate::calls::{self, Treatment, When};
use crate::region;

const TRACE: sock_filter = statement(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_TRACE);
const NOTIFY: sock_filter = statement(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_USER_NOTIF);

/// Returns the listener for the calls that need no stop, if it can have one. Some container runtimes hold the only one,
/// and on arm64 a tracer could not keep a signal from ending such a call.
pub fn install() -> io::Result<Option<OwnedFd>> {
    match cfg!(target_arch = "x86_64").then(|| sys::notify::install(&filter(NOTIFY))) {
        Some(Ok(listener)) => Ok(Some(listener)),
        _ => sys::privilege::install_seccomp(&filter(TRACE)).map(|()| None),
    }
}

fn filter(to_answer: sock_filter) -> Vec<sock_filter> {
    let mut program = vec![load(0), jump(BPF_JGT, calls::LAST_KNOWN, 0, 1), fail(libc::ENOSYS)];
    for (number, condition, treatment) in calls::all() {
        let hit = match treatment {
            Treatment::Refuse(errno) => fail(errno),
            Treatment::Handle(_) | Treatment::InTurn(_) => TRACE,
            Treatment::Answer(_) => to_answer,
        };
        program.extend(when(number as u32, &test(condition, hit)));
    }
    program.push(ALLOW);
    program
}

/// A filter to add, which stops these calls too.
pub fn stopping(numbers: impl Iterator<Item = libc::c_long>) -> Vec<sock_filter> {
    let tests = numbers.flat_map(|number| when(number as u32, &[TRACE]));
    [load(0)].into_iter().chain(tests).chain([ALLOW]).collect()
}

fn test(condition: When, hit: sock_filter) -> Vec<sock_filter> {
    let high = |index: u32| load(16 + 8 * index + 4);
    let unless_zero = [jump(BPF_JEQ, 0, 1, 0), hit];
    let mut steps = match condition {
        When::Every => return vec![hit],
        When::NotNull(index) => [&[argument(index)], &unless_zero[..], &[high(index)], &unless_zero].concat(),
        When::Is(pairs) => {
            pairs.iter().flat_map(|&(index, value)| [argument(index), jump(BPF_JEQ, value, 0, 1), hit]).collect()
        }
        When::Has(index, bits) => vec![argument(index), jump(BPF_JSET, bits, 0, 1), hit],
        When::BeyondTerminals(request) => {
            let kind = statement(libc::BPF_ALU | libc::BPF_AND | libc::BPF_K, 0xff00);
            [&[argument(1)], &when(request, &[hit])[..], &[kind, jump(BPF_JEQ, u32::from(b'T') << 8, 1, 0), hit]]
                .concat()
        }
        // With a length under 4 GiB, it must start within that of the region, which begins at a multiple of it.
        When::NearRegion => {
            let (untagged, own) =
                (statement(libc::BPF_ALU | libc::BPF_AND | libc::BPF_K, 0x00ff_ffff), (region::START >> 32) as u32);
            [&[high(1)], &unless_zero[..], &[high(0), untagged], &when(own, &[hit]), &when(own - 1, &[hit])].concat()
        }
    };
    steps.push(ALLOW);
    steps
}
