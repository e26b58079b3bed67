//! Which values are secret, and keeping them out of everything that we print or store.

mod allow_list;
mod decoy;
mod environment;
pub mod files;
mod injected;
mod redact;
mod values;

pub use decoy::{Decoys, Search};
pub use environment::{Environment, RemovedSecrets};
pub use injected::InjectedKey;
pub use policy::secret_names::looks_secret;
pub use redact::Redactor;
