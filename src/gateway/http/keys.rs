//! Puts real keys into a request's headers, and keeps them out of the reply.

use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use bytes::{Buf, Bytes};
use flate2::Compression;
use flate2::write::{GzEncoder, MultiGzDecoder};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, SEC_WEBSOCKET_EXTENSIONS, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use hyper::ext::ReasonPhrase;
use policy::Handling;
use wire::head::tokens;
use wire::swap::{Pair, Swap};

use super::body::{self, Body, Stage};
use super::connection::Connection;
use super::findings::Problem;
use super::ranges::Widened;
use crate::secrets::InjectedKey;

const BASIC: &[u8] = b"basic ";

impl Connection {
    /// Those that this host may know. A stub is not the host.
    pub fn keys(&self) -> impl Iterator<Item = &InjectedKey> {
        let is_real = !matches!(self.handling, Handling::Stub(_) | Handling::Replay);
        let variables = self.server.judge.policy.http.keys_for(&self.attempt.target).filter(move |_| is_real);
        variables.filter_map(|variable| self.server.setup.keys.iter().find(|key| key.variable == variable))
    }
}

/// What to turn back in the reply to one request.
pub(super) struct Keys {
    inward: Vec<Pair>,
    range: Option<Widened>,
}

impl Keys {
    /// A request without the decoy counts too, since its reply may repeat an earlier one.
    pub fn put_in(connection: &Connection, headers: &mut HeaderMap, is_get: bool) -> Result<Option<Self>, Problem> {
        let mut inward = Vec::from_iter(connection.keys().flat_map(|key| key.inward.clone()));
        if inward.is_empty() {
            return Ok(None);
        }
        let outward = connection.keys().filter(|_| connection.is_secure).flat_map(|key| key.outward.clone());
        let mut swap = Swap::new(outward.collect());
        for value in headers.values_mut() {
            let real =
                in_basic(value.as_bytes(), &mut swap, &mut inward).unwrap_or_else(|| swap.push(value.as_bytes(), true));
            if real != value.as_bytes() {
                *value = HeaderValue::from_bytes(&real).map_err(|_| Problem {
                    what: "the real value of its key cannot stand in a header".into(),
                    fix: "Remove line breaks and control characters from the secret.",
                })?;
                value.set_sensitive(true);
            }
        }
        ask_for_readable(headers);
        let longest = inward.iter().map(|(real, _)| real.len() as u64).max().unwrap_or_default();
        Ok(Some(Self { range: is_get.then(|| Widened::ask(headers, longest)).flatten(), inward }))
    }

    pub fn swap(&self) -> Swap {
        Swap::new(self.inward.clone())
    }

    pub fn take_out(mut self, response: Response<Body>) -> Result<Response<Body>, Problem> {
        let (mut head, body) = response.into_parts();
        let range = self.range.filter(|_| head.status == StatusCode::PARTIAL_CONTENT);
        if range.is_some() {
            // Each byte must stay in its place.
            self.inward.iter_mut().for_each(|(real, decoy)| decoy.resize(real.len(), b'x'));
        }
        let mut echo = Echo { swap: Swap::new(self.inward), gzip: None };
        let codings = tokens(&head.headers, CONTENT_ENCODING).chain(tokens(&head.headers, TRANSFER_ENCODING));
        let codings = codings.chain(tokens(&head.headers, SEC_WEBSOCKET_EXTENSIONS));
        let codings = Vec::from_iter(codings.filter(|coding| !["identity", "chunked"].contains(&coding.as_str())));
        match codings.as_slice() {
            [] => {}
            [only] if (only == "gzip" || only == "x-gzip") && range.is_none() => {
                echo.gzip = Some((MultiGzDecoder::new(Vec::new()), GzEncoder::new(Vec::new(), Compression::fast())));
            }
            _ => {
                return Err(Problem {
                    what: "the reply came in an encoding that was not asked for, and cannot be searched for the key"
                        .into(),
                    fix: "Have the server heed Accept-Encoding, or use a recording or a stub.",
                });
            }
        }
        if !body.is_end_stream() && (echo.gzip.is_some() || !echo.swap.keeps_length()) {
            head.headers.remove(CONTENT_LENGTH);
        }
        echo.trailers(&mut head.headers);
        let reason = head.extensions.remove::<ReasonPhrase>().map(|reason| echo.swap.push(reason.as_bytes(), true));
        reason.and_then(|reason| ReasonPhrase::try_from(reason).ok()).map(|reason| head.extensions.insert(reason));
        let response = Response::from_parts(head, body::through(body, echo));
        let Some(range) = range else { return Ok(response) };
        range.narrow(response)
    }
}

/// Leaves the server only the encodings that the gateway can read.
pub(super) fn ask_for_readable(headers: &mut HeaderMap) {
    if headers.contains_key(ACCEPT_ENCODING) {
        let takes_gzip = tokens(headers, ACCEPT_ENCODING).any(|coding| coding == "gzip");
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static(if takes_gzip { "gzip" } else { "identity" }));
    }
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
}

/// The value with the real key, if it is Basic authentication with a decoy.
fn in_basic(value: &[u8], swap: &mut Swap, inward: &mut Vec<Pair>) -> Option<Vec<u8>> {
    let (scheme, token) =
        value.split_at_checked(BASIC.len()).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(BASIC))?;
    let login = STANDARD_NO_PAD.decode(token.trim_ascii().split(|byte| *byte == b'=').next()?).ok()?;
    let real = STANDARD.encode(Some(swap.push(&login, true)).filter(|real| *real != login)?).into_bytes();
    inward.insert(0, (real.clone(), token.trim_ascii().into()));
    Some([scheme, &real].concat())
}

type Gzip = (MultiGzDecoder<Vec<u8>>, GzEncoder<Vec<u8>>);

struct Echo {
    swap: Swap,
    gzip: Option<Gzip>,
}

impl Stage for Echo {
    fn pass(&mut self, input: &mut Bytes) -> io::Result<Bytes> {
        let Some((decoder, encoder)) = &mut self.gzip else {
            return Ok(self.swap.push(&std::mem::take(input), false).into());
        };
        // One call unpacks a bounded amount.
        match decoder.write(input)? {
            0 => return Err(io::ErrorKind::InvalidData.into()),
            taken => input.advance(taken),
        }
        decoder.flush()?;
        encoder.write_all(&self.swap.push(&std::mem::take(decoder.get_mut()), false))?;
        if input.is_empty() {
            encoder.flush()?;
        }
        Ok(std::mem::take(encoder.get_mut()).into())
    }

    fn end(&mut self) -> io::Result<Bytes> {
        let Some((decoder, encoder)) = &mut self.gzip else { return Ok(self.swap.push(b"", true).into()) };
        decoder.try_finish()?;
        encoder.write_all(&self.swap.push(decoder.get_ref(), true))?;
        encoder.try_finish()?;
        Ok(std::mem::take(encoder.get_mut()).into())
    }

    /// A header whose name holds a key is dropped.
    fn trailers(&mut self, headers: &mut HeaderMap) {
        let names: Vec<HeaderName> =
            headers.keys().filter(|name| self.swap.holds_in_any_case(name.as_ref())).cloned().collect();
        names.iter().for_each(|name| _ = headers.remove(name));
        for value in headers.values_mut() {
            let decoy = self.swap.push(value.as_bytes(), true);
            if decoy != value.as_bytes() {
                *value = HeaderValue::from_bytes(&decoy).unwrap_or(HeaderValue::from_static(""));
            }
        }
    }
}
