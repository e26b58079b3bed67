//! Looks at what the tests send, before it is passed on. A flow that nothing needs to see has no inspection.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use policy::Host;
use policy::finding::Culprit;
use sys::sockets::Transport;

use super::name_check::NameCheck;
use super::{Filter, Step};
use crate::gateway::dial::Way;
use crate::gateway::judge::{Attempt, Carrier, Judge};
use crate::secrets::{Decoys, Search};

/// A connection that is closed again this soon was opened for the one thing that it carried.
const BRIEF: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Inspector {
    judge: Rc<Judge>,
    decoys: Option<Arc<Decoys>>,
}

pub struct Inspection {
    judge: Rc<Judge>,
    origin: Origin,
    /// Decides what passes. The search only watches what does.
    names: Option<NameCheck>,
    search: Option<Search>,
}

struct Origin {
    /// Without its culprit: a connection that is kept open may serve a later test.
    attempt: Attempt,
    opener: Culprit,
    opened: Instant,
    is_first: bool,
}

impl Inspector {
    pub fn new(judge: Rc<Judge>, decoys: Option<Arc<Decoys>>) -> Self {
        Self { judge, decoys }
    }

    /// Only a TCP connection has a `way`.
    pub fn begin(&self, attempt: &Attempt, way: Option<Way>) -> Option<Box<Inspection>> {
        // A rule for the address that the tests chose opens every site there, whatever they looked up before.
        let is_open = |way: &Way| matches!(*way, Way::Direct(_)) && self.judge.opens_real_address(attempt.flow.to);
        let names = way.filter(|way| matches!(attempt.target.host, Host::Name(_)) && !is_open(way)).map(NameCheck::new);
        let search = self.decoys.as_ref().map(|decoys| decoys.search());
        (names.is_some() || search.is_some()).then(|| {
            let mut attempt = attempt.clone();
            let opener = attempt.culprit.take().unwrap_or_default();
            let origin = Origin { attempt, opener, opened: Instant::now(), is_first: true };
            Box::new(Inspection { judge: self.judge.clone(), origin, names, search })
        })
    }
}

impl Filter for Inspection {
    fn look(&mut self, waiting: &[u8]) -> io::Result<Step> {
        let Self { judge, origin, names, search } = self;
        let carrier = Carrier { attempt: &origin.attempt, sender: &|| origin.sender(judge).0 };
        let step = match names.as_mut().map_or(Ok(Step::PassAll), |names| names.look(judge, carrier, waiting))? {
            Step::PassAll if search.is_some() => Step::Pass(waiting.len()),
            step => step,
        };
        if let Step::Pass(length) | Step::Replace { length, .. } = step {
            self.search_for_decoys(&waiting[..length]);
        }
        Ok(step)
    }
}

impl Inspection {
    /// Takes each outward byte once, in order.
    pub fn search_for_decoys(&mut self, bytes: &[u8]) {
        let Self { judge, origin, search, .. } = self;
        let leaked = search.as_mut().map(|search| search.feed(bytes)).unwrap_or_default();
        if !leaked.is_empty() {
            let (culprit, verb) = origin.sender(judge);
            let Attempt { shown, transport, .. } = &origin.attempt;
            let over = if *transport == Transport::Udp { " over UDP" } else { "" };
            for name in leaked {
                let message = culprit.did(&format!("{verb} the decoy of {name} to {shown}{over}"));
                judge.recorder.finding(Decoys::leak(&name, message).by(culprit.clone()));
            }
        }
        origin.is_first = false;
        search.take_if(|search| search.has_found_all());
    }
}

impl Origin {
    /// Who is to be named, and what is certain about them.
    fn sender(&self, judge: &Judge) -> (Culprit, &'static str) {
        let Self { attempt, opener, opened, is_first } = self;
        if *is_first && attempt.transport == Transport::Udp && opener.process.is_some() {
            return (opener.clone(), "sent");
        }
        match judge.sender(attempt, *is_first) {
            holder if holder.process.is_some() => (holder, "sent"),
            _ if attempt.transport == Transport::Tcp && opened.elapsed() < BRIEF => {
                (opener.clone(), "opened a connection that carried")
            }
            _ => (Culprit { process: opener.process.clone(), ..Culprit::default() }, "sent"),
        }
    }
}
