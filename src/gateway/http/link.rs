//! One connection to a server or a stub, whose certificate is verified before anything is sent.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::future::Either;
use http::header::{COOKIE, HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, Version};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use policy::{Handling, Host, Stub, Target};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use super::body::Body;
use super::connection::{Connection, Stream, tls_error};
use super::exchange::Exchange;
use super::findings::Problem;
use super::unsent::{Watched, deliver};
use super::upstream::Address;
use super::{LARGEST_HEAD, Local, MOST_HEADERS};
use crate::gateway::dial::{Dialled, Way};
use crate::gateway::judge::{Attempt, Refusal};
use crate::trace::OrTrace;

pub(super) enum Link {
    /// With what the runner's proxy needs, if it forwards the requests itself.
    Http1(http1::SendRequest<Body>, Option<Option<HeaderValue>>),
    Http2(http2::SendRequest<Body>),
}

impl Link {
    pub fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender, _) => sender.is_closed(),
            Self::Http2(sender) => sender.is_closed(),
        }
    }

    pub fn address(&self, request: &mut Request<Body>, address: &Address) -> io::Result<()> {
        let Self::Http1(_, proxy) = self else {
            request.headers_mut().remove(HOST);
            (*request.uri_mut(), *request.version_mut()) = (address.uri(true)?, Version::HTTP_2);
            return Ok(());
        };
        *request.uri_mut() = address.uri(proxy.is_some())?;
        *request.version_mut() = request.version().min(Version::HTTP_11);
        let headers = request.headers_mut();
        headers.insert(HOST, address.authority.as_str().parse().map_err(io::Error::other)?);
        headers.extend(proxy.clone().flatten().map(|credentials| (PROXY_AUTHORIZATION, credentials)));
        // HTTP/2 splits them.
        let cookies = Vec::from_iter(headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes));
        if cookies.len() > 1 {
            headers.insert(COOKIE, HeaderValue::from_bytes(&cookies.join(&b"; "[..])).map_err(io::Error::other)?);
        }
        Ok(())
    }
}

/// With no problem, the policy has refused the address and said so.
pub(super) async fn connect(exchange: &Exchange, is_secure: bool, wants_http2: bool) -> Result<Link, Option<Problem>> {
    let (connection, server) = (&exchange.connection, &exchange.connection.server);
    let attempt = Attempt { culprit: Some(exchange.by.clone()), is_fallback: false, ..connection.attempt.clone() };
    let stub: Option<&Stub> = if let Handling::Stub(stub) = &connection.handling { Some(stub) } else { None };
    let (who, host, fix) = match stub {
        Some(stub) => (format!("its stub at {}", stub.server), &stub.server.host, "Start the stub before the tests."),
        None => {
            ("the server".into(), &attempt.target.host, "Check the host and the port, or use a recording or a stub.")
        }
    };
    let problem = |error: io::Error| match tls_error(&error) {
        _ if Refusal::is_cause_of(&error) => None,
        Some(error @ rustls::Error::InvalidCertificate(_)) => Some(Problem {
            what: format!("{who} could not prove its name ({error}), and was sent nothing"),
            fix: "If its authority is a private one, add that to the runner's, or name it in SSL_CERT_FILE.",
        }),
        _ => Some(Problem { what: format!("{who} cannot be reached: {error}"), fix }),
    };
    let dialled = match stub {
        Some(stub) => server.dialler.dial_stub(&attempt, stub).await,
        None => dial_either_loopback(exchange, &attempt).await,
    };
    let Dialled { stream, way, echo_guard } = dialled.map_err(problem)?;
    if connection.handling == Handling::Open {
        server.judge.reached(&attempt);
    }
    let proxy = if let Way::Forwarded(forwarding) = way { Some(forwarding) } else { None };
    let link = async {
        let (stream, is_http2): (Box<dyn Stream>, _) = match (is_secure, &proxy, echo_guard) {
            (true, Some(_), _) => return Err(io::Error::other("the runner's proxy refuses a tunnel")),
            (true, None, _) => {
                let stream = server.roots.get_or_init(Verifier::new).connect(host, stream, wants_http2).await?;
                let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                (Box::new(stream), is_http2)
            }
            (false, _, Some(guard)) => (Box::new(guard.around(stream)), false),
            (false, _, None) => (Box::new(stream), wants_http2 && proxy.is_none()),
        };
        handshake(connection, stream, is_http2, proxy.map(|proxy| proxy.credentials())).await.map_err(io::Error::other)
    };
    link.await.map_err(problem)
}

