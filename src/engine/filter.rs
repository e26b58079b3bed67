//! Serves the tests' socket. No request is passed on: each is read, and another is written from what it may say.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use protocol::Fd;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, split};
use tokio::net::UnixListener;
use tokio::task::spawn_local;

use super::container::Rules;
use super::daemon::{self, Body, whole};
use super::fields::{self, Shape};
use super::ports::Ports;
use super::routes::{Call, Kind, is_name};
use super::{FromEngine, Image, Order, Refusal, Supervisor};

const LARGEST_BODY: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Objection {
    #[error("contain-tests refuses {}", .0.wish())]
    Refused(Refusal),
    #[error("{0}")]
    Malformed(String),
    #[error(transparent)]
    Failed(#[from] io::Error),
}

impl From<Refusal> for Objection {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

pub struct Filter {
    supervisor: Supervisor,
    images: Vec<Image>,
    rules: Rules,
    ports: Rc<Ports>,
}

impl Filter {
    pub async fn new(order: &Order, supervisor: Supervisor) -> io::Result<Rc<Self>> {
        let rules = Rules::new(order).await?;
        Ok(Rc::new(Self { supervisor, images: order.images.clone(), rules, ports: Rc::default() }))
    }

    pub async fn serve(self: Rc<Self>, listener: std::os::unix::net::UnixListener) -> io::Result<Infallible> {
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        spawn_local(self.ports.clone().follow());
        loop {
            let accepted = listener.accept().await.and_then(|(it, _)| Ok((it.as_fd().try_clone_to_owned()?, it)));
            let Ok((client, socket)) = accepted else {
                // The tests have used up our descriptors.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let filter = self.clone();
            spawn_local(async move {
                let service = hyper::service::service_fn(|request| filter.answer(request, &client));
                hyper::server::conn::http1::Builder::new()
                    .title_case_headers(true)
                    .serve_connection(TokioIo::new(socket), service)
                    .with_upgrades()
                    .await
            });
        }
    }

    async fn answer(&self, request: Request<Incoming>, client: &OwnedFd) -> io::Result<Response<Body>> {
        let objection = match self.pass(request).await {
            Ok(response) => return Ok(response),
            Err(objection) => objection,
        };
        let message = json!({"message": objection.to_string()});
        let status = match objection {
            Objection::Refused(refusal) => {
                // The client waits meanwhile, so the supervisor can tell whose it is.
                self.supervisor.send(&FromEngine::Refused { refusal, client: Fd::copy(client)? })?;
                self.supervisor.receive()?;
                StatusCode::FORBIDDEN
            }
            Objection::Malformed(_) => StatusCode::BAD_REQUEST,
            Objection::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        reply(status, &message)
    }

    async fn pass(&self, mut request: Request<Incoming>) -> Result<Response<Body>, Objection> {
        let mut call = Call::find(request.method(), request.uri())?;
        if call.is_about_an_image() {
            call.name = self.known_as(&call.name).into();
        }
        let mut rebuilt = Request::builder().method(request.method());
        let wants_stream = request.headers().get(header::UPGRADE).is_some_and(|protocol| protocol == "tcp");
        let upgrade = wants_stream.then(|| hyper::upgrade::on(&mut request));
        if wants_stream {
            rebuilt = rebuilt.header(header::CONNECTION, "Upgrade").header(header::UPGRADE, "tcp");
        }
        let (kind, body) = match call.kind {
            Kind::Pull => return self.pull(&call).await,
            Kind::Archive => ("application/x-tar", request.into_body().map_err(io::Error::other).boxed_unsync()),
            _ => ("application/json", self.rebuild_body(&call, request.into_body()).await?),
        };
        let rebuilt = rebuilt.uri(call.target()).header(header::CONTENT_TYPE, kind).body(body);
        let mut response = daemon::send(rebuilt.map_err(io::Error::other)?).await?;
        match call.kind {
            Kind::Start if response.status().is_success() => self.publish(&call.name).await?,
            Kind::Stop => _ = self.ports.refresh().await?,
            _ => {}
        }
        // From here on the bytes are a container's input, and Docker reads no more requests from them.
        if let Some(upgrade) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            spawn_local(relay(upgrade, hyper::upgrade::on(&mut response)));
        }
        Ok(response.map(|body| body.map_err(io::Error::other).boxed_unsync()))
    }

    async fn rebuild_body(&self, call: &Call, body: Incoming) -> Result<Body, Objection> {
        let unread = |error| Objection::Malformed(format!("cannot read a body of up to {LARGEST_BODY} bytes: {error}"));
        let bytes = Limited::new(body, LARGEST_BODY).collect().await.map_err(unread)?.to_bytes();
        let rebuild = |shape: &Shape| -> Result<Value, Objection> {
            let fields = serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes });
            let fields = fields.map_err(|error| Objection::Malformed(format!("invalid JSON: {error}")))?;
            Ok(shape.rebuild("", &Value::Object(fields))?)
        };
        let fields = match call.kind {
            Kind::Json(shape) => rebuild(shape)?,
            Kind::Connect => self.rules.check_network(&call.name).map(|()| rebuild(&fields::CONNECT))??,
            Kind::Create => {
                let mut container = rebuild(&fields::CONTAINER)?;
                self.rules.apply(&mut container)?;
                container["Image"] = self.known_as(container["Image"].as_str().unwrap_or_default()).into();
                container
            }
            _ => return Ok(whole("")),
        };
        Ok(whole(fields.to_string()))
    }

    fn known_as<'a>(&'a self, image: &'a str) -> &'a str {
        // In containerd's store, which the runner may have, an image's id is such a digest too.
        let digest = |name: &'a str| name.rsplit('@').next().filter(|last| last.len() < name.len() || is_id(last));
        let given = digest(image).and_then(|wanted| self.images.iter().find(|it| digest(&it.name) == Some(wanted)));
        given.map_or(image, |given| &given.id)
    }

    /// An image that the engine holds is as new as it gets.
    async fn pull(&self, call: &Call) -> Result<Response<Body>, Objection> {
        let name = match (call.parameter("fromImage"), call.parameter("tag")) {
            ("", _) => return Err(Refusal::Call("POST /images/create".into()).into()),
            (name, tag) if tag.is_empty() || name.contains('@') => name.to_owned(),
            (name, digest) if digest.contains(':') => format!("{name}@{digest}"),
            (name, tag) => format!("{}:{tag}", name.strip_suffix(&format!(":{tag}")).unwrap_or(name)),
        };
        if !is_name(&name) {
            return Err(Objection::Malformed("invalid reference format".into()));
        }
        match daemon::get(&format!("/images/{}/json", self.known_as(&name))).await {
            Ok(_) => Ok(reply(StatusCode::OK, &json!({"status": format!("Status: Image is up to date for {name}")}))?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let short = name.trim_start_matches("docker.io/library/").trim_start_matches("docker.io/");
                Err(Refusal::Image(short.into()).into())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// As with Docker, a container does not run if one of its ports is taken.
    async fn publish(&self, container: &str) -> io::Result<()> {
        for (id, why) in self.ports.refresh().await? {
            if daemon::get(&format!("/containers/{container}/json")).await?["Id"] == *id {
                daemon::post(&format!("/containers/{id}/kill")).await?;
                return Err(io::Error::other(why));
            }
        }
        Ok(())
    }
}

fn is_id(name: &str) -> bool {
    name.starts_with("sha256:")
}

pub fn reply(status: StatusCode, body: &Value) -> io::Result<Response<Body>> {
    let response = Response::builder().status(status).header(header::CONTENT_TYPE, "application/json");
    response.body(whole(format!("{body}\r\n"))).map_err(io::Error::other)
}

async fn relay(client: OnUpgrade, daemon: OnUpgrade) -> hyper::Result<()> {
    let (client, daemon) = tokio::try_join!(client, daemon)?;
    let ((from_client, to_client), (from_daemon, to_daemon)) =
        (split(TokioIo::new(client)), split(TokioIo::new(daemon)));
    // A container that reads no more input may still have output.
    tokio::join!(copy(from_client, to_daemon), copy(from_daemon, to_client));
    Ok(())
}

/// Either side learns of a failure by the end of its stream.
async fn copy(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    _ = tokio::io::copy(&mut from, &mut to).await;
    _ = to.shutdown().await;
}
