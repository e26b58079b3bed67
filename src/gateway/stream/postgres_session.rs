//! Relays a PostgreSQL session that the gate has admitted, and carries out its statements about whole databases.

use std::collections::HashMap;
use std::io;
use std::pin::pin;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use wire::postgres;
use wire::postgres_session::{self as session, Message, Statement};
use wire::postgres_superuser::{self as superuser, literal};

use super::postgres_servers::{OwnDatabases, Refusal};
use crate::gateway::Delivery;
use crate::trace::OrTrace;

pub const BUFFER_BYTES: usize = 2 * session::LONGEST_READ;
/// About a thousand statements.
const MOST_PREPARED_BYTES: usize = 64 << 10;
const TOO_MANY: (&str, &str) = ("53400", "contain-tests: too many prepared statements about databases; reconnect");
const NO_RIGHT: &str = "42501";
const NOTHING: &str = "DO 'BEGIN END'";

/// Stands in for the server where the run's role lacks the right.
pub struct Steward<'a> {
    databases: &'a dyn OwnDatabases,
    /// The database that the client asked for, and the one that it got.
    login: [String; 2],
    /// Reports a subject and a deed, and returns the client's error.
    deny: &'a dyn Fn(&str, &str) -> String,
    /// A statement is carried out when it is prepared, and again at each use but the first, which sets the flag.
    prepared: HashMap<Vec<u8>, (Statement, bool)>,
    prepared_bytes: usize,
}

impl<'a> Steward<'a> {
    pub fn new(databases: &'a dyn OwnDatabases, login: [String; 2], deny: &'a dyn Fn(&str, &str) -> String) -> Self {
        Self { databases, login, deny, prepared: HashMap::new(), prepared_bytes: 0 }
    }

    /// What the server gets in place of a message, if that does not pass as it is.
    async fn serve(&mut self, message: Message<'_>, whole: &[u8]) -> Option<Vec<u8>> {
        match message {
            Message::Other => self.rewrite(whole),
            Message::Query(statement) => Some(session::query(&self.carry_out(&statement).await.unwrap_or_else(raise))),
            Message::Parse { prepared, statement } => {
                self.prepared.remove(prepared);
                let Some(statement) = statement else { return self.rewrite(whole) };
                // The unnamed statement only ever takes its own place.
                self.prepared_bytes += if prepared.is_empty() { 0 } else { whole.len() };
                let outcome = match self.prepared_bytes <= MOST_PREPARED_BYTES {
                    true => self.carry_out(&statement).await,
                    false => Err((TOO_MANY.0.into(), TOO_MANY.1.into())),
                };
                if outcome.as_deref() == Ok(NOTHING) {
                    self.prepared.insert(prepared.into(), (statement, false));
                }
                Some(session::parse(prepared, &outcome.unwrap_or_else(raise)))
            }
            Message::Bind { prepared } => {
                let (statement, is_used) = self.prepared.get_mut(prepared)?;
                let statement = std::mem::replace(is_used, true).then(|| statement.clone())?;
                let (_, text) = self.carry_out(&statement).await.err()?;
                // Only a failure to parse adds no other reply. The server then skips the rest.
                Some([&session::parse(b"", &format!("SELECT {}::int", literal(&text))), whole].concat())
            }
        }
    }

    fn rewrite(&self, whole: &[u8]) -> Option<Vec<u8>> {
        self.databases.stands_in_for_superuser().then(|| superuser::rewrite_message(whole)).flatten()
    }

    /// The statement that the server runs in its place, or an error's code and text.
    async fn carry_out(&self, statement: &Statement) -> Result<String, (String, String)> {
        match self.databases.carry_out(statement, &self.login).await {
            Ok(instead) => Ok(instead.unwrap_or_else(|| NOTHING.into())),
            Err(Refusal::Failed { code, text }) => Err((code, text)),
            Err(Refusal::Denied { subject, activity }) => Err((NO_RIGHT.into(), (self.deny)(&subject, &activity))),
        }
    }
}

