//! Takes in the hooks' messages.

use std::mem::take;

use policy::Key;
use policy::finding::{Culprit, Finding, PolicyFix, Rule};
use wire::journal::{Message, Origin, Outcome, Place, What};

use super::connections::{self, Sender};
use super::outcomes::{Miss, Skip};
use super::{Attribution, fallback};
use crate::events::{Event, TestState};

const LONGEST_TEXT: usize = 512;
const MOST_RUNNING: usize = 1024;
/// Each one costs a read of its file, on the gateway's thread.
const MOST_READERS: usize = 256;

impl Attribution {
    pub(super) fn take(&self, Message { pid, mut what, mut origin }: Message, position: u64) {
        if let Some(test) = &mut origin.test {
            *test = self.recorder.redact(test).chars().take(LONGEST_TEXT).collect();
        }
        let is_too_long = |text: &String| text.len() > LONGEST_TEXT;
        origin.file.take_if(|path| is_too_long(path));
        origin.test_file.take_if(|path| is_too_long(path));
        origin.serving.take_if(|serving| {
            let file = serving.place.iter().map(|(file, _)| file);
            file.chain([&serving.client, &serving.ends.host]).any(is_too_long)
        });
        if let Some(serving) = &origin.serving {
            let mut being_served = self.being_served.borrow_mut();
            if being_served.len() == MOST_RUNNING {
                being_served.clear();
            }
            being_served.insert(serving.id());
        }
        if self.inner_runners.borrow().contains(&pid) {
            match what {
                What::Start { .. } | What::End { .. } => return,
                _ => (origin.test, origin.test_file) = (None, None),
            }
        }
        let identity = || (pid, origin.test.clone(), origin.test_file.clone());
        match &mut what {
            What::Start { is_inner } => {
                if !*is_inner && self.running.borrow().len() < MOST_RUNNING {
                    self.running.borrow_mut().insert(identity());
                }
                self.log_test(&origin, TestState::Started, false);
                self.claims.borrow_mut().void(pid);
                self.home(&origin).into_iter().for_each(|file| self.outcomes.borrow_mut().began_in(file));
            }
            What::Stop => {
                self.running.borrow_mut().remove(&identity());
                self.claims.borrow_mut().test_ended(pid, &origin);
            }
            What::End { outcome, message, is_retry, listed } => {
                *is_retry |=
                    listed.as_ref().is_some_and(|listed| self.outcomes.borrow_mut().listed(listed, *outcome, pid));
                self.running.borrow_mut().remove(&identity());
                self.outcomes.borrow_mut().place(self.home(&origin));
                let test = (*is_retry || matches!(outcome, Outcome::Flaky | Outcome::Failed))
                    .then(|| self.checked(&origin).test)
                    .flatten();
                let had_failed = *is_retry && test.as_ref().is_some_and(|it| self.outcomes.borrow_mut().retried(it));
                if had_failed && *outcome == Outcome::Passed {
                    *outcome = Outcome::Flaky;
                }
                self.log_test(&origin, (*outcome).into(), *outcome == Outcome::Flaky);
                if *outcome == Outcome::Flaky {
                    self.forget_crashed_tries(&origin);
                }
                self.claims.borrow_mut().test_ended(pid, &origin);
                let message = message.take().unwrap_or_default();
                let failure = || {
                    (
                        Culprit { process: self.name_of(pid), ..self.checked(&origin) },
                        self.recorder.redact(&message).into_owned(),
                    )
                };
                self.outcomes.borrow_mut().count(*outcome, test, failure);
            }
            What::Request { ends, fd, inode, is_multiplexed } => {
                let Some(key) = connections::Key::of(ends) else { return };
                let sender = Sender { pid, fd: *fd, inode: *inode, origin, is_multiplexed: *is_multiplexed };
                self.connections.borrow_mut().add(key, position, sender);
            }
            What::Lineage { ancestors } => {
                let is_inner = self.running.borrow().iter().any(|(runner, ..)| ancestors.contains(runner));
                let mut inner = self.inner_runners.borrow_mut();
                inner.remove(&pid);
                if is_inner {
                    inner.retain(|other| other.abs_diff(pid) < 4 * MOST_RUNNING as u32);
                    inner.insert(pid);
                }
            }
            What::Served => {
                let Some(serving) = &origin.serving else { return };
                self.being_served.borrow_mut().remove(&serving.id());
                self.claims.borrow_mut().served(pid, serving);
            }
            What::Spawned { id, child, last_pid } => self.claims.borrow_mut().spawned(pid, *id, *child, *last_pid),
            What::Browser { child } => self.pages.borrow_mut().launched(pid, *child),
            What::Page { host, .. } if is_too_long(host) => {}
            What::Page { browser, host, port } => {
                self.pages.borrow_mut().requested(*browser, take(host), *port, origin)
            }
            What::Env { name, reader } => {
                if self.secrets.contains(name) && !reader.as_ref().is_some_and(|place| self.has_fallback(name, place)) {
                    self.report_secret_read(name, self.culprit(pid, origin));
                }
            }
            What::Runner { name: text, .. } | What::Uses { path: text } if is_too_long(text) => {}
            What::Runner { name, status } => self.outcomes.borrow_mut().runner(pid, take(name), *status),
            What::Uses { path } => {
                self.outcomes.borrow_mut().ran(path);
                self.in_repository(path).into_iter().for_each(|file| self.outcomes.borrow_mut().place(Some(file)));
            }
            What::Miss { name, stack, is_direct } => {
                let miss = Miss { name: take(name), stack: self.own_stack(stack), is_direct: *is_direct };
                self.outcomes.borrow_mut().missed(miss);
            }
            What::Skip { causes, titles, reason } => {
                let culprit = Culprit { file: self.home(&origin), ..self.checked(&origin) };
                let causes = causes.iter().map(|stack| self.own_stack(stack)).collect();
                self.outcomes.borrow_mut().skipped(Skip {
                    culprit,
                    causes,
                    titles: take(titles),
                    reason: take(reason),
                });
            }
            What::Connect { host: text, .. } | What::Lookup { host: text, .. } | What::Open { path: text }
                if is_too_long(text) => {}
            _ => self.claims.borrow_mut().add(pid, what, origin),
        }
    }

