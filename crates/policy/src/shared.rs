//! What two network policies both allow.

use super::{Mode, NetRule, NetworkPolicy, Reason, Setting, Target};

impl NetworkPolicy {
    fn granting(&self) -> impl Iterator<Item = NetRule> {
        self.allow.iter().map(|rule| rule.value.clone()).chain(self.preset.rules())
    }

    /// Whether this policy's preset and allow rules already give all that `rule` would.
    pub(super) fn grants(&self, rule: &NetRule) -> bool {
        let mut ranges: Vec<_> = self.granting().filter(|own| own.covers_hosts(rule)).map(|own| own.ports()).collect();
        ranges.sort_by_key(|range| *range.start());
        let first_missing = ranges.iter().fold(u32::from(*rule.ports().start()).max(1), |next, range| {
            if u32::from(*range.start()) <= next { next.max(u32::from(*range.end()) + 1) } else { next }
        });
        first_missing > u32::from(*rule.ports().end()) && !self.would_open(rule)
    }

    /// Whether something here lets the tests out to a target of `rule`, deny and drop rules aside.
    pub(super) fn may_open(&self, rule: &NetRule) -> bool {
        let mut opening = self.granting().chain(self.http.rules.iter().map(|own| own.hosts.clone()));
        let is_open = opening.any(|own| own.intersection(rule).is_some());
        (is_open || *self.mode == Mode::Audit) && !self.deny.iter().any(|own| own.covers(rule))
    }

    fn would_open(&self, rule: &NetRule) -> bool {
        let Some(host) = rule.only_host() else { return false };
        // A drop rule binds nobody else, so it must not hide that its target is closed.
        let without = Self { drop: Vec::new(), ..self.clone() };
        let mut with_rule = without.clone();
        with_rule.allow.push(rule.clone().into());
        self.closed_ports().chain([*rule.ports().end()]).any(|port| {
            let target = Target { host: host.clone(), port };
            matches!(without.judge(&target).reason, Reason::Closed(_)) && with_rule.judge(&target).allowed
        })
    }

    /// The allow rules that, with the narrower of the two presets, give what both policies allow.
    pub(super) fn allowed_by_both(&self, other: &Self) -> Vec<Setting<NetRule>> {
        let ours = self.allow.iter().flat_map(|own| other.granting().map(move |theirs| (own, theirs)));
        let theirs = other.allow.iter().flat_map(|theirs| self.preset.rules().map(move |own| (theirs, own)));
        let shared = ours
            .chain(theirs)
            .filter_map(|(rule, with)| Some(Setting { value: rule.intersection(&with)?, origin: rule.origin.clone() }));
        let mut seen = std::collections::HashSet::new();
        shared.filter(|rule| seen.insert(rule.value.clone())).collect()
    }
}
