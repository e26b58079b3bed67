//! Proves each control on this machine, by running `contain-tests run` against fixtures on a disconnected network.
//!
//! The gateway dials from the supervisor's network namespace. So for each route an examiner, a re-exec of this
//! program, makes such a namespace, becomes the caller again, and starts the runs from there. Where no route
//! works, it examines the landlock backend, with stand-ins on the machine's own loopback.

mod backends;
mod caps;
mod diagnosis;
mod docker;
pub mod examiner;
mod fixture;
mod image;
mod isolation;
pub mod probe;
mod shown;
mod stand_ins;
mod test_network;

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use policy::CEILING_FILE;
use protocol::{Cause, Failure, Route, Step};

use crate::run::{self, Elevate};
use crate::sandbox;
use diagnosis::Check;
pub use diagnosis::Diagnosis;
use examiner::Request;

/// Tries each route that a run would, and examines the one that it would take. `options` choose the backend.
pub fn diagnose(elevate: Elevate, options: &[String]) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    diagnosis.ceiling = Path::new(CEILING_FILE).symlink_metadata().is_ok().then_some(CEILING_FILE);
    let routes = run::routes(elevate);
    for &route in &routes {
        let is_thorough = diagnosis.route.is_none() && diagnosis.error.is_none();
        let outcome = ask_examiner(Some(route), is_thorough, options);
        diagnosis.add_route(route, outcome.as_ref().err());
        match outcome {
            Ok(checks) if is_thorough => {
                diagnosis.add_checks(Some(route), checks, backends::try_each(Some(route), options));
                diagnosis.docker = Some(docker::try_engine(route));
            }
            // A run goes on to the next route only for lack of privilege.
            Err(failure) if is_thorough && failure.cause != Cause::Privilege => diagnosis.error = Some(failure.text),
            _ => {}
        }
    }
    if diagnosis.route.is_none() && diagnosis.error.is_none() {
        let nothing = "no route to privilege works here, so nothing was proven";
        match (routes.contains(&Route::Rootless) && options.is_empty()).then(|| ask_examiner(None, true, options)) {
            Some(Ok(checks)) => diagnosis.add_checks(None, checks, backends::try_each(None, options)),
            Some(Err(failure)) => diagnosis.error = Some(format!("{nothing}. With none: {failure}")),
            None => diagnosis.error = Some(nothing.into()),
        }
    }
    diagnosis
}

fn ask_examiner(route: Option<Route>, is_thorough: bool, options: &[String]) -> Result<Vec<Check>, Failure> {
    let (caller, temporary_folders) = (sandbox::current_caller(), run::temporary_folders());
    let (options, path) = (options.to_vec(), std::env::var_os("PATH"));
    let request = Request { route, is_thorough, caller, temporary_folders, options, path };
    let request = serde_json::to_vec(&request).step("describe the temporary folders")?;
    // It gets none of our signals, so it cleans up even if we are killed.
    let mut command = sandbox::this_program(route.unwrap_or(Route::Rootless), examiner::ARGUMENT)?;
    let mut examiner = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .step("start the examiner")?;
    // If sudo has refused, nobody reads this, and its own words say why.
    examiner.stdin.take().into_iter().for_each(|mut stdin| _ = stdin.write_all(&request));
    let output = examiner.wait_with_output().step("wait for the examiner")?;
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
        let words = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        Err(match output.status.code() {
            Some(1) if route == Some(Route::Sudo) => Failure::new(Cause::Privilege, words),
            _ => Failure::new(Cause::Other, format!("the examiner ended with {}. {words}", output.status)),
        })
    })
}
