//! The runner's side of a connection: dialled at the first request that may go out, verified, and kept alive.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;

use http::header::{CONTENT_TYPE, COOKIE, HOST, PROXY_AUTHORIZATION};
use http::uri::Authority;
use http::{HeaderValue, Request, Response, Uri, Version};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use policy::{Handling, Host, Stub, is_internal_name};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;

use super::body::{self, Body};
use super::connection::{Stream, tls_error};
use super::exchange::Exchange;
use super::findings::Problem;
use super::{LARGEST_HEAD, Local, MOST_HEADERS};
use crate::gateway::dial::{Dialled, Way};
use crate::gateway::judge::{Attempt, Refusal};
use crate::trace::OrTrace;

/// Those that never left give the request's body back.
pub(super) enum Failure {
    Denied(Body),
    /// With what the client is told.
    Unanswered(Body, String),
    /// The server hung up, or said something that is no HTTP.
    Broken(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

/// What the server is asked for.
pub(super) struct Address {
    is_secure: bool,
    authority: Authority,
    path_and_query: String,
}

impl Address {
    pub fn of(exchange: &Exchange, uri: &Uri) -> Self {
        // A signature may cover the path as it is spelt, so only one with dots is rewritten: to what was judged.
        let has_dots = uri.path().split('/').count() != exchange.path.as_str().split('/').count()
            || uri.path().to_ascii_lowercase().replace("%2e", ".").split('/').any(|it| it == "." || it == "..");
        let path = if has_dots && exchange.connection.handling == Handling::Rules {
            exchange.path.as_str()
        } else {
            uri.path()
        };
        let path_and_query = uri.query().map_or_else(|| path.into(), |query| format!("{path}?{query}"));
        let Handling::Stub(stub) = &exchange.connection.handling else {
            return Self {
                is_secure: exchange.connection.is_secure,
                authority: exchange.authority.clone(),
                path_and_query,
            };
        };
        // A mock of several hosts needs the one that was meant. At a public name, that could be another's site.
        let is_public = matches!(&stub.server.host, Host::Name(name) if !is_internal_name(name.as_str()));
        let own = stub.url.authority().parse().ok().filter(|_| is_public);
        Self {
            is_secure: stub.url.scheme() == "https",
            authority: own.unwrap_or_else(|| exchange.authority.clone()),
            path_and_query: format!("{}{path_and_query}", stub.url.path().trim_end_matches('/')),
        }
    }

    fn uri(&self, is_absolute: bool) -> io::Result<Uri> {
        let scheme = if self.is_secure { "https" } else { "http" };
        let origin = if is_absolute { format!("{scheme}://{}", self.authority) } else { String::new() };
        (origin + &self.path_and_query).parse().map_err(io::Error::other)
    }
}

enum Link {
    /// With what the runner's proxy needs, if it forwards the requests itself.
    Http1(http1::SendRequest<Body>, Option<Option<HeaderValue>>),
    Http2(http2::SendRequest<Body>),
}

/// The links of one of the tests' connections. It has several only if they speak HTTP/2 and the server does not.
#[derive(Default)]
pub(super) struct Pool {
    links: RefCell<Vec<Link>>,
    choosing: Mutex<()>,
}

impl Pool {
    pub async fn send(
        &self,
        exchange: &Exchange,
        address: &Address,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Failure> {
        let is_http2 = request.version() == Version::HTTP_2;
        loop {
            let turn = self.choosing.lock().await;
            let kept = self.kept(is_http2).await;
            let is_kept = kept.is_some();
            let is_grpc =
                request.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"));
            let mut link = match kept {
                Some(link) => link,
                None => match connect(exchange, address.is_secure, is_http2 && (address.is_secure || is_grpc)).await {
                    Ok(link) => link,
                    Err(None) => return Err(Failure::Denied(request.into_body())),
                    Err(Some(problem)) => {
                        return Err(Failure::Unanswered(request.into_body(), exchange.report_problem(&problem)));
                    }
                },
            };
            link.address(&mut request, address)?;
            let reply = match &mut link {
                Link::Http1(sender, _) => futures_util::future::Either::Left(sender.try_send_request(request)),
                Link::Http2(sender) => futures_util::future::Either::Right(sender.try_send_request(request)),
            };
            self.links.borrow_mut().push(link);
            drop(turn);
            match reply.await {
                Ok(response) => return Ok(response.map(body::incoming)),
                // The server had closed a connection that was kept, and nothing was sent.
                Err(mut error) => match error.take_message().filter(|_| is_kept) {
                    Some(unsent) => request = unsent,
                    None => return Err(io::Error::other(error.into_error()).into()),
                },
            }
        }
    }

    async fn kept(&self, is_http2: bool) -> Option<Link> {
        let mut link = {
            let mut links = self.links.borrow_mut();
            links.retain(|link| !link.is_closed());
            // An HTTP/1 client has had its last reply, so its link is free in a moment.
            let is_free = |link: &Link| !is_http2 || !matches!(link, Link::Http1(sender, _) if !sender.is_ready());
            let position = links.iter().position(is_free)?;
            links.swap_remove(position)
        };
        if let Link::Http1(sender, _) = &mut link {
            sender.ready().await.or_trace("use a connection again")?;
        }
        Some(link)
    }
}

impl Link {
    fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender, _) => sender.is_closed(),
            Self::Http2(sender) => sender.is_closed(),
        }
    }

    fn address(&self, request: &mut Request<Body>, address: &Address) -> io::Result<()> {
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
async fn connect(exchange: &Exchange, is_secure: bool, wants_http2: bool) -> Result<Link, Option<Problem>> {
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
        None => server.dialler.dial(&attempt).await,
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
        handshake(stream, is_http2, proxy.map(|proxy| proxy.credentials())).await.map_err(io::Error::other)
    };
    link.await.map_err(problem)
}

async fn handshake(stream: Box<dyn Stream>, is_http2: bool, proxy: Option<Option<HeaderValue>>) -> hyper::Result<Link> {
    let stream = TokioIo::new(stream);
    if is_http2 {
        let (sender, work) =
            http2::Builder::new(Local).max_header_list_size(LARGEST_HEAD as u32).handshake(stream).await?;
        tokio::task::spawn_local(async { work.await.or_trace("keep a connection to a server") });
        return Ok(Link::Http2(sender));
    }
    let mut options = http1::Builder::new();
    options.preserve_header_case(true).title_case_headers(true).max_buf_size(LARGEST_HEAD).max_headers(MOST_HEADERS);
    let (sender, work) = options.allow_obsolete_multiline_headers_in_responses(true).handshake(stream).await?;
    tokio::task::spawn_local(async { work.with_upgrades().await.or_trace("keep a connection to a server") });
    Ok(Link::Http1(sender, proxy))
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
