//! How a baseline or a ceiling binds the HTTP keys.

use super::{HttpRule, Injection};
use crate::Policy;
use crate::narrow::Narrowing;

impl Narrowing<'_> {
    /// A rule is within a bound that opens its whole host, and the other way round.
    pub fn http_rules(&mut self, own: &mut Policy, bound: &Policy) {
        let (own, asked, bound) = (&mut own.network.http.rules, self.asked, &bound.network);
        let (granted, mut others) = own.drain(..).partition::<Vec<_>, _>(|rule| bound.grants(&rule.hosts));
        self.permissions(&mut others, &bound.http.rules, HttpRule::covers, HttpRule::to_string);
        let is_lost = |rule: &HttpRule| asked.network.grants(&rule.hosts) && !bound.grants(&rule.hosts);
        let lost = bound.http.rules.iter().filter(|rule| is_lost(rule)).cloned();
        *own = granted.into_iter().chain(others).chain(lost).collect();
    }

    /// An entry lends a secret to the tests, which a bound that passes the variable does too. It also stands in for
    /// the real value, which would show through if it went while the name is allowed.
    pub fn injections(&mut self, own: &mut Policy, bound: &Policy) {
        let (http, bounds) = (&mut own.network.http, &bound.network.http.injections);
        let is_replaced = |name: &str| bound.has_decoy(name) || bound.env.set.iter().any(|entry| entry.0 == name);
        let passes = |it: &Injection| bound.env.allow.matches(&it.variable) && !is_replaced(&it.variable);
        let (granted, mut others) = http.injections.drain(..).partition::<Vec<_>, _>(|it| passes(it));
        self.permissions(&mut others, bounds, Injection::covers, Injection::to_string);
        http.injections = [granted, others].concat();
        let shadowing = bounds.iter().filter(|it| own.env.allow.matches(&it.variable) && !http.injects(&it.variable));
        let shadowing = Vec::from_iter(shadowing.cloned());
        self.restrictions(&mut http.injections, &shadowing, Injection::covers);
    }
}
