//! What a run leaves behind: test results, the result folder and its renderings.

mod export;
mod folder;
mod history;
mod model;
mod render;
mod results;
mod sources;
mod text;

pub use export::{falco, otlp};
pub use folder::{APP_LOG, Folder, ReadError, mark_new, read};
pub use history::{Query, search};
pub use model::{
    Command, Control, Counts, FileOrigin, Note, Omitted, Reached, RecordedPolicy, Report, Requested, SCHEMA, TestFile,
    Usage, Verdict,
};
pub use render::{code, doubt, headline, history as history_text, markdown, sarif, terminal};
pub use results::{
    Definition, Definitions, Identities, OutputReader, Ran, ReportFile, Results, collect, without_colours,
};
pub use sources::{Sources, from_root, normalise};
pub use text::{counted, listed, path_in_url, shorten, visible};

#[cfg(test)]
mod tests;
