//! What a run leaves behind: test results, the result folder and its renderings.

mod model;

pub use model::{Control, Counts, Note, Omitted, Report, SCHEMA, Usage, Verdict};
