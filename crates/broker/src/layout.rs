//! The file view with no mounts: where each path really is, and what Landlock lets the tests do there.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Paths are `OsString`s, since a hidden file's name need not be UTF-8.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Layout {
    /// The real folder behind `/`. Most of what is the tests' own lies at the same path beneath it.
    pub root: PathBuf,
    /// By a path of the tests'. Each holds for what is beneath it too, up to the next.
    pub places: Vec<(OsString, Place)>,
    /// Of the places, the folders that lie outside `root`: each one's real path, and the tests'.
    pub moved: Vec<(PathBuf, PathBuf)>,
    /// By real path.
    pub rights: Vec<(OsString, Rights)>,
    /// For each of the runner's folders whose entries the tests see changed.
    pub listings: Vec<(OsString, Listing)>,
    /// Those of the runner that the tests may connect to.
    pub sockets: Vec<PathBuf>,
    /// Holds the broker's files for calls under way.
    pub temporary: PathBuf,
    /// Where a unix socket is bound before it is moved to its name.
    pub binds: PathBuf,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// The runner's own path.
    Same,
    At(OsString),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rights {
    List,
    Read,
    /// Reading and writing, but no change to what is there.
    Device,
    Bind,
    All,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Listing {
    pub hidden: Vec<OsString>,
    /// With whether each is a folder.
    pub added: Vec<(OsString, bool)>,
}

impl Layout {
    /// The name that the tests have for a real path.
    pub fn as_seen(&self, real: &Path) -> PathBuf {
        let folders =
            self.moved.iter().map(|(real, seen)| (real, seen.as_path())).chain([(&self.root, Path::new("/"))]);
        let mut inside = folders.filter_map(|(folder, seen)| Some((seen, real.strip_prefix(folder).ok()?)));
        inside.next().map_or_else(|| real.into(), |(seen, rest)| seen.components().chain(rest.components()).collect())
    }
}
