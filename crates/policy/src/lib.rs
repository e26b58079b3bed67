//! What a run may do: the defaults, the policy file within its baseline, then the options, all within the ceiling.
//!
//! All of it is pure functions: the program reads the files and asks the network.

mod backend;
mod ceiling;
mod closed;
mod closed_services;
pub mod credential_files;
mod database;
mod describe;
mod error;
pub mod export;
mod exposure;
mod file;
pub mod finding;
mod fix;
mod globs;
mod host;
mod http;
mod keys;
mod layer;
mod mirrors;
mod model;
mod name_kind;
mod narrow;
mod network;
mod overlap;
mod paths;
mod rule;
mod schema;
pub mod secret_names;
mod server;
mod setting;
mod shared;
mod show;
mod stack;
mod suggest;
pub mod tool_settings;
mod units;
mod yaml;

#[cfg(test)]
mod tests;

pub use backend::{Backend, is_image_archive};
pub use ceiling::FILE as CEILING_FILE;
pub use database::{Database, DatabaseMode, DatabaseReset};
pub use error::PolicyError;
pub use exposure::Exposure;
pub use globs::{Globs, literal_prefix};
pub use host::{Host, Name, Target};
pub use http::{Handling, HttpPolicy, HttpRequest, HttpRule, RequestPath, Stub, request_target};
pub use keys::{Flag, Form, Group, Item, Key};
pub use layer::Layer;
pub use mirrors::MIRROR;
pub use model::{FailOn, FilesPolicy, Limits, Policy, WorkspaceMode};
pub use name_kind::NameKind;
pub use narrow::{Widening, widenings};
pub use network::{Mode, NetworkPolicy, Preset, Reason, is_internal_name, is_private};
pub use rule::NetRule;
pub use schema::json_schema;
pub use setting::{Origin, Setting};
pub use stack::{DEFAULT_FILE, Runner, Stack};
pub use suggest::Suggestion;
pub use units::{duration as parse_duration, format_duration, format_size};
pub use yaml::MAX_BYTES;
