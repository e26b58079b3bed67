//! A range could cut an echoed key into parts that are not recognised. So more is asked for, searched, and then cut.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, RANGE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use wire::head::tokens;
use wire::range::{ByteRange, Narrowed};

use super::body::{self, Body, Stage};
use super::findings::Problem;

pub(super) struct Widened {
    wanted: ByteRange,
    margin: u64,
}

impl Widened {
    /// Several ranges become a request for the whole, which a client must accept. Other units are the API's own paging.
    pub fn ask(headers: &mut HeaderMap, margin: u64) -> Option<Self> {
        tokens(headers, RANGE).find(|range| range.contains("bytes"))?;
        let wanted = ByteRange::parse(headers.remove(RANGE)?.as_bytes())?;
        headers.insert(RANGE, wanted.widened(margin).try_into().ok()?);
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        Some(Self { wanted, margin })
    }

    pub fn narrow(self, response: Response<Body>) -> Result<Response<Body>, Problem> {
        let (mut head, body) = response.into_parts();
        let narrowed = head.headers.get(CONTENT_RANGE).and_then(|it| self.wanted.narrow(it.as_bytes(), self.margin));
        let Narrowed { kept, content_range } = narrowed.ok_or(Problem {
            what: "the reply does not say which bytes it holds, and cannot be searched for the key".into(),
            fix: "Ask for the whole, or use a recording or a stub.",
        })?;
        head.headers.extend(HeaderValue::try_from(content_range).map(|value| (CONTENT_RANGE, value)));
        head.headers.remove(TRANSFER_ENCODING);
        head.headers.insert(CONTENT_LENGTH, (kept.end - kept.start).into());
        if kept.is_empty() {
            head.status = StatusCode::RANGE_NOT_SATISFIABLE;
            head.extensions.remove::<hyper::ext::ReasonPhrase>();
        }
        Ok(Response::from_parts(head, body::through(body, Cut(kept))))
    }
}

/// What is kept, counted from the next byte.
struct Cut(Range<u64>);

impl Stage for Cut {
    fn pass(&mut self, input: &mut Bytes) -> io::Result<Bytes> {
        let (Range { start, end }, length) = (self.0.clone(), input.len() as u64);
        self.0 = start.saturating_sub(length)..end.saturating_sub(length);
        Ok(std::mem::take(input).slice(start.min(length) as usize..end.min(length) as usize))
    }
}
