//! Who sent the HTTP requests on each connection. One that is kept alive serves many tests, so its opener says nothing.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};

use wire::journal::{Ends, Origin};

/// Past it the older half goes, which costs only detail.
const MOST_CONNECTIONS: usize = 2048;
const MOST_SENDERS_EACH: usize = 4;

/// The client's port and the server's address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(pub u16, pub SocketAddr);

impl Key {
    pub fn of(ends: &Ends) -> Option<Self> {
        Some(Self(ends.from, SocketAddr::new(ends.host.parse::<IpAddr>().ok()?.to_canonical(), ends.port)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sender {
    pub pid: u32,
    pub fd: u32,
    pub inode: u64,
    pub origin: Origin,
    /// Whether other requests may be in flight on the connection.
    pub is_multiplexed: bool,
}

#[derive(Default)]
struct Connection {
    /// The last few, each with its message's place in the journal.
    senders: VecDeque<(u64, Sender)>,
    /// How many requests the gateway has yet to ask about, and what their senders have in common.
    unasked: Option<(usize, Sender)>,
}

#[derive(Default)]
pub struct Connections(HashMap<Key, Connection>);

impl Connections {
    pub fn add(&mut self, key: Key, position: u64, sender: Sender) {
        if self.0.len() >= MOST_CONNECTIONS {
            let last_used = |connection: &Connection| connection.senders.back().map(|(position, _)| *position);
            let mut uses: Vec<_> = self.0.values().map(last_used).collect();
            let middle = *uses.select_nth_unstable(MOST_CONNECTIONS / 2).1;
            self.0.retain(|_, connection| last_used(connection) > middle);
        }
        let Connection { senders, unasked } = self.0.entry(key).or_default();
        *unasked = match unasked.take().filter(|(_, earlier)| sender.is_multiplexed && earlier.inode == sender.inode) {
            Some((count, earlier)) => {
                Some((count + 1, Sender { origin: in_common(earlier.origin, &sender.origin), ..earlier }))
            }
            None => Some((1, sender.clone())),
        };
        if senders.len() == MOST_SENDERS_EACH {
            senders.pop_front();
        }
        senders.push_back((position, sender));
    }

    /// The sender of a request that the gateway has read.
    pub fn take(&mut self, key: Key) -> Option<Sender> {
        let unasked = &mut self.0.get_mut(&key)?.unasked;
        let (count, sender) = unasked.take()?;
        *unasked = (count > 1).then(|| (count - 1, sender.clone()));
        Some(sender)
    }

    /// The sender of the request that was in flight when the journal had this length.
    pub fn sender_at(&self, key: Key, length: u64) -> Option<Sender> {
        let (_, sender) = self.0.get(&key)?.senders.iter().rfind(|(position, _)| *position < length)?;
        let origin = if sender.is_multiplexed { Origin::default() } else { sender.origin.clone() };
        Some(Sender { origin, ..*sender })
    }
}

/// What is certain of a deed that has one of two origins.
pub fn in_common(one: Origin, other: &Origin) -> Origin {
    if one == *other {
        one
    } else if (&one.test, &one.test_file, &one.serving) == (&other.test, &other.test_file, &other.serving) {
        Origin { file: one.test_file.clone(), line: None, ..one }
    } else {
        Origin::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key(40_000, SocketAddr::new(IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 80));

    fn sender(test: &str, line: u32, is_multiplexed: bool) -> Sender {
        let origin = Origin { test: Some(test.into()), line: Some(line), ..Origin::default() };
        Sender { pid: 7, fd: 3, inode: 9, origin, is_multiplexed }
    }

    #[test]
    fn a_server_that_is_late_still_finds_its_own_request() {
        let mut connections = Connections::default();
        connections.add(KEY, 10, sender("first", 1, false));
        connections.add(KEY, 20, sender("second", 2, false));
        let found = [10, 20, 30].map(|length| connections.sender_at(KEY, length));
        assert_eq!(found, [None, Some(sender("first", 1, false)), Some(sender("second", 2, false))]);
        assert_eq!([connections.take(KEY), connections.take(KEY)], [Some(sender("second", 2, false)), None]);
    }

    #[test]
    fn requests_in_flight_together_get_what_they_have_in_common() {
        let mut connections = Connections::default();
        let mut after = |senders: &[(&str, u32)]| {
            senders.iter().for_each(|(test, line)| connections.add(KEY, 0, sender(test, *line, true)));
            connections.take(KEY).map(|sender| (sender.origin.test, sender.origin.line))
        };
        assert_eq!(after(&[("a", 1), ("a", 2)]), Some((Some("a".into()), None)));
        assert_eq!(after(&[("b", 3)]), Some((None, None)));
        assert_eq!(after(&[]), Some((None, None)));
        assert_eq!(after(&[("b", 4)]), Some((Some("b".into()), Some(4))));
    }
}
