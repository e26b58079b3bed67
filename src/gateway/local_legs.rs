//! Socket options for the ends of a relay whose peer is on this machine. A failure only costs speed.
//!
//! Left alone, the buffers of a download grow to many megabytes, and its data has left the CPU's cache by the time that
//! the tests read it. An upload keeps them, since what the kernel has taken is delivered after the run too.

use std::fs;
use std::os::fd::AsFd;
use std::sync::LazyLock;

use socket2::SockRef;

/// Room for the server to write on while a batch is moved. With a fifth of it, the two take turns at half the speed.
const RECEIVE_BYTES: usize = 1 << 20;
const UNSENT_BYTES: u32 = 256 << 10;

/// The kernel cuts a larger request down to its limit, and a buffer that small is slower than one left to grow.
static KERNEL_GRANTS_RECEIVE_BYTES: LazyLock<bool> = LazyLock::new(|| {
    let limit = fs::read_to_string("/proc/sys/net/core/rmem_max").unwrap_or_default();
    limit.trim().parse().is_ok_and(|limit: usize| limit >= RECEIVE_BYTES)
});

/// Accepted sockets inherit the options.
pub fn tune_for_tests(listener: &impl AsFd) {
    send_unpaced(listener);
    _ = SockRef::from(listener).set_tcp_notsent_lowat(UNSENT_BYTES);
}

pub fn tune_for_runner(socket: &impl AsFd) {
    send_unpaced(socket);
    if *KERNEL_GRANTS_RECEIVE_BYTES {
        _ = SockRef::from(socket).set_recv_buffer_size(RECEIVE_BYTES);
    }
}

/// Where BBR is the default, its pacing costs a third of the throughput. Every user may choose Reno.
fn send_unpaced(socket: &impl AsFd) {
    _ = SockRef::from(socket).set_tcp_congestion(b"reno");
}
