//! Finds out which backends start here. A missing one is no miss, since the default needs none of the others.

use policy::Backend;
use protocol::Route;
use serde::Serialize;

use super::fixture::Fixture;
use crate::report::{Control, Verdict};
use crate::run;

#[derive(Serialize)]
pub struct TriedBackend {
    pub backend: String,
    pub works: bool,
    /// The controls that it cannot give here.
    pub unavailable: Vec<String>,
    /// Why it does not work, and how to install it.
    pub detail: Option<String>,
}

/// Outside the test network, whose namespace would keep podman from its subordinate ids. The probe is idle, and may reach nothing.
pub fn try_each(route: Option<Route>) -> Vec<TriedBackend> {
    let fixture = Fixture::new(route, &run::temporary_folders());
    let fixture = fixture.map(|fixture| fixture.with_path(std::env::var_os("PATH")));
    let try_one = |backend: String| {
        let options = ["--backend", &backend, "--network", "none"];
        let run = fixture.as_ref().map_err(Clone::clone).and_then(|fixture| fixture.contained("idle", &options));
        let (unavailable, detail) = match run {
            Ok((_, report)) if report.verdict == Verdict::Passed => {
                let lacking = report.controls.into_iter().filter(|(_, control)| *control != Control::Enforced);
                (lacking.map(|(name, _)| name).collect(), None)
            }
            Ok((_, report)) => (Vec::new(), Some(format!("An idle run's verdict was {}.", report.verdict.name()))),
            Err(failure) => (Vec::new(), Some(failure.text)),
        };
        TriedBackend { backend, works: detail.is_none(), unavailable, detail }
    };
    Backend::ALL.iter().filter(|backend| **backend != Backend::Auto).map(|it| try_one(it.to_string())).collect()
}
