//! What the hooks have said that each process is about to do, kept until the kernel reports the deed.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use wire::journal::{Origin, Serving, What};

use super::connections::in_common;
use crate::events::Activity;

/// Bounds for a flood of messages. Past them the oldest claims go, which costs only detail.
const MOST_PROCESSES: usize = 256;
const MOST_CLAIMS_EACH: usize = 32;
const MOST_CLAIMS_OF_A_SERVER: usize = 512;
const MOST_CHILDREN: usize = 2048;
const LATEST_NEWS: Duration = Duration::from_millis(500);

struct Claim {
    what: What,
    origin: Origin,
    is_used: bool,
    voided: Option<Instant>,
    /// For a child whose pid was never learnt: the newest pid when the call was over.
    newest_pid: Option<u32>,
}

impl Claim {
    fn is_about_child(&self) -> bool {
        matches!(self.what, What::Spawn { .. })
    }

    /// Whether it is for this descriptor, if both are known.
    fn is_for(&self, descriptor: Option<u32>) -> Option<bool> {
        let What::Connect { fd, .. } = self.what else { return None };
        Some(fd? == descriptor?)
    }

    /// A pid far ahead is from before the numbers began again.
    fn may_have_started(&self, child: u32) -> bool {
        let What::Spawn { last_pid, .. } = self.what else { return false };
        last_pid.filter(|last| *last > 0).is_none_or(|last| child > last && child - last <= MOST_CHILDREN as u32)
            && self.newest_pid.is_none_or(|newest| child <= newest)
    }

    fn covers(&self, activity: Activity<'_>) -> bool {
        let may_be_late = matches!(activity, Activity::Open(_) | Activity::Connect { is_held: false, .. })
            || matches!(
                self.what,
                What::Connect { imminent: Some(true), .. } | What::Lookup { imminent: Some(true), .. }
            );
        if self.voided.is_some_and(|since| self.is_used || !may_be_late || since.elapsed() > LATEST_NEWS) {
            return false;
        }
        let is_name = |host: &str, name: &str| {
            // The resolver may have appended a search domain.
            let rest =
                name.get(..host.len()).filter(|start| start.eq_ignore_ascii_case(host)).map(|_| &name[host.len()..]);
            rest.is_some_and(|rest| rest.is_empty() || (rest.starts_with('.') && !host.contains('.')))
        };
        match (&self.what, activity) {
            (What::Connect { host, port, .. }, Activity::Connect { address, name, port: tried, .. })
                if *port == tried =>
            {
                match (host.parse::<IpAddr>(), name) {
                    (Ok(claimed), _) => {
                        claimed.to_canonical() == address || (claimed.is_unspecified() && address.is_loopback())
                    }
                    (_, Some(name)) => is_name(host.trim_end_matches('.'), name),
                    (_, None) => host == "localhost" && address.is_loopback(),
                }
            }
            (What::Lookup { host, .. } | What::Connect { host, .. }, Activity::Lookup(name)) => {
                is_name(host.trim_end_matches('.'), name)
            }
            (What::Open { path }, Activity::Open(opened)) => path == opened,
            _ => false,
        }
    }
}

#[derive(Default)]
pub struct Claims {
    by_process: HashMap<u32, VecDeque<Claim>>,
    /// By the child's pid: its parent, and the line that started it.
    children: HashMap<u32, (u32, Origin)>,
}

impl Claims {
    pub fn add(&mut self, pid: u32, what: What, origin: Origin) {
        if self.by_process.len() >= MOST_PROCESSES && !self.by_process.contains_key(&pid) {
            self.by_process.keys().min().copied().inspect(|oldest| _ = self.by_process.remove(oldest));
        }
        let claims = self.by_process.entry(pid).or_default();
        // What a server does by itself must not push out what it does for the requests in flight.
        let is_alike = |claim: &Claim| claim.origin.serving.is_some() == origin.serving.is_some();
        let most =
            if origin.serving.is_some() || origin.is_concurrent { MOST_CLAIMS_OF_A_SERVER } else { MOST_CLAIMS_EACH };
        if claims.iter().filter(|claim| is_alike(claim)).count() >= most {
            claims.iter().position(is_alike).inspect(|oldest| _ = claims.remove(*oldest));
        }
        claims.push_back(Claim { what, origin, is_used: false, voided: None, newest_pid: None });
    }