/// A client tries `localhost` in both families, but the gateway has accepted its first try before it dials.
async fn dial_either_loopback(exchange: &Exchange, attempt: &Attempt) -> io::Result<Dialled> {
    let Connection { server, handling, .. } = &*exchange.connection;
    let dialled = server.dialler.dial(attempt).await;
    let other: IpAddr = match attempt.target.host {
        _ if dialled.is_ok() || !exchange.authority.host().eq_ignore_ascii_case("localhost") => return dialled,
        Host::Address(IpAddr::V6(Ipv6Addr::LOCALHOST)) => Ipv4Addr::LOCALHOST.into(),
        Host::Address(IpAddr::V4(Ipv4Addr::LOCALHOST)) => Ipv6Addr::LOCALHOST.into(),
        _ => return dialled,
    };
    let target = Target { host: other.into(), port: attempt.target.port };
    // A rule for requests may name only the first.
    if *handling != Handling::Record || server.judge.policy.handling(&target).as_ref() != Some(handling) {
        return dialled;
    }
    server.dialler.dial(&Attempt { target, ..attempt.clone() }).await
}

async fn handshake(
    connection: &Connection,
    stream: Box<dyn Stream>,
    is_http2: bool,
    proxy: Option<Option<HeaderValue>>,
) -> hyper::Result<Link> {
    let waits = Arc::new(AtomicBool::new(false));
    let stream = TokioIo::new(Watched(stream, waits.clone()));
    let (link, work) = if is_http2 {
        let mut options = http2::Builder::new(Local);
        let (sender, work) = options.max_header_list_size(LARGEST_HEAD as u32).handshake(stream).await?;
        (Link::Http2(sender), Either::Left(work))
    } else {
        let mut options = http1::Builder::new();
        options.preserve_header_case(true).title_case_headers(true).allow_obsolete_multiline_headers_in_responses(true);
        let (sender, work) = options.max_buf_size(LARGEST_HEAD).max_headers(MOST_HEADERS).handshake(stream).await?;
        (Link::Http1(sender, proxy), Either::Right(work.with_upgrades()))
    };
    let (deliveries, shown) = (connection.server.deliveries.clone(), connection.attempt.shown.clone());
    tokio::task::spawn_local(async move {
        let kept = deliver(work, &waits, || deliveries.begin(shown.clone(), None)).await;
        kept.or_trace(format_args!("keep a connection to {shown}"));
    });
    Ok(link)
}

/// Trusts the runner's authorities, and never the run's own. One configuration offers HTTP/2.
pub(super) struct Verifier([Arc<ClientConfig>; 2]);

impl Verifier {
    fn new() -> Self {
        let (found, mut roots) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
        found.errors.iter().for_each(|error| tracing::debug!("cannot read the runner's authorities: {error}"));
        roots.add_parsable_certificates(found.certs);
        let config = ClientConfig::builder_with_provider(super::cryptography())
            .with_safe_default_protocol_versions()
            .expect("ring has these versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
        Self([&["http/1.1"][..], &["h2", "http/1.1"]].map(|protocols| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
            Arc::new(config)
        }))
    }

    async fn connect<S: Stream>(
        &self,
        host: &Host,
        stream: S,
        wants_http2: bool,
    ) -> io::Result<tokio_rustls::client::TlsStream<S>> {
        let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
        TlsConnector::from(self.0[usize::from(wants_http2)].clone()).connect(name, stream).await
    }
}
