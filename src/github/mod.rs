//! Everything that knows about GitHub: the event, the API and workflow commands.

mod annotation;
mod api;
mod baseline;
mod caller;
mod changes;
mod check;
mod checkout;
mod comment;
mod contents;
mod context;
mod lines;
mod merge;
mod neutralise;
mod publish;
mod shards;
pub mod standby;
mod step;
pub mod workflow;

pub use baseline::fetch_baseline;
pub use caller::Caller;
pub use checkout::inner_checkout;
pub use neutralise::{Neutraliser, defuse};
pub use publish::{Request, job_redactor, publish};
pub use step::{set_output, workflow_commands};
