//! Gives a name a placeholder address in both families, so that a connection shows which name it means.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use hickory_proto::rr::RecordType;
use ipnet::IpNet;
use policy::Name;
use policy::finding::Culprit;

use crate::wiring::{OWN_V4, OWN_V6};

/// In each pool. Past it the oldest name is forgotten, so that a name after a flood still gets its placeholder.
const MOST_NAMES: usize = 4096;
/// Far more than there are names, so that a forgotten name's address is not soon another's.
const ADDRESSES_IN_A_POOL: usize = 65_000;
/// From the sandbox's own address to the first placeholder, past its own network.
const FIRST_OFFSET: usize = 256;
/// Of all names together. Past it, a further place that looks a name up is counted with the first.
const MOST_ASKERS: usize = 4096;

/// Lies among the placeholders, past both pools. It stands for a name that the tests have not looked up.
pub const UNASSIGNED: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 19, 255, 254));

/// Whether it lies in the ranges of the placeholders and of the sandbox's own addresses.
pub fn is_reserved(address: IpAddr) -> bool {
    let own = if address.is_ipv4() { IpNet::new(OWN_V4.into(), 15) } else { IpNet::new(OWN_V6.into(), 48) };
    own.is_ok_and(|range| range.contains(&address))
}

pub struct Entry {
    name: Name,
    shown: String,
    /// For a denied name: who asked, with the number of other queries and of those for IPv6. A lookup makes one of each.
    askers: Vec<(Culprit, [u64; 2])>,
    connected: bool,
    /// The port last tried, and by how many the attempts over IPv4 lead those over IPv6.
    lead: (u16, i64),
}

impl Entry {
    /// If the name is denied and no connection followed: how to show it, who looked it up, and how often.
    pub fn unused_lookups(&self) -> impl Iterator<Item = (&str, &Culprit, u64)> {
        let askers = self.askers.iter().filter(|_| !self.connected);
        askers.map(|(culprit, [v4, v6])| (self.shown.as_str(), culprit, *v4.max(v6)))
    }
}

#[derive(Default)]
struct Pool {
    entries: VecDeque<Entry>,
    /// Names are numbered as they come, and this many have been forgotten.
    forgotten: usize,
    numbers: HashMap<Name, usize>,
}

#[derive(Default)]
pub struct Placeholders {
    /// Denied names and allowed ones, so that a flood of the one leaves the other alone.
    pools: [Pool; 2],
    askers: usize,
}

impl Placeholders {
    /// `denied` says who asks for what if the name is denied. Also returns the entry that had to make room.
    pub fn look_up(
        &mut self,
        name: Name,
        shown: &str,
        denied: Option<(&Culprit, Option<RecordType>)>,
    ) -> ([IpAddr; 2], Option<Entry>) {
        let which = usize::from(denied.is_none());
        let pool = &mut self.pools[which];
        let number = *pool.numbers.entry(name.clone()).or_insert_with(|| {
            let entry = Entry { name, shown: shown.into(), askers: Vec::new(), connected: false, lead: (0, 0) };
            pool.entries.push_back(entry);
            pool.forgotten + pool.entries.len() - 1
        });
        if let Some((culprit, kind)) = denied {
            let askers = &mut pool.entries[number - pool.forgotten].askers;
            let asker = askers.iter().position(|(known, _)| known == culprit).unwrap_or_else(|| {
                if self.askers >= MOST_ASKERS && !askers.is_empty() {
                    return 0;
                }
                self.askers += 1;
                askers.push((culprit.clone(), [0; 2]));
                askers.len() - 1
            });
            askers[asker].1[usize::from(kind == Some(RecordType::AAAA))] += u64::from(kind.is_some());
        }
        let oldest = (pool.entries.len() > MOST_NAMES).then(|| pool.entries.pop_front()).flatten();
        if let Some(oldest) = &oldest {
            pool.numbers.remove(&oldest.name);
            pool.forgotten += 1;
            self.askers -= oldest.askers.len();
        }
        let offset = (FIRST_OFFSET + which * ADDRESSES_IN_A_POOL + number % ADDRESSES_IN_A_POOL) as u32;
        let (v4, v6) = (OWN_V4.to_bits() + offset, OWN_V6.to_bits() + u128::from(offset));
        ([Ipv4Addr::from(v4).into(), Ipv6Addr::from(v6).into()], oldest)
    }

    /// The name behind a placeholder, how to show it, and whether this attempt only repeats one that the same call
    /// made in the other family.
    pub fn connect(&mut self, to: SocketAddr) -> Option<(Name, String, bool)> {
        let (offset, step) = match to.ip() {
            IpAddr::V4(address) => (address.to_bits().checked_sub(OWN_V4.to_bits())?.into(), 1),
            IpAddr::V6(address) => (address.to_bits().checked_sub(OWN_V6.to_bits())?, -1),
        };
        let offset = usize::try_from(offset).ok()?.checked_sub(FIRST_OFFSET)?;
        let pool = self.pools.get_mut(offset / ADDRESSES_IN_A_POOL)?;
        let position = (offset + ADDRESSES_IN_A_POOL - pool.forgotten % ADDRESSES_IN_A_POOL) % ADDRESSES_IN_A_POOL;
        let entry = pool.entries.get_mut(position)?;
        let lead = if entry.lead.0 == to.port() { entry.lead.1 } else { 0 };
        (entry.connected, entry.lead) = (true, (to.port(), lead + step));
        Some((entry.name.clone(), entry.shown.clone(), lead * step < 0))
    }

    pub fn denied(&self) -> impl Iterator<Item = &Entry> {
        self.pools[0].entries.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look_up(names: &mut Placeholders, name: &str, allowed: bool) -> ([IpAddr; 2], Option<Entry>) {
        let culprit = Culprit::default();
        names.look_up(Name::parse(name).unwrap(), name, (!allowed).then_some((&culprit, Some(RecordType::A))))
    }

    #[test]
    fn a_call_that_tries_both_families_is_one_attempt() {
        let mut names = Placeholders::default();
        look_up(&mut names, "unused.example", false);
        let ([v4, v6], _) = look_up(&mut names, "api.example", false);
        let fallbacks = [v6, v4, v6, v4, v4, v4].map(|address| names.connect((address, 443).into()).unwrap().2);
        assert_eq!(fallbacks, [false, true, false, true, false, false]);
        let unused: Vec<_> = names.denied().flat_map(Entry::unused_lookups).collect();
        assert_eq!(unused, [("unused.example", &Culprit::default(), 1)]);
        assert!(names.connect((OWN_V4, 443).into()).is_none());
    }

    #[test]
    fn a_flood_of_denied_names_forgets_only_its_own_oldest() {
        let (mut names, flood) = (Placeholders::default(), ADDRESSES_IN_A_POOL + 10);
        let ([allowed, _], _) = look_up(&mut names, "wanted.example", true);
        let forgotten = (0..flood).filter_map(|n| look_up(&mut names, &format!("n{n}.example"), false).1).count();
        assert_eq!(forgotten, flood - MOST_NAMES);
        let ([late, _], _) = look_up(&mut names, "late.example", false);
        assert_eq!(
            [late, allowed].map(|to| names.connect((to, 80).into()).unwrap().1),
            ["late.example", "wanted.example"]
        );
    }
}
