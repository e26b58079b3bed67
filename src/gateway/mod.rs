//! The sandbox's only way out. It holds each connection's first packet, judges it, and dials on the tests' behalf.

mod dial;
mod dns;
mod drain;
mod http;
mod inject;
mod judge;
mod placeholders;
mod proxy;
mod reach;
mod real_addresses;
mod resolver;
mod stream;
mod tcp;
mod udp;

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use policy::NetworkPolicy;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use wire::packet::Flow;

use crate::events::{Attributor, Recorder};
use crate::sandbox::backend::Inbound;
use crate::secrets::Decoys;
use crate::trace::OrTrace;
use crate::wiring::Wiring;
use dial::Dialler;
pub use drain::LONGEST_DRAIN;
use drain::{Deliveries, Delivery};
pub use http::{Authority, Deck, Setup as HttpSetup};
use inject::Injector;
use judge::Judge;
pub use judge::{JobSecrets, Listeners};
pub use proxy::Proxies;
use resolver::Resolver;
pub use resolver::{Settings as DnsSettings, close_addresses, close_as_a_run_would, internal_addresses};
pub use stream::{GuardedServer, OwnDatabases, Refusal, UpstreamTls};
use stream::{Inspector, Pipeline};

/// What only some runs have.
pub struct Extras {
    pub decoys: Option<Arc<Decoys>>,
    pub http: Option<Rc<HttpSetup>>,
    /// The way to a stub that the tests start.
    pub inbound: Option<Rc<dyn Inbound>>,
}

/// Runs on one thread, inside a `LocalSet`.
pub struct Gateway {
    judge: Rc<Judge>,
    resolver: Rc<Resolver>,
    dns: Rc<dns::Server>,
    tcp: Rc<tcp::Relay>,
    udp: Rc<udp::Relay>,
    http: Option<Rc<http::Server>>,
    deliveries: Rc<Deliveries>,
    /// Closed names whose addresses could not be looked up in time, and so are not closed.
    pub still_open: Vec<String>,
}

impl Gateway {
    pub async fn new(
        Wiring { queues, datagrams, listener, raw_v4, raw_v6 }: Wiring,
        (mut policy, guarded, listeners): (NetworkPolicy, Vec<Rc<dyn GuardedServer>>, Listeners),
        dns: DnsSettings,
        proxies: Proxies,
        recorder: Arc<Recorder>,
        attributor: Rc<dyn Attributor>,
        Extras { decoys, http, inbound }: Extras,
    ) -> io::Result<Rc<Self>> {
        let resolver = Rc::new(Resolver::new(dns));
        let still_open = resolver::close(&mut policy, &resolver).await;
        listeners.find_services(&resolver).await;
        let judge = Rc::new(Judge::new(policy, listeners, resolver.clone(), recorder, attributor));
        let (injector, deliveries) = (Rc::new(Injector::new(raw_v4, raw_v6)), Rc::<Deliveries>::default());
        let proxies = Rc::new(proxies);
        let dns = dns::Server::new(judge.clone(), resolver.clone(), proxies.clone(), injector.clone(), decoys.clone());
        let dns = Rc::new(dns);
        let inspector = Inspector::new(judge.clone(), decoys.clone());
        let dialler = Rc::new(Dialler::new(judge.clone(), resolver.clone(), proxies, inbound));
        let http =
            http.map(|it| Rc::new(http::Server::new(it, judge.clone(), dialler.clone(), deliveries.clone(), decoys)));
        let pipeline = Pipeline::new(judge.clone(), inspector.clone(), guarded, http.clone());
        let shared = Shared { judge: judge.clone(), dns: dns.clone(), injector, deliveries: deliveries.clone() };
        let tcp = Rc::new(tcp::Relay::new(shared.clone(), queues, listener, dialler, pipeline)?);
        let udp = Rc::new(udp::Relay::new(shared, datagrams, inspector)?);
        Ok(Rc::new(Self { judge, resolver, dns, tcp, udp, http, deliveries, still_open }))
    }

    /// What could not be closed.
    pub fn warnings(&self) -> Vec<String> {
        self.judge.policy.warnings.clone()
    }

    pub fn serve(&self) {
        self.tcp.serve();
        self.udp.serve();
    }

    /// Call this when the tests have ended. It judges and delivers what they sent last, or says what it could not.
    pub async fn drain(&self, longest: Duration, cancelled: impl Future<Output = ()>) -> Result<(), String> {
        self.tcp.take_pending();
        self.udp.take_pending();
        self.deliveries.drain(longest, cancelled).await
    }

    /// Call this last. It returns how many attempts a flood kept from being judged or relayed; none of those left the
    /// sandbox.
    pub fn finish(&self) -> u64 {
        self.dns.report_unused_lookups();
        self.http.iter().for_each(|http| http.finish());
        let ([near_syns, far_syns], [near_datagrams, far_datagrams, queries]) =
            (self.tcp.dropped(), self.udp.dropped());
        self.judge.finish(near_syns + near_datagrams, far_syns + far_datagrams + queries)
    }
}

/// What both relays work with.
#[derive(Clone)]
struct Shared {
    judge: Rc<Judge>,
    dns: Rc<dns::Server>,
    injector: Rc<Injector>,
    deliveries: Rc<Deliveries>,
}

/// Calls `take` whenever one of the relay's sockets is readable.
fn spawn_reader<R: 'static>(
    relay: &Rc<R>,
    socket: impl Fn(&R) -> &AsyncFd<OwnedFd> + 'static,
    take: impl Fn(&Rc<R>) -> io::Result<()> + 'static,
) {
    let relay = relay.clone();
    tokio::task::spawn_local(async move {
        loop {
            let taken = socket(&relay).async_io(Interest::READABLE, |_| take(&relay)).await;
            if taken.or_trace("read from the sandbox's network").is_none() {
                // A full buffer or descriptor table passes; the packets meanwhile stay in the sandbox.
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            tokio::task::coop::consume_budget().await;
        }
    });
}

/// Calls `take` until its socket is empty.
fn take_all(take: impl Fn() -> io::Result<()>) {
    loop {
        match take().inspect_err(trace_unless_empty) {
            // After `ENOBUFS` more may wait. `finish` counts what the kernel dropped.
            Err(error) if error.raw_os_error() != Some(libc::ENOBUFS) => return,
            _ => {}
        }
    }
}

fn trace_unless_empty(error: &io::Error) {
    if error.kind() != io::ErrorKind::WouldBlock {
        tracing::debug!("cannot read from the sandbox's network: {error}");
    }
}