    pub fn spawned(&mut self, parent: u32, id: u64, child: Option<u32>, last_pid: Option<u32>) {
        let Some(claims) = self.by_process.get_mut(&parent) else { return };
        let is_the_one = |claim: &Claim| matches!(claim.what, What::Spawn { id: other, .. } if other == id);
        let Some(position) = claims.iter().position(is_the_one) else { return };
        if let (None, Some(newest @ 1..)) = (child, last_pid) {
            // The claim stays, or its child would be put down to a call that another thread has open.
            claims[position].newest_pid = Some(newest);
        } else if let Some((claim, child)) = claims.remove(position).zip(child) {
            if self.children.len() >= MOST_CHILDREN {
                self.children.retain(|pid, _| pid.abs_diff(child) < MOST_CHILDREN as u32 / 4);
            }
            self.children.insert(child, (parent, claim.origin));
        }
    }

    /// What this process does next is no longer covered by what it said before. A claim that no deed has used gets
    /// a moment longer, for a datagram or a file access that we hear of only after the test has ended.
    pub fn void(&mut self, pid: u32) {
        self.void_where(pid, |origin| origin.serving.is_none() && !origin.is_concurrent);
    }

    fn void_where(&mut self, pid: u32, is_over: impl Fn(&Origin) -> bool) {
        let Some(claims) = self.by_process.get_mut(&pid) else { return };
        let is_void = |claim: &Claim| !claim.is_about_child() && is_over(&claim.origin);
        let now = Instant::now();
        claims.retain(|claim| {
            !(claim.is_used && is_void(claim)) && claim.voided.is_none_or(|since| now - since <= LATEST_NEWS)
        });
        claims.iter_mut().filter(|claim| is_void(claim)).for_each(|claim| _ = claim.voided.get_or_insert(now));
    }

    /// What a server began for a request is its own once it has answered.
    pub fn served(&mut self, pid: u32, request: &Serving) {
        let is_over = |origin: &Origin| origin.serving.as_ref().is_some_and(|serving| serving.id() == request.id());
        self.void_where(pid, is_over);
        let starting = self.by_process.get_mut(&pid).into_iter().flatten().filter(|claim| claim.is_about_child());
        let children =
            starting.map(|claim| &mut claim.origin).chain(self.children.values_mut().map(|(_, origin)| origin));
        children.filter(|origin| is_over(origin)).for_each(|origin| origin.serving = None);
    }

    /// A child that outlives its test may be working for a later one.
    pub fn test_ended(&mut self, pid: u32, ended: &Origin) {
        self.void(pid);
        self.void_where(pid, |it| it.is_concurrent && (&it.test, &it.test_file) == (&ended.test, &ended.test_file));
        let theirs = self.children.values_mut().filter(|(parent, origin)| *parent == pid && origin.test == ended.test);
        theirs.for_each(|(_, origin)| origin.test = None);
        // A forked child reports its own pid, which may take it longer than the test lasts.
        let claims = self.by_process.get_mut(&pid).into_iter().flatten();
        let starting = claims.filter(|claim| claim.is_about_child() && claim.origin.test == ended.test);
        starting.for_each(|claim| claim.origin.test = None);
    }

    /// Whether the process works for several requests or tests at once.
    pub fn is_shared(&self, pid: u32) -> bool {
        let is_one_of_many = |claim: &Claim| claim.origin.serving.is_some() || claim.origin.is_concurrent;
        self.by_process.get(&pid).is_some_and(|claims| claims.iter().any(is_one_of_many))
    }

    pub fn has(&self, pid: u32, activity: Activity<'_>) -> bool {
        self.by_process.get(&pid).is_some_and(|claims| claims.iter().any(|claim| claim.covers(activity)))
    }

    /// The last claim for this very socket, or else the first that no deed has used, or else the last one.
    pub fn take(&mut self, pid: u32, fd: Option<u32>, activity: Activity<'_>) -> Option<Origin> {
        let claims = self.by_process.get_mut(&pid)?;
        let fd = fd.filter(|_| matches!(activity, Activity::Connect { .. }));
        let fits = |claim: &Claim| claim.is_for(fd) != Some(false) && claim.covers(activity);
        let position = claims
            .iter()
            .rposition(|claim| !claim.is_used && claim.is_for(fd) == Some(true) && fits(claim))
            .or_else(|| claims.iter().position(|claim| !claim.is_used && fits(claim)))
            .or_else(|| claims.iter().rposition(fits))?;
        claims[position].is_used = true;
        Some(claims[position].origin.clone())
    }

