//! Answers a request from the recordings, or records it on its way.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, DATE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use policy::finding::{Finding, Rule};
use recordings::{Answer, Capture, Finder, Miss, Recordings, Room, Tape};
use url::Url;

use super::body::{self, Body, Stage};
use super::exchange::Exchange;
use super::findings::Problem;
use super::keys::ask_for_readable;
use super::upstream::Failure;

/// How long an answer whose end was never recorded stays open, for the client to hang up as it did then.
const LINGER: Duration = Duration::from_secs(5);

/// A run's recordings: those that it replays, and those that it makes.
pub struct Deck {
    loaded: Recordings,
    secrets: Box<Finder>,
    pub tape: RefCell<Tape>,
    room: Room,
    turns: Cell<u64>,
}

impl Deck {
    pub fn new(loaded: Recordings, secrets: Box<Finder>) -> Self {
        Self { loaded, secrets, tape: RefCell::default(), room: Room::default(), turns: Cell::new(0) }
    }
}

impl Exchange {
    fn deck(&self) -> &Deck {
        self.connection.server.setup.deck.get().expect("a host is replayed or recorded only if there is a folder")
    }

    fn without_body(&self, head: &Parts) -> io::Result<recordings::Request> {
        let server = format!("{}://{}:{}", self.connection.scheme(), self.authority.host(), self.target().port);
        let mut url = Url::parse(&server).map_err(io::Error::other)?;
        url.set_path(head.uri.path());
        url.set_query(head.uri.query());
        Ok(recordings::Request { method: head.method.clone(), url, headers: head.headers.clone(), body: Bytes::new() })
    }

    pub async fn replay(&self, request: Request<Body>) -> Result<Response<Body>, Failure> {
        let (deck, (head, mut body)) = (self.deck(), request.into_parts());
        let mut capture = deck.room.capture(announced(&head.headers).unwrap_or(0));
        while let Some(frame) = body.frame().await {
            frame?.data_ref().into_iter().for_each(|data| capture.push(data));
        }
        let answer = match capture.finish() {
            Ok(body) => deck.loaded.answer(recordings::Request { body, ..self.without_body(&head)? }, &*deck.secrets),
            Err(why) => Err(Miss { reason: format!("It cannot be compared: {why}."), fields: Vec::new() }),
        };
        answer.map(respond).map_err(|miss| Failure::Unanswered(body::whole(""), self.report_miss(&miss)))
    }

    /// Returns what the client is told.
    fn report_miss(&self, Miss { reason, fields }: &Miss) -> String {
        let (subject, judge, target) = (self.subject(), &self.connection.server.judge, self.target());
        let message = self.by.did(&format!("sent {subject}, which no recording answers. {reason}"));
        let mut fix = format!("Record it: run the tests once with --record {}.", self.connection.attempt.shown);
        if !fields.is_empty() {
            let list = serde_json::Value::from(fields.as_slice());
            fix +=
                &format!(" If a field changes with each run, name it in that entry or its log: \"_ignore\": {list}.");
        }
        let told = judge.recorder.redact(&format!("{message} {fix}")).into_owned();
        let finding = Finding::new(Rule::RecordingMissing, subject, message).with_fix(fix).by(self.by.clone());
        judge.report_refusal(Some(&target.host), Some(target.port), finding);
        told
    }

    pub async fn record(self: &Rc<Self>, request: Request<Body>) -> Result<Response<Body>, Failure> {
        let (deck, (mut head, body)) = (self.deck(), request.into_parts());
        ask_for_readable(&mut head.headers);
        let take = Rc::new(RefCell::new(Take {
            exchange: self.clone(),
            turn: deck.turns.replace(deck.turns.get() + 1),
            request: Some((self.without_body(&head)?, Passed::new(deck, announced(&head.headers), &body))),
            answer: None,
        }));
        let body = body::through(body, Copier { take: take.clone(), is_answer: false });
        let is_head = head.method == Method::HEAD;
        let response = self.forward(Request::from_parts(head, body)).await?;
        let (status, headers) = (response.status(), response.headers().clone());
        if status == StatusCode::SWITCHING_PROTOCOLS {
            let what = "what follows an upgrade is not recorded, so a replay will miss it".into();
            self.report_problem(&Problem { what, fix: "Use a stub for this host, or mock this call." });
            return Ok(response);
        }
        let length = if is_head || matches!(status.as_u16(), 204 | 304) { Some(0) } else { announced(&headers) };
        let passed = Passed::new(deck, length, response.body());
        take.borrow_mut().answer = Some((Answer { status, headers, ..Answer::default() }, passed));
        Ok(response.map(|body| body::through(body, Copier { take, is_answer: true })))
    }
}

