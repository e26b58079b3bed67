//! What the backend needs of a machine monitor. It shares no folder and has no network.

use std::os::fd::RawFd;
use std::path::Path;
use std::process::Command;

pub trait Monitor {
    /// The drivers of its devices, by their modules' names.
    fn drivers(&self) -> &'static [&'static str];

    /// It prints what the guest's console does, and exits when the guest stops.
    fn command(&self, machine: &Machine<'_>) -> Command;
}

pub struct Machine<'a> {
    pub kernel: &'a Path,
    pub initramfs: &'a Path,
    /// The end of the kernel's command line.
    pub kernel_arguments: &'a str,
    pub memory_mib: u64,
    pub cpus: usize,
    /// Connected sockets that it inherits, each with the name by which the guest finds its end.
    pub ports: [(&'static str, RawFd); 2],
}
