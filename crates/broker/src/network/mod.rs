//! Calls that take or give a socket's address. The kernel never gets an address that the tests wrote: only one of their
//! own sockets', or one of the gateway's, at a port where nothing else takes TCP or UDP. So it does no harm if they swap
//! the descriptor meanwhile.

mod address;
mod aliases;
mod internet;
mod messages;
mod names;
mod unix;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::io::{Errno, Result};
use sys::sockets::{self, Transport};

use crate::call::{Call, Outcome, Step};
use crate::messages::Question;
use address::Address;
pub use aliases::{Aliases, bind_unshared};
pub use internet::{listen, set_option};
pub use messages::{send_message, send_messages};
pub use names::{connected_name, own_name, peer_name, senders};

/// Past it the oldest are forgotten, which changes only the names that they are told, and how a signal ends a wait.
const MOST_SOCKETS: usize = 1 << 16;

pub struct Network {
    aliases: Aliases,
    /// Those of the machine's devices.
    own_addresses: Vec<IpAddr>,
    /// By inode.
    sockets: BTreeMap<u64, Socket>,
    /// For each target of datagrams, the gateway's socket.
    outlets: HashMap<SocketAddr, SocketAddr>,
    /// For each address of the gateway's, the target that it stands for.
    targets: HashMap<IpAddr, SocketAddr>,
    /// By the name that a unix socket was first bound to, the one that the tests gave it.
    unix_names: HashMap<Vec<u8>, Vec<u8>>,
}

#[derive(Clone, Copy, Default)]
struct Socket {
    /// The address that the tests take it to have.
    bound: Option<IpAddr>,
    is_ipv6_only: bool,
    is_shared: bool,
    peer: Option<SocketAddr>,
    /// The target of its connection, and the gateway's socket for that.
    connection: Option<(SocketAddr, SocketAddr)>,
}

/// What to do with a call that has an address.
enum Routed {
    To(Address),
    /// With none, since this socket would ignore it.
    Nowhere,
    First(Step),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Connect,
    /// With the call's flags.
    Send(i32),
}

impl Network {
    pub fn new(aliases: Aliases) -> io::Result<Self> {
        sockets::receivers(Transport::Tcp).and(sockets::receivers(Transport::Udp))?;
        let (sockets, outlets, targets, unix_names) = Default::default();
        Ok(Self { aliases, own_addresses: sockets::own_addresses()?, sockets, outlets, targets, unix_names })
    }

    fn socket(&mut self, inode: u64) -> &mut Socket {
        remembered(&mut self.sockets, inode)
    }

    pub fn learn(&mut self, question: &Question, real: SocketAddr) {
        if let Some(earlier) = self.targets.insert(real.ip(), question.to)
            && self.outlets.get(&earlier).is_some_and(|outlet| outlet.ip() == real.ip())
        {
            self.outlets.remove(&earlier);
        }
        match question.transport {
            Transport::Tcp => self.socket(question.inode).connection = Some((question.to, real)),
            Transport::Udp => _ = self.outlets.insert(question.to, real),
        }
    }
}

/// What is kept of one socket, by its inode.
pub fn remembered<T: Default>(sockets: &mut BTreeMap<u64, T>, inode: u64) -> &mut T {
    if sockets.len() >= MOST_SOCKETS && !sockets.contains_key(&inode) {
        sockets.pop_first();
    }
    sockets.entry(inode).or_default()
}

fn route(call: &mut Call<'_>, address: Address, purpose: Purpose) -> Result<Routed> {
    match address {
        Address::Internet { at, is_wide } => internet::route(call, at, is_wide, purpose),
        Address::Path(path) => unix::reach(call, &path).map(Routed::To),
        Address::Abstract(name) => Ok(Routed::To(unix::own_abstract(call, &name))),
        // UDP would send to it as if it were IPv4.
        Address::Unspecified if purpose != Purpose::Connect => Err(Errno::AFNOSUPPORT),
        other => Ok(Routed::To(other)),
    }
}

/// Returns its address and its length, as two arguments.
fn put(call: &mut Call<'_>, address: &Address) -> Result<[u64; 2]> {
    let bytes = address.encode()?;
    Ok([call.put(&bytes)?, bytes.len() as u64])
}

/// For a call whose argument of this number is the address, and whose next is the length.
fn redirect(call: &mut Call<'_>, index: usize, purpose: Purpose) -> Outcome {
    let address = Address::read(call.memory, call.arguments[index], call.int(index + 1))?;
    [call.arguments[index], call.arguments[index + 1]] = match route(call, address, purpose)? {
        Routed::To(address) => put(call, &address)?,
        Routed::Nowhere => [0, 0],
        Routed::First(step) => return Ok(step),
    };
    Ok(Step::Run)
}

pub fn connect(call: &mut Call<'_>) -> Outcome {
    redirect(call, 1, Purpose::Connect)
}

pub fn send_to(call: &mut Call<'_>) -> Outcome {
    if call.arguments[4] == 0 { Ok(Step::Run) } else { redirect(call, 4, Purpose::Send(call.int(3))) }
}

pub fn bind(call: &mut Call<'_>) -> Outcome {
    let address = match Address::read(call.memory, call.arguments[1], call.int(2))? {
        Address::Internet { at, is_wide } => internet::bind(call, at, is_wide)?,
        Address::Path(path) => unix::bind(call, path)?,
        Address::Abstract(name) => unix::own_abstract(call, &name),
        Address::Unnamed => unix::own_abstract(call, &sys::random::hex::<3>().as_bytes()[1..]),
        Address::Unspecified => return Err(Errno::AFNOSUPPORT),
        netlink => netlink,
    };
    [call.arguments[1], call.arguments[2]] = put(call, &address)?;
    Ok(Step::Run)
}
