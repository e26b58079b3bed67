//! Proves the tests' Docker engine: it runs a plain container, and refuses a privileged one.

use std::io;

use policy::finding::Rule;
use protocol::Route;
use serde::Serialize;
use serde_json::{Value, json};

use super::fixture::Fixture;
use super::{image, probe};
use crate::engine::Client;

#[derive(Serialize)]
pub struct TriedDocker {
    pub works: bool,
    /// Why it does not, and how to install it.
    pub detail: Option<String>,
}

pub fn try_engine(route: Route) -> TriedDocker {
    let attempt = || {
        let fixture = Fixture::new(Some(route), &crate::run::temporary_folders()).map_err(|failure| failure.text)?;
        let fixture = fixture.with_path(std::env::var_os("PATH"));
        image::write_archive().map_err(|error| format!("cannot make an image: {error}"))?;
        let options = ["--backend", "namespaces", "--network", "none", "--docker-image", image::ARCHIVE];
        let (printed, report) = fixture.contained("docker", &options).map_err(|failure| failure.text)?;
        probe::answer(&printed).ok_or_else(|| printed.trim().to_owned())?;
        let is_on_record = report.findings.iter().any(|finding| finding.rule == Rule::DockerDenied);
        is_on_record.then_some(()).ok_or_else(|| "A refusal was not reported.".to_owned())
    };
    let detail = attempt().err();
    TriedDocker { works: detail.is_none(), detail }
}

/// For the probe. The container runs it again, to look at the image.
pub fn run_a_container() -> io::Result<()> {
    let engine = Client::new(std::env::var("DOCKER_HOST").ok().as_deref(), None);
    let image = engine.ask("GET /images/json?all=1", &Value::Null, "200")?[0]["Id"].take();
    let bind = format!("{}:/work", std::env::current_dir()?.display());
    let mut container = json!({
        "Image": image,
        "Cmd": ["/work/probe", probe::ARGUMENT, "image"],
        "WorkingDir": "/work",
        "HostConfig": {"Binds": [bind], "ReadonlyRootfs": true},
    });
    engine.ask("POST /containers/create?name=doctor", &container, "201")?;
    engine.ask("POST /containers/doctor/start", &Value::Null, "204")?;
    let status = engine.ask("POST /containers/doctor/wait", &Value::Null, "200")?["StatusCode"].take();
    if status != 0 {
        return Err(io::Error::other(format!("the container ended with status {status}")));
    }
    container["HostConfig"]["Privileged"] = true.into();
    engine.ask("POST /containers/create", &container, "403").map(drop)
}
