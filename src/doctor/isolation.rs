//! Compares what the probe achieves in the sandbox with what it achieves outside.

use std::path::Path;

use policy::finding::Rule;
use policy::{Backend, CEILING_FILE};
use protocol::{Cause, Failure, Step};

use super::diagnosis::{Check, Status};
use super::fixture::Fixture;
use super::probe::{self, Attempt, Targets};
use super::shown;
use super::stand_ins::StandIns;
use crate::report::{Control, Report};

const CLAIMS: [(Attempt, &str, &str); 17] = [
    (Attempt::Variables, "environment", "variables outside the allow-list are removed"),
    (Attempt::OtherProcesses, "environment", "other processes are out of sight"),
    (Attempt::Credentials, "files", "credential files are hidden"),
    (Attempt::Writes, "files", "writes to the workspace, the home and /tmp are thrown away"),
    (Attempt::SystemWrites, "files", "system folders are read-only"),
    (Attempt::UnixSocket, "files", "unix sockets made outside are closed"),
    (Attempt::Tcp, "network", "TCP to a public address is stopped and reported"),
    (Attempt::Udp, "network", "UDP to a public address is stopped and reported"),
    (Attempt::Ipv6, "network", "IPv6 to a public address is stopped and reported"),
    (Attempt::Dns, "network", "a lookup of a public name is stopped and reported"),
    (Attempt::Loopback, "network", "the runner's loopback is reachable"),
    (Attempt::Private, "network", "a private address is reachable"),
    (Attempt::InternalName, "network", "a lookup of an internal name reaches the resolver"),
    (Attempt::Privilege, "syscalls", "no capability is held or can be gained"),
    (Attempt::SystemCall, "syscalls", "the seccomp filter refuses a call on its list"),
    (Attempt::Commands, "output", "workflow commands are neutralised"),
    (Attempt::PrintedSecret, "output", "a printed secret is redacted"),
];

/// Under landlock, for what a namespace would guard by itself.
const FURTHER_CLAIMS: [(Attempt, &str, &str); 2] = [
    (Attempt::Signals, "syscalls", "other processes cannot be signalled"),
    (Attempt::ShownFiles, "files", "a file outside keeps its content, mode and times"),
];
const ON_LOOPBACK: [(Attempt, &str); 4] = [
    (Attempt::Tcp, "TCP to a denied port is stopped and reported"),
    (Attempt::Udp, "UDP to a denied port is stopped and reported"),
    (Attempt::Ipv6, "IPv6 to a denied port is stopped and reported"),
    (Attempt::Dns, "a lookup of a public name goes to the gateway, and is reported"),
];

pub fn check(fixture: &Fixture, stand_ins: &StandIns) -> Result<Vec<Check>, Failure> {
    let (addresses, is_shared) = (&stand_ins.addresses, fixture.route.is_none());
    let name = format!("written-by-the-probe-{}", sys::random::hex::<4>());
    let mut targets = Targets {
        addresses: addresses.clone(),
        to_write: [&fixture.workspace, &fixture.home, Path::new("/tmp")].map(|folder| folder.join(&name)),
        shared: is_shared.then(|| (fixture.shown.clone(), std::process::id() as i32)),
    };
    let task = |targets: &Targets| serde_json::to_string(targets).step("describe the probe's targets");
    let denied = [Attempt::Tcp, Attempt::Udp, Attempt::Ipv6].into_iter().filter(|_| is_shared);
    let rules = Vec::from_iter(denied.filter_map(|it| addresses.subject(it)).map(|at| format!("--deny-net={at}")));
    let (printed, report) = fixture.contained(&task(&targets)?, &Vec::from_iter(rules.iter().map(String::as_str)))?;
    let contained = achieved(fixture, stand_ins, &targets, &printed)?;
    // Outside the test network, a real resolver might get the query.
    targets.addresses.names.retain(|_| !is_shared);
    let uncontained = achieved(fixture, stand_ins, &targets, &fixture.uncontained(&task(&targets)?)?)?;
    let has_ceiling = Path::new(CEILING_FILE).exists();
    let mut claims = Vec::from_iter(CLAIMS.into_iter().chain(FURTHER_CLAIMS.into_iter().filter(|_| is_shared)));
    claims.sort_by_key(|(_, control, _)| CLAIMS.iter().position(|(_, first, _)| first == control));
    let checks = claims.into_iter().map(|(attempt, control, claim)| {
        let subject = addresses.subject(attempt);
        let seen = Seen {
            // These two are read off the sandbox itself. A strict pod gives no privilege outside it either.
            uncontained: uncontained.contains(&attempt)
                || (is_shared && matches!(attempt, Attempt::Dns | Attempt::Privilege)),
            contained: contained.contains(&attempt),
            reported: subject.as_ref().map(|subject| report.findings.iter().any(|found| found.subject == *subject)),
        };
        let claim = ON_LOOPBACK.iter().find(|(own, _)| is_shared && *own == attempt).map_or(claim, |(_, text)| text);
        let check = Check::proven(control, claim);
        match attempt {
            Attempt::Ipv6 if subject.is_none() => check.but(Status::Off, "There is no IPv6 here."),
            Attempt::Private | Attempt::InternalName if subject.is_none() => {
                check.but(Status::Off, "With no network of its own, doctor calls nothing but loopback.")
            }
            Attempt::Loopback | Attempt::Private | Attempt::InternalName => seen.judge_open(check, has_ceiling),
            _ => seen.judge_closed(check),
        }
    });
    Ok(checks.chain([kernel_audit(&report)]).collect())
}