    /// A runner may try a test again in a new process.
    fn forget_crashed_tries(&self, origin: &Origin) {
        self.running.borrow_mut().retain(|(pid, test, file)| {
            (test, file) != (&origin.test, &origin.test_file) || self.processes.name(*pid).is_some()
        });
    }

    fn log_test(&self, origin: &Origin, outcome: TestState, flaky: bool) {
        let Some(name) = &origin.test else { return };
        let file = origin.test_file.as_deref().and_then(|path| self.in_repository(path));
        let file = file.as_deref().map(|file| self.recorder.redact(file));
        let test = file.as_ref().map_or_else(|| name.clone(), |file| format!("{file}::{name}"));
        self.recorder.event(&Event::Test { test: &test, file: file.as_deref(), outcome, flaky });
    }

    fn report_secret_read(&self, name: &str, culprit: Culprit) {
        let finding = Finding::new(Rule::SecretRead, name, culprit.did(&format!("read {name}, which was stripped")));
        let wording = "Set a fake value in the test, or give {value} one with {key} or env.decoy.";
        self.recorder.finding(finding.with_policy_fix(PolicyFix::add(Key::EnvSet, name), wording).by(culprit));
    }

    fn has_fallback(&self, name: &str, (file, line): &Place) -> bool {
        let (mut known, key) = (self.fallbacks.borrow_mut(), (name.to_owned(), file.clone(), *line));
        let look = || self.locate.text(file).is_some_and(|source| fallback::is_written(&source, *line, name));
        (known.len() < MOST_READERS || known.contains_key(&key)) && *known.entry(key).or_insert_with(look)
    }

    fn home(&self, origin: &Origin) -> Option<String> {
        self.in_repository(origin.test_file.as_deref()?)
    }

    fn own_stack(&self, stack: &[Place]) -> Vec<Place> {
        stack.iter().filter_map(|(file, line)| Some((self.in_repository(file)?, *line))).collect()
    }

    pub(super) fn unfinished_tests(&self) -> Vec<Culprit> {
        let culprit = |(_, test, test_file): (u32, Option<String>, Option<String>)| {
            self.checked(&Origin { test, file: test_file.clone(), test_file, ..Origin::default() })
        };
        self.running.take().into_iter().map(culprit).collect()
    }
}
