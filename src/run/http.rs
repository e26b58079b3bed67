//! Makes what the gateway needs for the hosts that it reads as HTTP.

use std::rc::Rc;

use policy::Policy;
use protocol::{Failure, Scratch, Step};

use super::Outer;
use crate::gateway::{Authority, HttpSetup};
use crate::sandbox::Anchor;
use crate::secrets::{Decoys, InjectedKey};

/// Nothing, if the policy has no host read.
pub fn set_up(outer: &Outer, policy: &Policy, decoys: Option<&Decoys>) -> Result<Option<Rc<HttpSetup>>, Failure> {
    let http = &policy.network.http;
    let Some(authority) = Authority::new(http).step("make the run's certificate authority")? else { return Ok(None) };
    let injected = decoys.into_iter().flat_map(Decoys::variables).filter(|(name, _)| http.injects(name));
    let keys = injected.filter_map(|(name, decoy)| Some(InjectedKey::new(name, outer.text(name)?, decoy)));
    Ok(Some(Rc::new(HttpSetup { authority, keys: keys.collect(), deck: Default::default() })))
}

/// What the tests' clients are to trust.
pub fn anchor<'a>(HttpSetup { authority, .. }: &'a HttpSetup, scratch: &'a Scratch) -> Anchor<'a> {
    Anchor { der: authority.certificate_der(), pem: authority.certificate_pem(), scratch: &scratch.path }
}
