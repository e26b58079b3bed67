//! Opens the containers' published ports in the sandbox's network, and relays them to the engine's.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_local};

use super::daemon;
use crate::wiring::ENGINE_V4;

/// For containers that end or restart by themselves.
const INTERVAL: Duration = Duration::from_millis(500);
const UDP_PATIENCE: Duration = Duration::from_secs(90);
const LARGEST_DATAGRAM: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Port {
    number: u16,
    is_udp: bool,
}

#[derive(Default)]
pub struct Ports(Mutex<HashMap<Port, JoinHandle<()>>>);

impl Ports {
    pub async fn follow(self: Rc<Self>) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            // If dockerd has gone, the engine ends.
            _ = self.refresh().await;
        }
    }

    /// Returns the id of each container with a port that cannot be opened, and why.
    pub async fn refresh(&self) -> io::Result<Vec<(String, String)>> {
        let mut open = self.0.lock().await;
        let (containers, mut wanted) = (daemon::get("/containers/json").await?, HashMap::new());
        for container in containers.as_array().into_iter().flatten() {
            for port in container["Ports"].as_array().into_iter().flatten() {
                let number = port["PublicPort"].as_u64().and_then(|number| number.try_into().ok());
                let id = container["Id"].as_str().unwrap_or_default();
                wanted.extend(number.map(|number| (Port { number, is_udp: port["Type"] == "udp" }, id)));
            }
        }
        for (_, relay) in Vec::from_iter(open.extract_if(|port, _| !wanted.contains_key(port))) {
            relay.abort();
            // Only then is the port free.
            _ = relay.await;
        }
        let mut failures = Vec::new();
        wanted.retain(|port, _| !open.contains_key(port));
        for (port, id) in wanted {
            match publish(port).await {
                Ok(relay) => _ = open.insert(port, relay),
                Err(error) => failures.push((id.into(), format!("cannot publish the port {}: {error}", port.number))),
            }
        }
        Ok(failures)
    }
}

async fn publish(Port { number, is_udp }: Port) -> io::Result<JoinHandle<()>> {
    // The first takes both families, where the kernel has IPv6.
    let everywhere = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, number)), (Ipv4Addr::UNSPECIFIED, number).into()];
    let to = (ENGINE_V4, number).into();
    Ok(match is_udp {
        true => spawn_local(relay_datagrams(UdpSocket::bind(&everywhere[..]).await?.into(), to)),
        false => spawn_local(relay_connections(TcpListener::bind(&everywhere[..]).await?, to)),
    })
}

async fn relay_connections(listener: TcpListener, to: SocketAddr) {
    loop {
        let Ok((mut client, _)) = listener.accept().await else {
            tokio::time::sleep(INTERVAL).await;
            continue;
        };
        // As with Docker's own proxy, the client learns of a failure by the end of its connection.
        spawn_local(async move {
            let mut server = TcpStream::connect(to).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, 64 << 10, 64 << 10).await
        });
    }
}

/// Like any datagram, these may be lost.
async fn relay_datagrams(socket: Rc<UdpSocket>, to: SocketAddr) {
    let (mut buffer, mut clients) = (vec![0; LARGEST_DATAGRAM], HashMap::<_, std::rc::Weak<UdpSocket>>::new());
    while let Ok((length, client)) = socket.recv_from(&mut buffer).await {
        let mut outlet = clients.get(&client).and_then(std::rc::Weak::upgrade);
        if outlet.is_none() {
            clients.retain(|_, outlet| outlet.strong_count() > 0);
            outlet = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await.ok().map(Rc::new);
            if let Some(outlet) = &outlet {
                clients.insert(client, Rc::downgrade(outlet));
                spawn_local(relay_replies(outlet.clone(), Rc::downgrade(&socket), client));
            }
        }
        if let Some(outlet) = outlet {
            _ = outlet.send_to(&buffer[..length], to).await;
        }
    }
}

async fn relay_replies(outlet: Rc<UdpSocket>, socket: std::rc::Weak<UdpSocket>, client: SocketAddr) {
    let mut buffer = vec![0; LARGEST_DATAGRAM];
    while let Ok(Ok((length, _))) = tokio::time::timeout(UDP_PATIENCE, outlet.recv_from(&mut buffer)).await
        && let Some(socket) = socket.upgrade()
    {
        _ = socket.send_to(&buffer[..length], client).await;
    }
}
