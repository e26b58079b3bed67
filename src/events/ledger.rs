//! Folds repeats of a finding into its count, and bounds how many distinct ones are kept.

use std::collections::{BTreeMap, HashMap};

use policy::finding::{Finding, Identity, Level, Rule};

/// For each rule and level, so that a flood of one kind cannot hide another.
const MOST_LISTED: usize = 500;

#[derive(Default)]
struct Tally {
    listed: usize,
    omitted: u64,
}

#[derive(Default)]
pub struct Ledger {
    findings: Vec<Finding>,
    positions: HashMap<Identity, usize>,
    tallies: BTreeMap<(Rule, Level), Tally>,
}

impl Ledger {
    /// A count of 0 makes sure that the finding is there, without counting it again.
    pub fn add(&mut self, finding: Finding) {
        let Finding { rule, level, count, .. } = finding;
        let identity = finding.identity();
        let tally = self.tallies.entry((rule, level)).or_default();
        if let Some(&position) = self.positions.get(&identity) {
            self.findings[position].count += count;
        } else if tally.listed == MOST_LISTED {
            tally.omitted += count;
        } else {
            tally.listed += 1;
            self.positions.insert(identity, self.findings.len());
            self.findings.push(Finding { count: count.max(1), ..finding });
        }
    }

    pub fn has(&self, rule: Rule) -> bool {
        self.tallies.keys().any(|(tallied, _)| *tallied == rule)
    }

    pub fn into_parts(self) -> (Vec<Finding>, Vec<(Rule, Level, u64)>) {
        let omitted = self.tallies.into_iter().map(|((rule, level), tally)| (rule, level, tally.omitted));
        (self.findings, omitted.filter(|(.., count)| *count > 0).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_fold_and_a_flood_keeps_its_true_count() {
        let mut ledger = Ledger::default();
        (0..2000).for_each(|n| ledger.add(Finding::new(Rule::DnsDenied, format!("{}.example", n % 1000), "")));
        ledger.add(Finding::new(Rule::EgressDenied, "late.example:80", ""));
        let (findings, omitted) = ledger.into_parts();
        assert_eq!((findings.len(), findings[0].count), (MOST_LISTED + 1, 2));
        assert_eq!(findings[MOST_LISTED].subject, "late.example:80");
        assert_eq!(omitted, [(Rule::DnsDenied, Level::Error, 1000)]);
    }
}
