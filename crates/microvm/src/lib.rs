//! A virtual machine in the sandbox. Its only devices are two byte streams to the [`host`] process, which is the jail's
//! runtime: one carries the view's files, and the [`link`] carries the rest.
//!
//! Nothing that the guest says is trusted. Before the tests start, the host process and the monitor give up all that
//! tests in the default backend lack.

mod files;
pub mod host;
mod initramfs;
mod kernel;
pub mod link;
pub mod messages;
mod monitor;
mod qemu;
pub mod system;

use std::fmt::Display;
use std::io;

pub use kernel::Kernel;
pub use monitor::Monitor;
pub use qemu::Qemu;

/// Names the step that failed, in words that follow "cannot".
pub trait Doing<T> {
    fn doing(self, what: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl Display) -> io::Result<T> {
        self.map_err(|error| io::Error::other(format!("cannot {what}: {}", error.into())))
    }
}
