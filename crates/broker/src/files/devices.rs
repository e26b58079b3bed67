//! `ioctl`, which Landlock does not cover, and the machine's one pool of terminals.

use std::path::Path;

use rustix::io::{Errno, Result};

use crate::call::{Call, Outcome, Step};

/// `TIOCSPTLCK`. No terminal can be opened before it.
pub const UNLOCK_TERMINAL: u32 = 0x4004_5431;
/// `FICLONE` and `FICLONERANGE`, which need a file that is open for writing, and `FS_IOC_GETFLAGS`, `FS_IOC_GETVERSION`,
/// `FS_IOC_FSGETXATTR`, `FS_IOC_FIEMAP` and `RNDGETENTCNT`. Many others change a file that is open for reading.
const HARMLESS: [u32; 7] = [0x4004_9409, 0x4020_940d, 0x8008_6601, 0x8008_7601, 0x801c_581f, 0xc020_660b, 0x8004_5200];
/// `FIOSETOWN` and `SIOCSPGRP`. A socket's other requests only ask, or need a capability.
const AIMING_SIGNALS: [u32; 2] = [0x8901, 0x8902];

pub fn control(call: &mut Call<'_>) -> Outcome {
    match call.int(1) as u32 {
        UNLOCK_TERMINAL => {
            let facts = sys::read_small(format!("/proc/{}/fdinfo/{}", call.thread, call.int(0))).unwrap_or_default();
            let number = facts.lines().find_map(|line| line.strip_prefix("tty-index:"));
            call.state.terminals.extend(number.map(|number| number.trim().to_owned()));
            Ok(Step::Run)
        }
        request if AIMING_SIGNALS.contains(&request) => Err(Errno::PERM),
        request if HARMLESS.contains(&request) || request >> 8 & 0xff == 0x89 => Ok(Step::Run),
        _ => Err(Errno::NOTTY),
    }
}

/// Refuses a terminal that someone else has opened since the run began.
pub(super) fn check_terminal(call: &Call<'_>, real: &Path) -> Result<()> {
    let name = real.strip_prefix("/dev/pts").ok().and_then(Path::to_str).filter(|name| !["", "ptmx"].contains(name));
    if name.is_none_or(|name| call.state.terminals.contains(name)) { Ok(()) } else { Err(Errno::NOENT) }
}
