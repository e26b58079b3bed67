//! All that reads an allowed TCP connection. A new reader goes into [`Pipeline::run`].

mod inspect;
mod name_check;
mod postgres;
mod postgres_servers;
mod postgres_session;
mod splice;

use std::os::fd::AsFd;
use std::rc::Rc;

use policy::Handling;
use tokio::net::TcpStream;

use super::dial::Dialled;
use super::drain::{Deliveries, Delivery};
use super::http;
use super::judge::{Attempt, Judge};
use super::proxy::EchoGuard;
use crate::trace::OrTrace;
pub use inspect::{Inspection, Inspector};
pub use postgres_servers::{GuardedServer, OwnDatabases, Refusal, UpstreamTls};
use splice::Pipes;
pub use splice::{Filter, Step};

/// The runner's side of a connection, with the state of its readers. Boxed parts keep each connection's task small.
pub struct Upstream {
    stream: TcpStream,
    attempt: Box<Attempt>,
    inspection: Option<Box<Inspection>>,
    echo_guard: Option<EchoGuard>,
}

impl Upstream {
    pub fn begin_delivery(&self, deliveries: &Rc<Deliveries>) -> Delivery {
        let copy = self.stream.as_fd().try_clone_to_owned().or_trace("keep a socket for the drain");
        deliveries.begin(self.attempt.shown.clone(), copy)
    }
}

pub struct Pipeline {
    judge: Rc<Judge>,
    http: Option<Rc<http::Server>>,
    inspector: Inspector,
    postgres: postgres::Gate,
    pipes: Pipes,
}

impl Pipeline {
    pub fn new(
        judge: Rc<Judge>,
        inspector: Inspector,
        guarded: Vec<Rc<dyn GuardedServer>>,
        http: Option<Rc<http::Server>>,
    ) -> Self {
        Self { postgres: postgres::Gate::new(judge.clone(), guarded), judge, http, inspector, pipes: Pipes::default() }
    }

    pub async fn serve_http(&self, client: TcpStream, attempt: Attempt, handling: Handling, delivery: Delivery) {
        // There is a server whenever the policy has a handling for anything.
        if let Some(server) = &self.http {
            Box::pin(server.serve(client, attempt, handling, delivery)).await;
        }
    }

    pub fn upstream(&self, attempt: &Attempt, Dialled { stream, way, echo_guard }: Dialled) -> Upstream {
        let inspection = self.inspector.begin(attempt, Some(way));
        Upstream { stream, attempt: attempt.clone().into(), inspection, echo_guard }
    }

    /// First come the layers that speak a protocol themselves: each serves the connection, or hands `delivery` on.
    /// The rest is spliced, past the filters, which see the bytes while those wait in the socket.
    pub async fn run(&self, mut client: TcpStream, upstream: Upstream, delivery: Delivery) {
        let Upstream { mut stream, attempt, mut inspection, mut echo_guard } = upstream;
        if self.judge.policy.handling(&attempt.target) == Some(Handling::Open)
            && http::begins_https(&client, &stream).await
        {
            drop(stream);
            return self.serve_http(client, *attempt, Handling::Open, delivery).await;
        }
        let rest = self.postgres.serve(&attempt, [&mut client, &mut stream], &mut inspection, delivery);
        let Some(delivery) = rest.await else { return };
        let shown = { attempt }.shown;
        let outward = inspection.as_deref_mut().map(|it| it as &mut dyn Filter);
        let inward = echo_guard.as_mut().map(|it| it as &mut dyn Filter);
        let relayed = self.pipes.relay(&client, &stream, delivery, [outward, inward]).await;
        relayed.or_trace(format_args!("relay the rest of a connection to {shown}"));
    }
}