    /// Who opened a connection that is in use by now: the last claim for that socket, or else what all agree on.
    pub fn agreed(&self, pid: u32, fd: u32, activity: Activity<'_>) -> Option<Origin> {
        let claims = self.by_process.get(&pid)?.iter();
        let fitting: Vec<_> =
            claims.filter(|claim| claim.is_for(Some(fd)) != Some(false) && claim.covers(activity)).collect();
        match fitting.split_last()? {
            (last, _) if last.is_for(Some(fd)).is_some() => Some(last.origin.clone()),
            (last, rest) => {
                Some(rest.iter().fold(last.origin.clone(), |common, claim| in_common(common, &claim.origin)))
            }
        }
    }

    /// For a deed whose process has gone or closed the socket: the only process that announced it.
    pub fn sole_claimant(&self, activity: Activity<'_>) -> Option<u32> {
        let announced = |claims: &VecDeque<Claim>| claims.iter().any(|claim| !claim.is_used && claim.covers(activity));
        let mut claimants = self.by_process.iter().filter(|(_, claims)| announced(claims));
        claimants.next().filter(|_| claimants.next().is_none()).map(|(pid, _)| *pid)
    }

    /// The line that started a child. A call that has not named its child counts if no other may have started it.
    pub fn starter(&self, child: u32, parent: Option<u32>) -> Option<Origin> {
        if let Some((_, origin)) = self.children.get(&child) {
            return Some(origin.clone());
        }
        let mut open = self.by_process.get(&parent?)?.iter().filter(|claim| claim.may_have_started(child));
        open.next().filter(|_| open.next().is_none()).map(|claim| claim.origin.clone())
    }

    /// Among calls that overlap, the one that was made by the child's parent thread.
    pub fn starter_by_thread(&self, child: u32, parent: u32, is_its_parent: impl Fn(u32) -> bool) -> Option<Origin> {
        let is_by_it = |claim: &Claim| matches!(claim.what, What::Spawn { thread: Some(it), .. } if is_its_parent(it));
        let mut open = self.by_process.get(&parent)?.iter().filter(|it| it.may_have_started(child) && is_by_it(it));
        open.next().filter(|_| open.next().is_none()).map(|claim| claim.origin.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(test: &str) -> Origin {
        Origin { test: Some(test.into()), line: Some(3), ..Origin::default() }
    }

    #[test]
    fn a_claim_never_covers_a_later_tests_connection() {
        let mut claims = Claims::default();
        let activity = |is_held| Activity::Connect { address: [203, 0, 113, 9].into(), name: None, port: 80, is_held };
        for test in ["first", "second"] {
            claims.add(
                7,
                What::Connect { host: "::ffff:203.0.113.9".into(), port: 80, imminent: None, fd: None },
                origin(test),
            );
        }
        assert_eq!(claims.take(8, None, activity(true)), None);
        assert_eq!(claims.take(7, None, activity(true)), Some(origin("first")));
        claims.void(7);
        assert_eq!(claims.take(7, None, activity(true)), None);
        assert_eq!(claims.take(7, None, activity(false)), Some(origin("second")));
        assert_eq!(claims.take(7, None, activity(false)), None);
    }

    #[test]
    fn a_child_keeps_its_line_and_loses_its_test_when_that_ends() {
        let mut claims = Claims::default();
        claims.add(7, What::Spawn { id: 1, last_pid: Some(8), thread: None }, origin("starts"));
        assert_eq!(claims.starter(8, Some(7)), None);
        assert_eq!(claims.starter(9, Some(7)), Some(origin("starts")));
        claims.spawned(7, 1, Some(9), None);
        assert_eq!(claims.starter(10, Some(7)), None);
        claims.test_ended(7, &origin("starts"));
        assert_eq!(claims.starter(9, None), Some(Origin { test: None, ..origin("starts") }));
    }

    #[test]
    fn a_child_of_calls_that_overlap_has_no_starter() {
        let mut claims = Claims::default();
        claims.add(7, What::Spawn { id: 1, last_pid: Some(8), thread: None }, origin("earlier"));
        claims.add(7, What::Spawn { id: 2, last_pid: Some(9), thread: None }, origin("later"));
        claims.spawned(7, 1, None, Some(10));
        let starters = [9, 10, 11].map(|child| claims.starter(child, Some(7)));
        assert_eq!(starters, [Some(origin("earlier")), None, Some(origin("later"))]);
    }
}
