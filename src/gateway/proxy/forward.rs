//! Plain HTTP through a proxy that gives no tunnel to its port: each request is rewritten for the proxy.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use http::HeaderValue;
use policy::Target;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use wire::sniff::Piece;

use super::settings::Proxy;
use crate::gateway::stream::{Filter, Step};

pub struct Forwarding {
    origin: String,
    authorization: String,
    /// Counts the connections that may hold a rewritten head.
    _place: Rc<()>,
}

impl Forwarding {
    pub(super) fn new(proxy: &Proxy, target: &Target, place: Rc<()>) -> Self {
        let origin = if target.port == 80 { format!("http://{}", target.host) } else { format!("http://{target}") };
        Self { origin, authorization: proxy.authorization(), _place: place }
    }

    pub fn credentials(&self) -> Option<HeaderValue> {
        self.authorization.split_once(": ")?.1.trim_end().parse().ok()
    }

    /// Nothing, if this is no request that the proxy may read.
    pub fn step(&self, piece: &Piece, waiting: &[u8]) -> Option<Step> {
        let Piece::Request(head) = piece else { return None };
        let with = wire::proxy::absolute_form(head, waiting, &self.origin, &self.authorization)?;
        Some(Step::Replace { length: head.length, with })
    }
}

/// Some proxies quote the request in their error pages. This ends a reply that holds the credentials.
pub struct EchoGuard {
    /// Their longest part that reads the same when a page escapes it.
    needle: Vec<u8>,
    tail: Vec<u8>,
}

impl EchoGuard {
    pub(super) fn new(proxy: &Proxy) -> Option<Self> {
        let token = proxy.credentials.as_deref()?;
        let part = token.split(['+', '/', '=']).max_by_key(|part| part.len()).filter(|part| part.len() >= 8);
        Some(Self { needle: part.unwrap_or(token).into(), tail: Vec::new() })
    }

    /// For a connection that is read rather than spliced.
    pub fn around(self, stream: TcpStream) -> impl AsyncRead + AsyncWrite + Unpin {
        let (reader, writer) = stream.into_split();
        tokio::io::join(Guarded(reader, self), writer)
    }
}

struct Guarded(OwnedReadHalf, EchoGuard);

impl AsyncRead for Guarded {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(context, into))?;
        Poll::Ready(self.1.look(&into.filled()[before..]).map(drop))
    }
}

impl Filter for EchoGuard {
    fn look(&mut self, waiting: &[u8]) -> io::Result<Step> {
        let bytes = [&self.tail, waiting].concat();
        if memchr::memmem::find(&bytes, &self.needle).is_some() {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the proxy's reply holds its credentials"));
        }
        self.tail = bytes[bytes.len().saturating_sub(self.needle.len())..].into();
        Ok(Step::Pass(waiting.len()))
    }
}
