//! Starts `dockerd`, and speaks to it.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, Request, Response, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use nix::sched::{CloneFlags, unshare};
use protocol::Fd;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;
use tokio::net::UnixStream;

use super::root::{self, PROGRAMS, SETTINGS, STORE};
use super::{FromEngine, Order, Supervisor, rootlesskit, syscalls};
use crate::wiring::OWN_V4;

const SOCKET: &str = "/run/docker.sock";
const LONGEST_START: Duration = Duration::from_secs(60);
/// Docker publishes from this range. It lies above the sandbox's own, so the port is free there too.
const PORTS: &str = "61000 65535";

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// The order of these steps is the security argument. They leave the calling thread in the engine's network.
/// It also returns where `dockerd` looks for RootlessKit.
pub fn start(
    order: &Order,
    supervisor: &Supervisor,
    archives: Fd,
) -> io::Result<(Child, std::os::unix::net::UnixListener)> {
    let failed = |what: &'static str| move |error| io::Error::other(format!("cannot {what}: {error}"));
    unshare(CloneFlags::CLONE_NEWNET).map_err(io::Error::from).map_err(failed("make its network"))?;
    root::enter(order).map_err(failed("make its root folder"))?;
    let open = |path| File::open(path).map(|file| Fd(file.into()));
    let (network, routing) = (open("/proc/thread-self/ns/net")?, Fd(sys::netlink::socket(None)?));
    supervisor.send(&FromEngine::Started { network, routing, proc: open("/proc")?, archives })?;
    fs::write("/proc/sys/net/ipv4/ip_local_port_range", PORTS).map_err(failed("choose its ports"))?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    if let Some(most) = order.most_threads {
        let most = Some(getrlimit(Resource::Nproc).maximum.map_or(most, |own| own.min(most)));
        setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })?;
    }
    sys::privilege::install_seccomp(&syscalls::for_engine(order.pins_cpus, order.largest_allocation))?;
    sys::process::close_extra_descriptors_on_exec()?;

    let mut command = Command::new(format!("{PROGRAMS}/dockerd"));
    command.args([
        "--rootless",
        "--log-level=warn",
        "--group=0",
        "--exec-root=/run/docker",
        "--pidfile=/run/docker.pid",
    ]);
    command.args([format!("--config-file={SETTINGS}"), format!("--data-root={STORE}/docker")]);
    command.args([format!("--host=unix://{SOCKET}"), format!("--host-gateway-ip={OWN_V4}")]);
    command.env("PATH", format!("{PROGRAMS}:/usr/sbin:/usr/bin:/sbin:/bin"));
    command.envs([("HOME", "/run"), ("XDG_RUNTIME_DIR", "/run"), ("ROOTLESSKIT_STATE_DIR", rootlesskit::STATE)]);
    let questions = rootlesskit::listen()?;
    Ok((command.stdin(Stdio::null()).spawn().map_err(failed("start dockerd"))?, questions))
}

/// On a connection of its own, so that nothing of one request can be read as another.
pub async fn send(mut request: Request<Body>) -> io::Result<Response<Incoming>> {
    let socket = TokioIo::new(UnixStream::connect(SOCKET).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.map_err(io::Error::other)?;
    tokio::task::spawn_local(connection.with_upgrades());
    request.headers_mut().insert(header::HOST, header::HeaderValue::from_static("docker"));
    sender.send_request(request).await.map_err(io::Error::other)
}

/// The reply's text, if it is a success.
async fn call(method: Method, path: &str, body: Body) -> io::Result<Bytes> {
    let reply = send(Request::builder().method(method).uri(path).body(body).map_err(io::Error::other)?).await?;
    let (status, text) = (reply.status(), reply.into_body().collect().await.map_err(io::Error::other)?.to_bytes());
    if status.is_success() {
        return Ok(text);
    }
    let kind = if status == 404 { io::ErrorKind::NotFound } else { io::ErrorKind::Other };
    let reply: Value = serde_json::from_slice(&text).unwrap_or_default();
    Err(io::Error::new(kind, reply["message"].as_str().unwrap_or(status.as_str())))
}

pub async fn get(path: &str) -> io::Result<Value> {
    Ok(serde_json::from_slice(&call(Method::GET, path, whole("")).await?)?)
}

pub async fn post(path: &str) -> io::Result<()> {
    call(Method::POST, path, whole("")).await.map(drop)
}

pub async fn until_ready() -> io::Result<()> {
    let ping = async {
        while call(Method::GET, "/_ping", whole("")).await.is_err() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let late = |_| io::Error::other(format!("dockerd did not start within {} s", LONGEST_START.as_secs()));
    tokio::time::timeout_at((Instant::now() + LONGEST_START).into(), ping).await.map_err(late)
}

pub async fn load(mut archive: File) -> io::Result<()> {
    archive.rewind()?;
    let parts = std::iter::from_fn(move || {
        let mut part = Vec::new();
        let read = (&archive).take(256 << 10).read_to_end(&mut part);
        read.map(|length| (length > 0).then(|| Frame::data(part.into()))).transpose()
    });
    let body = StreamBody::new(futures_util::stream::iter(parts)).boxed_unsync();
    let progress = call(Method::POST, "/images/load?quiet=1", body).await?;
    // Once it has begun to answer, a failure is a line of that answer.
    let mut lines = serde_json::Deserializer::from_slice(&progress).into_iter::<Value>().map_while(Result::ok);
    let failure = lines.find_map(|line| line["errorDetail"]["message"].as_str().map(String::from));
    failure.map_or(Ok(()), |why| Err(io::Error::other(why)))
}
