//! The sandbox's only way out. It holds each connection, judges it, and dials on the tests' behalf.

mod dial;
mod dns;
mod drain;
mod entrance;
mod http;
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
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use policy::NetworkPolicy;
use wire::packet::Flow;

use crate::events::{Attributor, Recorder};
use crate::sandbox::backend::Inbound;
use crate::secrets::Decoys;
use crate::wiring::Wiring;
use dial::Dialler;
pub use drain::LONGEST_DRAIN;
use drain::{Deliveries, Delivery};
use entrance::Relays;
pub use entrance::{Entrance, Packets, Replies, Services};
pub use http::{Authority, Deck, Setup as HttpSetup};
use judge::Judge;
pub use judge::background::is_background_call;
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
    entrance: Rc<dyn Entrance>,
    http: Option<Rc<http::Server>>,
    deliveries: Rc<Deliveries>,
    /// Closed names whose addresses could not be looked up in time, and so are not closed.
    pub still_open: Vec<String>,
}

impl Gateway {
    pub async fn new(
        wiring: Wiring,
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
        let (proxies, deliveries) = (Rc::new(proxies), Rc::<Deliveries>::default());
        let inspector = Inspector::new(judge.clone(), decoys.clone());
        let dialler = Rc::new(Dialler::new(judge.clone(), resolver.clone(), proxies.clone(), inbound));
        let http = http.map(|it| {
            Rc::new(http::Server::new(it, judge.clone(), dialler.clone(), deliveries.clone(), decoys.clone()))
        });
        let pipeline = Pipeline::new(judge.clone(), inspector.clone(), guarded, http.clone());
        let (entrance, Relays { dns, .. }) = entrance::open(wiring, |replies| {
            let dns = Rc::new(dns::Server::new(judge.clone(), resolver.clone(), proxies, replies.clone(), decoys));
            let shared = Shared { judge: judge.clone(), dns: dns.clone(), replies, deliveries: deliveries.clone() };
            let tcp = Rc::new(tcp::Relay::new(shared.clone(), dialler, pipeline));
            Relays { judge: judge.clone(), dns, tcp, udp: Rc::new(udp::Relay::new(shared, inspector)) }
        })?;
        Ok(Rc::new(Self { judge, resolver, dns, entrance, http, deliveries, still_open }))
    }

    /// What could not be closed.
    pub fn warnings(&self) -> Vec<String> {
        self.judge.policy.warnings.clone()
    }

    pub fn serve(&self) {
        self.entrance.clone().serve();
    }

    /// Call this when the tests have ended. It judges and delivers what they sent last, or says what it could not.
    pub async fn drain(&self, longest: Duration, cancelled: impl Future<Output = ()>) -> Result<(), String> {
        self.entrance.clone().take_pending();
        self.deliveries.drain(longest, cancelled).await
    }

    /// Call this last. It returns how many attempts a flood kept from being judged or relayed; none of those left the
    /// sandbox. It takes what a guest has dropped, of the same two kinds as an entrance.
    pub fn finish(&self, [near, far]: [u64; 2]) -> u64 {
        self.dns.report_unused_lookups();
        self.http.iter().for_each(|http| http.finish());
        let [within_preset, elsewhere] = self.entrance.dropped();
        self.judge.finish(within_preset + near.min(u32::MAX.into()), elsewhere + far.min(u32::MAX.into()))
    }
}

/// What both relays work with.
#[derive(Clone)]
struct Shared {
    judge: Rc<Judge>,
    dns: Rc<dns::Server>,
    replies: Rc<dyn Replies>,
    deliveries: Rc<Deliveries>,
}
