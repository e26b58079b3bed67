//! Makes a policy no wider than another, and lists where it was. A baseline, a ceiling and `policy diff` are all this.
//!
//! Here are the ways of narrowing that suit any key. Each key's declaration picks one.

mod special;

use std::fmt::Display;

use super::error::{Invalid, PolicyError};
use super::keys::Narrow;
use super::overlap::{common, paths_cover};
use super::{Globs, Key, Origin, Policy, Setting};

#[derive(Clone, Debug, PartialEq)]
pub struct Widening {
    pub key: Key,
    /// Never a variable's value.
    pub value: String,
    /// Where the wider value is written. For something that was left out, the default.
    pub origin: Origin,
    /// Whether the policy lacks a restriction, rather than having a permission.
    pub is_removal: bool,
}

impl Display for Widening {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { key, value, .. } = self;
        if self.is_removal {
            write!(f, "{} no longer has {value}", key.path())
        } else {
            write!(f, "{} has {value}", key.path())
        }
    }
}

pub(super) struct Narrowing<'a> {
    key: Key,
    /// The policy before any key was narrowed.
    pub asked: &'a Policy,
    found: &'a mut Vec<Widening>,
    failure: Option<Invalid>,
}

/// Leaves alone the keys for which `applies_to` is false.
pub(super) fn narrow(
    policy: &mut Policy,
    bound: &Policy,
    applies_to: &dyn Fn(Key) -> bool,
) -> Result<Vec<Widening>, PolicyError> {
    let (asked, mut found) = (policy.clone(), Vec::new());
    for &key in Key::ALL.iter().filter(|key| applies_to(**key)) {
        let mut narrowing = Narrowing { key, asked: &asked, found: &mut found, failure: None };
        match key.declaration().narrow {
            Narrow::Always(narrow) | Narrow::WhereNamed(narrow) => narrow(&mut narrowing, policy, bound),
            Narrow::Free => {}
        }
        if let Some(invalid) = narrowing.failure {
            return Err(invalid.at("the policies together"));
        }
    }
    Ok(found)
}

/// What `new` allows and `old` does not.
pub fn widenings(old: &Policy, new: &Policy) -> Result<Vec<Widening>, PolicyError> {
    narrow(&mut new.clone(), old, &|key| key != Key::Backend || !new.backend.is_within(*old.backend))
}

impl Narrowing<'_> {
    /// For a choice. `order` goes from the strictest to the widest; one that it lacks is wider than any other.
    pub fn ranked<T: Clone + PartialEq + Display>(&mut self, own: &mut Setting<T>, bound: &Setting<T>, order: &[T]) {
        let rank = |value: &T| order.iter().position(|one| one == value);
        let is_within = rank(own).zip(rank(bound)).is_some_and(|(own, bound)| own <= bound);
        if !is_within && own.value != bound.value {
            self.replace(own, bound, T::to_string);
        }
    }

    /// For an amount, of which more is wider.
    pub fn cap<T: Clone + PartialOrd>(&mut self, own: &mut Setting<T>, bound: &Setting<T>, show: fn(&T) -> String) {
        if own.value > bound.value {
            self.replace(own, bound, show);
        }
    }

    /// Likewise, where no value is the widest.
    pub fn optional_cap<T: Clone + PartialOrd>(
        &mut self,
        own: &mut Option<Setting<T>>,
        bound: &Option<Setting<T>>,
        show: fn(&T) -> String,
    ) {
        match (own.as_mut(), bound) {
            (Some(own), Some(bound)) => self.cap(own, bound, show),
            (None, Some(cap)) => {
                self.report_removal(show(cap));
                own.clone_from(bound);
            }
            (_, None) => {}
        }
    }

    /// For a list or a map whose items permit something or quieten a finding: keeps what both have.
    pub fn permissions<T: Clone + PartialEq>(
        &mut self,
        own: &mut Vec<Setting<T>>,
        bounds: &[Setting<T>],
        covers: impl Fn(&T, &T) -> bool,
        show: impl Fn(&T) -> String,
    ) {
        let (kept, excess) = common(own, bounds, covers);
        excess.iter().for_each(|item| self.report(show(item), &item.origin));
        *own = kept;
    }

    /// For a list whose items only forbid: keeps what either has.
    pub fn restrictions<T: Clone + Display>(
        &mut self,
        own: &mut Vec<Setting<T>>,
        bounds: &[Setting<T>],
        covers: impl Fn(&T, &T) -> bool,
    ) {
        for bound in bounds {
            if !own.iter().any(|item| covers(item, bound)) {
                self.report_removal(bound.to_string());
                own.push(bound.clone());
            }
        }
    }

    pub fn permitting_globs(&mut self, own: &mut Globs, bounds: &Globs, covers: fn(&str, &str) -> bool) {
        let (mut patterns, bounds): (Vec<_>, Vec<_>) =
            (own.patterns().cloned().collect(), bounds.patterns().cloned().collect());
        self.permissions(&mut patterns, &bounds, |wide, narrow| covers(wide, narrow), String::clone);
        *own = self.compile(patterns);
    }

    pub fn restricting_globs(&mut self, own: &mut Globs, bounds: &Globs) {
        let (mut patterns, bounds): (Vec<_>, Vec<_>) =
            (own.patterns().cloned().collect(), bounds.patterns().cloned().collect());
        self.restrictions(&mut patterns, &bounds, |wide, narrow| paths_cover(wide, narrow));
        *own = self.compile(patterns);
    }

    fn compile(&mut self, patterns: Vec<Setting<String>>) -> Globs {
        Globs::of(patterns).map_err(|invalid| self.failure = Some(invalid)).unwrap_or_default()
    }

    fn report(&mut self, value: String, origin: &Origin) {
        self.found.push(Widening { key: self.key, value, origin: origin.clone(), is_removal: false });
    }

    fn report_removal(&mut self, value: String) {
        self.found.push(Widening { key: self.key, value, origin: Origin::Default, is_removal: true });
    }

    fn replace<T: Clone>(&mut self, own: &mut Setting<T>, bound: &Setting<T>, show: fn(&T) -> String) {
        match own.origin {
            Origin::Default => self.report_removal(show(bound)),
            _ => self.report(show(own), &own.origin),
        }
        *own = bound.clone();
    }
}
