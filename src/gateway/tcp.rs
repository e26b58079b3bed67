//! TCP. The target is dialled while the client waits, so `connect` ends in the sandbox as it would outside.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use policy::Handling;
use sys::sockets::Transport;
use tokio::net::TcpStream;

use super::dial::{Dialled, Dialler};
use super::judge::Attempt;
use super::stream::Pipeline;
use super::{Flow, Shared};
use crate::trace::OrTrace;

const MOST_CONNECTIONS: usize = 8192;

pub struct Relay {
    shared: Shared,
    dialler: Rc<Dialler>,
    pipeline: Pipeline,
    /// Each connection holds a clone, from its admission to its end.
    places: Rc<()>,
}

/// A connection that the client may now complete.
pub struct Opened {
    flow: Flow,
    service: Service,
    _place: Rc<()>,
}

enum Service {
    Dns,
    Http(Box<Attempt>, Handling),
    Relay(Box<(Attempt, Dialled)>),
}

impl Relay {
    pub fn new(shared: Shared, dialler: Rc<Dialler>, pipeline: Pipeline) -> Self {
        Self { shared, dialler, pipeline, places: Rc::default() }
    }

    /// Judges at once, and dials when it is awaited. The errors are the client's, and `TimedOut` means silence.
    pub fn open(self: &Rc<Self>, flow: Flow) -> io::Result<impl Future<Output = io::Result<Opened>> + use<>> {
        let judge = &self.shared.judge;
        let attempt = (!judge.serves_dns(flow.to)).then(|| judge.admit(Transport::Tcp, flow)).transpose()?;
        let handling = attempt.as_ref().and_then(|attempt| judge.served_as_http(attempt));
        attempt.iter().filter(|_| handling.is_none()).for_each(|attempt| judge.sweep.borrow_mut().tried(attempt));
        if Rc::strong_count(&self.places) > MOST_CONNECTIONS {
            judge.count_overflow(flow.to, "too many connections");
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let (relay, place) = (self.clone(), self.places.clone());
        Ok(async move {
            let service = match (attempt, handling) {
                (None, _) => Service::Dns,
                (Some(attempt), Some(handling)) => Service::Http(attempt.into(), handling),
                (Some(attempt), None) => {
                    let dialled = relay.dialler.dial(&attempt).await;
                    let dialled =
                        dialled.inspect_err(|error| tracing::debug!("cannot connect to {}: {error}", attempt.shown))?;
                    relay.shared.judge.sweep.borrow_mut().answered(flow.to);
                    relay.shared.judge.reached(&attempt);
                    Service::Relay((attempt, dialled).into())
                }
            };
            Ok(Opened { flow, service, _place: place })
        })
    }

    /// Its delivery begins at once. `from` is the client's address, which may have been unknown until now.
    pub fn serve(
        self: &Rc<Self>,
        client: TcpStream,
        from: SocketAddr,
        opened: Opened,
    ) -> impl Future<Output = ()> + use<> {
        let (Opened { flow, service, _place: place }, relay) = (opened, self.clone());
        let (flow, deliveries) = (Flow { from, ..flow }, &self.shared.deliveries);
        let work: futures_util::future::LocalBoxFuture<'static, ()> = match service {
            Service::Relay(dialled) => {
                let (attempt, dialled) = *dialled;
                let upstream = self.pipeline.upstream(&Attempt { flow, ..attempt }, dialled);
                let delivery = upstream.begin_delivery(deliveries);
                Box::pin(async move { relay.pipeline.run(client, upstream, delivery).await })
            }
            Service::Http(attempt, handling) => {
                let (delivery, attempt) = (deliveries.begin(attempt.shown.clone(), None), Attempt { flow, ..*attempt });
                Box::pin(async move { relay.pipeline.serve_http(client, attempt, handling, delivery).await })
            }
            Service::Dns => {
                let delivery = deliveries.begin(flow.to.to_string(), None);
                Box::pin(async move {
                    relay.shared.dns.serve_stream(flow, client).await.or_trace("answer DNS over TCP");
                    drop(delivery);
                })
            }
        };
        async move {
            work.await;
            drop(place);
        }
    }
}
