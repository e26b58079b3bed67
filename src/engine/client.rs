//! Makes one request of a Docker engine.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::Value;

pub struct Client {
    socket: String,
    patience: Option<Duration>,
}

impl Client {
    /// `host` is the value of `DOCKER_HOST`.
    pub fn new(host: Option<&str>, patience: Option<Duration>) -> Self {
        Self { socket: host.unwrap_or("/var/run/docker.sock").trim_start_matches("unix://").into(), patience }
    }

    /// In HTTP/1.0, whose replies come in one piece. Any other status than `expected` is an error.
    pub fn ask(&self, call: &str, body: &Value, expected: &str) -> io::Result<Value> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (mut socket, mut reply) = (UnixStream::connect(&self.socket)?, String::new());
        socket.set_read_timeout(self.patience)?;
        write!(socket, "{call} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
        socket.read_to_string(&mut reply)?;
        let (head, text) = reply.split_once("\r\n\r\n").unwrap_or_default();
        if head.split(' ').nth(1) != Some(expected) {
            let status = head.lines().next().unwrap_or_default();
            return Err(io::Error::other(format!("{call} was answered with {status}: {text}")));
        }
        Ok(serde_json::from_str(text).unwrap_or_default())
    }
}
