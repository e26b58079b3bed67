//! A secret whose real value is added outside the sandbox, on the way to one host.

use std::collections::BTreeMap;
use std::fmt;

use crate::error::Invalid;
use crate::{NetRule, Setting};

const FORM: &str = "write NAME=HOST, as in STRIPE_KEY=api.stripe.com; the value comes from the step's own variable";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Injection {
    pub variable: String,
    pub(crate) hosts: NetRule,
}

impl Injection {
    /// One for each host. No error repeats any of `text`, since someone may write the secret there.
    pub(crate) fn parse(text: &str) -> Result<Vec<Self>, Invalid> {
        let (variable, hosts) = text.split_once('=').ok_or_else(|| Invalid::new("an entry has no `=`", FORM))?;
        let variable = variable.trim();
        if variable.is_empty() || !variable.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)) {
            return Err(Invalid::new("a variable's name is not valid", FORM));
        }
        let for_host = |host: &str| match host.trim().parse::<NetRule>() {
            Ok(hosts) if is_narrow(&hosts) && !may_be_a_key(&hosts) => Ok(Self { variable: variable.into(), hosts }),
            _ => Err(Invalid::new("what follows `=` is no HOST with a domain, HOST:PORT or *.example.com", FORM)),
        };
        hosts.split(',').map(for_host).collect()
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.variable == other.variable && self.hosts.covers(&other.hosts)
    }

    /// One text for each variable, as a file's mapping has it.
    pub(crate) fn by_variable(all: &[Setting<Self>]) -> Vec<Setting<String>> {
        let mut variables = BTreeMap::<_, (_, Vec<_>)>::new();
        for one in all {
            variables.entry(&one.variable).or_insert((&one.origin, Vec::new())).1.push(one.hosts.to_string());
        }
        let texts = variables.into_iter().map(|(variable, (origin, mut hosts))| {
            hosts.sort();
            hosts.dedup();
            Setting { value: format!("{variable}={}", hosts.join(",")), origin: origin.clone() }
        });
        texts.collect()
    }
}

fn is_narrow(hosts: &NetRule) -> bool {
    hosts.has_one_host() || hosts.names().is_some_and(|names| names.matches('.').count() > 1)
}

/// `NAME=${{ secrets.NAME }}` is an easy mistake, and the tests can read each host in the run's certificate.
fn may_be_a_key(hosts: &NetRule) -> bool {
    let is_word = |it: &str| it.starts_with("xn--") || (it.len() < 20 && it.bytes().all(|it| it.is_ascii_alphabetic()));
    let has_domain = |name: String| name.rsplit_once('.').is_some_and(|(_, ending)| is_word(ending));
    !hosts.has_ports() && !hosts.names().is_none_or(has_domain)
}

impl fmt::Display for Injection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.variable, self.hosts)
    }
}
