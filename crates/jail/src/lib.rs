//! All that runs with privilege. It is synchronous, decides nothing, and parses nothing that the tests wrote.
//!
//! `setup` is a fresh execution of the program, with an empty environment. It forks `init`, the sandbox's pid 1, which
//! forks the `command`. With a `runtime`, init is its `monitor`, and the runtime's first process forks the command.

mod cgroups;
mod command;
pub mod doctor;
mod init;
mod log;
mod monitor;
mod namespaces;
mod reaper;
mod runtime;
pub mod seccomp;
mod setup;
mod sidecar;
mod sockets;
mod tracer;
mod view;

pub use command::{connect_streams, execute, inherit_from_caller, pin};
pub use init::start_in_runtime;
pub use monitor::kernel_name;
pub use reaper::{Census, SETTLING, programs, with_usage};
pub use setup::main;
pub use sockets::open as open_sockets;
pub use view::kernel_folders;

/// The only argument of a setup stage.
pub const ARGUMENT: &str = "__setup";
