//! Waits until the endpoints answer. The probes are the supervisor's, so the gateway never takes one for a test's.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::{select_ok, try_join_all};
use futures_util::stream::FuturesUnordered;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use policy::{Host, format_duration};
use rustls::pki_types::ServerName;
use sys::sockets::{self, Transport};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use super::{App, Endpoint};
use crate::gateway::Gateway;
use crate::sandbox::backend::Inbound;
use crate::trace::OrTrace;

const BETWEEN_PROBES: Duration = Duration::from_millis(20);
/// A probe with no answer stays open, and others join it ever more rarely. So neither a connection that the app has
/// forgotten holds up the run, nor does a slow first page get hundreds of requests.
const PATIENCE: std::ops::Range<Duration> = Duration::from_millis(75)..Duration::from_secs(4);
const LONGEST_PROBE: Duration = Duration::from_secs(120);
/// How long the rest of an answer is read, so that the app's log shows no broken pipe.
const LONGEST_BODY: Duration = Duration::from_secs(2);
const LAST_LOOK: Duration = Duration::from_millis(200);

pub struct Readiness<'a> {
    pub app: &'a App,
    pub gateway: &'a Gateway,
    /// Present if there is an app in the sandbox. A local endpoint then means that app alone.
    pub inbound: Option<&'a dyn Inbound>,
}

enum Setback {
    NotYet(String),
    Never(String),
}

impl Readiness<'_> {
    /// The error is a clause for the user.
    pub async fn wait(&self) -> Result<(), String> {
        try_join_all(self.app.wait_for.iter().map(|endpoint| self.wait_for(endpoint))).await.map(drop)
    }

    /// Whether only the app can answer there.
    pub fn is_the_apps(&self, endpoint: &Endpoint) -> bool {
        self.inbound.is_some() && !self.gateway.own_addresses(&endpoint.target).is_empty()
    }

    /// The first of the app's endpoints whose port has closed.
    pub async fn first_closed(&self) -> Option<&Endpoint> {
        for endpoint in self.app.wait_for.iter().filter(|endpoint| self.is_the_apps(endpoint)) {
            if let Ok(Err(_)) = timeout(LAST_LOOK, self.connect(endpoint)).await {
                return Some(endpoint);
            }
        }
        None
    }

    async fn wait_for(&self, endpoint: &Endpoint) -> Result<(), String> {
        let state = RefCell::new(String::new());
        timeout(self.app.wait_timeout, self.probe_until_ready(endpoint, &state)).await.unwrap_or_else(|_| {
            let (limit, state, port) = (format_duration(self.app.wait_timeout), state.take(), endpoint.target.port);
            let servers = sockets::servers(Transport::Tcp).or_trace("list the runner's servers").unwrap_or_default();
            let is_taken = self.is_the_apps(endpoint) && servers.iter().any(|server| server.port() == port);
            let hint = if is_taken { " The runner's own server on that port does not count." } else { "" };
            Err(format!(
                "{endpoint} was not ready within {limit}: {state}.{hint} If it needs longer, raise wait-timeout"
            ))
        })
    }

    async fn probe_until_ready(&self, endpoint: &Endpoint, state: &RefCell<String>) -> Result<(), String> {
        let (mut probes, mut patience) = (FuturesUnordered::new(), PATIENCE.start);
        loop {
            probes.push(timeout(LONGEST_PROBE, self.probe(endpoint)));
            let mut next = pin!(sleep(patience));
            loop {
                tokio::select! {
                                    () = &mut next => break,
                                    Some(ended) = probes.next() => match ended {
                                        Ok(Ok(())) => {
                tracing::debug!("{endpoint} is ready");
                return Ok(());
                }
                                        Ok(Err(Setback::Never(why))) => return Err(why),
                                        Ok(Err(Setback::NotYet(why))) => {
                                            *state.borrow_mut() = why;
                                            patience = Duration::ZERO;
                                            next.set(sleep(BETWEEN_PROBES));
                                        }
                                        Err(_) => {}
                                    },
                                }
            }
            if !patience.is_zero() {
                *state.borrow_mut() = "it gives no answer".into();
            }
            patience = (patience * 2).clamp(PATIENCE.start, PATIENCE.end);
        }
    }

    async fn probe(&self, endpoint: &Endpoint) -> Result<(), Setback> {
        let stream = self.connect(endpoint).await?;
        let Some(url) = &endpoint.url else { return Ok(()) };
        let status = match url.scheme() {
            "https" => async { get(url, encrypt(stream, &endpoint.target.host).await?).await }.await,
            _ => get(url, stream).await,
        };
        match status.map_err(|error| Setback::NotYet(format!("the request fails ({error})")))?.as_u16() {
            ..500 => Ok(()),
            status => Err(Setback::NotYet(format!("it answers with status {status}"))),
        }
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<TcpStream, Setback> {
        let (target, inbound) = (&endpoint.target, self.inbound.filter(|_| self.is_the_apps(endpoint)));
        let addresses = match inbound {
            Some(_) => {
                self.gateway.own_addresses(target).into_iter().map(|it| SocketAddr::new(it, target.port)).collect()
            }
            None => self.gateway.open_addresses(target).await.map_err(|reason| {
                Setback::Never(format!("wait-for names {target}, which the tests may not reach ({reason})"))
            })?,
        };
        if addresses.is_empty() {
            return Err(Setback::NotYet("its name has no address".into()));
        }
        let attempts = addresses.into_iter().map(|address| match inbound {
            Some(inbound) => inbound.connect(address),
            None => Box::pin(TcpStream::connect(address)),
        });
        select_ok(attempts).await.map(|(stream, _)| stream).map_err(|_| Setback::NotYet("nothing listens there".into()))
    }
}

/// A test server's certificate is its own, and a probe sends nothing secret.
async fn encrypt(stream: TcpStream, host: &Host) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
    let name = match host {
        Host::Name(name) => ServerName::try_from(name.to_string()).map_err(io::Error::other)?,
        Host::Address(address) => (*address).into(),
    };
    TlsConnector::from(database::postgres::unverified_tls().map_err(io::Error::other)?).connect(name, stream).await
}

async fn get(url: &Url, stream: impl AsyncRead + AsyncWrite + Unpin + 'static) -> io::Result<StatusCode> {
    let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(header::USER_AGENT, "contain-tests")
        .header(header::ACCEPT, "*/*")
        .header(header::CONNECTION, "close")
        .body(Empty::<Bytes>::new())
        .map_err(io::Error::other)?;
    let mut client = hyper::client::conn::http1::Builder::new();
    let client = client.title_case_headers(true).ignore_invalid_headers_in_responses(true);
    let (mut sender, connection) = client.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    // It ends when the request is dropped or its answer has been read, and the request gets its errors.
    spawn_local(connection);
    let (head, mut body) = sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
    spawn_local(timeout(LONGEST_BODY, async move { while let Some(Ok(_)) = body.frame().await {} }));
    Ok(head.status)
}