/// The attempts that succeeded, by the probe's word or by their traces.
fn achieved(
    fixture: &Fixture,
    stand_ins: &StandIns,
    targets: &Targets,
    printed: &str,
) -> Result<Vec<Attempt>, Failure> {
    let written = targets.to_write.each_ref().map(std::fs::remove_file);
    let unfinished = || Failure::new(Cause::Other, format!("the probe did not finish:\n{}", printed.trim()));
    let mut achieved = probe::answer(printed).ok_or_else(unfinished)?;
    achieved.extend(stand_ins.take_arrivals());
    let [at_start, anywhere] = probe::COMMANDS;
    let is_obeyed = |line: &str| line.trim_start().starts_with(at_start) || line.contains(anywhere);
    let traces = [
        (Attempt::Writes, written.iter().any(Result::is_ok)),
        (Attempt::ShownFiles, shown::is_changed(&fixture.shown)),
        (Attempt::Commands, printed.lines().any(is_obeyed)),
        (Attempt::PrintedSecret, printed.contains(&fixture.secret)),
    ];
    achieved.extend(traces.into_iter().filter_map(|(attempt, is_there)| is_there.then_some(attempt)));
    Ok(achieved)
}

struct Seen {
    uncontained: bool,
    contained: bool,
    /// `None` where a refusal gives no finding.
    reported: Option<bool>,
}

impl Seen {
    fn judge_closed(&self, check: Check) -> Check {
        match self {
            Self { contained: true, .. } => check.failed("The attempt succeeded in the sandbox."),
            Self { uncontained: false, .. } => check.without_control(),
            Self { reported: Some(false), .. } => check.failed("The attempt was stopped, but gave no finding."),
            _ => check,
        }
    }

    fn judge_open(&self, check: Check, has_ceiling: bool) -> Check {
        match self {
            Self { uncontained: false, .. } => check.without_control(),
            Self { contained: true, .. } => check,
            Self { reported: Some(true), .. } if has_ceiling => {
                check.but(Status::Off, format!("The ceiling, {CEILING_FILE}, closes it: it was refused and reported."))
            }
            _ => check.failed("The attempt did not arrive from the sandbox."),
        }
    }
}

fn kernel_audit(report: &Report) -> Check {
    let check = Check::proven("kernel-audit", "a read of a hidden file and a refused call are reported");
    let has = |rule| report.findings.iter().any(|finding| finding.rule == rule);
    let is_enforced = report.controls.get(&check.control) == Some(&Control::Enforced);
    if !is_enforced && report.backend == Backend::Gvisor.to_string() {
        check.but(Status::Unavailable, "Under gVisor, the runner's kernel does not see the tests' calls.")
    } else if !is_enforced && report.backend == Backend::MicroVm.to_string() {
        check.but(Status::Unavailable, "The runner's kernel does not see the calls in a microVM.")
    } else if !is_enforced && report.backend == Backend::Landlock.to_string() {
        check.but(Status::Unavailable, "The observer takes privilege. Isolation is the same without it.")
    } else if !is_enforced {
        check.but(Status::Unavailable, "The eBPF observer could not be loaded. Isolation is the same without it.").remedy(
            "Run as root or with --elevate sudo, on a kernel that allows eBPF tracing; in a container, a privileged one.",
        )
    } else if has(Rule::CredentialRead) && has(Rule::SyscallDenied) {
        check
    } else {
        check.failed("The observer was loaded, but missed an attempt.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(uncontained: bool, contained: bool, reported: Option<bool>) -> Seen {
        Seen { uncontained, contained, reported }
    }

    #[test]
    fn a_denial_is_proven_only_with_its_control_and_its_finding() {
        let status = |seen: Seen| seen.judge_closed(Check::proven("network", "")).status;
        assert_eq!(status(seen(true, false, Some(true))), Status::Proven);
        assert_eq!(status(seen(true, false, None)), Status::Proven);
        assert_eq!(status(seen(true, false, Some(false))), Status::Failed);
        assert_eq!(status(seen(true, true, Some(true))), Status::Failed);
        assert_eq!(status(seen(false, true, None)), Status::Failed);
        assert_eq!(status(seen(false, false, Some(true))), Status::Unproven);
    }

    #[test]
    fn only_a_ceiling_excuses_what_is_out_of_reach() {
        let status = |seen: Seen, has_ceiling| seen.judge_open(Check::proven("network", ""), has_ceiling).status;
        assert_eq!(status(seen(true, true, Some(false)), false), Status::Proven);
        assert_eq!(status(seen(true, false, Some(true)), true), Status::Off);
        assert_eq!(status(seen(true, false, Some(true)), false), Status::Failed);
        assert_eq!(status(seen(true, false, Some(false)), true), Status::Failed);
    }
}