fn announced(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

fn respond(Answer { status, headers, body, trailers, is_unfinished }: Answer) -> Response<Body> {
    let mut response = Response::new(if is_unfinished || !trailers.is_empty() {
        let end = async move {
            if !is_unfinished {
                return Ok(Frame::trailers(trailers));
            }
            tokio::time::sleep(LINGER).await;
            Err(io::Error::other("the recording ends before the body does"))
        };
        Box::pin(StreamBody::new(stream::iter([Ok(Frame::data(body))]).chain(stream::once(end)))) as Body
    } else {
        body::whole(body)
    });
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    // Our recordings hold no clock, and some clients set theirs by this header.
    let now = jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&jiff::Timestamp::now());
    if let Ok(Ok(now)) = now.map(HeaderValue::try_from) {
        response.headers_mut().entry(DATE).or_insert(now);
    }
    response
}

/// An exchange that is being recorded. It goes on the tape once both of its bodies are dropped.
struct Take {
    exchange: Rc<Exchange>,
    turn: u64,
    request: Option<(recordings::Request, Passed)>,
    answer: Option<(Answer, Passed)>,
}

/// What has passed of a body.
struct Passed {
    capture: Capture,
    /// How many bytes are still to come, if that is known.
    left: Option<u64>,
}

impl Passed {
    fn new(deck: &Deck, length: Option<u64>, body: &Body) -> Self {
        Self { capture: deck.room.capture(length.unwrap_or(0)), left: body.is_end_stream().then_some(0).or(length) }
    }
}

impl Drop for Take {
    fn drop(&mut self) {
        let Some(((mut request, sent), (answer, got))) = self.request.take().zip(self.answer.take()) else { return };
        let mut tape = self.exchange.deck().tape.borrow_mut();
        let (sent_body, body) = match (sent.capture.finish(), got.capture.finish()) {
            (Ok(sent), Ok(got)) => (sent, got),
            (Err(why), _) | (_, Err(why)) => return tape.fail(request, why),
        };
        request.body = sent_body;
        // The server answered without reading it all, so any body gets this answer.
        if sent.left != Some(0) {
            request.headers.remove(CONTENT_ENCODING);
            request.body = recordings::PLACEHOLDER.into();
        }
        let answer = Answer { body, is_unfinished: got.left != Some(0), ..answer };
        tape.add(self.turn, recordings::Exchange { request, answer });
    }
}

struct Copier {
    take: Rc<RefCell<Take>>,
    is_answer: bool,
}

impl Copier {
    fn update(&self, change: impl FnOnce(&mut Passed)) {
        let Take { request, answer, .. } = &mut *self.take.borrow_mut();
        let passed =
            if self.is_answer { answer.as_mut().map(|it| &mut it.1) } else { request.as_mut().map(|it| &mut it.1) };
        passed.map(change);
    }
}

impl Stage for Copier {
    fn pass(&mut self, input: &mut Bytes) -> io::Result<Bytes> {
        self.update(|passed| {
            passed.capture.push(input);
            passed.left = passed.left.map(|left| left.saturating_sub(input.len() as u64));
        });
        Ok(std::mem::take(input))
    }

    fn end(&mut self) -> io::Result<Bytes> {
        self.update(|passed| passed.left = Some(0));
        Ok(Bytes::new())
    }

    fn trailers(&mut self, trailers: &mut HeaderMap) {
        if let Some((answer, _)) = self.take.borrow_mut().answer.as_mut().filter(|_| self.is_answer) {
            answer.trailers = trailers.clone();
        }
    }
}
