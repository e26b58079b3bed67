//! Notices a test that goes through the private network looking for something that answers.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use ipnet::IpNet;
use policy::finding::{Action, Culprit, Finding, PolicyFix, Rule};
use policy::{Host, Key, Preset, is_private};

use super::Attempt;

const MOST_HARMLESS: usize = 50;
/// At this many, the targets are folded into their ranges and forgotten.
const MOST_REMEMBERED: usize = 4096;

/// Loopback is left out: tests knock there while their own servers start.
#[derive(Default)]
pub struct Sweep {
    /// A target is here from its dial until its answer, so a dial that never ends counts too.
    unanswered: HashMap<SocketAddr, Option<Rc<Culprit>>>,
    latest: Rc<Culprit>,
    /// By private block, since one range across two would be mostly public.
    ranges: BTreeMap<(bool, u8), Range>,
    /// What all the culprits that were looked up have in common.
    culprit: Option<Culprit>,
    has_forgotten: bool,
}

struct Range {
    network: IpNet,
    lowest_port: u16,
    highest_port: u16,
}

impl Range {
    fn widen(&mut self, target: SocketAddr) {
        while !self.network.contains(&target.ip())
            && let Some(wider) = self.network.supernet()
        {
            self.network = wider;
        }
        self.lowest_port = self.lowest_port.min(target.port());
        self.highest_port = self.highest_port.max(target.port());
    }

    /// As a rule would name it.
    fn text(&self) -> String {
        let first = SocketAddr::new(self.network.addr(), self.lowest_port);
        if self.network.prefix_len() < self.network.max_prefix_len() {
            self.network.to_string()
        } else if self.lowest_port < self.highest_port {
            format!("{first}-{}", self.highest_port)
        } else {
            first.to_string()
        }
    }
}

impl Sweep {
    pub fn tried(&mut self, attempt: &Attempt) {
        if matches!(attempt.target.host, Host::Address(address) if is_private(address)) {
            self.add(attempt.flow.to, attempt.culprit.as_ref());
        }
    }

    fn add(&mut self, target: SocketAddr, culprit: Option<&Culprit>) {
        if self.unanswered.len() == MOST_REMEMBERED {
            self.has_forgotten = true;
            self.fold();
        }
        // A socket that was closed at once has no known holder, which says nothing about the others.
        let culprit = culprit.filter(|culprit| culprit.process.is_some()).map(|culprit| {
            if *self.latest != *culprit {
                self.latest = Rc::new(culprit.clone());
            }
            self.latest.clone()
        });
        self.unanswered.entry(target).or_insert(culprit);
    }

    pub fn answered(&mut self, target: SocketAddr) {
        self.unanswered.remove(&target);
    }

    fn fold(&mut self) {
        for (target, culprit) in self.unanswered.drain() {
            let block = match target.ip() {
                IpAddr::V4(address) => (false, address.octets()[0]),
                IpAddr::V6(_) => (true, 0),
            };
            let alone = Range { network: target.ip().into(), lowest_port: target.port(), highest_port: target.port() };
            self.ranges.entry(block).or_insert(alone).widen(target);
            if let Some(culprit) = culprit {
                let common = self.culprit.get_or_insert_with(|| Culprit::clone(&culprit));
                common.process.take_if(|process| Some(&*process) != culprit.process.as_ref());
                common.test.take_if(|test| Some(&*test) != culprit.test.as_ref());
                common.app.take_if(|app| Some(&*app) != culprit.app.as_ref());
                if (&common.file, common.line) != (&culprit.file, culprit.line) {
                    (common.file, common.line) = (None, None);
                }
            }
        }
    }

    pub fn finish(mut self) -> Option<Finding> {
        let count = match self.unanswered.len() {
            _ if self.has_forgotten => format!("at least {MOST_REMEMBERED}"),
            ..=MOST_HARMLESS => return None,
            count => count.to_string(),
        };
        self.fold();
        let range = self.ranges.values().map(Range::text).collect::<Vec<_>>().join(", ");
        let culprit = self.culprit.unwrap_or_default();
        let message = culprit.did(&format!("tried {count} addresses or ports in {range} that did not answer"));
        let fix = PolicyFix::new(Action::Set, Key::NetworkPreset, Preset::Loopback);
        let wording = "Give the test the address that it needs. To close the private network, set {key} to {value}.";
        Some(Finding::new(Rule::NetworkSweep, range, message).with_policy_fix(fix, wording).by(culprit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by(test: &str) -> Culprit {
        Culprit { process: Some("python3".into()), test: Some(test.into()), ..Culprit::default() }
    }

    #[test]
    fn a_flood_stays_bounded_and_keeps_its_whole_range() {
        let mut sweep = Sweep::default();
        for [high, low] in (0..=u16::MAX).map(u16::to_be_bytes) {
            sweep.add(([10, 7, high, low], 22).into(), Some(&by("scans")));
            assert!(sweep.unanswered.len() <= MOST_REMEMBERED);
        }
        sweep.add("[fd51::7]:1".parse().unwrap(), None);
        let finding = sweep.finish().unwrap();
        assert_eq!((&*finding.subject, finding.test.as_deref()), ("10.7.0.0/16, [fd51::7]:1", Some("scans")));
    }

    #[test]
    fn no_test_is_blamed_for_what_several_did() {
        let mut sweep = Sweep::default();
        (1..=51).for_each(|port| sweep.add(([10, 0, 0, 1], port).into(), Some(&by(&format!("test_{port}")))));
        let finding = sweep.finish().unwrap();
        assert_eq!((&*finding.subject, finding.test, finding.process), ("10.0.0.1:1-51", None, Some("python3".into())));
    }
}
