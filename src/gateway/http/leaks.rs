//! Searches a request for decoys. It changes nothing.

use std::io::{self, Write};
use std::rc::Rc;

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http::request::Parts;

use super::body::{self, Body, Stage};
use super::exchange::Exchange;
use crate::secrets::{Decoys, Search};
use crate::trace::OrTrace;

impl Exchange {
    pub fn search_for_decoys(self: &Rc<Self>, head: &Parts, body: Body) -> Body {
        let Some(mut leaks) = self.leaks("URL") else { return body };
        leaks.feed(format!("{} {}", head.method, head.uri).as_bytes());
        if let Some(mut leaks) = self.leaks(HEADERS) {
            leaks.feed_headers(&head.headers);
        }
        leaks.place = "body";
        let is_gzip = wire::head::tokens(&head.headers, CONTENT_ENCODING).eq(["gzip"]);
        if is_gzip {
            body::through(body, Compressed(MultiGzDecoder::new(leaks), true))
        } else {
            body::through(body, leaks)
        }
    }

    pub fn leaks(self: &Rc<Self>, place: &'static str) -> Option<Leaks> {
        let search = self.connection.server.decoys.as_ref()?.search();
        Some(Leaks { exchange: self.clone(), search, place })
    }
}

const HEADERS: &str = "headers";

pub(super) struct Leaks {
    exchange: Rc<Exchange>,
    search: Search,
    place: &'static str,
}

impl Leaks {
    fn feed_headers(&mut self, headers: &HeaderMap) {
        headers
            .iter()
            .for_each(|(name, value)| self.feed(&[name.as_str().as_bytes(), b":", value.as_bytes(), b","].concat()));
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        let (Exchange { connection, by, .. }, place) = (&*self.exchange, self.place);
        let (judge, target) = (&connection.server.judge, &connection.attempt.target);
        for name in self.search.feed(bytes) {
            let is_its_host = judge.policy.http.keys_for(target).any(|variable| variable == name);
            if is_its_host && connection.is_secure && place == HEADERS {
                continue;
            }
            let what = format!("sent the decoy of {name} to {}, in the {place} of a request", connection.attempt.shown);
            let finding = Decoys::leak(&name, by.did(&what)).by(by.clone());
            let fix = format!("Send {name} in a header, over HTTPS: only there does the real value take its place.");
            judge.recorder.finding(if is_its_host { finding.with_fix(fix) } else { finding });
        }
    }
}

impl Stage for Leaks {
    fn pass(&mut self, input: &mut Bytes) -> io::Result<Bytes> {
        self.feed(input);
        Ok(std::mem::take(input))
    }

    fn trailers(&mut self, trailers: &mut HeaderMap) {
        self.feed_headers(trailers);
    }
}

impl Write for Leaks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// With whether it has been gzip so far. What turns out not to be is searched as it is.
struct Compressed(MultiGzDecoder<Leaks>, bool);

impl Stage for Compressed {
    fn pass(&mut self, input: &mut Bytes) -> io::Result<Bytes> {
        let Self(decoder, is_gzip) = self;
        *is_gzip =
            *is_gzip && decoder.write_all(input).and_then(|()| decoder.flush()).or_trace("unpack a request").is_some();
        if *is_gzip { Ok(std::mem::take(input)) } else { decoder.get_mut().pass(input) }
    }
}
