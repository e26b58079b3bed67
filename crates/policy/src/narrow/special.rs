//! The ways of narrowing that suit one key only.

use std::path::PathBuf;

use super::{Narrowing, Widening};
use crate::model::EnvPolicy;
use crate::overlap::{folder_covers, names_cover};
use crate::{Backend, Database, FilesPolicy, Key, NetRule, NetworkPolicy, Origin, Policy, Setting};

impl Narrowing<'_> {
    /// A preset allows things too, so both presets count, as they were asked for.
    pub fn allow_rules(&mut self, own: &mut NetworkPolicy, bound: &NetworkPolicy) {
        let excess = own.allow.iter().filter(|rule| !bound.grants(rule));
        excess.for_each(|rule| self.report(rule.to_string(), &rule.origin));
        own.allow = self.asked.network.allowed_by_both(bound);
    }

    /// A rule quietens a finding. It also denies, so it stays where something would open its targets without it.
    pub fn drop_rules(&mut self, own: &mut NetworkPolicy, bound: &NetworkPolicy) {
        self.permissions(&mut own.drop, &bound.drop, NetRule::covers, NetRule::to_string);
        let shadowing = Vec::from_iter(bound.drop.iter().filter(|rule| self.asked.network.may_open(rule)).cloned());
        self.restrictions(&mut own.drop, &shadowing, NetRule::covers);
    }

    /// An entry stands in for a real value, which would show through if it went while the name is allowed.
    pub fn set_variables(&mut self, env: &mut EnvPolicy, bound: &EnvPolicy) {
        self.permissions(&mut env.set, &bound.set, PartialEq::eq, |(name, _)| name.clone());
        let shadowing =
            bound.set.iter().filter(|entry| env.allow.matches(&entry.0) && env.set.iter().all(|own| own.0 != entry.0));
        for entry in shadowing.cloned().collect::<Vec<_>>() {
            self.report_removal(entry.0.clone());
            env.set.push(entry);
        }
    }

    /// So does a decoy.
    pub fn decoys(&mut self, env: &mut EnvPolicy, bound: &EnvPolicy) {
        self.permitting_globs(&mut env.decoy, &bound.decoy, names_cover);
        let may_be_allowed = |decoy: &&Setting<String>| env.allow.patterns().any(|allowed| may_overlap(allowed, decoy));
        let shadowing: Vec<_> = bound.decoy.patterns().filter(may_be_allowed).cloned().collect();
        let mut decoys: Vec<_> = env.decoy.patterns().cloned().collect();
        self.restrictions(&mut decoys, &shadowing, |wide, narrow| names_cover(wide, narrow));
        env.decoy = self.compile(decoys);
    }

    /// An entry quietens a finding, so it needs the bound's consent for that. It also removes a variable, which
    /// either side may ask for.
    pub fn denied_variables(&mut self, env: &mut EnvPolicy, bound: &EnvPolicy) {
        let asked: Vec<_> = env.deny.patterns().cloned().collect();
        let bounds: Vec<_> = bound.deny.patterns().cloned().collect();
        let covers = |wide: &String, narrow: &String| names_cover(wide, narrow);
        let mut agreed = asked.clone();
        self.permissions(&mut agreed, &bounds, covers, String::clone);
        self.restrictions(&mut agreed, &bounds, covers);
        let unreviewed = asked.into_iter().filter(|pattern| !agreed.contains(pattern));
        env.unreviewed_deny = self.compile(env.unreviewed_deny.patterns().cloned().chain(unreviewed).collect());
        env.deny = self.compile(agreed);
    }

    pub fn readable_paths(&mut self, own: &mut FilesPolicy, bound: &FilesPolicy) {
        let covers = |wide: &PathBuf, narrow: &PathBuf| folder_covers(wide, narrow);
        self.permissions(&mut own.read, &bound.read, covers, |path| path.display().to_string());
        let inside = own.read.iter().filter(|path| bound.read.iter().all(|named| named.value != path.value));
        own.unreviewed_read.extend(inside.map(|path| path.value.clone()));
    }

    /// A bound that names databases decides them all.
    pub fn databases(&mut self, own: &mut Vec<Setting<Database>>, bound: &[Setting<Database>]) {
        if bound.is_empty() {
            return;
        }
        for added in own.iter().filter(|database| bound.iter().all(|known| known.value != database.value)) {
            self.report(added.to_string(), &added.origin);
        }
        for gone in bound.iter().filter(|known| own.iter().all(|database| database.variable != known.variable)) {
            self.report_removal(gone.variable.clone());
        }
        *own = bound.to_vec();
    }

    /// A bound that needs privilege decides the backend. Unless that is Podman, it allows only an image that it names.
    pub fn backend(&mut self, own: &mut Policy, bound: &Policy) {
        if matches!(*bound.backend, Backend::Auto | Backend::Landlock) && own.backend.is_within(*bound.backend) {
            return;
        }
        if *own.backend == Backend::Auto {
            own.backend.origin = Origin::Default;
        }
        self.ranked(&mut own.backend, &bound.backend, &[]);
        let is_ruled_out = *own.backend != Backend::Podman && bound.image.is_none();
        if let Some(Setting { value, origin }) = own.image.take_if(|_| is_ruled_out) {
            self.found.push(Widening { key: Key::Image, value, origin, is_removal: false });
        }
    }

    /// The bound decides. An image shows the tests its files and variables, and the runner may hold a private one.
    pub fn image(&mut self, own: &mut Option<Setting<String>>, bound: &Option<Setting<String>>) {
        match (&*own, bound) {
            (Some(own), Some(bound)) if own.value == bound.value => return,
            (Some(own), _) => self.report(own.value.clone(), &own.origin),
            (None, Some(bound)) => self.report_removal(bound.value.clone()),
            (None, None) => {}
        }
        own.clone_from(bound);
    }
}

/// False only where the two patterns' fixed starts show that no name fits both.
fn may_overlap(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|pattern| pattern.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default());
    one.starts_with(other) || other.starts_with(one)
}
