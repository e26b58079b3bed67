//! Follows an HTTP request back to its sender: one that the gateway reads, or one that the app is serving.

use std::net::{IpAddr, SocketAddr};

use policy::finding::Culprit;
use sys::sockets::Transport;
use wire::journal::{Origin, Serving};

use super::Attribution;
use super::connections::{Key, Sender};
use crate::events::Activity;

/// One server may call another.
const MOST_SERVERS: usize = 4;
const MOST_HOLDERS: usize = 1024;

impl Attribution {
    /// The test whose request the process `server` was serving.
    pub(super) fn client_of(&self, server: u32, serving: &Serving, servers: usize) -> Option<Culprit> {
        let key @ Key(port, to) = Key::of(&serving.ends).filter(|_| servers < MOST_SERVERS)?;
        let from = SocketAddr::new(serving.client.parse::<IpAddr>().ok()?.to_canonical(), port);
        let sender = self.connections.borrow().sender_at(key, serving.since);
        let client = match sender.filter(|sender| self.is_sender(sender, from, to)) {
            Some(sender) => self.culprit_behind(sender.pid, sender.origin, servers + 1),
            None => {
                let (pid, fd) = self.processes.holder(Transport::Tcp, from, to)?;
                let request = Activity::Connect { address: to.ip(), name: None, port: to.port(), is_held: true };
                let client = self.behind_page(pid, request).unwrap_or_else(|| {
                    self.culprit_behind(pid, self.processes.ask(pid, fd).unwrap_or_default(), servers + 1)
                });
                if client.test.is_some() { client } else { self.native_test(pid, Some(fd))? }
            }
        };
        client.test.as_ref()?;
        let place = serving.place.as_ref().and_then(|(file, line)| Some((self.in_repository(file)?, line)));
        let place = place.map(|(file, line)| self.recorder.redact(&format!("{file}:{line}")).into_owned());
        let process = self.name_of(server);
        let app = place.or_else(|| process.clone()).unwrap_or_else(|| "the app".into());
        Some(Culprit { process, is_child: false, app: Some(app), ..client })
    }

    /// Who sent the request that the gateway has just read.
    pub(super) fn behind_request(
        &self,
        from: SocketAddr,
        to: SocketAddr,
        opening: Activity<'_>,
        is_first: bool,
    ) -> Culprit {
        let key = Key(from.port(), to);
        if self.holders.borrow().len() == MOST_HOLDERS {
            self.holders.borrow_mut().clear();
        } else if is_first {
            self.holders.borrow_mut().remove(&key);
        }
        let sender = self.connections.borrow_mut().take(key);
        if let Some(sender) = sender.filter(|sender| self.is_sender(sender, from, to)) {
            return self.culprit(sender.pid, sender.origin);
        }
        let find = || self.sender_between(Transport::Tcp, from, to, opening);
        let Some((pid, fd)) = *self.holders.borrow_mut().entry(key).or_insert_with(find) else {
            return Culprit::default();
        };
        let opener = is_first.then(|| self.claims.borrow().agreed(pid, fd, opening)).flatten();
        let culprit = self.culprit(pid, opener.or_else(|| self.processes.ask(pid, fd)).unwrap_or_default());
        if culprit.test.is_some() { culprit } else { self.native_test(pid, Some(fd)).unwrap_or(culprit) }
    }

    /// Who sent the last request on a connection, unless that has since been put to another use.
    pub(super) fn behind_last_request(&self, from: SocketAddr, to: SocketAddr) -> Option<Culprit> {
        let sender = self.connections.borrow().sender_at(Key(from.port(), to), u64::MAX)?;
        (self.is_at_work(sender.pid, &sender.origin) && self.is_sender(&sender, from, to))
            .then(|| self.culprit(sender.pid, sender.origin))
    }

    /// A client with no hook may have the port of one that has gone.
    fn is_sender(&self, sender: &Sender, from: SocketAddr, to: SocketAddr) -> bool {
        self.processes.link(sender.pid, &format!("fd/{}", sender.fd)) == Some(format!("socket:[{}]", sender.inode))
            || (self.is_at_work(sender.pid, &sender.origin)
                && self.processes.holder(Transport::Tcp, from, to).is_none())
    }

    /// Whether neither the origin's test nor the request that it serves is over.
    pub(super) fn is_at_work(&self, pid: u32, origin: &Origin) -> bool {
        match &origin.serving {
            Some(serving) => self.being_served.borrow().contains(&serving.id()),
            None if origin.test.is_none() => true,
            None => self.running.borrow().contains(&(pid, origin.test.clone(), origin.test_file.clone())),
        }
    }
}
