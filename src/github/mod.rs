//! Everything that knows about GitHub: the event, the API and workflow commands.

mod neutralise;

pub use neutralise::{Neutraliser, defuse};
