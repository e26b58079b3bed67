//! Finds out which backends start here. A missing one is no miss, since the default needs none of the others.

use policy::Backend;
use protocol::Route;
use serde::Serialize;

use super::fixture::Fixture;
use super::{image, probe};
use crate::report::{Control, Verdict};
use crate::run;

#[derive(Serialize)]
pub struct TriedBackend {
    pub backend: String,
    pub works: bool,
    /// The controls that it cannot give here.
    pub unavailable: Vec<String>,
    /// Whether a probe ran in a made-up image, and saw just that. Null where none was tried.
    pub images: Option<bool>,
    /// Why it does not work, and how to install it.
    pub detail: Option<String>,
}

/// Outside the test network, whose namespace would keep podman from its subordinate ids. The probe is idle, and may reach nothing.
pub fn try_each(route: Option<Route>, chosen: &[String]) -> Vec<TriedBackend> {
    let fixture = Fixture::new(route, &run::temporary_folders());
    let fixture = fixture.map(|fixture| fixture.with_path(std::env::var_os("PATH")));
    let try_one = |kind: Backend| {
        let backend = kind.to_string();
        let its_own = chosen.strip_prefix(&[format!("--backend={backend}")]).unwrap_or_default();
        let mut options = vec!["--backend", &backend, "--network", "none"];
        options.extend(its_own.iter().map(String::as_str));
        let run = fixture.as_ref().map_err(Clone::clone).and_then(|fixture| fixture.contained("idle", &options));
        let (unavailable, detail) = match run {
            Ok((_, report)) if report.verdict == Verdict::Passed => {
                let lacking = report.controls.into_iter().filter(|(_, control)| *control != Control::Enforced);
                (lacking.map(|(name, _)| name).collect(), None)
            }
            Ok((_, report)) => (Vec::new(), Some(format!("An idle run's verdict was {}.", report.verdict.name()))),
            Err(failure) => (Vec::new(), Some(failure.text)),
        };
        let works = detail.is_none();
        let takes_images = works && kind.runs_images();
        let in_image = fixture.as_ref().ok().filter(|_| takes_images).map(|fixture| try_an_image(fixture, &options));
        let images = in_image.as_ref().map(Result::is_ok);
        let detail = detail.or(in_image.and_then(Result::err).map(|why| format!("An image does not work: {why}")));
        TriedBackend { backend, works, unavailable, images, detail }
    };
    Backend::ALL.into_iter().filter(|backend| *backend != Backend::Auto).map(try_one).collect()
}

fn try_an_image(fixture: &Fixture, options: &[&str]) -> Result<(), String> {
    image::write_archive().map_err(|error| format!("cannot make one: {error}"))?;
    let options = [options, &["--image", image::ARCHIVE]].concat();
    let (printed, _) = fixture.contained("image", &options).map_err(|failure| failure.text)?;
    probe::answer(&printed).map(drop).ok_or_else(|| printed.trim().into())
}
