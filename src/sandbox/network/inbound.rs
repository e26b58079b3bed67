//! Connections from the supervisor to the sandbox's own servers.
//!
//! A socket belongs to the namespace in which it was made, and a process with threads cannot enter a user namespace.
//! So a helper, outside the tests' sight, enters the network and does nothing but make sockets. It ends with its channel.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Child, ExitCode, Stdio};

use futures_util::future::LocalBoxFuture;
use protocol::{Channel, Failure, Fd, Route, Step};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, TcpStream};

use crate::sandbox::backend::Inbound;
use crate::sandbox::this_program;
use crate::trace::OrTrace;
use crate::wiring::MARK_INJECTED;

/// The helper's only argument.
pub const ARGUMENT: &str = "__sockets";

#[derive(Serialize, Deserialize)]
enum Request {
    /// The network of this socket.
    Enter(Fd),
    Socket {
        is_ipv6: bool,
    },
}

/// A socket, if one was asked for, or the number of an error.
type Answer = Result<Option<Fd>, i32>;

pub struct Helper {
    channel: Channel<Request, Answer>,
    process: Child,
}

impl Helper {
    /// `member` is any socket of the sandbox's network.
    pub fn start(member: BorrowedFd<'_>) -> Result<Self, Failure> {
        let (channel, its_end) = Channel::pair().step("create a socket")?;
        let process = this_program(Route::Rootless, ARGUMENT)?
            .stdin(OwnedFd::from(its_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let helper = Self { channel, process: process.step("start the helper for connections into the sandbox")? };
        Fd::copy(member).and_then(|it| helper.ask(&Request::Enter(it))).step("enter the sandbox's network")?;
        Ok(helper)
    }

    fn ask(&self, request: &Request) -> io::Result<Option<Fd>> {
        self.channel.send(request)?;
        self.channel.receive()?.map_err(io::Error::from_raw_os_error)
    }
}

impl Inbound for Helper {
    fn connect(&self, to: SocketAddr) -> LocalBoxFuture<'_, io::Result<TcpStream>> {
        Box::pin(async move {
            let socket = self.ask(&Request::Socket { is_ipv6: to.is_ipv6() })?.ok_or(io::ErrorKind::InvalidData)?;
            let stream = TcpSocket::from_std_stream(socket.0.into()).connect(to).await?;
            // A socket that gets the very port that it asks for connects to itself.
            if stream.local_addr()? == to {
                socket2::SockRef::from(&stream).set_linger(Some(std::time::Duration::ZERO))?;
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            Ok(stream)
        })
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.channel.hang_up();
        self.process.wait().or_trace("wait for the helper that makes sockets");
    }
}

pub fn main() -> ExitCode {
    let Ok(supervisor) = sys::process::take_inherited(0).map(Channel::<Answer, Request>::from) else {
        return ExitCode::FAILURE;
    };
    while let Ok(request) = supervisor.receive() {
        let answer = match request {
            Request::Enter(member) => enter(member.as_fd()).map(|()| None),
            Request::Socket { is_ipv6 } => socket(is_ipv6).map(Some),
        };
        if supervisor.send(&answer.map_err(|error| error.raw_os_error().unwrap_or(libc::EINVAL))).is_err() {
            break;
        }
    }
    ExitCode::SUCCESS
}

fn enter(member: BorrowedFd<'_>) -> io::Result<()> {
    let network = sys::namespaces::network_of(member)?;
    let join = || move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network));
    if join() == Ok(()) {
        return Ok(());
    }
    // The caller's user owns that one, and so may enter it.
    move_into_link_name_space(sys::namespaces::owner_of(network.as_fd())?.as_fd(), Some(LinkNameSpaceType::User))?;
    Ok(join()?)
}

fn socket(is_ipv6: bool) -> io::Result<Fd> {
    let socket = Socket::new(if is_ipv6 { Domain::IPV6 } else { Domain::IPV4 }, Type::STREAM.nonblocking(), None)?;
    // The firewall keeps such packets from the gateway, so a closed port is closed, whatever the runner has there.
    socket.set_mark(MARK_INJECTED)?;
    socket.set_tcp_nodelay(true)?;
    Ok(Fd(socket.into()))
}
