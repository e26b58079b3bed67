//! Finds the runtimes' programs. They run outside the sandbox, so they never come from the checkout.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::trace::OrTrace;

/// Searched after the caller's `PATH`, and all that a runtime searches itself.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Search<'a> {
    pub path: Option<&'a OsStr>,
    pub checkouts: &'a [&'a Path],
}

impl Search<'_> {
    /// A name is looked up, and a path is taken as it is. The result is free of links.
    pub(super) fn find(&self, program: &Path) -> Result<PathBuf, String> {
        let shown = program.display();
        if program.components().count() == 1 && program.is_relative() {
            let mut candidates = self.folders().map(|folder| folder.join(program));
            let found = candidates.find_map(|path| {
                path.exists().then(|| self.vet(&path).or_trace(format_args!("use {}", path.display())))?
            });
            return found.ok_or_else(|| format!("{shown} is not on the PATH, outside the workspace"));
        }
        let path = std::path::absolute(program).map_err(|error| format!("{shown}: {error}"))?;
        self.vet(&path).map_err(|why| format!("{shown}: {why}"))
    }

    /// The folders that programs may come from.
    pub(super) fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let lists = self.path.into_iter().chain([OsStr::new(SYSTEM_PATH)]);
        lists.flat_map(std::env::split_paths).filter(|folder| folder.is_absolute() && self.is_outside(folder))
    }

    /// Whether a link that a pull request could have made takes a path out of the checkouts.
    pub(super) fn is_steered(&self, path: &Path) -> std::io::Result<bool> {
        let traced = super::view::trace(path)?;
        let has_link = self.checkouts.iter().any(|checkout| traced.has_link_in(checkout));
        Ok(has_link && self.checkouts.iter().all(|checkout| !traced.path.starts_with(checkout)))
    }

    fn vet(&self, path: &Path) -> Result<PathBuf, String> {
        let real = path.canonicalize().map_err(|error| error.to_string())?;
        if !self.is_outside(path) {
            return Err("it runs outside the sandbox, so it may not come from the workspace".into());
        }
        let is_program = real.is_file() && rustix::fs::access(&real, rustix::fs::Access::EXEC_OK).is_ok();
        is_program.then_some(real).ok_or_else(|| "it is not a program".into())
    }

    /// Neither the path nor any link on the way to it lies in a checkout.
    pub(super) fn is_outside(&self, path: &Path) -> bool {
        let is_clear = |real: PathBuf| self.checkouts.iter().all(|checkout| !real.starts_with(checkout));
        path.ancestors().all(|part| part.canonicalize().is_ok_and(is_clear))
    }
}

/// What a program prints, or else its last words.
pub fn output(command: &mut Command) -> Result<String, String> {
    let output = command.current_dir("/").stdin(Stdio::null()).output().map_err(|error| error.to_string())?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
    }
    let words = String::from_utf8_lossy(&output.stderr);
    Err(words.lines().rfind(|line| !line.trim().is_empty()).map_or_else(|| output.status.to_string(), String::from))
}

/// The first word of `--version`, by which OCI runtimes name themselves.
pub fn identify(program: &Path) -> Result<String, String> {
    let version = output(Command::new(program).arg("--version").env_clear());
    let version = version.map_err(|why| format!("{} --version failed: {why}", program.display()))?;
    Ok(version.split_whitespace().next().unwrap_or_default().to_owned())
}
