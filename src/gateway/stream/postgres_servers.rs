//! Tells whether a connection leads to a PostgreSQL server that the run must keep the tests out of.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use policy::{Host, Target};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use sys::sockets::is_own;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, Semaphore};
use wire::postgres::may_be_opening;
use wire::postgres_session::Statement;

use crate::trace::OrTrace;

const MOST_REMEMBERED: usize = 1024;
/// Logins under way and the sessions that we read hold buffers of ours. Further ones wait.
const MOST_BUFFERED: usize = 256;
const LONGEST_LOOK: usize = 16 << 10;

pub struct UpstreamTls {
    pub config: Arc<ClientConfig>,
    pub name: ServerName<'static>,
    pub is_required: bool,
}

pub trait GuardedServer {
    /// The variable that the tests should use.
    fn variable(&self) -> &str;
    fn target(&self) -> Option<&Target>;
    /// Where it is known to listen.
    fn addresses(&self) -> &[SocketAddr];
    fn tls(&self) -> Option<UpstreamTls>;
    /// The run's role, and the database that the variable names.
    fn login(&self) -> (&str, &str);
    /// Absent if the role may use that database alone.
    fn own_databases(&self) -> Option<&dyn OwnDatabases>;
    /// Whether this is one more of its addresses, if that can be told.
    fn answers_at(&self, address: SocketAddr) -> LocalBoxFuture<'_, Option<bool>>;
}

pub enum Refusal {
    /// The subject is a database or a role that is not the tests'.
    Denied { subject: String, activity: String },
    /// An error such as the server gives.
    Failed { code: String, text: String },
}

/// The databases that the tests have on a server, and may add to.
pub trait OwnDatabases {
    /// The database to which a login to `name` goes.
    fn admit<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Result<String, Refusal>>;
    /// Whether they have the routines that `wire::postgres_superuser` calls.
    fn stands_in_for_superuser(&self) -> bool;
    /// Returns what the server must still run. `login` is what the session asked for, and what `admit` gave it.
    fn carry_out<'a>(
        &'a self,
        statement: &'a Statement,
        login: &'a [String; 2],
    ) -> LocalBoxFuture<'a, Result<Option<String>, Refusal>>;
}

pub struct Servers {
    pub(super) all: Vec<Rc<dyn GuardedServer>>,
    pub(super) buffers: Semaphore,
    /// Places in `all`.
    probed: RefCell<HashMap<SocketAddr, Option<usize>>>,
    probing: Mutex<()>,
}

impl Servers {
    pub fn new(all: Vec<Rc<dyn GuardedServer>>) -> Self {
        Self { all, buffers: Semaphore::new(MOST_BUFFERED), probed: RefCell::default(), probing: Mutex::new(()) }
    }

    /// Takes no byte from either end.
    pub(super) async fn behind(
        &self,
        target: &Target,
        client: &TcpStream,
        upstream: &TcpStream,
    ) -> Option<&dyn GuardedServer> {
        // A connection that is broken already carries nothing anywhere.
        let peer = match target.host {
            Host::Address(address) => SocketAddr::new(address, target.port),
            Host::Name(_) => upstream.peer_addr().or_trace("tell a connection's server")?,
        };
        let is_known = |server: &Rc<dyn GuardedServer>| {
            server.target() == Some(target) || server.addresses().iter().any(|&known| is_alias(known, peer))
        };
        let place = match self.all.iter().position(is_known) {
            Some(place) => place,
            None if may_be_postgres(client, upstream).await => self.probe(peer).await?,
            None => return None,
        };
        self.all.get(place).map(Rc::as_ref)
    }

    /// A container has addresses and published ports that neither the URL nor the server tells of.
    async fn probe(&self, peer: SocketAddr) -> Option<usize> {
        let _one_at_a_time = self.probing.lock().await;
        if let Some(&place) = self.probed.borrow().get(&peer) {
            return place;
        }
        let mut found = None;
        for (place, server) in self.all.iter().enumerate() {
            match server.answers_at(peer).await {
                Some(false) => continue,
                Some(true) => found = Some(place),
                None => return Some(place),
            }
            break;
        }
        let mut probed = self.probed.borrow_mut();
        if probed.len() < MOST_REMEMBERED {
            probed.insert(peer, found);
        }
        found
    }
}

fn is_alias(known: SocketAddr, peer: SocketAddr) -> bool {
    let (one, other) = (known.ip().to_canonical(), peer.ip().to_canonical());
    known.port() == peer.port() && (one == other || (is_own(one) && is_own(other)))
}

/// Waits for whichever end speaks first. In PostgreSQL's protocol that is the client.
async fn may_be_postgres(client: &TcpStream, upstream: &TcpStream) -> bool {
    let mut first = [[0]; 2];
    let [ours, theirs] = &mut first;
    tokio::select! {
        biased;
        _ = upstream.peek(theirs) => false,
        peeked = client.peek(ours) => matches!(peeked, Ok(1)) && {
            let mut start = vec![0; LONGEST_LOOK];
            client.peek(&mut start).await.map_or(true, |length| may_be_opening(&start[..length]))
        },
    }
}
