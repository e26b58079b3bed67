//! One stream: it joins a descriptor on this side to one on the other.

use std::cell::Cell;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::net::{self, RecvAncillaryMessage, RecvFlags, SendAncillaryMessage, SendFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::{Link, Pairs, Side, watch, write_all};
use crate::messages::{Kind, Message, News, Target, Twin};

const WINDOW: usize = 256 << 10;
/// The observer's largest message fits.
const LARGEST_READ: usize = 64 << 10;
const MOST_DESCRIPTORS: usize = 8;

pub(super) struct State {
    news: UnboundedSender<(News, Vec<u8>)>,
    in_flight: Cell<usize>,
    is_unheard: Cell<bool>,
    changed: Notify,
    /// The descriptor's kind, for as long as something from it may not have arrived.
    pub(super) sending: Cell<Option<Kind>>,
}

impl State {
    pub(super) fn hear(&self, news: News, payload: Vec<u8>) {
        match news {
            News::Taken(bytes) => self.in_flight.update(|flying| flying.saturating_sub(bytes)),
            News::Deaf => self.is_unheard.set(true),
            News::Reset => {
                self.is_unheard.set(true);
                self.in_flight.set(0);
                _ = self.news.send((news, payload));
            }
            news => return drop(self.news.send((news, payload))),
        }
        self.changed.notify_one();
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        while !holds() {
            self.changed.notified().await;
        }
    }
}

/// Dropped before its end, it is reset.
pub struct Stream {
    link: Rc<Link>,
    pub(super) id: u64,
    state: Rc<State>,
    news: UnboundedReceiver<(News, Vec<u8>)>,
    has_ended: bool,
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.link.streams.borrow_mut().remove(&self.id);
        if !self.has_ended {
            self.tell(News::Reset);
        }
    }
}

impl Link {
    /// One that the other side has opened.
    pub fn accept(self: &Rc<Self>, id: u64) -> Stream {
        let (sender, news) = mpsc::unbounded_channel();
        let (in_flight, is_unheard, changed, sending) = Default::default();
        let state = Rc::new(State { news: sender, in_flight, is_unheard, changed, sending });
        self.streams.borrow_mut().insert(id, state.clone());
        Stream { link: self.clone(), id, state, news, has_ended: false }
    }

    pub(super) fn open(self: &Rc<Self>) -> Stream {
        self.last_stream.update(|last| last + 2);
        self.accept(self.last_stream.get())
    }

    /// Asks at once, and gives the other side's outcome when it is awaited.
    pub fn dial(self: &Rc<Self>, target: Target) -> impl Future<Output = io::Result<Stream>> + use<> {
        let mut stream = self.open();
        // A client of a unix socket is connected already, and may have written all that it had.
        stream.state.sending.set(matches!(target, Target::Socket(_)).then_some(Kind::Connection));
        self.send(&Message::Dial(stream.id, target), &[]);
        async move {
            match stream.news.recv().await {
                Some((News::Dialled(Ok(())), _)) => Ok(stream),
                Some((News::Dialled(Err(number)), _)) => Err(io::Error::from_raw_os_error(number)),
                _ => Err(io::ErrorKind::ConnectionRefused.into()),
            }
        }
    }
}

impl Stream {
    fn tell(&self, news: News) {
        self.link.send(&Message::Stream(self.id, news), &[]);
    }

    /// Answers a dial with the outcome of a `connect` that may still be under way.
    pub fn answer(mut self, connecting: io::Result<OwnedFd>) {
        tokio::task::spawn_local(async move {
            let connected = async {
                let socket = watch(connecting?)?;
                drop(socket.writable().await?);
                net::sockopt::socket_error(&socket)??;
                io::Result::Ok(socket.into_inner())
            };
            let connected = tokio::select! {
                connected = connected => connected,
                // The other side has given up.
                _ = self.news.recv() => return,
            };
            let number = |error: &io::Error| error.raw_os_error().unwrap_or(libc::ECONNREFUSED);
            self.tell(News::Dialled(connected.as_ref().map(drop).map_err(number)));
            connected.into_iter().zip([self]).for_each(|(socket, stream)| stream.carry(socket, Kind::Connection));
        });
    }

