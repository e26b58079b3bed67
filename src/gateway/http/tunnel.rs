//! Relays a connection after its upgrade, as a rule to WebSocket.

use std::io;
use std::rc::Rc;

use bytes::Bytes;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use wire::head::Upgrade;
use wire::swap::Swap;
use wire::websocket::{Frames, Rewriter};

use super::body::Stage;
use super::exchange::Exchange;
use super::leaks::Leaks;
use crate::trace::OrTrace;

const BUFFER_BYTES: usize = 16 << 10;

/// With `swap`, the protocol is WebSocket.
pub(super) fn spawn(exchange: Rc<Exchange>, sides: [OnUpgrade; 2], swap: Option<Swap>) {
    tokio::task::spawn_local(async move {
        let relayed = async {
            let [client, server] = sides;
            let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
            exchange.connection.idle.take();
            let ((from_client, to_client), (from_server, to_server)) =
                (split(TokioIo::new(client)), split(TokioIo::new(server)));
            let outward = async {
                let _delivery = exchange.connection.begin_delivery();
                let frames = (exchange.upgrade == Upgrade::WebSocket).then(Frames::default);
                pump(from_client, to_server, exchange.leaks("stream").map(|leaks| Sent(leaks, frames))).await
            };
            tokio::try_join!(outward, pump(from_server, to_client, swap.map(Rewriter::new)))
        };
        relayed.await.or_trace(format_args!("relay the rest of {}", exchange.url));
    });
}

async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut stage: Option<impl Stage>,
) -> io::Result<()> {
    loop {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        if from.read_buf(&mut buffer).await? == 0 {
            return to.shutdown().await;
        }
        let mut input = Bytes::from(buffer);
        while !input.is_empty() {
            let output = stage.as_mut().map(|stage| stage.pass(&mut input)).transpose()?;
            to.write_all(&output.unwrap_or_else(|| std::mem::take(&mut input))).await?;
        }
        to.flush().await?;
    }
}

/// A WebSocket's client masks what it sends.
struct Sent(Leaks, Option<Frames>);

impl Stage for Sent {
    fn pass(&mut self, input: &mut Bytes) -> io::Result<Bytes> {
        let Self(leaks, Some(frames)) = self else { return self.0.pass(input) };
        let mut rest = &input[..];
        std::iter::from_fn(|| frames.next(&mut rest)).for_each(|piece| leaks.feed(&piece.payload));
        Ok(std::mem::take(input))
    }
}

impl Stage for Rewriter {
    fn pass(&mut self, input: &mut Bytes) -> io::Result<Bytes> {
        Ok(self.push(&std::mem::take(input)).into())
    }
}
