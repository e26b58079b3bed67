//! The process that examines one route, from inside the test network, or the backend that needs none.

use std::path::PathBuf;
use std::process::ExitCode;

use protocol::{Caller, Failure, Route, Step};
use serde::{Deserialize, Serialize};

use super::diagnosis::Check;
use super::fixture::Fixture;
use super::stand_ins::StandIns;
use super::{caps, isolation, test_network};

/// The only argument of an examiner.
pub const ARGUMENT: &str = "__doctor";

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub route: Option<Route>,
    /// Otherwise it only finds out whether the route works.
    pub is_thorough: bool,
    pub caller: Caller,
    pub temporary_folders: Vec<PathBuf>,
    /// For every run, with the `PATH` on which their programs are found.
    pub options: Vec<String>,
    pub path: Option<std::ffi::OsString>,
}

pub fn main() -> ExitCode {
    match serde_json::to_writer(std::io::stdout(), &examine()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::from(2),
    }
}

fn examine() -> Result<Vec<Check>, Failure> {
    let request: Request = serde_json::from_reader(std::io::stdin()).step("read the request")?;
    let network = request.route.map(|route| test_network::enter(route, &request.caller)).transpose()?;
    let mut fixture = Fixture::new(request.route, &request.temporary_folders)?;
    if !request.options.is_empty() {
        fixture = fixture.with_path(request.path);
        fixture.options = request.options;
    }
    let stand_ins =
        network.map_or_else(StandIns::on_loopback, StandIns::in_test_network).step("start the stand-in servers")?;
    let (_, idle) = fixture.contained("idle", &[])?;
    if !request.is_thorough {
        return Ok(Vec::new());
    }
    let mut checks = isolation::check(&fixture, &stand_ins)?;
    checks.extend(caps::check(&fixture, &idle));
    Ok(checks)
}
