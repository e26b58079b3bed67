//! Moves bytes between two sockets through kernel pipes, so that no connection holds memory of ours.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::Shutdown;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::net::RecvFlags;
use rustix::pipe::{self, PipeFlags, SpliceFlags};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::Delivery;

/// A user who holds too much pipe space gets tiny pipes everywhere, so only a few of ours are large.
const LARGE_PIPES: usize = 8;
const LARGE_BYTES: usize = 1 << 20;
const SMALL_BYTES: usize = 16 << 10;
const WINDOW_BYTES: usize = 64 << 10;

/// Sees each outward byte once, before it is passed on. `Break` passes these bytes and all later ones unseen. An
/// error passes none of them, and resets both ends.
pub type Inspect<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<ControlFlow<()>>;

struct Pipe {
    exit: OwnedFd,
    entrance: OwnedFd,
    is_large: bool,
}

/// A connection borrows a pipe only while data is in it.
#[derive(Default)]
pub struct Pipes {
    idle: RefCell<Vec<Pipe>>,
    large: Cell<usize>,
    /// For inspecting one connection at a time; empty until one needs it.
    window: RefCell<Vec<u8>>,
}

struct Borrowed<'a> {
    pipe: Option<Pipe>,
    pipes: &'a Pipes,
    held_bytes: usize,
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        match self.pipe.take() {
            Some(pipe) if pipe.is_large && self.held_bytes == 0 => self.pipes.idle.borrow_mut().push(pipe),
            Some(pipe) => self.pipes.large.set(self.pipes.large.get() - usize::from(pipe.is_large)),
            None => {}
        }
    }
}

impl Pipes {
    fn borrow(&self) -> io::Result<Borrowed<'_>> {
        let idle = self.idle.borrow_mut().pop();
        let pipe = match idle {
            Some(pipe) => pipe,
            None => {
                let (exit, entrance) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
                let is_large = self.large.get() < LARGE_PIPES;
                self.large.set(self.large.get() + usize::from(is_large));
                _ = pipe::fcntl_setpipe_size(&exit, if is_large { LARGE_BYTES } else { SMALL_BYTES });
                Pipe { exit, entrance, is_large }
            }
        };
        Ok(Borrowed { pipe: Some(pipe), pipes: self, held_bytes: 0 })
    }

    /// Passes on a half-close as a half-close, and a reset as a reset.
    pub async fn relay(
        &self,
        client: &TcpStream,
        server: &TcpStream,
        delivery: Delivery,
        inspect: Option<Inspect<'_>>,
    ) {
        let outward = async {
            let _delivery = delivery;
            self.pump(client, server, inspect).await
        };
        if tokio::try_join!(outward, self.pump(server, client, None)).is_err() {
            [client, server].into_iter().for_each(|end| _ = SockRef::from(end).set_linger(Some(Duration::ZERO)));
        }
    }

    /// Shows the waiting bytes to the inspection and leaves them in the socket. Returns how many may be passed on.
    fn clear(&self, from: &TcpStream, inspect: &mut Option<Inspect<'_>>) -> io::Result<usize> {
        let Some(look) = inspect else { return Ok(usize::MAX) };
        let mut window = self.window.borrow_mut();
        window.resize(WINDOW_BYTES, 0);
        let (length, _) = rustix::net::recv(from, &mut window[..], RecvFlags::PEEK | RecvFlags::DONTWAIT)?;
        if length > 0 && look(&window[..length])?.is_break() {
            *inspect = None;
        }
        Ok(length)
    }

    /// Fails only if `from` was reset or refused. If `to` takes no more, what it has sent must still arrive: the other
    /// direction delivers that, and ends.
    async fn pump(&self, from: &TcpStream, to: &TcpStream, mut inspect: Option<Inspect<'_>>) -> io::Result<()> {
        let splice = |from: &dyn std::os::fd::AsFd, to: &dyn std::os::fd::AsFd, bytes| {
            Ok(pipe::splice(from.as_fd(), None, to.as_fd(), None, bytes, SpliceFlags::NONBLOCK)?)
        };
        let mut cleared = 0;
        loop {
            let mut borrowed = from
                .async_io(Interest::READABLE, || {
                    if cleared == 0 {
                        cleared = self.clear(from, &mut inspect)?;
                    }
                    let mut borrowed = self.borrow()?;
                    let pipe = borrowed.pipe.as_ref().ok_or(io::ErrorKind::NotFound)?;
                    borrowed.held_bytes = splice(from, &pipe.entrance, cleared.min(LARGE_BYTES))?;
                    cleared -= borrowed.held_bytes;
                    Ok(borrowed)
                })
                .await?;
            let Some(pipe) = borrowed.pipe.as_ref().filter(|_| borrowed.held_bytes > 0) else {
                _ = SockRef::from(to).shutdown(Shutdown::Write);
                return Ok(());
            };
            while borrowed.held_bytes > 0 {
                let write = || splice(&pipe.exit, to, borrowed.held_bytes);
                // A new socket has room, but the event loop has not heard so yet.
                let written = match write() {
                    Err(error) if io::Error::kind(&error) == io::ErrorKind::WouldBlock => {
                        to.async_io(Interest::WRITABLE, write).await
                    }
                    written => written,
                };
                let Ok(written) = written else { return Ok(()) };
                borrowed.held_bytes -= written;
            }
        }
    }
}
