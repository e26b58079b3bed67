//! Asks the runner's DNS servers. Each query is built anew from a name and a type.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{self, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Settings;
use crate::gateway::udp;
use crate::policy::{Name, NetworkPolicy, Target};

const PATIENCE: Duration = Duration::from_secs(2);
const ROUNDS: usize = 2;

pub struct Resolver {
    pub settings: Settings,
}

impl Resolver {
    pub fn new(settings: Settings) -> Self {
        Self { settings }
    }

    /// Nothing is cached, so a short TTL needs no care. IPv4 comes first, since many runners have no IPv6 route.
    pub async fn addresses(&self, name: &Name) -> Vec<IpAddr> {
        let name = name.as_str();
        let listed = self.settings.hosts.iter().filter(|(_, names)| names.iter().any(|listed| listed == name));
        let mut found: Vec<_> = listed.map(|(address, _)| *address).collect();
        let search = self.settings.search.iter().filter(|_| !name.contains('.'));
        for candidate in search.map(|domain| format!("{name}.{domain}.")).chain([format!("{name}.")]) {
            if let (true, Ok(candidate)) = (found.is_empty(), rr::Name::from_ascii(candidate)) {
                let both = async {
                    tokio::join!(
                        self.ask(candidate.clone(), RecordType::A),
                        self.ask(candidate.clone(), RecordType::AAAA)
                    )
                };
                let (v4, v6) = Box::pin(both).await;
                // The answer holds the whole chain of aliases, and its end has the addresses.
                found.extend(
                    v4.into_iter().chain(v6).flat_map(|reply| reply.answers).filter_map(|record| record.data.ip_addr()),
                );
            }
        }
        found
    }

    /// Closes the addresses of the services that are closed by name, and returns the names that got no answer.
    pub async fn close_by_address(&self, policy: &mut NetworkPolicy) -> Vec<String> {
        let mut closed = std::mem::take(&mut policy.closed_by_name);
        closed.sort();
        let (deadline, mut unanswered) = (tokio::time::Instant::now() + PATIENCE * 2, Vec::new());
        for uses in closed.chunk_by(|one, other| one.0 == other.0) {
            let name = &uses[0].0;
            let Ok(addresses) = tokio::time::timeout_at(deadline, self.addresses(name)).await else {
                unanswered.push(name.to_string());
                continue;
            };
            for (address, (_, port, why)) in
                addresses.iter().flat_map(|address| uses.iter().map(move |one| (address, one)))
            {
                policy.close(Target::from(SocketAddr::new(*address, *port)).into(), *why);
            }
        }
        unanswered
    }

    pub async fn ask(&self, name: rr::Name, kind: RecordType) -> Option<Message> {
        let mut query = Message::query();
        query.metadata.recursion_desired = true;
        query.add_query(Query::query(name, kind));
        for server in self.settings.servers.iter().cycle().take(self.settings.servers.len() * ROUNDS) {
            if let Ok(Ok(reply)) = tokio::time::timeout(PATIENCE, exchange(SocketAddr::new(*server, 53), &query)).await
                && matches!(reply.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain)
            {
                return Some(reply);
            }
        }
        None
    }
}

async fn exchange(server: SocketAddr, query: &Message) -> io::Result<Message> {
    let request = query.to_vec().map_err(io::Error::other)?;
    let parse = |bytes: &[u8]| {
        let reply = Message::from_vec(bytes).ok().filter(|reply| reply.metadata.id == query.metadata.id);
        reply.ok_or(io::Error::from(io::ErrorKind::InvalidData))
    };
    let (socket, mut reply) = (udp::connected(server)?, vec![0; 1500]);
    socket.send(&request).await?;
    let length = socket.recv(&mut reply).await?;
    match parse(&reply[..length]) {
        Ok(reply) if !reply.metadata.truncation => return Ok(reply),
        _ => {}
    }
    let mut stream = TcpStream::connect(server).await?;
    stream.write_all(&[&(request.len() as u16).to_be_bytes()[..], &request].concat()).await?;
    reply.resize(stream.read_u16().await?.into(), 0);
    stream.read_exact(&mut reply).await?;
    parse(&reply)
}
