//! Asks the runner's Docker engine for one named image, and for nothing else.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use policy::{Origin, Setting};

use super::bounds;
use crate::sandbox::programs::{self, Search};

pub struct Docker {
    program: PathBuf,
    /// It starts credential helpers, which must not come from the checkout either.
    path: OsString,
}

impl Docker {
    pub fn find(search: &Search<'_>) -> Result<Self, String> {
        let path = std::env::join_paths(search.folders()).map_err(|error| error.to_string())?;
        Ok(Self { program: search.find("docker".as_ref())?, path })
    }

    /// The image's id, if the store has it.
    pub fn id(&self, name: &str) -> Result<String, String> {
        let id = programs::output(&mut self.command(&["inspect", "--format={{.Id}}", "--", name]))?;
        if id.starts_with("sha256:") { Ok(id) } else { Err("docker gave no image's id".into()) }
    }

    pub fn pull(&self, name: &Setting<String>) -> Result<String, String> {
        may_pull(name, "docker")?;
        programs::output(&mut self.command(&["pull", "--quiet", "--", name]))?;
        self.id(name)
    }

    /// An archive of the image, in a file with no name on the disk of `folder`. Given an id, it holds no names.
    pub fn save(&self, name: &str, folder: &Path) -> Result<File, String> {
        let failed = |error| format!("docker save: {error}");
        let mut command = self.command(&["save", "--", &self.one_image(name)]);
        command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::piped());
        let mut words = bounds::unnamed_file(folder).map_err(failed)?;
        let mut child = command.stderr(words.try_clone().map_err(failed)?).spawn().map_err(failed)?;
        // Should the copy fail, the closed pipe ends the program.
        let copied = bounds::spool(child.stdout.take().expect("it is piped"), folder);
        let (status, archive) = (child.wait().map_err(failed)?, copied.map_err(failed)?);
        if status.success() {
            return Ok(archive);
        }
        let mut text = String::new();
        words.rewind().and_then(|()| words.take(4096).read_to_string(&mut text)).map_err(failed)?;
        Err(format!("docker save ended with {status}: {}", text.trim()))
    }

    /// To `docker save`, a name with no tag means every tag.
    fn one_image(&self, name: &str) -> String {
        let (has_tag, latest) = (name.rsplit('/').next().unwrap_or(name).contains(':'), format!("{name}:latest"));
        if !has_tag && self.id(&latest).is_ok() { latest } else { name.into() }
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.env("PATH", &self.path).arg("image").args(words);
        command
    }
}

/// A pull request can edit a policy file, and a pull goes out with the runner's network and logins.
pub(super) fn may_pull(name: &Setting<String>, program: &str) -> Result<(), String> {
    match name.origin {
        Origin::File { .. } => Err(format!("run `{program} pull {}` in an earlier step", name.value)),
        _ => Ok(()),
    }
}
