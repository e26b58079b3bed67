//! `variable-removed`: tests that were skipped for want of a variable that the job has and they did not get.

mod ambient;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use policy::Key;
use policy::Policy;
use policy::finding::{Culprit, Finding, PolicyFix, Rule};
use scan::skips::{Cause, Dependence, Job};
use scan::source;
use sys::Beneath;

use crate::attribution::{Miss, Skip};
use crate::report::Results;
use crate::run::Outer;
use crate::run::places::Places;
use crate::run::prepare::Prepared;
use crate::secrets::{Environment, looks_secret};
use crate::trace::{IfPresent, OrTrace};

const MOST_SOURCE_BYTES: usize = 64 << 20;

/// The removed variables that no test may be skipped for. An empty one would have it skipped outside too.
pub fn removed_settings(environment: &Environment, outer: &Outer, policy: &Policy) -> Vec<String> {
    let is_setting = |name: &&String| {
        !ambient::is_ambient(name)
            && !environment.denied.contains(*name)
            && !environment.carriers.contains(*name)
            && !environment.from_secrets.contains(*name)
            && !policy.secret_names.matches(name)
            && outer.text(name).is_some_and(|value| !Environment::is_secret(name, value))
    };
    environment.removed.iter().filter(is_setting).cloned().collect()
}

pub struct Skips<'a> {
    pub prepared: &'a Prepared,
    pub places: &'a Places,
    /// The workspace as the tests left it.
    pub tree: &'a Beneath,
    pub misses: &'a BTreeSet<Miss>,
}