    /// `kind` says what this side may do with the descriptor.
    pub fn carry(mut self, descriptor: OwnedFd, kind: Kind) {
        self.state.sending.set((kind != Kind::Writable).then_some(kind));
        tokio::task::spawn_local(async move {
            let Ok(descriptor) = watch(descriptor) else { return };
            let carrier = Carrier { link: &self.link, id: self.id, state: &self.state, descriptor, kind };
            self.has_ended = tokio::try_join!(carrier.send(), carrier.deliver(&mut self.news)).is_ok();
            if !self.has_ended && kind == Kind::Connection {
                _ = net::sockopt::set_socket_linger(&carrier.descriptor, Some(Duration::ZERO));
            }
        });
    }
}

struct Carrier<'a> {
    link: &'a Rc<Link>,
    id: u64,
    state: &'a State,
    descriptor: AsyncFd<OwnedFd>,
    kind: Kind,
}

impl Carrier<'_> {
    fn tell(&self, news: News, payload: &[u8]) {
        self.link.send(&Message::Stream(self.id, news), payload);
    }

    async fn send(&self) -> io::Result<()> {
        if self.kind == Kind::Writable {
            return Ok(());
        }
        let (state, mut buffer) = (self.state, vec![0; LARGEST_READ]);
        let outcome = loop {
            state.until(|| state.in_flight.get() < WINDOW || state.is_unheard.get()).await;
            let read = tokio::select! {
                biased;
                () = state.until(|| state.is_unheard.get()) => break Ok(()),
                read = self.descriptor.async_io(Interest::READABLE, |_| self.read(&mut buffer)) => read,
            };
            match read {
                Ok((0, _)) => break Ok(()),
                Ok((length, twins)) => {
                    state.in_flight.update(|flying| flying + length);
                    self.tell(News::Data(twins), &buffer[..length]);
                }
                Err(error) => break Err(error),
            }
        };
        if outcome.is_ok() {
            self.tell(News::End, &[]);
        }
        state.until(|| state.in_flight.get() == 0).await;
        state.sending.set(None);
        outcome
    }

    /// No descriptor ever leaves the guest.
    fn read(&self, buffer: &mut [u8]) -> io::Result<(usize, Vec<Twin>)> {
        if self.kind != Kind::Channel || self.link.side != Side::Host {
            return Ok((rustix::io::read(&self.descriptor, buffer)?, Vec::new()));
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = net::RecvAncillaryBuffer::new(&mut space);
        let received =
            net::recvmsg(&self.descriptor, &mut [IoSliceMut::new(buffer)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        Ok((received.bytes, self.link.export(descriptors)?))
    }

    async fn deliver(&self, news: &mut UnboundedReceiver<(News, Vec<u8>)>) -> io::Result<()> {
        if self.kind == Kind::Readable {
            return Ok(());
        }
        let mut is_deaf = false;
        loop {
            match news.recv().await {
                Some((News::Data(twins), bytes)) => {
                    if !is_deaf && self.write(&twins, &bytes).await.is_err() {
                        is_deaf = true;
                        self.tell(News::Deaf, &[]);
                    }
                    self.tell(News::Taken(bytes.len()), &[]);
                }
                Some((News::End, _)) => {
                    // A pipe is closed instead.
                    _ = net::shutdown(&self.descriptor, net::Shutdown::Write);
                    break;
                }
                _ => return Err(io::ErrorKind::ConnectionReset.into()),
            }
        }
        Ok(())
    }

    async fn write(&self, twins: &[Twin], bytes: &[u8]) -> io::Result<()> {
        let (Side::Guest(uid, gid), [_, ..]) = (self.link.side, twins) else {
            return write_all(&self.descriptor, bytes).await;
        };
        let (pairs, theirs) = Pairs::new(twins, uid, gid)?;
        pairs.carry(self.link);
        let theirs = Vec::from_iter(theirs.iter().map(AsFd::as_fd));
        let send = |socket: &OwnedFd| {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
            let mut control = net::SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&theirs));
            Ok(net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
        };
        let sent = self.descriptor.async_io(Interest::WRITABLE, send).await?;
        write_all(&self.descriptor, &bytes[sent..]).await
    }
}
