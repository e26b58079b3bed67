//! This program, shown in the file view so that a runtime or the sandbox can start it.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use protocol::{Content, Mount};
use sys::libraries;

const PROGRAM: &str = "/.contain-tests/init";
const LIBRARIES: &str = "/.contain-tests/lib";

pub struct OwnProgram {
    path: PathBuf,
    /// Each one's name and real path, the loader first.
    libraries: Vec<(String, PathBuf)>,
}

impl OwnProgram {
    /// An image may have another C library than the runner, or none.
    pub fn find(with_libraries: bool) -> io::Result<Self> {
        let library = |path: PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            path.canonicalize().map(|real| (name, real))
        };
        let loaded = with_libraries.then(libraries::loaded).into_iter().flatten();
        Ok(Self { path: std::env::current_exe()?, libraries: loaded.map(library).collect::<io::Result<_>>()? })
    }

    pub fn mounts(&self) -> impl Iterator<Item = Mount> {
        let libraries = self.libraries.iter().map(|(name, real)| (Path::new(LIBRARIES).join(name), real));
        let files = libraries.chain([(PROGRAM.into(), &self.path)]);
        files.map(|(path, real)| Mount { path, content: Content::Moved(real.clone()), optional: false })
    }

    /// Returns the words that start it.
    pub fn show(&self, mounts: &mut Vec<Mount>) -> Vec<OsString> {
        mounts.extend(self.mounts());
        self.command_line().into_iter().map(OsString::from).collect()
    }

    pub fn command_line(&self) -> Vec<String> {
        let loader = self.libraries.first().map(|(name, _)| format!("{LIBRARIES}/{name}"));
        let loader = loader.into_iter().flat_map(|loader| [loader, "--library-path".into(), LIBRARIES.into()]);
        loader.chain([PROGRAM.into()]).collect()
    }
}
