//! What the reviewer is told about requests that were refused, and about connections that came to nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use policy::Key;
use policy::finding::{Culprit, Finding, Level, PolicyFix, Rule};
use wire::head::Flaw;

use super::connection::{Connection, tls_error};
use super::exchange::Exchange;
use super::{LARGEST_HEAD, MOST_HEADERS};
use crate::gateway::judge::Judge;

const MOST_REMEMBERED: usize = 1024;
const UNPIN: &str =
    "Turn the pin off in tests, or have the client trust /.contain-tests/authority.pem. Or mock this call.";

pub(super) enum Denial {
    NoRule,
    Flaw(Flaw),
    /// The Host header or the TLS name is not the connection's.
    OtherHost,
    OtherMethod(String),
    Rerouted(&'static str),
}

/// Something that kept an allowed request from its answer, and what to do about it.
pub(super) struct Problem {
    pub what: String,
    pub fix: &'static str,
}

impl Exchange {
    fn finding(&self, denial: &Denial) -> Finding {
        let (subject, connection) = (self.subject(), &self.connection);
        let finding = |why: &str| {
            Finding::new(Rule::HttpDenied, &subject, self.by.did(&format!("sent {subject}{why}"))).by(self.by.clone())
        };
        let add = |finding: Finding, rule: &str| {
            finding
                .with_policy_fix(PolicyFix::add(Key::NetworkHttp, rule), "Mock this call, or add `{value}` to {key}.")
        };
        match denial {
            Denial::NoRule if self.path.is_ambiguous() => finding(", whose path servers read in different ways")
                .with_fix(
                    "Send a plain path. If the API needs this one, add a rule to network.http that spells it out.",
                ),
            Denial::NoRule => add(finding(", which no rule allows"), &subject),
            Denial::OtherMethod(method) => {
                let method = connection.server.judge.recorder.redact(method);
                add(finding(&format!(", and asked for it to be taken as {method}")), &format!("{method} {}", self.url))
            }
            Denial::OtherHost => {
                let name = connection.tls_name.as_ref().map(|name| format!(" with the TLS name {name}"));
                finding(&format!(" on a connection to {}{}", connection.attempt.shown, name.unwrap_or_default()))
                    .with_fix("Connect to the host that the request names, and give the same name in TLS.")
            }
            Denial::Rerouted(header) => finding(&format!(" with the header {header}, which may send it elsewhere"))
                .with_fix("Leave the header out."),
            Denial::Flaw(flaw) => {
                finding(&format!(" with {flaw}")).with_fix("Send an ordinary request, or mock this call.")
            }
        }
    }

    /// Returns what the client is told.
    pub fn deny(&self, denial: &Denial) -> String {
        let (finding, judge) = (self.finding(denial), &self.connection.server.judge);
        let told = format!("{}. {}", finding.message, finding.fix.text().unwrap_or_default());
        judge.report_refusal(Some(&self.target().host), Some(self.target().port), finding);
        judge.recorder.redact(&told).into_owned()
    }

    pub fn audit(&self, denial: Denial) -> Result<(), Denial> {
        let judge = &self.connection.server.judge;
        if !judge.policy.audits(self.target()) {
            return Err(denial);
        }
        let finding = self.finding(&denial);
        let message = format!("{}; audit mode let it pass", finding.message);
        judge.recorder.finding(Finding { level: Level::Warning, message, ..finding });
        Ok(())
    }

    /// The tests did nothing wrong, but without this nobody could tell why their call failed. Returns what they are told.
    pub fn report_problem(&self, Problem { what, fix }: &Problem) -> String {
        let (shown, recorder) = (&self.connection.attempt.shown, &self.connection.server.judge.recorder);
        let message = format!("{} is allowed, but {}", self.subject(), recorder.redact(what));
        let finding = Finding::new(Rule::EgressDenied, shown, &message).with_fix(*fix).by(self.by.clone());
        recorder.finding(Finding { level: Level::Warning, ..finding });
        format!("{message}. {fix}")
    }
}

/// Some clients check a pin after the handshake, or hang up with no alert. Browsers open connections that they may never
/// use, so only a program that never sent a host a request is taken for one of those.
#[derive(Default)]
pub(super) struct Distrust {
    /// By target and program.
    hung_up: BTreeMap<(String, Option<String>), Culprit>,
    trusting: BTreeSet<(String, Option<String>)>,
}

impl Distrust {
    pub fn report(self, judge: &Judge) {
        for ((shown, program), culprit) in self.hung_up {
            let is_unknown_or = |other: &Option<String>| program.is_none() || other.is_none() || *other == program;
            if !self.trusting.iter().any(|(target, other)| *target == shown && is_unknown_or(other)) {
                let what = format!("hung up on the run's certificate for {shown}, as a client does that pins another");
                let finding = Finding::new(Rule::EgressDenied, shown, culprit.did(&what)).with_fix(UNPIN).by(culprit);
                judge.recorder.finding(Finding { level: Level::Warning, ..finding });
            }
        }
    }
}

impl Connection {
    fn report(&self, what: &str, fix: &str) {
        let (judge, target) = (&self.server.judge, &self.attempt.target);
        let culprit = judge.culprit(&self.attempt);
        let finding =
            Finding::new(Rule::EgressDenied, &self.attempt.shown, culprit.did(what)).with_fix(fix).by(culprit);
        judge.report_refusal(Some(&target.host), Some(target.port), finding);
    }

    pub fn report_handshake(&self, error: &io::Error) {
        let shown = &self.attempt.shown;
        let other_name = self.tls_name.as_ref().filter(|name| !name.parse().is_ok_and(|host| self.is_for(&host)));
        match (other_name, tls_error(error)) {
            (Some(name), _) => self.report(
                &format!("asked for {name} in TLS, on a connection to {shown}"),
                "Connect to the host that TLS names.",
            ),
            // OpenSSL sends its alert in the clear when it is expected to be encrypted.
            (_, Some(rustls::Error::AlertReceived(_) | rustls::Error::DecryptError)) => self.report(
                &format!(
                    "refused the run's certificate for {shown}: the client pins another, or has authorities of its own"
                ),
                UNPIN,
            ),
            (_, Some(error)) => self.report(
                &format!("spoke TLS to {shown} in a way that the gateway cannot read ({error})"),
                "Use HTTP over TLS 1.2 or later, or mock this call.",
            ),
            (_, None) => self.note_if_unused(),
        }
    }

    pub fn report_unreadable(&self, is_too_large: bool) {
        let (shown, size) = (&self.attempt.shown, LARGEST_HEAD >> 10);
        if is_too_large {
            let what = format!("sent {shown} a request whose head has over {size} KiB or {MOST_HEADERS} headers");
            self.report(&what, "Move the data to the body.");
        } else {
            let fix = "Mock this call. If it is no HTTP, give the rule, stub or key for this host another port.";
            self.report(&format!("sent {shown} something that is no valid HTTP request"), fix);
        }
    }

    pub fn note_if_unused(&self) {
        let hung_up = &mut self.server.distrust.borrow_mut().hung_up;
        if self.requests.get() == 0 && hung_up.len() < MOST_REMEMBERED {
            let culprit = self.attempt.culprit.clone().unwrap_or_default();
            hung_up.entry((self.attempt.shown.clone(), culprit.process.clone())).or_insert(culprit);
        }
    }

    pub fn note_trust(&self, by: &Culprit) {
        let trusting = &mut self.server.distrust.borrow_mut().trusting;
        if trusting.len() < MOST_REMEMBERED {
            trusting.insert((self.attempt.shown.clone(), by.process.clone()));
        }
    }
}
