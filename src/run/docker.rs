//! Findings about Docker: what the tests' engine refused, and a search for one where there is none.

use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use policy::Key;
use policy::finding::{Culprit, Finding, PolicyFix, Rule};
use protocol::{Channel, Fd};

use crate::attribution::Attribution;
use crate::engine::{FromEngine, Refusal, ToEngine};
use crate::events::Recorder;
use crate::report::shorten;

const LONGEST_SUBJECT: usize = 300;

/// What clients print when they find no engine.
const SIGNS: [&str; 5] = [
    "connect to the Docker daemon",
    "connect to the docker API",
    "valid Docker environment",
    "working container runtime strategy",
    "Error while fetching server API version",
];

/// Serves until the engine ends.
pub fn record_refusals(
    engine: &Channel<ToEngine, FromEngine>,
    attribution: Rc<Attribution>,
    recorder: Arc<Recorder>,
) -> io::Result<()> {
    let engine = engine.try_clone::<ToEngine, FromEngine>()?;
    let readable = sys::sockets::watch(engine.as_fd().try_clone_to_owned()?)?;
    tokio::task::spawn_local(async move {
        while let Ok(mut ready) = readable.readable().await {
            if !engine.poll(Some(Duration::ZERO)) {
                ready.clear_ready();
                continue;
            }
            let Ok(FromEngine::Refused { refusal, client }) = engine.receive() else { break };
            let by = pid_in_sandbox(&client).map(|pid| attribution.behind_process(pid)).unwrap_or_default();
            recorder.finding(finding(&refusal, by, &recorder));
            if engine.send(&ToEngine::Noted).is_err() {
                break;
            }
            tokio::task::yield_now().await;
        }
    });
    Ok(())
}

/// The tests' processes are one namespace beneath ours. A container's are further down.
fn pid_in_sandbox(client: &Fd) -> Option<u32> {
    let pid = nix::sys::socket::getsockopt(client, nix::sys::socket::sockopt::PeerCredentials).ok()?.pid();
    let pids = |process: &str| -> Option<Vec<u32>> {
        let status = sys::read_small(format!("/proc/{process}/status")).ok()?;
        Some(
            status
                .lines()
                .find_map(|line| line.strip_prefix("NSpid:"))?
                .split_whitespace()
                .flat_map(str::parse)
                .collect(),
        )
    };
    match (&pids("self")?[..], &pids(&pid.to_string())?[..]) {
        ([_], [_, inside]) => Some(*inside),
        _ => None,
    }
}

fn finding(refusal: &Refusal, by: Culprit, recorder: &Recorder) -> Finding {
    let (Refusal::Image(subject) | Refusal::Mount(subject) | Refusal::Setting(subject) | Refusal::Call(subject)) =
        refusal;
    let clean = |text: &str, longest| shorten(&recorder.redact(text), longest).to_string();
    let message = by.did(&format!("asked Docker for {}", clean(&refusal.wish(), 2 * LONGEST_SUBJECT)));
    let shown = clean(subject, LONGEST_SUBJECT);
    let finding = Finding::new(Rule::DockerDenied, &shown, message).by(by);
    match refusal {
        Refusal::Image(name) if *name == shown && !policy::is_image_archive(name) => {
            finding.with_policy_fix(PolicyFix::add(Key::DockerImages, name), "Add {value} to {key}.")
        }
        Refusal::Image(_) | Refusal::Call(_) => {
            finding.with_fix("Build or pull images in an earlier step, and name them in docker.images.")
        }
        Refusal::Mount(path) if path.ends_with("docker.sock") => {
            finding.with_fix("Mount the socket that DOCKER_HOST names.")
        }
        Refusal::Mount(_) => finding.with_fix("Mount a path in the workspace or under TMPDIR, or one from files.read."),
        Refusal::Setting(_) => {
            finding.with_fix("Leave it out, or start this container before the tests, with the job's `services:`.")
        }
    }
}

/// For a client that the kernel audit did not see, such as one that only looks whether the socket exists.
pub fn missed_in(output: &str) -> Option<Finding> {
    SIGNS.iter().any(|sign| output.contains(sign)).then(|| crate::engine::missed(Culprit::default()))
}
