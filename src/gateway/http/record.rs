//! A request's line in the log and in the report.

use std::rc::Rc;

use super::exchange::Exchange;
use crate::events::{Event, Source};
use crate::report::shorten;

const LONGEST_URL: usize = 2048;

/// Written when it is dropped, so that a request that gets no reply is there too.
pub(super) struct Entry {
    exchange: Rc<Exchange>,
    url: String,
    pub source: Source,
    pub status: Option<u16>,
}

impl Entry {
    pub fn new(exchange: &Rc<Exchange>, query: Option<&str>) -> Self {
        let recorder = &exchange.connection.server.judge.recorder;
        let query = query.map(|query| format!("?{}", without_credentials(&recorder.redact(query))));
        let url = shorten(&(exchange.url.clone() + &query.unwrap_or_default()), LONGEST_URL).into_owned();
        Self { exchange: exchange.clone(), url, source: Source::Denied, status: None }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Self { exchange, url, source, status } = &*self;
        let (recorder, Exchange { method, by, .. }) = (&exchange.connection.server.judge.recorder, &**exchange);
        tracing::debug!(
            "{method} {url}: {} ({})",
            status.map_or("no reply".into(), |it| it.to_string()),
            source.name()
        );
        recorder.event(&Event::Http { method, url, status: *status, source: *source, by });
        recorder.requested(by.test.as_deref(), &shorten(&exchange.subject(), LONGEST_URL), *source);
    }
}

/// A token that the API itself issued is no secret that the redactor knows.
fn without_credentials(query: &str) -> String {
    let is_credential = |name: &str| {
        let name = name.to_ascii_lowercase();
        crate::secrets::looks_secret(&name) || ["key", "sig", "code"].contains(&&*name) || name.ends_with("signature")
    };
    let fields = query.split('&').map(|field| match field.split_once('=') {
        Some((name, _)) if is_credential(name) => format!("{name}=***"),
        _ => field.to_owned(),
    });
    Vec::from_iter(fields).join("&")
}