/// The server gives the error, so that it comes in its turn and ends a transaction.
fn raise((code, text): (String, String)) -> String {
    format!(
        "DO {}",
        literal(&format!("BEGIN RAISE USING ERRCODE = {}, MESSAGE = {}; END", literal(&code), literal(&text)))
    )
}

pub async fn relay(
    client: &mut TcpStream,
    mut upstream: impl AsyncRead + AsyncWrite + Unpin,
    opening: Vec<u8>,
    (watch, steward): (impl FnMut(&[u8]), Option<Steward<'_>>),
    delivery: Delivery,
) -> io::Result<()> {
    upstream.write_all(&opening).await?;
    upstream.flush().await?;
    drop(opening);
    let ((from_client, mut to_client), (mut from_server, to_server)) = (client.split(), tokio::io::split(upstream));
    let mut outward = pin!(async {
        let _delivery = delivery;
        match steward {
            Some(steward) => pump_messages(from_client, to_server, watch, steward).await,
            None => pump(from_client, to_server, watch).await,
        }
    });
    {
        let mut inward = pin!(async {
            while pass_greeting(&mut from_server, &mut to_client).await? == b'v' {}
            pump(&mut from_server, to_client, |_| {}).await
        });
        tokio::select! {
            // The server's last words must still arrive.
            ended = &mut outward => {
                ended.or_trace("write to the database");
                return inward.await;
            }
            ended = &mut inward => if ended.or_trace("pass on the database's reply").is_some() { return Ok(()) },
        }
    }
    // The client has gone, and what it sent must still arrive.
    tokio::select! {
        biased;
        ended = outward => ended,
        ended = pump(from_server, tokio::io::sink(), |_| {}) => ended,
    }
}

/// Passes on one message and returns its kind. Only `v`, about versions, comes before the ways to authenticate.
async fn pass_greeting(from: &mut (impl AsyncRead + Unpin), to: &mut (impl AsyncWrite + Unpin)) -> io::Result<u8> {
    let (kind, length) = (from.read_u8().await?, from.read_u32().await? as usize);
    let length = length.checked_sub(4).filter(|&length| length <= 2 * postgres::LONGEST_OPENING);
    let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
    from.read_exact(&mut body).await?;
    to.write_all(&postgres::without_channel_binding(kind, &body)).await.map(|()| kind)
}

async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut watch: impl FnMut(&[u8]),
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Some(length @ 1..) = from.read(&mut buffer).await.or_trace("read a database session") {
        watch(&buffer[..length]);
        to.write_all(&buffer[..length]).await?;
        to.flush().await?;
    }
    to.shutdown().await
}

async fn pump_messages(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut watch: impl FnMut(&[u8]),
    mut steward: Steward<'_>,
) -> io::Result<()> {
    // `next` is where the next message starts, which may be beyond what has been read.
    let (mut buffer, mut filled, mut next) = (vec![0; BUFFER_BYTES], 0, 0);
    while let Some(length @ 1..) = from.read(&mut buffer[filled..]).await.or_trace("read a database session") {
        watch(&buffer[filled..filled + length]);
        filled += length;
        let (mut sent, mut room) = (0, BUFFER_BYTES);
        while let Some((message, length)) = buffer.get(next..filled).and_then(session::next_message) {
            let end = filled.min(next + length);
            if end < next + length && superuser::script_length(&buffer[next..end]).is_some() {
                room = room.max(length);
                break;
            }
            if let Some(instead) = steward.serve(message, &buffer[next..end]).await {
                to.write_all(&[&buffer[sent..next], &instead].concat()).await?;
                sent = end;
            }
            next += length;
        }
        let done = next.min(filled);
        to.write_all(&buffer[sent..done]).await?;
        to.flush().await?;
        buffer.copy_within(done..filled, 0);
        (filled, next) = (filled - done, next - done);
        buffer.resize(room, 0);
        buffer.shrink_to_fit();
    }
    to.write_all(&buffer[..filled]).await?;
    to.shutdown().await
}
