//! The privileged stages: small, synchronous, and parsing nothing that the tests wrote.
//!
//! `setup` is a re-exec of this program with an empty environment. It forks `init`, the sandbox's pid 1, which forks
//! the command. With a runtime, init is its `keeper`, and `inner` forks the command inside it.

mod base;
mod census;
mod command;
mod firewall;
mod init;
pub mod inner;
mod keeper;
mod kernel_folders;
mod mounting;
mod namespaces;
mod network;
mod overlay;
mod reaper;
mod root;
mod root_caller;
mod runtime;
mod seccomp;
mod setup;
mod tracer;
mod tracer_refusals;

pub use namespaces::enter_unprivileged;
pub use network::{add_address, means_no_ipv6, raise_loopback};
pub use setup::main;
pub use tracer_refusals::refused_call;

/// The only argument of a setup stage.
pub const ARGUMENT: &str = "__setup";
