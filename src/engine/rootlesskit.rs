//! From release 28 on, a rootless `dockerd` does not start until RootlessKit has told it who forwards ports.
//! We do that [ourselves](super::ports), so the answer is that it need ask nobody.

use std::io;
use std::os::unix::net::UnixListener;

use http::StatusCode;
use hyper_util::rt::TokioIo;
use serde_json::json;

use super::filter::reply;

pub const STATE: &str = "/run/rootlesskit";

pub fn listen() -> io::Result<UnixListener> {
    std::fs::create_dir(STATE)?;
    let listener = UnixListener::bind(format!("{STATE}/api.sock"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// With no port driver, its only question is `GET /v1/info`.
pub async fn serve(listener: tokio::net::UnixListener) {
    let answer = |_| async {
        let none = json!({"driver": "none"});
        reply(StatusCode::OK, &json!({"version": "contain-tests", "networkDriver": none, "portDriver": none}))
    };
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // The tests have used up our descriptors.
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            continue;
        };
        // It makes a new client for each question, and closes none.
        let mut server = hyper::server::conn::http1::Builder::new();
        let service = hyper::service::service_fn(answer);
        tokio::task::spawn_local(server.keep_alive(false).serve_connection(TokioIo::new(socket), service));
    }
}
