//! The sandbox that needs no privilege: the broker, which traces the tests, and the confinement of their first process.
//!
//! Landlock decides which files they can open. A filter stops them at each call that Landlock does not cover, and at
//! each call with a path. The broker then answers it, makes it itself, or has the kernel make it with new arguments.
//! Those lie in memory that the tests can only read, so the kernel sees exactly what the broker has judged.

pub mod audit;
mod call;
mod calls;
mod command;
mod files;
mod filter;
mod ipc;
mod layout;
mod messages;
mod network;
mod processes;
mod region;
mod serve;
mod threads;
mod timeouts;
mod waits;

pub use layout::{Layout, Listing, Place, Rights};
pub use messages::{Answer, FromBroker, Question, ToBroker};
pub use network::{Aliases, bind_unshared};
pub use processes::tracer_of;
pub use serve::main;

/// The broker's only argument.
pub const ARGUMENT: &str = "__broker";
