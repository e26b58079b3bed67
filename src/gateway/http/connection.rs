//! The tests' side of a connection: TLS, if they begin with it, and then HTTP/1 or HTTP/2.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use policy::{Handling, Host};
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::io::InspectReader;
use wire::framing::Framing;

use super::upstream::Pool;
use super::{LARGEST_HEAD, Local, MOST_HEADERS, Server};
use crate::gateway::drain::Delivery;
use crate::gateway::judge::Attempt;
use crate::trace::OrTrace;

const TLS_HANDSHAKE: u8 = 22;
const HTTP2_PREFACE: &[u8] = b"PRI ";

pub(super) struct Connection {
    pub server: Rc<Server>,
    pub attempt: Attempt,
    pub handling: Handling,
    pub is_secure: bool,
    /// As the client spelt it.
    pub tls_name: Option<String>,
    pub requests: Cell<u64>,
    /// The number of the request that has two lengths.
    pub ambiguous: Arc<OnceLock<u64>>,
    pub pool: Pool,
    /// Held between requests, when one more may wait in the socket as the tests end.
    pub idle: Cell<Option<Delivery>>,
}

/// Waits until either side speaks, and says whether that is a client with TLS.
pub async fn begins_https(client: &TcpStream, server: &TcpStream) -> bool {
    let (mut first, mut greeting) = ([0], [0]);
    tokio::select! {
        biased;
        _ = client.peek(&mut first) => first == [TLS_HANDSHAKE],
        _ = server.peek(&mut greeting) => false,
    }
}

impl Server {
    pub async fn serve(self: &Rc<Self>, client: TcpStream, attempt: Attempt, handling: Handling, delivery: Delivery) {
        let mut start = [0; HTTP2_PREFACE.len()];
        let Some(1..) = client.peek(&mut start).await.or_trace(format_args!("read a request to {}", attempt.shown))
        else {
            return;
        };
        let connection = Connection {
            server: self.clone(),
            attempt,
            handling,
            is_secure: start[0] == TLS_HANDSHAKE,
            tls_name: None,
            requests: Cell::new(0),
            ambiguous: Arc::default(),
            pool: Pool::default(),
            idle: Some(delivery).into(),
        };
        if connection.is_secure {
            connection.decrypt(client).await;
        } else {
            Rc::new(connection).speak(client, start == HTTP2_PREFACE).await;
        }
    }
}

impl Connection {
    async fn decrypt(mut self, client: TcpStream) {
        let handshake = async {
            let hello = LazyConfigAcceptor::new(Acceptor::default(), client).await?;
            self.tls_name = hello.client_hello().server_name().map(String::from);
            let named = self.tls_name.as_ref().and_then(|name| name.parse().ok()).filter(|host| self.is_for(host));
            let host = named.as_ref().unwrap_or(&self.attempt.target.host);
            hello.into_stream(self.server.setup.authority.server_config(host)?).await
        };
        match handshake.await {
            Ok(stream) => {
                let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                let connection = Rc::new(self);
                connection.speak(stream, is_http2).await;
                connection.note_if_unused();
            }
            Err(error) => self.report_handshake(&error),
        }
    }

    async fn speak(self: &Rc<Self>, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, is_http2: bool) {
        let connection = self.clone();
        let service = service_fn(move |request| Box::pin(connection.clone().exchange(request)));
        let (ambiguous, mut framing) = (self.ambiguous.clone(), (!is_http2).then(Framing::default));
        let stream = InspectReader::new(stream, move |bytes| {
            if let Some(number) = framing.as_mut().and_then(|framing| framing.feed(bytes)) {
                ambiguous.get_or_init(|| number);
            }
        });
        // One type of stream, so that hyper is compiled once.
        let stream = TokioIo::new(Box::new(stream) as Box<dyn Stream>);
        let served = if is_http2 {
            let mut options = http2::Builder::new(Local);
            options.auto_date_header(false).max_header_list_size(LARGEST_HEAD as u32);
            options.serve_connection(stream, service).await
        } else {
            let mut options = http1::Builder::new();
            options.auto_date_header(false).preserve_header_case(true).title_case_headers(true).half_close(true);
            options.max_buf_size(LARGEST_HEAD).max_header_size(LARGEST_HEAD).max_headers(MOST_HEADERS);
            options.header_read_timeout(None);
            options.serve_connection(stream, service).with_upgrades().await
        };
        self.idle.take();
        match served {
            Err(error) if error.is_parse() => self.report_unreadable(error.is_parse_too_large()),
            other => _ = other.or_trace(format_args!("serve the rest of a connection to {}", self.attempt.shown)),
        }
    }

    /// Whether the connection was made to this host. Loopback has many spellings.
    pub fn is_for(&self, host: &Host) -> bool {
        let is_loopback = |host: &Host| match host {
            Host::Name(name) => name.is_localhost() || name.as_str().ends_with(".localhost"),
            Host::Address(address) => address.is_loopback() || address.is_unspecified(),
        };
        *host == self.attempt.target.host || (is_loopback(host) && is_loopback(&self.attempt.target.host))
    }

    pub fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }

    pub fn begin_delivery(&self) -> Delivery {
        self.server.deliveries.begin(self.attempt.shown.clone(), None)
    }
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}
