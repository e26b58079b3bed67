//! Serves the connections that the policy has the gateway read as HTTP, and decrypts them if need be.

mod authority;
mod body;
mod connection;
mod exchange;
mod findings;
mod keys;
mod leaks;
mod link;
mod ranges;
mod record;
mod recordings;
mod tunnel;
mod unsent;
mod upstream;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::dial::Dialler;
use super::drain::Deliveries;
use super::judge::Judge;
use crate::secrets::{Decoys, InjectedKey};
pub use authority::Authority;
pub use connection::begins_https;
use findings::Distrust;
pub use recordings::Deck;

/// Of a request or a reply. Servers commonly take 8 to 32 KiB.
const LARGEST_HEAD: usize = 64 << 10;
const MOST_HEADERS: usize = 256;

/// What a run makes for this before its sandbox exists.
pub struct Setup {
    pub authority: Authority,
    pub keys: Vec<InjectedKey>,
    /// Filled in once the file view is known.
    pub deck: OnceCell<Deck>,
}

pub struct Server {
    setup: Rc<Setup>,
    judge: Rc<Judge>,
    dialler: Rc<Dialler>,
    deliveries: Rc<Deliveries>,
    decoys: Option<Arc<Decoys>>,
    /// Read at first use, which a run that only replays never comes to.
    roots: OnceCell<link::Verifier>,
    distrust: RefCell<Distrust>,
}

impl Server {
    pub fn new(
        setup: Rc<Setup>,
        judge: Rc<Judge>,
        dialler: Rc<Dialler>,
        deliveries: Rc<Deliveries>,
        decoys: Option<Arc<Decoys>>,
    ) -> Self {
        Self { setup, judge, dialler, deliveries, decoys, roots: OnceCell::new(), distrust: RefCell::default() }
    }

    /// Call this when the tests have ended.
    pub fn finish(&self) {
        self.distrust.take().report(&self.judge);
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc is a far larger C build")]
fn cryptography() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Runs hyper's background work on the gateway's thread.
#[derive(Clone, Copy)]
struct Local;

impl<F: Future + 'static> hyper::rt::Executor<F> for Local {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}
