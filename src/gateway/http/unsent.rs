//! Keeps a delivery open while hyper holds bytes for a server that the kernel has not taken yet.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connection::Stream;
use crate::gateway::drain::Delivery;

/// A stream, and whether its last write had to wait. hyper wants one that could be sent to another thread, so it
/// cannot hold the delivery itself.
pub(super) struct Watched(pub Box<dyn Stream>, pub Arc<AtomicBool>);

/// Runs the work that writes to a watched stream.
pub(super) async fn deliver<T>(work: impl Future<Output = T>, waits: &AtomicBool, begin: impl Fn() -> Delivery) -> T {
    let (mut work, mut _open) = (pin!(work), None);
    let step = |context: &mut Context<'_>| {
        let outcome = work.as_mut().poll(context);
        // A new one each time, which the drain takes for progress.
        _open = waits.load(Ordering::Relaxed).then(&begin);
        outcome
    };
    std::future::poll_fn(step).await
}

impl Watched {
    fn note<T>(&self, outcome: Poll<T>) -> Poll<T> {
        self.1.store(outcome.is_pending(), Ordering::Relaxed);
        outcome
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, into)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.0).poll_write(context, bytes);
        self.note(outcome)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.0).poll_flush(context);
        self.note(outcome)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
