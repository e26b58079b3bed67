//! The guest has a sandbox's network: no device leads out, and the tests' own servers come first. What the firewall
//! holds is judged by nobody here. It goes to the host, whose attempt at the same target decides.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use microvm::Doing;
use microvm::link::{Link, Stream};
use microvm::messages::{Kind, Message, Target, out_of_turn};
use rustix::fs::Mode;
use socket2::{Domain, Socket, Type};
use tokio::net::UnixListener;
use tokio::task::spawn_local;
use wire::packet::Flow;

use crate::gateway::{Entrance, Packets, Replies, Services};
use crate::sandbox::network;
use crate::wiring::{MARK_INJECTED, Wiring};

pub struct Network {
    link: Rc<Link>,
    packets: Rc<Packets<Outward>>,
    replies: Rc<dyn Replies>,
    _firewall: OwnedFd,
}

struct Outward(Rc<Link>);

impl Services for Outward {
    type Opened = Stream;

    fn open(&self, Flow { from, to }: Flow) -> io::Result<LocalBoxFuture<'static, io::Result<Stream>>> {
        Ok(Box::pin(self.0.dial(Target::Outward((from, to)))))
    }

    fn serve(&self, client: std::net::TcpStream, _: SocketAddr, stream: Stream) -> io::Result<()> {
        stream.carry(client.into(), Kind::Connection);
        Ok(())
    }

    fn take_datagram(&self, Flow { from, to }: Flow, payload: &[u8]) {
        self.0.send(&Message::Datagram((from, to)), payload);
    }
}

impl Network {
    pub async fn set_up(link: &Rc<Link>, near: &[String]) -> io::Result<Self> {
        let (sockets, near) = (jail::open_sockets()?, Vec::from_iter(near.iter().map(String::as_str)));
        let built = network::set_up(sockets, &near).await.map_err(|failure| io::Error::other(failure.text))?;
        let Wiring::Packets(sockets) = built.wiring else { return Err(out_of_turn()) };
        let packets = Rc::new(Packets::new(sockets, |_| Outward(link.clone()))?);
        packets.clone().serve();
        Ok(Self { link: link.clone(), replies: packets.replies(), packets, _firewall: built.firewall })
    }

    pub fn take(&self, message: Message, payload: &[u8]) -> io::Result<()> {
        match message {
            Message::Datagram((from, to)) => self.replies.reply(Flow { from, to }, payload),
            Message::DatagramRefused((from, to)) => self.replies.refuse(Flow { from, to }),
            Message::Dial(id, Target::Inward(to)) => self.link.accept(id).answer(connect_inward(to)),
            Message::Socket(path) => self.stand_in_for(path).doing("show a unix socket")?,
            _ => return Err(out_of_turn()),
        }
        Ok(())
    }

    /// Passes on what the tests sent last, and returns how many packets the kernel has dropped.
    pub fn finish(&self) -> [u64; 2] {
        self.packets.clone().take_pending();
        self.packets.dropped()
    }

    fn stand_in_for(&self, path: PathBuf) -> io::Result<()> {
        let (own, link) = (format!("/socket-{}", sys::random::hex::<8>()), self.link.clone());
        let listener = UnixListener::bind(&own)?;
        rustix::fs::chmod(&own, Mode::from_raw_mode(0o666))?;
        rustix::mount::mount_bind(
            &own,
            Path::new(microvm::system::VIEW).join(path.strip_prefix("/").unwrap_or(&path)),
        )?;
        spawn_local(async move {
            loop {
                let Ok(client) = listener.accept().await.and_then(|(client, _)| client.into_std()) else {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    continue;
                };
                let dialling = link.dial(Target::Socket(path.clone()));
                spawn_local(async { dialling.await.map(|stream| stream.carry(client.into(), Kind::Connection)) });
            }
        });
        Ok(())
    }
}

fn connect_inward(to: SocketAddr) -> io::Result<OwnedFd> {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM.nonblocking(), None)?;
    // The firewall lets such packets be, so a closed port is closed, whatever the runner has there.
    socket.set_mark(MARK_INJECTED)?;
    socket.set_tcp_nodelay(true)?;
    match socket.connect(&to.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        // A socket that gets the very port that it asks for connects to itself.
        _ if socket.local_addr()?.as_socket() == Some(to) => {
            socket.set_linger(Some(Duration::ZERO))?;
            Err(rustix::io::Errno::CONNREFUSED.into())
        }
        _ => Ok(socket.into()),
    }
}