impl Skips<'_> {
    /// Without an answer from the source, a read by the test's file is enough.
    pub fn findings(&self, mut skips: Vec<Skip>, reported: &Results) -> Vec<Finding> {
        skips.extend(reported.go_skips.iter().map(|go| Skip {
            culprit: Culprit { test: Some(go.test.clone()), file: Some(go.home.clone()), ..Culprit::default() },
            causes: vec![vec![go.place.clone()]],
            titles: Vec::new(),
            reason: go.reason.clone(),
        }));
        let skips = &skips;
        if skips.is_empty() || self.prepared.removed_settings.is_empty() {
            return Vec::new();
        }
        let mut job = Job { sources: self.sources(skips), ..Job::default() };
        let direct = self.misses.iter().filter(|miss| miss.is_direct);
        job.reads = direct.filter_map(|miss| Some((miss.name.clone(), miss.stack.first()?.clone()))).collect();
        job.causes = skips.iter().flat_map(causes).collect();
        let mut answers = job.run().unwrap_or_default().into_iter();
        let mut findings = Vec::new();
        for skip in skips {
            let answers: Vec<_> = causes(skip).map(|_| answers.next().flatten()).collect();
            let wanted: Vec<_> = answers.iter().map(|answer| self.wanted(skip, answer.as_ref())).collect();
            // With one cause of another kind, the test is skipped outside too.
            if wanted.iter().all(|names| !names.is_empty()) {
                let line = answers.iter().flatten().find_map(|answer| answer.line);
                let names: BTreeSet<_> = wanted.into_iter().flatten().collect();
                findings.extend(names.into_iter().map(|name| finding(skip, name, line)));
            }
        }
        findings
    }

    /// The removed settings behind one cause of a skip.
    fn wanted(&self, skip: &Skip, answer: Option<&Dependence>) -> Vec<&str> {
        let settings = self.prepared.removed_settings.iter().map(String::as_str);
        let Some(Dependence { is_conditional, names, .. }) = answer else {
            let in_file = |miss: &&Miss| miss.stack.iter().any(|(file, _)| Some(file) == skip.culprit.file.as_ref());
            return settings.filter(|name| self.misses.iter().filter(in_file).any(|miss| miss.name == *name)).collect();
        };
        if names.iter().any(|name| self.is_rightly_missing(name)) {
            return Vec::new();
        }
        // A library of settings may hide the variable from the condition. The author's reason then tells.
        let is_opaque = *is_conditional && !names.iter().any(|name| is_upper_case(name));
        let in_reason = |name: &str| skip.reason.split(|c: char| !c.is_alphanumeric() && c != '_').any(|it| it == name);
        let wanted: Vec<_> = settings.filter(|name| names.contains(*name) || (is_opaque && in_reason(name))).collect();
        // The command may have set them itself. A condition stops at the first that it misses, and Go has no hook.
        let is_go = skip.culprit.file.as_ref().is_some_and(|file| file.ends_with(".go"));
        let was_missed = |name: &&str| is_go || self.misses.iter().any(|miss| miss.name == *name);
        if wanted.iter().any(was_missed) { wanted } else { Vec::new() }
    }

    /// Whether this is a secret, or was removed on purpose.
    fn is_rightly_missing(&self, name: &String) -> bool {
        let Prepared { environment, removed_settings, plan, .. } = self.prepared;
        let is_passed = || plan.environment.iter().any(|(passed, _)| passed == name.as_str());
        (environment.removed.contains(name) && !removed_settings.contains(name))
            || (is_upper_case(name) && looks_secret(name) && !is_passed())
    }

    fn sources(&self, skips: &[Skip]) -> BTreeMap<String, String> {
        let stacks = skips.iter().flat_map(|skip| &skip.causes).chain(self.misses.iter().map(|miss| &miss.stack));
        let homes = skips.iter().filter_map(|skip| skip.culprit.file.as_ref());
        let named = stacks.flatten().map(|(file, _)| file).chain(homes);
        let mut files: BTreeSet<String> = named.cloned().collect();
        let packages: BTreeSet<_> = files
            .iter()
            .filter(|file| file.ends_with(".go"))
            .filter_map(|file| Some(Path::new(file).parent()?.to_owned()))
            .collect();
        for package in packages {
            let entries = self
                .places
                .in_workspace(&package)
                .and_then(|folder| self.tree.entries(&folder).if_present(format_args!("list {}", folder.display())));
            let paths =
                entries.into_iter().flatten().filter_map(|(name, _)| Some(package.join(name).to_str()?.to_owned()));
            files.extend(paths.filter(|path| path.ends_with(".go")));
        }
        let mut room = MOST_SOURCE_BYTES;
        let read = |file: String| {
            let text = source::read_beneath(self.tree, &self.places.in_workspace(Path::new(&file))?)
                .or_trace(format_args!("read {file}"))?;
            room = room.checked_sub(text.len())?;
            Some((file, text))
        };
        files.into_iter().filter_map(read).collect()
    }
}

fn causes(skip: &Skip) -> impl Iterator<Item = Cause> {
    let file = skip.culprit.file.clone().filter(|_| !skip.titles.is_empty());
    let titled = file.map(|file| Cause::Titled { file, titles: skip.titles.clone() });
    skip.causes.iter().cloned().map(Cause::Stack).chain(titled)
}

fn is_upper_case(name: &str) -> bool {
    name.len() > 1 && name.starts_with(char::is_uppercase) && !name.contains(char::is_lowercase)
}

fn finding(skip: &Skip, name: &str, line: Option<u32>) -> Finding {
    let places = || skip.causes.iter().flatten();
    let place = places().find(|(file, _)| Some(file) == skip.culprit.file.as_ref()).or(places().next());
    let culprit = match place {
        Some((file, line)) => Culprit { file: Some(file.clone()), line: Some(*line), ..skip.culprit.clone() },
        None => Culprit { line, ..skip.culprit.clone() },
    };
    let test = culprit.short_test().or(skip.culprit.file.as_deref()).unwrap_or("A test");
    let message = format!("{test} was skipped for want of {name}, which the job has and the tests did not get");
    let wording =
        "Add {value} to {key} (--{option} {value}), or to env.deny (--deny-env {value}) if the skip is intended.";
    Finding::new(Rule::VariableRemoved, name, message)
        .with_policy_fix(PolicyFix::add(Key::EnvAllow, name), wording)
        .by(culprit)
}
