//! What a run leaves behind: test results, the result folder and its renderings.

mod folder;
mod model;
mod render;
mod results;
mod sources;
mod text;

pub use folder::{Folder, ReadError, read};
pub use model::{Control, Counts, Note, Omitted, Reached, Report, SCHEMA, Usage, Verdict};
pub use render::{headline, markdown, sarif, terminal};
pub use results::{Definition, Definitions, OutputReader, ReportFile, Results, collect};
pub use sources::Sources;

#[cfg(test)]
mod tests;
