//! One request: where it is for, whether it may go there, and who answers it.

use std::io;
use std::rc::Rc;

use futures_util::FutureExt;
use http::header::{ALT_SVC, CONNECTION, CONTENT_TYPE, EXPECT, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use policy::finding::Culprit;
use policy::{Handling, Host, HttpRequest, RequestPath, Target};
use wire::head::{self, Upgrade};

use super::body::{self, Body};
use super::connection::Connection;
use super::findings::Denial;
use super::keys::Keys;
use super::record::Entry;
use super::tunnel;
use super::upstream::{Address, Failure};
use crate::events::{Activity, Source};

/// What the steps of an exchange know of its request.
pub(super) struct Exchange {
    pub connection: Rc<Connection>,
    pub method: String,
    /// The host that the request names, which is the connection's unless it is denied.
    pub authority: Authority,
    pub path: RequestPath,
    pub upgrade: Upgrade,
    /// Redacted, and without the query.
    pub url: String,
    pub by: Culprit,
}

impl Connection {
    /// An error closes the connection with no reply, as the real server did.
    pub(super) async fn exchange(self: Rc<Self>, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let sending = self.idle.take().unwrap_or_else(|| self.begin_delivery());
        let named = head::authority(&head, self.scheme());
        let exchange = Rc::new(Exchange::new(self.clone(), &head, named.clone().unwrap_or_default())?);
        let body = exchange.search_for_decoys(&head, body::incoming(body));
        let request = Request::from_parts(head, body::holding(body, sending));
        let verdict = named.map_err(Denial::Flaw).and_then(|_| exchange.judge(&request));
        let mut entry = Entry::new(&exchange, request.uri().query());
        let response = match verdict {
            Ok(()) => exchange.answer(request, &mut entry).await?,
            Err(denial) => refuse(request.into_body(), StatusCode::FORBIDDEN, &exchange.deny(&denial)),
        };
        entry.status = Some(response.status().as_u16());
        Ok(response.map(|body| body::holding(body, UntilIdle(self))))
    }
}

struct UntilIdle(Rc<Connection>);

impl Drop for UntilIdle {
    fn drop(&mut self) {
        self.0.idle.set(Some(self.0.begin_delivery()));
    }
}

impl Exchange {
    fn new(connection: Rc<Connection>, head: &Parts, named: Option<Authority>) -> io::Result<Self> {
        let (attempt, judge) = (&connection.attempt, &connection.server.judge);
        let authority = named.map_or_else(|| attempt.target.to_string().parse(), Ok).map_err(io::Error::other)?;
        let (path, upgrade) = (RequestPath::new(head.uri.path()), head::upgrade(&head.headers));
        let name = if let Host::Name(name) = &attempt.target.host { Some(name.as_str()) } else { None };
        let is_first = connection.requests.replace(connection.requests.get() + 1) == 0;
        let (from, to) = (attempt.flow.from, attempt.flow.to);
        let activity = Activity::Request { address: to.ip(), name, port: to.port(), is_first };
        let by = judge.attributor.behind_socket(attempt.transport, from, to, activity);
        if is_first && connection.is_secure {
            connection.note_trust(&by);
        }
        let method = judge.recorder.redact(head.method.as_str()).into_owned();
        let mut exchange = Self { connection, method, authority, path, upgrade, url: String::new(), by };
        exchange.url = exchange.shown_url(head.uri.path());
        Ok(exchange)
    }

    fn shown_url(&self, raw_path: &str) -> String {
        let recorder = &self.connection.server.judge.recorder;
        // Before the case or an escape is lost, or a secret would no longer be recognised.
        let host = recorder.redact(self.authority.host()).trim_end_matches('.').to_ascii_lowercase();
        let port = self.authority.port_u16().or(Some(self.target().port)).filter(|port| *port != self.default_port());
        let path = match recorder.redact(raw_path) {
            redacted if redacted != raw_path => redacted,
            _ => recorder.redact(self.path.as_str()),
        };
        format!("{}://{host}{}{path}", self.scheme(), port.map(|port| format!(":{port}")).unwrap_or_default())
    }

    fn default_port(&self) -> u16 {
        if self.connection.is_secure { 443 } else { 80 }
    }

    /// As a rule spells it.
    fn scheme(&self) -> &'static str {
        match (self.upgrade, self.connection.is_secure) {
            (Upgrade::WebSocket, true) => "wss",
            (Upgrade::WebSocket, false) => "ws",
            _ => self.connection.scheme(),
        }
    }

    /// `METHOD URL`, which is also the rule that opens it.
    pub fn subject(&self) -> String {
        format!("{} {}", self.method, self.url)
    }

    pub fn target(&self) -> &Target {
        &self.connection.attempt.target
    }

    fn judge(&self, request: &Request<Body>) -> Result<(), Denial> {
        let connection = &*self.connection;
        if connection.ambiguous.get() == Some(&connection.requests.get()) {
            return Err(Denial::Flaw(head::TWO_LENGTHS));
        }
        let is_own = |name: &str| name.trim_matches(['[', ']']).parse().is_ok_and(|host| connection.is_for(&host));
        let has_port = self.authority.port_u16().is_none_or(|port| port == self.target().port);
        if !is_own(self.authority.host()) || !has_port || !connection.tls_name.as_deref().is_none_or(is_own) {
            return Err(Denial::OtherHost);
        }
        // A reply in an unknown protocol could not be searched for the key.
        if self.upgrade == Upgrade::Other && connection.keys().next().is_some() {
            return Err(Denial::Flaw("an upgrade to another protocol than WebSocket"));
        }
        match connection.handling {
            Handling::Rules => self.judge_by_rules(request).or_else(|denial| self.audit(denial)),
            _ => Ok(()),
        }
    }

    fn judge_by_rules(&self, request: &Request<Body>) -> Result<(), Denial> {
        let policy = &self.connection.server.judge.policy;
        let (scheme, target, path) = (self.scheme(), self.target(), &self.path);
        let rule_for = |method: &str| policy.rule_for(&HttpRequest { method, scheme, target, path });
        let rule = rule_for(request.method().as_str()).ok_or(Denial::NoRule)?;
        if self.upgrade == Upgrade::Other {
            return Err(Denial::Flaw("an upgrade to another protocol than WebSocket"));
        }
        if let Some(header) = head::routing_header(request.headers()) {
            return Err(Denial::Rerouted(header));
        }
        if let Some(method) = head::other_methods(request.uri(), request.headers()).find(|it| rule_for(it).is_none()) {
            return Err(Denial::OtherMethod(method));
        }
        tracing::debug!("{}: allowed (the rule {})", self.subject(), rule.value);
        Ok(())
    }

    async fn answer(self: &Rc<Self>, request: Request<Body>, entry: &mut Entry) -> io::Result<Response<Body>> {
        let (source, answer) = match &self.connection.handling {
            Handling::Stub(_) => (Source::Stub, self.forward(request).boxed_local()),
            Handling::Replay => (Source::Recording, self.replay(request).boxed_local()),
            Handling::Record => (Source::Network, self.record(request).boxed_local()),
            _ => (Source::Network, self.forward(request).boxed_local()),
        };
        entry.source = source;
        match answer.await {
            Ok(response) => Ok(response),
            Err(Failure::Broken(error)) => Err(error),
            Err(Failure::Denied(body)) => {
                entry.source = Source::Denied;
                Ok(refuse(body, StatusCode::FORBIDDEN, &format!("the policy denies where {} leads", self.subject())))
            }
            Err(Failure::Unanswered(body, why)) => Ok(refuse(body, StatusCode::BAD_GATEWAY, &why)),
        }
    }

    /// To the real server or to the stub.
    pub async fn forward(self: &Rc<Self>, mut request: Request<Body>) -> Result<Response<Body>, Failure> {
        let upgraded = request.extensions_mut().remove::<OnUpgrade>();
        let is_upgrade = matches!(self.upgrade, Upgrade::WebSocket | Upgrade::Other);
        let may_go_unread =
            ![Method::POST, Method::PUT, Method::PATCH].contains(request.method()) && !request.body().is_end_stream();
        let is_get = request.method() == Method::GET;
        let headers = request.headers_mut();
        if self.connection.server.decoys.is_some() {
            // Compressed messages could not be searched.
            headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        }
        // hyper has the client go on once the body is asked for.
        headers.remove(EXPECT);
        if self.upgrade == Upgrade::Http2 {
            [UPGRADE.as_str(), CONNECTION.as_str(), "http2-settings"].into_iter().for_each(|it| _ = headers.remove(it));
        }
        if may_go_unread && self.connection.handling == Handling::Rules {
            // A server that leaves a body unread would take it for the next request, which nobody has judged.
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let keys = match Keys::put_in(&self.connection, headers, is_get) {
            Ok(keys) => keys,
            Err(problem) => return Err(Failure::Unanswered(request.into_body(), self.report_problem(&problem))),
        };
        let address = Address::of(self, request.uri());
        let mut response = self.connection.pool.send(self, &address, request).await?;
        // It would send the client to QUIC, or to another port.
        response.headers_mut().remove(ALT_SVC);
        if response.version() == Version::HTTP_2 {
            *response.version_mut() = Version::HTTP_11;
        }
        let server = (response.status() == StatusCode::SWITCHING_PROTOCOLS).then(|| hyper::upgrade::on(&mut response));
        match (upgraded.filter(|_| is_upgrade), server) {
            (Some(client), Some(server)) => {
                tunnel::spawn(self.clone(), [client, server], keys.as_ref().map(Keys::swap))
            }
            (None, Some(_)) => return Err(io::Error::other("the server switched protocols unasked").into()),
            (_, None) => {}
        }
        let Some(keys) = keys else { return Ok(response) };
        keys.take_out(response).map_err(|problem| Failure::Unanswered(body::whole(""), self.report_problem(&problem)))
    }
}

/// The gateway's own reply. The request's body is read to its end, or the client would see a reset instead.
pub(super) fn refuse(mut request: Body, status: StatusCode, why: &str) -> Response<Body> {
    tokio::task::spawn_local(async move { while let Some(Ok(_)) = request.frame().await {} });
    let mut response = Response::new(body::whole(format!("contain-tests: {why}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
