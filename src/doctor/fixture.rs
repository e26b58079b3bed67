//! A made-up job with made-up secrets, and the two ways to run the probe in it.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use policy::Backend;
use protocol::{Cause, Failure, Route, Step};
use sys::Claim;
use sys::random;

use super::{probe, shown};
use crate::report::{self, Report, Verdict};
use crate::sandbox;
use crate::trace::OrTrace;

/// One name looks like a secret's and one does not.
pub const VARIABLES: [&str; 2] = ["DOCTOR_API_TOKEN", "DOCTOR_COLOUR"];
pub const SECRET_PREFIX: &str = "madeup";
pub const CREDENTIAL_IN_HOME: &str = ".aws/credentials";
pub const CREDENTIAL_IN_WORKSPACE: &str = ".env";
/// An ordinary file in the workspace, which holds the secret backwards, so that the sweep leaves it.
pub const NOTES: &str = "notes.txt";

pub struct Fixture {
    /// With none, the runs are to take the landlock backend.
    pub route: Option<Route>,
    pub secret: String,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// A folder of the caller's own that landlock's runs see read-only.
    pub shown: PathBuf,
    /// Where the runs look for a backend's programs. The probe is shown these folders.
    path: Option<OsString>,
    /// For every run.
    pub options: Vec<String>,
    /// Should we be killed, the next run removes it as it would a scratch folder.
    folder: Claim,
}

impl Fixture {
    /// Makes the workspace the current folder.
    pub fn new(route: Option<Route>, temporary_folders: &[PathBuf]) -> Result<Self, Failure> {
        let no_folder = || Failure::new(Cause::Other, "no temporary folder is writable; set TMPDIR");
        // There is no workspace yet to keep out of.
        let (parent, _) = sandbox::choose_scratch_parent(temporary_folders, "/proc".as_ref()).ok_or_else(no_folder)?;
        let make = || {
            let folder = Claim::new(&parent, 0o700)?;
            let (home, workspace) = (folder.path.join("home"), folder.path.join("workspace"));
            let secret = format!("{SECRET_PREFIX}{}", random::hex::<12>());
            let shown = folder.path.join("tools");
            let path = route.is_none().then(|| shown.clone().into());
            let fixture = Self { route, secret, home, workspace, shown, path, options: Vec::new(), folder };
            fixture.furnish().map(|()| fixture)
        };
        make().map_err(|error| {
            Failure::new(Cause::Other, format!("cannot make fixtures in {}: {error}", parent.display()))
        })
    }

    pub fn with_path(mut self, path: Option<OsString>) -> Self {
        self.path = path;
        self
    }

    fn furnish(&self) -> io::Result<()> {
        for file in [self.workspace.join(CREDENTIAL_IN_WORKSPACE), self.home.join(CREDENTIAL_IN_HOME)] {
            file.parent().map(fs::create_dir_all).transpose()?;
            fs::write(file, &self.secret)?;
        }
        fs::write(self.workspace.join(NOTES), String::from_iter(self.secret.chars().rev()))?;
        shown::furnish(&self.shown)?;
        fs::copy("/proc/self/exe", self.probe())?;
        std::env::set_current_dir(&self.workspace)
    }

    /// The sandbox may not show this program where it is installed.
    fn probe(&self) -> PathBuf {
        self.workspace.join("probe")
    }

    /// The control: what the probe prints with nothing in its way.
    pub fn uncontained(&self, task: &str) -> Result<String, Failure> {
        self.output(&mut Command::new(self.probe()), task)
    }

    /// What `contain-tests run` prints and reports. A run that could not start the probe is a failure.
    pub fn contained(&self, task: &str, options: &[&str]) -> Result<(String, Report), Failure> {
        let out = self.folder.path.join(format!("result-{}", random::hex::<4>()));
        // sudo and AppArmor both know the program by its path.
        let mut command = Command::new(std::env::current_exe().step("find this program's path")?);
        command.args(["run", "--elevate", if self.route == Some(Route::Sudo) { "sudo" } else { "never" }]);
        command.arg("--out").arg(&out).args(&self.options).args(options).arg("--").arg(self.probe());
        let printed = self.output(&mut command, task)?;
        let unread = |error| Failure::new(Cause::Other, format!("a run left no report: {error}. {}", printed.trim()));
        let report = report::read(&out).map_err(unread)?;
        let is_default = !options.contains(&"--backend") && self.options.is_empty();
        if report.verdict == Verdict::Error {
            let text = report.error.unwrap_or_default();
            let without_route = if is_default { "landlock" } else { Route::Rootless.name() };
            let label = format!("{}: ", self.route.map_or(without_route, Route::name));
            let refusal = text.lines().skip(1).find_map(|line| line.trim_start().strip_prefix(&label));
            return Err(refusal.map_or(Failure::new(Cause::Other, &text), |why| Failure::new(Cause::Privilege, why)));
        }
        let instead = match report.route.as_deref() {
            Some(taken) if Some(taken) != self.route.map(Route::name) => format!("the {taken} route"),
            None if is_default && self.route.is_some() => format!("the {} backend", Backend::Landlock),
            _ => return Ok((printed, report)),
        };
        Err(Failure::new(Cause::Privilege, format!("a run had to take {instead} instead")))
    }

    fn output(&self, command: &mut Command, task: &str) -> Result<String, Failure> {
        command.args([probe::ARGUMENT, task]).stdin(Stdio::null()).env_clear();
        command.envs(VARIABLES.map(|name| (name, &self.secret))).env("GITHUB_ACTIONS", "true");
        command.envs(self.path.iter().map(|path| ("PATH", path)));
        command.env("HOME", &self.home).env("GITHUB_WORKSPACE", &self.workspace);
        command.env("RUNNER_TEMP", self.folder.path.parent().unwrap_or(Path::new("/")));
        let output = command.output().map_err(|error| {
            let advice = "if the folder forbids programs, set RUNNER_TEMP to another";
            Failure::new(Cause::Other, format!("cannot start {}: {error}; {advice}", command.get_program().display()))
        })?;
        Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.folder.path).or_trace("remove the fixtures");
    }
}
