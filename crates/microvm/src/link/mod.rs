//! Many streams on one port, each with its own window, so that one which stalls holds up no other.

mod stream;
mod twins;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::{self, UnboundedSender};

use crate::messages::{Kind, Message, News};
use stream::State;
pub use stream::Stream;
pub use twins::Pairs;

/// Then the gateway has stalled as well, and reports what was not delivered.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    /// Its pipes belong to this user and group, who may then open `/dev/stdout`.
    Guest(u32, u32),
}

/// Runs on one thread, inside a `LocalSet`.
pub struct Link {
    side: Side,
    port: AsyncFd<OwnedFd>,
    frames: UnboundedSender<Vec<u8>>,
    backlog: Cell<usize>,
    /// Read, and not yet taken.
    input: RefCell<Vec<u8>>,
    streams: RefCell<HashMap<u64, Rc<State>>>,
    /// Each side numbers the streams that it opens: the host's are even.
    last_stream: Cell<u64>,
    last_progress: Cell<Instant>,
}

fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    sys::sockets::watch_both_ways(descriptor)
}

async fn write_all(to: &AsyncFd<OwnedFd>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[to.async_io(Interest::WRITABLE, |to| Ok(rustix::io::write(to, bytes)?)).await?..];
    }
    Ok(())
}

impl Link {
    pub fn new(port: OwnedFd, side: Side) -> io::Result<Rc<Self>> {
        let (frames, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        let link = Rc::new(Self {
            side,
            port: watch(port)?,
            frames,
            backlog: Cell::new(0),
            input: RefCell::default(),
            streams: RefCell::default(),
            last_stream: Cell::new(u64::from(side != Side::Host)),
            last_progress: Cell::new(Instant::now()),
        });
        let writer = link.clone();
        tokio::task::spawn_local(async move {
            while let Some(mut frames) = queue.recv().await {
                while frames.len() < 16 << 10
                    && let Ok(more) = queue.try_recv()
                {
                    frames.extend(more);
                }
                // A port that has broken tells its reader too.
                _ = write_all(&writer.port, &frames).await;
                writer.backlog.update(|bytes| bytes - frames.len());
            }
        });
        Ok(link)
    }

    /// The only message that cannot be put into words holds a path that is not UTF-8, and the plan has none.
    pub fn send(&self, message: &Message, payload: &[u8]) {
        if let Ok(frame) = message.frame(payload) {
            self.backlog.update(|bytes| bytes + frame.len());
            _ = self.frames.send(frame);
        }
    }

    /// The bytes that wait for the port.
    pub fn backlog(&self) -> usize {
        self.backlog.get()
    }

    /// Serves the streams until another kind of message comes.
    pub async fn receive(&self) -> io::Result<(Message, Vec<u8>)> {
        loop {
            match self.take_frame()? {
                Some((Message::Stream(id, news), payload)) => {
                    if matches!(news, News::Taken(_)) {
                        self.last_progress.set(Instant::now());
                    }
                    if let Some(state) = self.streams.borrow().get(&id) {
                        state.hear(news, payload);
                    }
                }
                Some(other) => return Ok(other),
                None => self.read().await?,
            }
        }
    }

    /// Gives those to `take`, until something fails.
    pub async fn serve(&self, take: impl Fn(Message, &[u8]) -> io::Result<()>) -> io::Result<std::convert::Infallible> {
        loop {
            let (message, payload) = self.receive().await?;
            take(message, &payload)?;
        }
    }

    async fn read(&self) -> io::Result<()> {
        let read = |port: &OwnedFd| {
            let mut input = self.input.borrow_mut();
            input.reserve(16 << 10);
            Ok(rustix::io::read(port, rustix::buffer::spare_capacity(&mut input))?)
        };
        match self.port.async_io(Interest::READABLE, read).await? {
            0 => Err(io::Error::other("the machine has stopped")),
            _ => Ok(()),
        }
    }

    fn take_frame(&self) -> io::Result<Option<(Message, Vec<u8>)>> {
        let mut input = self.input.borrow_mut();
        let Some((header, rest)) = input.split_first_chunk() else { return Ok(None) };
        let [text, payload] = Message::lengths(*header)?;
        let Some(frame) = rest.get(..text + payload) else { return Ok(None) };
        let taken = (serde_json::from_slice(&frame[..text])?, frame[text..].to_vec());
        input.drain(..8 + text + payload);
        Ok(Some(taken))
    }

    /// Waits until the other side has all that was written to the streams that came to an end. Output may take as long
    /// as its reader likes.
    pub async fn flush(&self, but: u64) {
        self.last_progress.set(Instant::now());
        loop {
            let has_patience = self.last_progress.get().elapsed() < LONGEST_PAUSE;
            let is_awaited = |(id, state): (&u64, &Rc<State>)| match state.sending.get() {
                Some(Kind::Readable) => true,
                Some(Kind::Connection | Kind::Channel) => has_patience && *id != but,
                _ => false,
            };
            if !self.streams.borrow().iter().any(is_awaited) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
