//! Decides what a lookup gets for an answer, and records it. Nothing here sends a packet.

use std::net::{Ipv4Addr, Ipv6Addr};

use hickory_proto::op::{Query, ResponseCode};
use hickory_proto::rr::RecordType;
use policy::finding::{Culprit, Finding, Level, PolicyFix, Rule};
use policy::{Handling, Host, Key, Name, NameKind, Preset, Reason, Target};
use sys::sockets::Transport;

use super::{Answer, Server};
use crate::events::{Activity, Decision, Event};
use crate::gateway::Flow;
use crate::gateway::judge::trace_decision;
use crate::gateway::placeholders::Entry;
use crate::secrets::Decoys;

const NO_SUCH_NAME: Answer = Answer::Code(ResponseCode::NXDomain);

struct Lookup<'a> {
    transport: Transport,
    flow: Flow,
    /// In lower case, without the last dot.
    text: &'a str,
    shown: &'a str,
    /// Absent for a query that only comes before the real one, and so does not count.
    kind: Option<RecordType>,
}

impl Lookup<'_> {
    /// Service records count, since they hint at real addresses, which stay closed.
    fn is_about_addresses(&self) -> bool {
        matches!(self.kind, Some(RecordType::A | RecordType::AAAA | RecordType::HTTPS | RecordType::SVCB))
    }
}

