//! Bodies that stream past whatever watches or rewrites them.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::{BodyExt, Full};
use hyper::body::{Frame, Incoming, SizeHint};

pub type Body = Pin<Box<dyn hyper::body::Body<Data = Bytes, Error = io::Error>>>;

pub fn incoming(body: Incoming) -> Body {
    Box::pin(body.map_err(io::Error::other))
}

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Box::pin(Full::new(bytes.into()).map_err(|never| match never {}))
}

/// Lives as long as its body is under way. It may be dropped without `end`: when the reader has gone, or has all that
/// the head announced.
pub trait Stage: Unpin + 'static {
    /// Takes at least one byte from the front of `input`, and returns what may go on now.
    fn pass(&mut self, input: &mut Bytes) -> io::Result<Bytes> {
        Ok(std::mem::take(input))
    }

    /// Returns what it has held back.
    fn end(&mut self) -> io::Result<Bytes> {
        Ok(Bytes::new())
    }

    fn trailers(&mut self, _: &mut HeaderMap) {}
}

pub fn through(body: Body, stage: impl Stage) -> Body {
    Box::pin(Staged { has_ended: body.is_end_stream(), body, stage, input: Bytes::new(), trailers: None })
}

/// A body that keeps something alive while it is under way.
pub fn holding<T: Unpin + 'static>(body: Body, kept: T) -> Body {
    Box::pin(body.map_err(move |error| {
        _ = &kept;
        error
    }))
}

struct Staged<S> {
    body: Body,
    stage: S,
    input: Bytes,
    has_ended: bool,
    trailers: Option<HeaderMap>,
}

impl<S: Stage> hyper::body::Body for Staged<S> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { body, stage, input, has_ended, trailers } = &mut *self;
        while !*has_ended {
            let output = if !input.is_empty() {
                stage.pass(input)?
            } else {
                match ready!(body.as_mut().poll_frame(context)).transpose()?.map(Frame::into_data) {
                    Some(Ok(data)) => {
                        *input = data;
                        continue;
                    }
                    last => {
                        (*has_ended, *trailers) = (true, last.and_then(|frame| frame.err()?.into_trailers().ok()));
                        let rest = stage.end()?;
                        trailers.iter_mut().for_each(|trailers| stage.trailers(trailers));
                        rest
                    }
                }
            };
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output))));
            }
        }
        Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.is_end_stream() { SizeHint::with_exact(0) } else { SizeHint::new() }
    }
}
