//! What the two sides say on the link. A frame is two lengths, a message, and the bytes that go with it.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use protocol::{Groups, Plan, Route};
use serde::{Deserialize, Serialize};

const LARGEST_FRAME: usize = 64 << 20;

/// The sender's address, and the one that it asked for.
pub type Ends = (SocketAddr, SocketAddr);

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The guest's first word, with its kernel's name.
    Hello(String),
    Boot(Box<Boot>),
    Ready,
    /// A unix socket in the view, for which the guest puts up a stand-in.
    Socket(PathBuf),
    /// Opens a stream. Its first news is [`News::Dialled`].
    Dial(u64, Target),
    Stream(u64, News),
    /// With its payload. From the host, it is a reply.
    Datagram(Ends),
    DatagramRefused(Ends),
}

#[derive(Serialize, Deserialize)]
pub enum Target {
    /// The host connects from the same address, by which the supervisor asks the guest about the process.
    Outward(Ends),
    Socket(PathBuf),
    /// A server of the tests'.
    Inward(SocketAddr),
}

#[derive(Serialize, Deserialize)]
pub enum News {
    /// With the number of an error.
    Dialled(Result<(), i32>),
    /// With its bytes.
    Data(Vec<Twin>),
    /// This many have been passed on, so as many more may come.
    Taken(usize),
    End,
    /// What comes from now on is thrown away.
    Deaf,
    Reset,
}

/// Stands in the guest for a descriptor of the host.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Twin {
    pub stream: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Readable,
    Writable,
    Connection,
    /// A unix socket on which the host's side may send descriptors.
    Channel,
    Packets,
}

#[derive(Serialize, Deserialize)]
pub struct Boot {
    pub route: Route,
    pub plan: Plan,
    pub groups: Groups,
    pub near_networks: Vec<String>,
    pub host_name: String,
    pub since_1970: Duration,
    /// Where the view turns read-only, or writable again. The root comes first, and parents before their children.
    pub read_only: Vec<(PathBuf, bool)>,
    /// The jail's monitor, the observer's questions, output, errors, and input if there is any.
    pub twins: Vec<Twin>,
}

impl Message {
    pub(crate) fn frame(&self, payload: &[u8]) -> io::Result<Vec<u8>> {
        let text = serde_json::to_vec(self)?;
        let [first, second] = [text.len(), payload.len()].map(|length| (length as u32).to_le_bytes());
        Ok([&first[..], &second, &text, payload].concat())
    }

    /// The lengths of the message and of its payload.
    pub(crate) fn lengths([a, b, c, d, e, f, g, h]: [u8; 8]) -> io::Result<[usize; 2]> {
        let lengths = [[a, b, c, d], [e, f, g, h]].map(|length| u32::from_le_bytes(length) as usize);
        if lengths[0] + lengths[1] > LARGEST_FRAME { Err(io::ErrorKind::InvalidData.into()) } else { Ok(lengths) }
    }

    /// For the first messages, which come before the link's event loop, and have no payload.
    pub fn write(&self, mut port: impl Write) -> io::Result<()> {
        port.write_all(&self.frame(&[])?)
    }

    pub fn read(mut port: impl Read) -> io::Result<Self> {
        let mut header = [0; 8];
        port.read_exact(&mut header)?;
        let mut text = vec![0; Self::lengths(header)?[0]];
        port.read_exact(&mut text)?;
        Ok(serde_json::from_slice(&text)?)
    }
}

pub fn out_of_turn() -> io::Error {
    io::Error::other("the machine's other side spoke out of turn")
}
