//! What `doctor` found, as JSON and as a table.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use policy::Backend;
use protocol::{Cause, Failure, Route};
use serde::{Deserialize, Serialize};

use super::backends::TriedBackend;
use super::docker::TriedDocker;

/// Declared from the least to the most serious: a control has the last that one of its checks has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// There is nothing to prove on this machine.
    Off,
    Proven,
    /// A run goes on without it, and says so. Isolation is never in this state.
    Unavailable,
    Unproven,
    Failed,
}

impl Status {
    const fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Proven => "proven",
            Self::Unavailable => "unavailable",
            Self::Unproven => "UNPROVEN",
            Self::Failed => "FAILED",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Check {
    /// A key of `controls` in `report.json`.
    pub control: String,
    claim: String,
    pub status: Status,
    detail: Option<String>,
    remedy: Option<String>,
}

impl Check {
    pub fn proven(control: &str, claim: &str) -> Self {
        Self { control: control.into(), claim: claim.into(), status: Status::Proven, detail: None, remedy: None }
    }

    pub fn but(self, status: Status, detail: impl Into<String>) -> Self {
        Self { status, detail: Some(detail.into()), ..self }
    }

    pub fn remedy(self, remedy: &str) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub fn failed(self, detail: &str) -> Self {
        self.but(Status::Failed, detail)
            .remedy("Do not rely on this control here. Report it as SECURITY.md says, with this output and `uname -a`.")
    }

    pub fn without_control(self) -> Self {
        self.but(Status::Unproven, "The attempt fails without the sandbox too, so the trial shows nothing.")
            .remedy("Run doctor outside whatever else confines it, such as a seccomp profile or a tight limit.")
    }
}

#[derive(Serialize)]
struct TriedRoute {
    route: &'static str,
    works: bool,
    detail: Option<String>,
    remedy: Option<&'static str>,
}

#[derive(Default, Serialize)]
pub struct Diagnosis {
    /// The one that a run takes here. Under landlock it takes none.
    pub route: Option<&'static str>,
    routes: Vec<TriedRoute>,
    backends: Vec<TriedBackend>,
    pub(super) docker: Option<TriedDocker>,
    pub ceiling: Option<&'static str>,
    controls: BTreeMap<String, Status>,
    checks: Vec<Check>,
    /// Why nothing could be examined.
    pub error: Option<String>,
}

impl Diagnosis {
    pub(super) fn add_route(&mut self, route: Route, failure: Option<&Failure>) {
        let remedy = failure.filter(|failure| failure.cause == Cause::Privilege).map(|_| match route {
            Route::Root => {
                "Grant CAP_SYS_ADMIN and CAP_NET_ADMIN: `--privileged` for a container, `privileged: true` for a pod."
            }
            Route::Sudo => "Give this user passwordless sudo for this program, which equals root.",
            Route::Rootless => {
                "Allow user namespaces: on Ubuntu 24.04 and later, load the AppArmor profile in dist/apparmor."
            }
        });
        let detail = failure.map(|failure| failure.text.clone());
        self.routes.push(TriedRoute { route: route.name(), works: failure.is_none(), detail, remedy });
    }

    pub(super) fn add_checks(&mut self, route: Option<Route>, checks: Vec<Check>, backends: Vec<TriedBackend>) {
        for check in &checks {
            let status = self.controls.entry(check.control.clone()).or_insert(check.status);
            *status = check.status.max(*status);
        }
        (self.route, self.checks, self.backends) = (route.map(Route::name), checks, backends);
    }

    pub fn misses(&self) -> usize {
        self.checks.iter().filter(|check| check.status > Status::Unavailable).count()
    }
}

impl Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        row(f, ["ROUTE", "RESULT", ""], None, None)?;
        for TriedRoute { route, works, detail, remedy } in &self.routes {
            let note = if self.route == Some(route) { "a run takes this one" } else { "" };
            row(f, [route, if *works { "works" } else { "fails" }, note], detail.as_deref(), *remedy)?;
        }
        if self.checks.is_empty() {
            return Ok(());
        }
        writeln!(f)?;
        row(f, ["BACKEND", "RESULT", ""], None, None)?;
        for TriedBackend { backend, works, unavailable, images, detail } in &self.backends {
            let is_taken = self.route.is_none() && *backend == Backend::Landlock.to_string();
            let lacks = (!unavailable.is_empty()).then(|| format!("without {}", unavailable.join(", ")));
            let facts = [(is_taken, "a run takes this one"), (*images == Some(true), "in an image too")];
            let facts = facts.into_iter().filter(|(is_so, _)| *is_so).map(|(_, fact)| fact.to_owned());
            let note = Vec::from_iter(facts.chain(lacks)).join(", ");
            row(f, [backend, if *works { "works" } else { "unusable" }, &note], detail.as_deref(), None)?;
        }
        if let Some(TriedDocker { works, detail }) = &self.docker {
            row(f, ["docker-image", if *works { "works" } else { "unusable" }, ""], detail.as_deref(), None)?;
        }
        writeln!(f)?;
        row(f, ["CONTROL", "RESULT", "CLAIM"], None, None)?;
        for Check { control, claim, status, detail, remedy } in &self.checks {
            row(f, [control, status.name(), claim], detail.as_deref(), remedy.as_deref())?;
        }
        let under = self.ceiling.map(|file| format!(", under the ceiling {file}")).unwrap_or_default();
        let lacking = self.controls.iter().filter(|(_, status)| **status == Status::Unavailable);
        let lacking = lacking.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
        match self.misses() {
            0 if lacking.is_empty() => writeln!(f, "\nEvery control is proven{under}."),
            0 => writeln!(f, "\nEvery required control is proven{under}. Runs go on without: {lacking}."),
            misses => writeln!(f, "\nNot proven{under}: {misses} of {} claims.", self.checks.len()),
        }
    }
}

fn row(f: &mut impl fmt::Write, cells: [&str; 3], detail: Option<&str>, remedy: Option<&str>) -> fmt::Result {
    let [name, result, text] = cells;
    writeln!(f, "{}", format!("{name:14}{result:13}{text}").trim_end())?;
    let remedy = remedy.map(|remedy| format!("Remedy: {remedy}"));
    detail.into_iter().flat_map(str::lines).chain(remedy.as_deref()).try_for_each(|line| writeln!(f, "{:16}{line}", ""))
}
