//! Gives each external name a placeholder address in both families, so that a connection shows which name it means.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use hickory_proto::rr::RecordType;

use crate::finding::Culprit;
use crate::policy::Name;
use crate::sys::wiring::{OWN_V4, OWN_V6};

/// For allowed names and for denied ones each, so that a flood of the one leaves room for the other.
const MOST_NAMES: usize = 4096;

/// Of all names together. Past it, a further place that looks a name up is counted with the first.
const MOST_ASKERS: usize = 4096;

struct Entry {
    name: Name,
    shown: String,
    /// For a denied name: who asked, with the number of other queries and of those for IPv6. A lookup makes one of each.
    askers: Vec<(Culprit, [u64; 2])>,
    connected: bool,
    /// The port last tried, and by how many the attempts over IPv4 lead those over IPv6.
    lead: (u16, i64),
}

#[derive(Default)]
pub struct Names {
    entries: Vec<Entry>,
    positions: HashMap<Name, usize>,
    allowed: usize,
    askers: usize,
}

impl Names {
    /// `denied` says who asks for what if the name is denied. Returns nothing when there is no room left.
    pub fn look_up(
        &mut self,
        name: Name,
        shown: &str,
        denied: Option<(&Culprit, Option<RecordType>)>,
    ) -> Option<[IpAddr; 2]> {
        let of_its_kind = if denied.is_none() { self.allowed } else { self.entries.len() - self.allowed };
        let position = match self.positions.get(&name) {
            Some(&position) => position,
            None if of_its_kind == MOST_NAMES => return None,
            None => {
                self.allowed += usize::from(denied.is_none());
                self.positions.insert(name.clone(), self.entries.len());
                self.entries.push(Entry {
                    name,
                    shown: shown.into(),
                    askers: Vec::new(),
                    connected: false,
                    lead: (0, 0),
                });
                self.entries.len() - 1
            }
        };
        if let Some((culprit, kind)) = denied {
            let askers = &mut self.entries[position].askers;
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
        let offset = position as u32 + 1;
        Some([
            Ipv4Addr::from(OWN_V4.to_bits() + offset).into(),
            Ipv6Addr::from(OWN_V6.to_bits() + u128::from(offset)).into(),
        ])
    }

    /// The name behind a placeholder, how to show it, and whether this attempt only repeats one that the same call
    /// made in the other family.
    pub fn connect(&mut self, to: SocketAddr) -> Option<(Name, String, bool)> {
        let (offset, step) = match to.ip() {
            IpAddr::V4(address) => (address.to_bits().checked_sub(OWN_V4.to_bits())?.into(), 1),
            IpAddr::V6(address) => (address.to_bits().checked_sub(OWN_V6.to_bits())?, -1),
        };
        let entry = self.entries.get_mut(usize::try_from(offset).ok()?.checked_sub(1)?)?;
        let lead = if entry.lead.0 == to.port() { entry.lead.1 } else { 0 };
        (entry.connected, entry.lead) = (true, (to.port(), lead + step));
        Some((entry.name.clone(), entry.shown.clone(), lead * step < 0))
    }

    /// The denied names that no connection followed, who looked each up, and how often.
    pub fn denied_and_unused(&self) -> impl Iterator<Item = (&str, &Culprit, u64)> {
        self.entries.iter().filter(|entry| !entry.connected).flat_map(|entry| {
            entry.askers.iter().map(|(culprit, [v4, v6])| (entry.shown.as_str(), culprit, *v4.max(v6)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look_up(names: &mut Names, name: &str, allowed: bool) -> Option<[IpAddr; 2]> {
        names.look_up(
            Name::parse(name).unwrap(),
            name,
            (!allowed).then_some((&Culprit::default(), Some(RecordType::A))),
        )
    }

    #[test]
    fn a_call_that_tries_both_families_is_one_attempt() {
        let mut names = Names::default();
        look_up(&mut names, "unused.example", false);
        let [v4, v6] = look_up(&mut names, "api.example", false).unwrap();
        let fallbacks = [v6, v4, v6, v4, v4, v4].map(|address| names.connect((address, 443).into()).unwrap().2);
        assert_eq!(fallbacks, [false, true, false, true, false, false]);
        assert_eq!(names.denied_and_unused().collect::<Vec<_>>(), [("unused.example", &Culprit::default(), 1)]);
        assert!(names.connect((OWN_V4, 443).into()).is_none());
    }

    #[test]
    fn a_flood_of_denied_names_leaves_room_for_allowed_ones() {
        let mut names = Names::default();
        let placed = (0..MOST_NAMES + 5).filter_map(|n| look_up(&mut names, &format!("n{n}.example"), false)).count();
        assert_eq!(placed, MOST_NAMES);
        assert!(look_up(&mut names, "wanted.example", true).is_some());
    }
}
