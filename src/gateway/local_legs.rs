//! Socket options for the ends of a relay whose peer is on this machine. A failure only costs speed.
//!
//! Left alone, the buffers of a download grow to many megabytes, and its data has left the CPU's cache by the time that
//! the tests read it. An upload keeps them, since what the kernel has taken is delivered after the run too.

use std::os::fd::AsFd;

use socket2::SockRef;

/// The usual `net.core.rmem_max`, so that it means the same on every runner.
const RECEIVE_BYTES: usize = 208 << 10;
const UNSENT_BYTES: u32 = 256 << 10;

/// Accepted sockets inherit the options.
pub fn tune_for_tests(listener: &impl AsFd) {
    send_unpaced(listener);
    _ = SockRef::from(listener).set_tcp_notsent_lowat(UNSENT_BYTES);
}

pub fn tune_for_runner(socket: &impl AsFd) {
    send_unpaced(socket);
    _ = SockRef::from(socket).set_recv_buffer_size(RECEIVE_BYTES);
}

/// Where BBR is the default, its pacing costs a third of the throughput. Every user may choose Reno.
fn send_unpaced(socket: &impl AsFd) {
    _ = SockRef::from(socket).set_tcp_congestion(b"reno");
}
