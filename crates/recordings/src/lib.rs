//! Recordings of HTTP exchanges, as HAR 1.2 files: reading them, answering from them, and writing them without secrets.

mod capture;
mod fields;
mod folder;
mod har;
mod ignore;
mod message;
mod multipart;
mod record;
mod replay;
mod scrub;
#[cfg(test)]
mod tests;

pub use capture::{Capture, Room};
pub use folder::{Cleaner, Folder};
pub use message::{Answer, Request, target_of};
pub use record::{Exchange, Saved, Tape};
pub use replay::{Miss, Recordings};
pub use scrub::Finder;

/// Stands where a secret was, and matches anything. It is valid in a URL, in a header and as base64.
pub const PLACEHOLDER: &str = "REDACTED";

/// The most that a body may hold, decoded, to be recorded or matched.
pub const LARGEST_BODY: usize = 16 << 20;

/// The most that a folder's recordings may hold together.
pub const LARGEST_FOLDER: usize = 256 << 20;
