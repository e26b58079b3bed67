//! The memory in each of the tests' processes that holds the arguments which the broker chose.
//!
//! It is mapped before a program's first call, and the filter keeps it from being unmapped or made writable. Only
//! `/proc/PID/mem` can write to it, and Landlock closes that to the tests.

use rustix::io::Errno;

use crate::call::{Call, Outcome, Step};

/// Just below where the kernel puts programs, which the sanitizers leave to the application too.
pub const START: u64 = if cfg!(target_arch = "x86_64") { 0x5500_0000_0000 } else { 0xaaaa_0000_0000 };
/// Each call under way that has such arguments has a slot. One holds the arguments of a long command line.
pub const SLOT_BYTES: u64 = 128 << 10;
pub const SLOTS: u64 = 1024;
pub const LENGTH: u64 = SLOTS * SLOT_BYTES;

pub fn overlaps(address: u64, length: u64) -> bool {
    // The kernel ignores a tag in the top byte.
    let address = address & (u64::MAX >> 8);
    address < START + LENGTH && address.saturating_add(length.max(1)) > START
}

/// For a call whose first arguments are an address and a length.
pub fn guard(call: &mut Call<'_>) -> Outcome {
    let [address, length, new_length, flags, new_address, _] = call.arguments;
    let moves_onto =
        call.number == libc::SYS_mremap && flags & libc::MREMAP_FIXED as u64 != 0 && overlaps(new_address, new_length);
    if overlaps(address, length) || moves_onto { Err(Errno::PERM) } else { Ok(Step::Run) }
}
