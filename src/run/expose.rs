//! `--expose`: ports of the runner that lead to the tests' own listeners. They are sockets of ours, and go with us.

use std::io;
use std::net::{self, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use policy::{Exposure, Policy};
use protocol::{Cause, Failure};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::{JoinSet, spawn_local};

use super::decoys::OutputSearch;
use crate::events::Recorder;
use crate::sandbox::backend::Inbound;
use crate::sandbox::network::means_no_ipv6;
use crate::secrets::Decoys;
use crate::trace::OrTrace;
use crate::wiring::SERVER_ADDRESSES;

/// Further callers wait in the listener's queue.
const MOST_CONNECTIONS: usize = 2048;
const CHUNK_BYTES: usize = 32 << 10;

/// Takes the ports, so that one that is in use stops the run before anything is built.
pub fn bind(policy: &Policy) -> Result<Vec<net::TcpListener>, Failure> {
    let mut wanted: Vec<Exposure> = policy.network.expose.iter().map(|setting| setting.value).collect();
    // An address that a wildcard takes already cannot be bound beside it.
    wanted.sort_by_key(|exposure| !exposure.address.is_some_and(|address| address.is_unspecified()));
    let mut listeners = Vec::new();
    for (index, exposure) in wanted.iter().enumerate() {
        for address in exposure.addresses().into_iter().filter(|it| !wanted[..index].iter().any(|by| by.takes(*it))) {
            let is_optional = exposure.address.is_none() && address.is_ipv6();
            let advice = match listen(address) {
                Ok(listener) => {
                    listeners.push(listener);
                    continue;
                }
                Err(error) => match error.kind() {
                    io::ErrorKind::AddrInUse => "it is in use. Stop what listens there, or choose another port".into(),
                    io::ErrorKind::PermissionDenied => "this user may not listen there. Choose a higher port".into(),
                    io::ErrorKind::AddrNotAvailable if is_optional => continue,
                    io::ErrorKind::AddrNotAvailable => "the runner has no such address".into(),
                    _ if is_optional && means_no_ipv6(&error) => continue,
                    _ => error.to_string(),
                },
            };
            return Err(Failure::new(Cause::Other, format!("cannot expose {address}: {advice}")));
        }
    }
    Ok(listeners)
}

fn listen(address: SocketAddr) -> io::Result<net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    socket.listen(i32::MAX)?;
    Ok(socket.into())
}

pub struct Exposed {
    acceptors: JoinSet<()>,
    relay: Rc<Relay>,
}

struct Relay {
    inbound: Rc<dyn Inbound>,
    decoys: Option<Arc<Decoys>>,
    recorder: Arc<Recorder>,
    room: Arc<Semaphore>,
    /// Each connection holds a receiver until all that the tests sent has been passed on.
    answering: watch::Sender<()>,
}

impl Exposed {
    pub fn serve(
        listeners: Vec<net::TcpListener>,
        inbound: Rc<dyn Inbound>,
        decoys: Option<Arc<Decoys>>,
        recorder: Arc<Recorder>,
    ) -> io::Result<Self> {
        let (room, answering) = (Semaphore::new(MOST_CONNECTIONS).into(), watch::Sender::new(()));
        let (relay, mut acceptors) = (Rc::new(Relay { inbound, decoys, recorder, room, answering }), JoinSet::new());
        for listener in listeners {
            acceptors
                .spawn_local(relay.clone().accept(listener.local_addr()?.port(), TcpListener::from_std(listener)?));
        }
        Ok(Self { acceptors, relay })
    }

    /// Call this when the tests have ended. It closes the ports, and returns once the last answers have been passed on.
    pub async fn close(mut self) {
        self.acceptors.shutdown().await;
        self.relay.answering.closed().await;
    }
}

impl Relay {
    async fn accept(self: Rc<Self>, port: u16, listener: TcpListener) {
        while let Ok(place) = self.room.clone().acquire_owned().await {
            let Some((caller, from)) = listener.accept().await.or_trace("accept on an exposed port") else {
                // A full table of descriptors passes.
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let relay = self.clone();
            spawn_local(async move {
                relay.relay(caller, port).await.or_trace(format_args!("relay from {from} to the tests' port {port}"));
                drop(place);
            });
        }
    }

    /// A caller that comes before the tests listen is reset, as is one whose server breaks off.
    async fn relay(&self, mut caller: TcpStream, port: u16) -> io::Result<()> {
        let answering = self.answering.subscribe();
        let mut server = self.dial(port).await.inspect_err(|_| reset_on_close(&caller))?;
        tracing::debug!("a caller has reached the tests' port {port}");
        let place = format!("an answer on the exposed port {port}");
        let search = self.decoys.as_ref().map(|decoys| OutputSearch::within(place, decoys, &self.recorder));
        let ((from_caller, to_caller), (from_server, to_server)) = (caller.split(), server.split());
        let outward = async {
            copy(from_server, to_caller, search).await?;
            drop(answering);
            Ok(())
        };
        let inward = async {
            match copy(from_caller, to_server, None).await {
                // A server that has stopped reading may have answered all the same.
                Err(Broken::Writing(error)) => {
                    tracing::debug!("the tests' port {port} takes no more: {error}");
                    Ok(())
                }
                copied => copied,
            }
        };
        tokio::try_join!(outward, inward).map(drop).map_err(|(Broken::Reading(error) | Broken::Writing(error))| {
            [&caller, &server].into_iter().for_each(reset_on_close);
            error
        })
    }

    async fn dial(&self, port: u16) -> io::Result<TcpStream> {
        for address in SERVER_ADDRESSES {
            if let Ok(server) = self.inbound.connect(SocketAddr::new(address, port)).await {
                return Ok(server);
            }
        }
        Err(io::Error::other("nothing listens there"))
    }
}

enum Broken {
    Reading(io::Error),
    Writing(io::Error),
}

/// Passes the end on too, which leaves the other direction open.
async fn copy(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, mut search: Option<OutputSearch>) -> Result<(), Broken> {
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        let length = from.read(&mut chunk).await.map_err(Broken::Reading)?;
        if length == 0 {
            return to.shutdown().await.map_err(Broken::Writing);
        }
        search.iter_mut().for_each(|search| search.feed(&chunk[..length]));
        to.write_all(&chunk[..length]).await.map_err(Broken::Writing)?;
    }
}

fn reset_on_close(stream: &TcpStream) {
    SockRef::from(stream).set_linger(Some(Duration::ZERO)).or_trace("reset a connection");
}
