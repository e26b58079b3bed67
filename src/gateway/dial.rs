//! Opens the runner's side of an allowed TCP connection.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use policy::{Host, Stub};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::TcpStream;

use super::judge::{Attempt, Judge};
use super::proxy::{self, EchoGuard, Forwarding, Proxies, Route};
use super::resolver::Resolver;
use crate::sandbox::backend::Inbound;
use crate::trace::OrTrace;

/// How long one of several addresses gets before the next is tried.
const DIAL_PATIENCE: Duration = Duration::from_secs(4);

/// How a connection leaves the runner.
pub enum Way {
    Direct(SocketAddr),
    Tunnel,
    Forwarded(Forwarding),
}

pub struct Dialled {
    pub stream: TcpStream,
    pub way: Way,
    pub echo_guard: Option<EchoGuard>,
}

pub struct Dialler {
    judge: Rc<Judge>,
    resolver: Rc<Resolver>,
    proxies: Rc<Proxies>,
    proxy_client: proxy::Client,
    inbound: Option<Rc<dyn Inbound>>,
}

impl Dialler {
    pub fn new(
        judge: Rc<Judge>,
        resolver: Rc<Resolver>,
        proxies: Rc<Proxies>,
        inbound: Option<Rc<dyn Inbound>>,
    ) -> Self {
        Self { proxy_client: proxy::Client::new(judge.clone(), resolver.clone()), judge, resolver, proxies, inbound }
    }

    pub async fn dial(&self, attempt: &Attempt) -> io::Result<Dialled> {
        let route = match &attempt.target.host {
            Host::Name(name) if !self.resolver.settings.is_internal(name.as_str()) => {
                self.proxies.route(name, attempt.target.port)
            }
            _ => Route::Direct,
        };
        match route {
            Route::Direct => {
                let (stream, address) = connect_to_any(self.judge.addresses(attempt).await?).await?;
                self.judge.check_late_listener(attempt, address)?;
                Ok(Dialled { stream, way: Way::Direct(address), echo_guard: None })
            }
            Route::Through(proxy) => Box::pin(self.proxy_client.dial(proxy, attempt)).await,
            Route::Unusable => {
                self.judge
                    .report_proxy(attempt, "is not given as an http:// URL, with any / ? or # in its password escaped");
                Err(io::ErrorKind::ConnectionRefused.into())
            }
        }
    }

    /// As for the tests, their own server comes before the runner's.
    pub async fn dial_stub(&self, behalf: &Attempt, stub: &Stub) -> io::Result<Dialled> {
        for (inbound, address) in
            self.inbound.iter().flat_map(|it| stub.on_loopback().into_iter().map(move |to| (it, to)))
        {
            if let Some(stream) =
                inbound.connect(address).await.or_trace(format_args!("reach {address} in the sandbox"))
            {
                return Ok(Dialled { stream, way: Way::Direct(address), echo_guard: None });
            }
        }
        let attempt = self.judge.admit_stub(behalf, stub).await.ok_or(io::ErrorKind::ConnectionRefused)??;
        self.dial(&attempt).await.inspect(|_| self.judge.reached(&attempt))
    }
}

pub async fn connect_to_any(mut addresses: Vec<SocketAddr>) -> io::Result<(TcpStream, SocketAddr)> {
    let last = addresses.pop().ok_or(io::ErrorKind::ConnectionRefused)?;
    for address in addresses {
        let connected =
            tokio::time::timeout(DIAL_PATIENCE, connect(address)).await.unwrap_or_else(|late| Err(late.into()));
        if let Some(server) = connected.or_trace(format_args!("connect to {address}")) {
            return Ok((server, address));
        }
    }
    Ok((connect(last).await?, last))
}

async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    if address.ip().is_loopback() {
        disable_pacing(&socket);
    }
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
        _ => {}
    }
    let server = TcpStream::from_std(socket.into())?;
    // A server on the runner has answered already, which spares a turn of the event loop.
    if server.peer_addr().is_err() {
        server.writable().await?;
        server.take_error()?.map_or(Ok(()), Err)?;
    }
    Ok(server)
}

/// For a socket whose peer is on this machine. Where BBR is the default, its pacing costs a quarter of the relay's
/// throughput. Every user may choose Reno.
pub fn disable_pacing(socket: &impl AsFd) {
    SockRef::from(socket).set_tcp_congestion(b"reno").or_trace("turn off pacing");
}
