//! Which test's page is behind what a browser does. The browser reports a request to its driver only as it makes it,
//! so the claim may come a moment after the packet. What no page claims is the browser's own, and no test's.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use policy::finding::Culprit;
use wire::journal::Origin;

use super::{Attribution, MOST_ANCESTORS};
use crate::events::Activity;
use crate::gateway::is_background_call;

const MOST_BROWSERS: usize = 64;
const MOST_CLAIMS_EACH: usize = 256;
const PATIENCE: Duration = Duration::from_secs(1);
/// A browser looks up many names that it never requests.
const PATIENCE_FOR_LOOKUPS: Duration = Duration::from_millis(50);
const BETWEEN_LOOKS: Duration = Duration::from_millis(2);
/// The gateway stands still while we wait. So waits in vain may take this long, and a fiftieth of the run besides.
const MOST_TIME_WASTED: Duration = Duration::from_secs(4);
/// For a page of no test, whose claims no test's end voids.
const LATEST_NEWS: Duration = Duration::from_secs(1);

struct Claim {
    host: String,
    port: u16,
    origin: Origin,
    made: Instant,
}

impl Claim {
    fn covers(&self, (address, name, port): Target<'_>) -> bool {
        let is_host = match (self.host.parse::<IpAddr>(), name) {
            (Ok(claimed), _) => address == Some(claimed.to_canonical()),
            (_, Some(name)) => self.host.trim_end_matches('.').eq_ignore_ascii_case(name),
            (_, None) => {
                self.host.rsplit('.').next() == Some("localhost") && address.is_some_and(|it| it.is_loopback())
            }
        };
        is_host && port.is_none_or(|port| port == self.port)
    }
}

/// A lookup has only the name.
type Target<'a> = (Option<IpAddr>, Option<&'a str>, Option<u16>);

#[derive(Default)]
pub struct Pages {
    /// By the browser's pid: that of its driver, and the claims.
    browsers: BTreeMap<u32, (u32, VecDeque<Claim>)>,
    /// The hosts and ports that were waited for in vain.
    unclaimed: HashSet<(String, Option<u16>)>,
    began: Option<Instant>,
    wasted: Duration,
}

impl Pages {
    pub fn is_empty(&self) -> bool {
        self.browsers.is_empty()
    }

    pub fn launched(&mut self, driver: u32, browser: u32) {
        if self.browsers.len() == MOST_BROWSERS {
            self.browsers.pop_first();
        }
        self.began.get_or_insert_with(Instant::now);
        self.browsers.insert(browser, (driver, VecDeque::new()));
    }

    pub fn requested(&mut self, browser: u32, host: String, port: u16, origin: Origin) {
        let Some((_, claims)) = self.browsers.get_mut(&browser) else { return };
        self.unclaimed.remove(&(host.clone(), Some(port)));
        claims.retain(|claim| (&claim.host, claim.port) != (&host, port));
        if claims.len() == MOST_CLAIMS_EACH {
            claims.pop_front();
        }
        claims.push_back(Claim { host, port, origin, made: Instant::now() });
    }

    fn is_worth_waiting_for(&self, key: &(String, Option<u16>)) -> bool {
        let allowance = MOST_TIME_WASTED + self.began.map_or(Duration::ZERO, |began| began.elapsed() / 50);
        self.wasted < allowance && !self.unclaimed.contains(key)
    }
}

impl Attribution {
    /// Nothing, unless the process is part of a browser that a hook follows.
    pub(super) fn behind_page(&self, pid: u32, activity: Activity<'_>) -> Option<Culprit> {
        let target = match activity {
            Activity::Connect { address, name, port, .. }
            | Activity::Request { address, name, port, .. }
            | Activity::Data { address, name, port, .. } => (Some(address), name, Some(port)),
            Activity::Lookup(name) => (None, Some(name), None),
            Activity::Open(_) => return None,
        };
        let lineage = std::iter::successors(Some(pid), |child| self.processes.parent(*child));
        let (browser, driver) =
            lineage.take(MOST_ANCESTORS).find_map(|pid| Some((pid, self.pages.borrow().browsers.get(&pid)?.0)))?;
        let process = self.name_of(pid);
        let origin = self.await_claim(browser, driver, target, process.as_deref()).unwrap_or_default();
        Some(Culprit { process, is_child: origin.test.is_some(), ..self.checked(&origin) })
    }

    fn await_claim(&self, browser: u32, driver: u32, target: Target<'_>, program: Option<&str>) -> Option<Origin> {
        let host = target.1.map(String::from).or(target.0.map(|address| address.to_string()))?;
        let is_testing = self.running.borrow().iter().any(|(pid, ..)| *pid == driver);
        let (key, asked) = ((host, target.2), Instant::now());
        let may_wait =
            is_testing && !is_background_call(&key.0, program) && self.pages.borrow().is_worth_waiting_for(&key);
        let patience = if target.2.is_some() { PATIENCE } else { PATIENCE_FOR_LOOKUPS };
        loop {
            let found = self.page_claim(browser, target);
            if found.is_some() || !may_wait {
                return found;
            }
            if asked.elapsed() > patience {
                let mut pages = self.pages.borrow_mut();
                pages.wasted += patience;
                pages.unclaimed.insert(key);
                return None;
            }
            std::thread::sleep(BETWEEN_LOOKS);
            self.catch_up();
        }
    }

    fn page_claim(&self, browser: u32, target: Target<'_>) -> Option<Origin> {
        let pages = self.pages.borrow();
        let (driver, claims) = pages.browsers.get(&browser)?;
        let claim = claims.iter().rfind(|claim| claim.covers(target))?;
        let is_recent = claim.origin.test.is_some() || claim.made.elapsed() < LATEST_NEWS;
        (is_recent && self.is_at_work(*driver, &claim.origin)).then(|| claim.origin.clone())
    }
}
