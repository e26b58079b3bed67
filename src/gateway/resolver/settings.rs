//! The runner's name settings, and the versions of them that the sandbox gets.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use policy::{Name, NameKind, is_private};
use sys::read_small;

use crate::trace::OrTrace;
use crate::wiring::OWN_NAME;

#[derive(Clone)]
pub struct Settings {
    pub servers: Vec<IpAddr>,
    pub search: Vec<String>,
    options: Vec<String>,
    /// The entries of the hosts file.
    pub hosts: Vec<(IpAddr, Vec<String>)>,
    pub hostname: String,
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(['#', ';']).next().unwrap_or_default().split_whitespace()
}

impl Settings {
    pub fn of_runner() -> Self {
        let read = |path| read_small(path).or_trace(format_args!("read {path}")).unwrap_or_default();
        Self::parse(
            &read("/etc/resolv.conf"),
            &read("/etc/hosts"),
            &rustix::system::uname().nodename().to_string_lossy(),
        )
    }

    pub fn parse(resolv_conf: &str, hosts: &str, hostname: &str) -> Self {
        let normal = |name: &str| name.trim_end_matches('.').to_ascii_lowercase();
        let (mut servers, mut search, mut options) = (Vec::new(), Vec::new(), Vec::new());
        for mut line in resolv_conf.lines().map(words) {
            match line.next() {
                Some("nameserver") => servers.extend(line.flat_map(str::parse::<IpAddr>)),
                Some("search" | "domain") => search = line.map(normal).filter(|domain| !domain.is_empty()).collect(),
                Some("options") => options.extend(line.map(String::from)),
                _ => {}
            }
        }
        if servers.is_empty() {
            servers.push(Ipv4Addr::LOCALHOST.into());
        }
        let entries = hosts
            .lines()
            .map(words)
            .filter_map(|mut line| Some((line.next()?.parse().ok()?, line.map(normal).collect())));
        Self { servers, search, options, hosts: entries.collect(), hostname: normal(hostname) }
    }

    /// Takes the name in lower case, without its last dot.
    pub fn kind<'a>(&self, name: &'a str) -> NameKind<'a> {
        NameKind::of(name, &self.hostname, &self.search)
    }

    pub fn is_internal(&self, name: &str) -> bool {
        self.kind(name) == NameKind::Internal
    }

    /// The full names that a resolver tries for this one, in its order.
    pub fn spellings(&self, name: &Name) -> Vec<String> {
        let enough_dots = self.options.iter().rev().find_map(|option| option.strip_prefix("ndots:")?.parse().ok());
        let mut names: Vec<_> = self.search.iter().map(|domain| format!("{name}.{domain}")).collect();
        let comes_first = name.as_str().matches('.').count() >= enough_dots.unwrap_or(1);
        names.insert(if comes_first { 0 } else { names.len() }, name.to_string());
        names
    }

    pub fn internal_spellings(&self, name: &Name) -> Vec<String> {
        self.spellings(name).into_iter().filter(|name| self.is_internal(name)).collect()
    }

    /// `resolv.conf` and `hosts` for the sandbox. Names for which `has_rule` holds, and those of public addresses,
    /// are left to the gateway, which must see them to judge by name.
    pub fn sandbox_files(&self, has_rule: impl Fn(&str) -> bool) -> [(PathBuf, String); 2] {
        let line = |key: &str, values: &[String]| {
            if values.is_empty() { String::new() } else { format!("{key} {}\n", values.join(" ")) }
        };
        let resolv_conf =
            format!("nameserver 127.0.0.53\n{}{}", line("search", &self.search), line("options", &self.options));
        let mut hosts = String::new();
        for (address, names) in &self.hosts {
            // The tests bind to the machine's own name, and the sandbox has no address of the machine but loopback.
            let address =
                if names.contains(&self.hostname) && !address.is_loopback() { OWN_NAME.into() } else { *address };
            if address.is_loopback() || address.is_unspecified() || is_private(address) {
                let names: Vec<_> = names.iter().filter(|name| !has_rule(name)).cloned().collect();
                hosts += &line(&address.to_string(), &names);
            }
        }
        [("/etc/resolv.conf".into(), resolv_conf), ("/etc/hosts".into(), hosts)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn search_domains_are_tried_in_a_resolvers_order() {
        let spellings = |options: &str, name: &str| {
            let settings = Settings::parse(&format!("search corp.internal\n{options}"), "", "vm");
            let name = Name::parse(name).unwrap();
            [settings.spellings(&name).join(" "), settings.internal_spellings(&name).join(" ")]
        };
        assert_eq!(spellings("", "a.proxy"), ["a.proxy a.proxy.corp.internal", "a.proxy.corp.internal"]);
        assert_eq!(spellings("options ndots:5", "pypi.org"), ["pypi.org.corp.internal pypi.org", ""]);
    }

    #[test]
    fn the_sandbox_keeps_local_entries_and_search_domains() {
        let hosts =
            "127.0.0.1 localhost\n10.1.0.4 vm.corp.internal VM # own\n10.1.0.5 db ruled\n203.0.113.9 api.example\n";
        let settings = Settings::parse("nameserver 10.0.0.2\nsearch corp.internal\noptions ndots:2\n", hosts, "vm");
        let [(_, resolv_conf), (_, hosts)] = settings.sandbox_files(|name| name == "ruled");
        assert_eq!(resolv_conf, "nameserver 127.0.0.53\nsearch corp.internal\noptions ndots:2\n");
        assert_eq!(hosts, "127.0.0.1 localhost\n127.0.1.1 vm.corp.internal vm\n10.1.0.5 db\n");
    }
}
