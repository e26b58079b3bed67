//! Sends a request on, over a link that is opened at the first request that may go out and then kept alive.

use std::cell::RefCell;
use std::io;

use futures_util::future::Either;
use http::header::CONTENT_TYPE;
use http::uri::Authority;
use http::{Request, Response, Uri, Version};
use policy::{Handling, Host, is_internal_name};
use tokio::sync::Mutex;

use super::body::{self, Body};
use super::exchange::Exchange;
use super::link::{Link, connect};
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
    pub authority: Authority,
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

    pub fn uri(&self, is_absolute: bool) -> io::Result<Uri> {
        let scheme = if self.is_secure { "https" } else { "http" };
        let origin = if is_absolute { format!("{scheme}://{}", self.authority) } else { String::new() };
        (origin + &self.path_and_query).parse().map_err(io::Error::other)
    }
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
                Link::Http1(sender, _) => Either::Left(sender.try_send_request(request)),
                Link::Http2(sender) => Either::Right(sender.try_send_request(request)),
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
