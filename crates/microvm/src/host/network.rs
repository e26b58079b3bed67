//! Repeats the guest's connections and datagrams in the sandbox's network, where the gateway judges them like any other.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::{AbortHandle, spawn_local};

use crate::link::Link;
use crate::messages::{Ends, Kind, Message, Target, out_of_turn};

/// In the sandbox's network, it leads to the guest's own servers.
pub const DOOR: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 255, 255, 254)), 65_535);
/// Past this, the flow that was silent longest makes room.
const MOST_FLOWS: usize = 1024;
/// Past this, replies are lost, as they would be at a full socket.
const LARGEST_BACKLOG: usize = 4 << 20;

struct Outlet {
    socket: Rc<UdpSocket>,
    replies: AbortHandle,
    last_used: Instant,
}

pub struct Network {
    link: Rc<Link>,
    outlets: RefCell<HashMap<Ends, Outlet>>,
}

impl Network {
    pub fn new(link: &Rc<Link>) -> io::Result<Self> {
        let door = std::net::TcpListener::bind(DOOR)?;
        door.set_nonblocking(true)?;
        let (door, inward) = (TcpListener::from_std(door)?, link.clone());
        spawn_local(async move {
            loop {
                match door.accept().await {
                    Ok((caller, _)) => drop(spawn_local(let_in(caller, inward.clone()))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
                }
            }
        });
        Ok(Self { link: link.clone(), outlets: RefCell::default() })
    }

    /// The first packet has left when this returns, so the gateway sees it even if the run ends next.
    pub fn take(&self, message: Message, payload: &[u8]) -> io::Result<()> {
        match message {
            Message::Dial(id, Target::Outward(ends)) => self.link.accept(id).answer(connect(ends, Type::STREAM)),
            Message::Dial(id, Target::Socket(path)) => self.link.accept(id).answer(connect_in_view(&path)),
            Message::Datagram(ends) => {
                if self.send(ends, payload).is_err() {
                    self.link.send(&Message::DatagramRefused(ends), &[]);
                }
            }
            _ => return Err(out_of_turn()),
        }
        Ok(())
    }

    fn send(&self, ends: Ends, payload: &[u8]) -> io::Result<()> {
        let mut outlets = self.outlets.borrow_mut();
        if !outlets.contains_key(&ends) {
            let stalest = || outlets.iter().min_by_key(|(_, outlet)| outlet.last_used).map(|(ends, _)| *ends);
            if let Some(stalest) = (outlets.len() >= MOST_FLOWS).then(stalest).flatten() {
                outlets.remove(&stalest).into_iter().for_each(|outlet| outlet.replies.abort());
            }
            let socket = Rc::new(UdpSocket::from_std(connect(ends, Type::DGRAM)?.into())?);
            let replies = spawn_local(return_replies(self.link.clone(), ends, socket.clone())).abort_handle();
            outlets.insert(ends, Outlet { socket, replies, last_used: Instant::now() });
        }
        let outlet = outlets.get_mut(&ends).ok_or(io::ErrorKind::NotFound)?;
        outlet.last_used = Instant::now();
        let send = || socket2::SockRef::from(&*outlet.socket).send(payload).map(drop);
        // A refusal concerns the datagram before, and has kept this one from being sent.
        send().inspect_err(|_| _ = send())
    }
}

async fn return_replies(link: Rc<Link>, ends: Ends, socket: Rc<UdpSocket>) {
    let pass = || {
        let mut reply = Vec::with_capacity(64 << 10);
        rustix::io::read(&*socket, rustix::buffer::spare_capacity(&mut reply))?;
        if link.backlog() < LARGEST_BACKLOG {
            link.send(&Message::Datagram(ends), &reply);
        }
        Ok(())
    };
    loop {
        if socket.async_io(Interest::READABLE | Interest::ERROR, pass).await.is_err() {
            link.send(&Message::DatagramRefused(ends), &[]);
        }
    }
}

fn connect((from, to): Ends, kind: Type) -> io::Result<OwnedFd> {
    let connect = |from: Option<SocketAddr>| {
        let socket = Socket::new(Domain::for_address(to), kind.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        if kind == Type::STREAM {
            socket.set_tcp_nodelay(true)?;
        }
        from.map(|from| socket.bind(&from.into())).transpose()?;
        match socket.connect(&to.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(socket.into()),
        }
    };
    // From another port, only the name of the process is lost.
    connect(Some(from)).or_else(|_| connect(None))
}

fn connect_in_view(path: &Path) -> io::Result<OwnedFd> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.connect(&SockAddr::unix(path)?).map(|()| socket.into())
}

/// Turns a connection to the [`DOOR`] into one to the guest's server at `to`.
pub async fn knock(mut door: TcpStream, to: SocketAddr) -> io::Result<TcpStream> {
    let address = to.to_string();
    door.write_all(&[&[address.len() as u8], address.as_bytes()].concat()).await?;
    match door.read_u8().await? {
        0 => Ok(door),
        number => Err(io::Error::from_raw_os_error(number.into())),
    }
}

async fn let_in(mut caller: TcpStream, link: Rc<Link>) -> io::Result<()> {
    let mut address = vec![0; caller.read_u8().await?.into()];
    caller.read_exact(&mut address).await?;
    let to = String::from_utf8_lossy(&address).parse().map_err(io::Error::other)?;
    let dialled = link.dial(Target::Inward(to)).await;
    let number = |error: &io::Error| error.raw_os_error().and_then(|number| u8::try_from(number).ok());
    caller.set_nodelay(true)?;
    caller
        .write_u8(dialled.as_ref().err().map_or(0, |error| number(error).unwrap_or(libc::ECONNREFUSED as u8)))
        .await?;
    dialled?.carry(caller.into_std()?.into(), Kind::Connection);
    Ok(())
}