impl Server {
    pub(super) fn answer(&self, transport: Transport, flow: Flow, query: &Query) -> Answer {
        let spelt = query.name.to_ascii();
        let spelt = spelt.strip_suffix('.').unwrap_or(&spelt);
        // Before the case is lost, or a secret in the name would no longer be recognised.
        let shown = self.judge.recorder.redact(spelt).to_ascii_lowercase();
        let lookup =
            Lookup { transport, flow, text: &spelt.to_ascii_lowercase(), shown: &shown, kind: Some(query.query_type) };
        self.search_name(&lookup);
        let (answer, decision, reason) = self.answer_for(&lookup);
        trace_decision(format_args!("DNS {} {shown}", query.query_type), decision, reason);
        self.judge.recorder.event(&Event::Dns { name: &shown, r#type: &query.query_type.to_string(), decision });
        answer
    }

    fn search_name(&self, lookup: &Lookup<'_>) {
        let Some(decoys) = &self.decoys else { return };
        if matches!(self.resolver.settings.kind(lookup.text), NameKind::Loopback) {
            return;
        }
        for name in decoys.search().feed(lookup.text.as_bytes()) {
            let culprit = self.asker(lookup);
            let finding = Decoys::leak(&name, culprit.did(&format!("put the decoy of {name} in a DNS name")));
            // The query for IPv6 repeats the one for IPv4.
            self.judge
                .recorder
                .finding(Finding { count: (lookup.kind != Some(RecordType::AAAA)).into(), ..finding.by(culprit) });
        }
    }

    fn answer_for(&self, lookup: &Lookup<'_>) -> (Answer, Decision, String) {
        let text = lookup.text;
        let name = Name::parse(text).ok().filter(|name| name.as_str() == text);
        let has_rule = name.as_ref().is_some_and(|name| self.judge.policy.mentions_name(name));
        let is_ended_search = || lookup.kind.is_some_and(|kind| self.searches.borrow_mut().take(text, kind));
        match (self.resolver.settings.kind(text), name) {
            (NameKind::Loopback, _) => {
                let loopback = vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
                (Answer::Addresses(loopback), Decision::Local, "a name of loopback".into())
            }
            (NameKind::Nonexistent, _) | (NameKind::Internal, None) => {
                (NO_SUCH_NAME, Decision::Local, "no such name".into())
            }
            (NameKind::Internal, _) if !has_rule && is_ended_search() => {
                (NO_SUCH_NAME, Decision::Local, "a search domain after a name that has no address".into())
            }
            (NameKind::Internal, _) if !has_rule && *self.judge.policy.preset == Preset::Private => {
                (Answer::Forward, Decision::Allowed, Reason::Preset(Preset::Private).to_string())
            }
            // The resolver goes on to ask for the name as the test wrote it.
            (NameKind::Searched(written), _) if !has_rule => {
                let shown = lookup.shown.strip_suffix(&text[written.len()..]).unwrap_or(lookup.shown);
                let (_, decision, reason) = self.answer_for(&Lookup { text: written, shown, kind: None, ..*lookup });
                let decision = if decision == Decision::Denied { decision } else { Decision::Local };
                (NO_SUCH_NAME, decision, format!("a search domain after {shown}: {reason}"))
            }
            (NameKind::External, _) if self.judge.policy.takes_for_made_up(text) => {
                self.report_made_up(lookup);
                (NO_SUCH_NAME, Decision::Denied, "its ending is no public top-level domain".into())
            }
            (_, Some(name)) => self.judge_name(name, lookup),
            (_, None) => (self.deny_lookup(None, lookup), Decision::Denied, "no valid host name".into()),
        }
    }

    fn judge_name(&self, name: Name, lookup: &Lookup<'_>) -> (Answer, Decision, String) {
        if let Some(handling) = self.judge.policy.handling_of_name(&name).filter(|it| *it != Handling::Open) {
            let is_local = matches!(handling, Handling::Stub(_) | Handling::Replay);
            let decision = if is_local { Decision::Local } else { Decision::Allowed };
            return (self.placeholders_for(name, lookup.shown), decision, handling.to_string());
        }
        if let Some(reason) = self.judge.policy.reason_to_allow_name(&name) {
            return (self.allow_lookup(name, lookup), Decision::Allowed, reason.to_string());
        }
        let reason = self.reason_without_port(&name);
        let placeholders = self.deny_lookup(Some(name), lookup);
        match reason {
            Reason::Audit if lookup.is_about_addresses() => (placeholders, Decision::Allowed, reason.to_string()),
            Reason::Audit => (Answer::Forward, Decision::Allowed, reason.to_string()),
            _ => (placeholders, Decision::Denied, reason.to_string()),
        }
    }

    /// A lookup names no port, so the commonest one stands in.
    fn reason_without_port(&self, name: &Name) -> Reason {
        self.judge.policy.judge(&Target { host: Host::Name(name.clone()), port: 443 }).reason
    }

    fn allow_lookup(&self, name: Name, lookup: &Lookup<'_>) -> Answer {
        match lookup.kind {
            _ if lookup.is_about_addresses() && self.judge.policy.http.names(&name) => {
                self.placeholders_for(name, lookup.shown)
            }
            Some(RecordType::A | RecordType::AAAA) => Answer::Resolve(name, lookup.shown.into()),
            _ if lookup.is_about_addresses() => Answer::Addresses(Vec::new()),
            _ => Answer::Forward,
        }
    }

    /// A real address may be another name's too, and the gateway must know which one it is serving.
    fn placeholders_for(&self, name: Name, shown: &str) -> Answer {
        Answer::Addresses(self.judge.placeholders.borrow_mut().look_up(name, shown, None).0.into())
    }

    fn asker(&self, lookup: &Lookup<'_>) -> Culprit {
        let Flow { from, to } = lookup.flow;
        self.judge.attributor.behind_socket(lookup.transport, from, to, Activity::Lookup(lookup.text))
    }

    fn report_made_up(&self, lookup: &Lookup<'_>) {
        let Some(kind) = lookup.kind else { return };
        self.searches.borrow_mut().end(lookup.text, kind, &self.resolver.settings.search);
        let (name, culprit) = (lookup.shown, self.asker(lookup));
        let message = culprit.did(&format!("looked up {name}, whose ending is no public top-level domain"));
        let wording =
            "None is needed if the lookup is meant to fail. If your DNS knows the name, add {value} to {key}.";
        let finding = Finding::new(Rule::DnsDenied, name, message)
            .with_policy_fix(PolicyFix::add(Key::NetworkAllow, name), wording)
            .by(culprit);
        // The query for IPv6 repeats the one for IPv4.
        self.judge.recorder.finding(Finding {
            level: Level::Notice,
            count: (kind != RecordType::AAAA).into(),
            ..finding
        });
    }

    fn deny_lookup(&self, name: Option<Name>, lookup: &Lookup<'_>) -> Answer {
        let culprit = self.asker(lookup);
        let Some(name) = name else {
            // With no placeholder, no connection can follow. The query for IPv6 repeats the one for IPv4.
            self.report_lookup(lookup.shown, culprit, lookup.kind.is_some_and(|kind| kind != RecordType::AAAA).into());
            return NO_SUCH_NAME;
        };
        let (addresses, forgotten) =
            self.judge.placeholders.borrow_mut().look_up(name, lookup.shown, Some((&culprit, lookup.kind)));
        forgotten.iter().for_each(|entry| self.report_if_unused(entry));
        Answer::Addresses(addresses.into())
    }

    pub fn report_unused_lookups(&self) {
        self.judge.placeholders.borrow().denied().for_each(|entry| self.report_if_unused(entry));
    }

    fn report_if_unused(&self, entry: &Entry) {
        entry.unused_lookups().for_each(|(shown, culprit, count)| self.report_lookup(shown, culprit.clone(), count));
    }

    fn report_lookup(&self, name: &str, culprit: Culprit, count: u64) {
        let finding = Finding::new(Rule::DnsDenied, name, culprit.did(&format!("looked up {name}")));
        let finding = finding
            .with_policy_fix(PolicyFix::add(Key::NetworkAllow, name), "Mock this lookup, or add {value} to {key}.")
            .by(culprit);
        let parsed = Name::parse(name).ok();
        let level = if parsed.as_ref().is_some_and(|name| self.reason_without_port(name) == Reason::Audit) {
            Level::Warning
        } else {
            finding.level
        };
        self.judge.report_refusal(parsed.map(Host::Name).as_ref(), None, Finding { count, level, ..finding });
    }
}
