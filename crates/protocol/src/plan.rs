//! Everything that a sandbox is built from. It holds decisions only: the stages that consume it make none.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::process::Resource;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub caller: Caller,
    pub command: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub workspace: PathBuf,
    /// For a read-only workspace, the paths in it that stay writable.
    pub writable_only: Option<Vec<Writable>>,
    /// Parents come before their children.
    pub mounts: Vec<Mount>,
    pub scratch: Scratch,
    pub caps: Caps,
    /// A cgroup that the tests see in place of the one that caps their memory.
    pub shown_cgroup: Option<PathBuf>,
    /// Settings of the sandbox's own network namespace: a path under `/proc/sys/net`, and its value.
    pub network_settings: Vec<(String, String)>,
}

impl Plan {
    /// Whether the tests see the runner's own file at this path.
    pub fn shows(&self, path: &Path) -> bool {
        self.mounts.iter().rfind(|mount| path.starts_with(&mount.path)).is_some_and(|mount| match &mount.content {
            Content::Folder { masks, .. } => {
                !masks.iter().any(|mask| mask.cover == Cover::Hidden && path.starts_with(mount.path.join(&mask.path)))
            }
            Content::Fresh { .. } | Content::Supplied { .. } | Content::Empty => path == mount.path,
            _ => true,
        })
    }

    /// Shows the scratch folder's folder `name` at a path that no other mount lies above.
    pub fn add_scratch_folder(&mut self, (path, name): (&str, &str), is_writable: bool) {
        let name = name.into();
        let content = if is_writable { Content::Fresh { name, mode: 0o700 } } else { Content::Supplied { name } };
        let mount = Mount { path: path.into(), content, optional: false };
        if !self.mounts.contains(&mount) {
            self.mounts.push(mount);
        }
    }

    /// Whether the tests may write at this path, as far as the mounts go.
    pub fn is_writable(&self, path: &Path) -> bool {
        self.mounts.iter().rfind(|mount| path.starts_with(&mount.path)).is_some_and(|mount| {
            matches!(mount.content, Content::Folder { access: Access::Throwaway, .. } | Content::Fresh { .. })
        })
    }
}

/// What the tests keep of the process that called us, and that sudo would change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    /// Used to open the caller's paths; the tests do not get them.
    pub groups: Vec<u32>,
    pub umask: u32,
    /// The soft and hard limits for [`INHERITED_LIMITS`].
    pub limits: Vec<(Option<u64>, Option<u64>)>,
}

pub const INHERITED_LIMITS: [Resource; 7] = {
    use Resource::{As, Core, Fsize, Memlock, Nofile, Nproc, Stack};
    [Nofile, Stack, Core, Memlock, As, Fsize, Nproc]
};

/// One entry of the file view. What comes from the runner appears at the path that it has there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    /// Absolute, and free of links.
    pub path: PathBuf,
    pub content: Content,
    /// Whether the run can go on, with a note, if this cannot be shown.
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// A folder of the runner. It is always an overlay, because sockets and pipes do not connect through one.
    Folder {
        access: Access,
        masks: Vec<Mask>,
    },
    /// A regular file of the runner, read-only.
    File,
    /// The same, but the one at this path.
    Moved(PathBuf),
    Socket,
    Link(PathBuf),
    /// A file of our making.
    Text(String),
    Bytes(Vec<u8>),
    /// A fresh, writable folder. Mounts with the same name show the same folder.
    Fresh {
        name: String,
        mode: u32,
    },
    /// A folder of the scratch folder that the supervisor fills, and that the tests can only read.
    Supplied {
        name: String,
    },
    /// A read-only folder that holds nothing but the mounts beneath it.
    Empty,
    /// A folder for a runtime to mount on.
    MountPoint,
    Proc,
    Sys,
    Dev,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// Read-only, and only what any user may read. This keeps root's files from tests that run as root.
    Public,
    ReadOnly,
    /// Writable, and the writes are thrown away.
    Throwaway,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mask {
    /// Relative to the folder.
    #[serde(serialize_with = "any_path", deserialize_with = "from_any_path")]
    pub path: PathBuf,
    pub cover: Cover,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cover {
    /// The path does not exist.
    Hidden,
    /// The file holds this instead.
    Text(String),
    Bytes(Vec<u8>),
    /// The file is a copy in which these parts are overwritten, but for their white space.
    Blanked(Blanks),
}

impl Cover {
    /// What the file holds, if it is of our making.
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text.as_bytes()),
            Self::Bytes(bytes) => Some(bytes),
            Self::Hidden | Self::Blanked(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blanks {
    pub parts: Vec<Blank>,
    /// They hold for this state of the file alone. In any other, it is hidden.
    pub version: FileVersion,
}

impl Blanks {
    /// Fills an empty file. Returns false if `real` is no longer the one that was swept, and then the copy must go.
    pub fn copy(&self, mut real: &File, mut copy: &File) -> io::Result<bool> {
        io::copy(&mut real, &mut copy)?;
        let facts = real.metadata()?;
        if FileVersion::from(&facts) != self.version {
            return Ok(false);
        }
        for Blank { place, filler } in &self.parts {
            let mut part = vec![0; place.end.saturating_sub(place.start) as usize];
            let length = copy.read_at(&mut part, place.start)?;
            // Zero bytes are the upper halves of UTF-16.
            part.iter_mut().filter(|byte| !byte.is_ascii_whitespace() && **byte != 0).for_each(|byte| *byte = *filler);
            copy.write_all_at(&part[..length], place.start)?;
        }
        // Build tools must not take it for new.
        copy.set_modified(facts.modified()?).map(|()| true)
    }
}

/// A file's inode, size and time of change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileVersion(u64, u64, i64, i64);

impl From<&Metadata> for FileVersion {
    fn from(facts: &Metadata) -> Self {
        Self(facts.ino(), facts.len(), facts.ctime(), facts.ctime_nsec())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blank {
    pub place: Range<u64>,
    pub filler: u8,
}

/// A secret may lie in a file whose name is not UTF-8.
fn any_path<S: serde::Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    path.as_os_str().serialize(to)
}

fn from_any_path<'a, D: serde::Deserializer<'a>>(from: D) -> Result<PathBuf, D::Error> {
    OsString::deserialize(from).map(PathBuf::from)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Writable {
    /// Relative to the workspace.
    pub path: PathBuf,
    /// What to create if the path does not exist yet.
    pub is_folder: bool,
}

/// The folder that receives all that the tests write.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scratch {
    /// Its parent, until the launch has made a folder there.
    pub path: PathBuf,
    /// The size of a memory file system to use instead, where no disk can hold an overlay's upper layer.
    pub in_memory: Option<u64>,
}

impl Scratch {
    /// Where the changes to a throw-away folder collect, relative to the scratch folder.
    pub fn changes_to(folder: &Path) -> PathBuf {
        format!("upper-{:x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(folder)).into()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cap<T> {
    pub value: T,
    /// A cap that was asked for is required; a default one may be reported as unavailable.
    pub required: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caps {
    pub memory: Cap<u64>,
    pub processes: Cap<u64>,
    pub cpus: Option<f64>,
    /// Whether CPU time is capped, and so must be counted while the tests run.
    pub counts_cpu_time: bool,
    /// Keeps one `fallocate` from filling the disk between two looks at it.
    pub largest_allocation: u64,
}
