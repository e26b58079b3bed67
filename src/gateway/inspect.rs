//! Looks at what the tests send, before it is passed on. A flow that nothing needs to see has no inspection.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::Gateway;
use super::judge::Attempt;
use crate::finding::Culprit;
use crate::secrets::{Decoys, Search};
use crate::sys::sockets::Transport;

/// A connection that is closed again this soon was opened for the one thing that it carried.
const BRIEF: Duration = Duration::from_millis(250);

pub struct Inspection {
    /// Without its culprit: a connection that is kept open may serve a later test.
    attempt: Attempt,
    opener: Culprit,
    opened: Instant,
    search: Search,
    is_first: bool,
}

impl Gateway {
    pub(super) fn inspection(&self, attempt: &Attempt) -> Option<Box<Inspection>> {
        let search = self.decoys.as_ref()?.search();
        let mut attempt = attempt.clone();
        let opener = attempt.culprit.take().unwrap_or_default();
        Some(Box::new(Inspection { attempt, opener, opened: Instant::now(), search, is_first: true }))
    }

    /// Takes each outward byte once, in order. Breaks when the rest of the flow is of no interest.
    pub(super) fn inspect(&self, inspection: &mut Inspection, bytes: &[u8]) -> ControlFlow<()> {
        let leaked = inspection.search.feed(bytes);
        if !leaked.is_empty() {
            let (culprit, verb) = self.sender(inspection);
            let Attempt { shown, transport, .. } = &inspection.attempt;
            let over = if *transport == Transport::Udp { " over UDP" } else { "" };
            for name in leaked {
                let message = culprit.did(&format!("{verb} the decoy of {name} to {shown}{over}"));
                self.audit.finding(Decoys::leak(&name, message).by(culprit.clone()));
            }
        }
        inspection.is_first = false;
        if inspection.search.has_found_all() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Who is to be named, and what is certain about them.
    fn sender(&self, Inspection { attempt, opener, opened, is_first, .. }: &Inspection) -> (Culprit, &'static str) {
        if *is_first && attempt.transport == Transport::Udp && opener.process.is_some() {
            return (opener.clone(), "sent");
        }
        match self.culprit(attempt) {
            holder if holder.process.is_some() => (holder, "sent"),
            _ if attempt.transport == Transport::Tcp && opened.elapsed() < BRIEF => {
                (opener.clone(), "opened a connection that carried")
            }
            _ => (Culprit { process: opener.process.clone(), ..Culprit::default() }, "sent"),
        }
    }
}
