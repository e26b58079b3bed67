//! Turns one record into an event, and into a finding where it deserves one.

use std::path::Path;

use policy::Key;
use policy::finding::{Culprit, Finding, Level, PolicyFix, Rule};
use sys::bpf_record::{Effect, PathCall, Record};

use super::{Scope, benign};
use crate::attribution::{Attribution, native};
use crate::events::{Activity, Event};

pub struct Case<'a> {
    pub attribution: &'a Attribution,
    pub scope: &'a Scope,
    pub record: &'a Record,
    /// How long the journal was when the call returned.
    pub written: u64,
}

impl Case<'_> {
    /// Also says whether a test made the call in its own process.
    fn culprit(&self, opened: Option<&Path>) -> (Culprit, bool) {
        let (attribution, pid) = (self.attribution, self.record.pid);
        attribution.read_journal(self.written);
        let own =
            opened.and_then(|path| attribution.claims.borrow_mut().take(pid, None, Activity::Open(path.to_str()?)));
        let by_a_test = own.as_ref().is_some_and(|origin| origin.test.is_some());
        let culprit = attribution.culprit(pid, own.unwrap_or_default());
        // What now runs under that pid may be another program.
        let program = attribution.kernel.as_ref().and_then(|kernel| kernel.program(pid));
        let thread = self.record.name();
        let rust_test = program.as_deref().and_then(|program| native::on_thread(program, &thread));
        let culprit = rust_test.and_then(|test| attribution.locate.test(&test)).unwrap_or(culprit);
        let process = Some(self.redacted(&program.unwrap_or(thread)));
        (Culprit { process, ..culprit }, by_a_test)
    }

    fn redacted(&self, text: &str) -> String {
        self.attribution.recorder.redact(text).into_owned()
    }

    fn subject(&self, path: &Path) -> String {
        let inside = path.strip_prefix(&self.scope.repository).ok().filter(|_| path.starts_with(&self.scope.workspace));
        self.redacted(&inside.filter(|inside| *inside != Path::new("")).unwrap_or(path).to_string_lossy())
    }

    pub fn executed(&self, path: &str, parent: Option<u32>) {
        self.attribution.outcomes.borrow_mut().ran(path);
        let (path, pid) = (&self.redacted(path), self.record.pid);
        self.attribution.recorder.event(&Event::Exec { path, pid, parent, by: &self.culprit(None).0 });
    }

    pub fn refused_call(&self) {
        let Some(call) = super::refusals::refused_call(self.record.number, self.record.arguments) else { return };
        let (recorder, by) = (&self.attribution.recorder, self.culprit(None).0);
        recorder.event(&Event::Syscall { call, pid: self.record.pid, by: &by });
        let message = by.did(&format!("made the system call {call}, which the sandbox refuses"));
        recorder.finding(Finding::new(Rule::SyscallDenied, call, message).by(by));
    }

    pub fn missed_docker(&self) {
        self.attribution.recorder.finding(crate::engine::missed(self.culprit(None).0));
    }

    /// `whole` is the absolute path, where that is certain.
    pub fn failed_on_path(&self, call: &PathCall, given: &str, whole: Option<&Path>) {
        let errno = -self.record.result;
        let (reads, writes) = match call.effect {
            Effect::Changes => (false, true),
            Effect::Opens(None) => (errno != libc::EROFS, errno == libc::EROFS),
            Effect::Opens(Some(index)) => {
                let flags = self.record.arguments[index] as i32;
                // `O_PATH` is a way to stat.
                let (mode, opens) = (flags & 3, flags & libc::O_PATH == 0);
                (opens && mode != libc::O_WRONLY, opens && (mode != libc::O_RDONLY || flags & libc::O_CREAT != 0))
            }
        };
        match whole {
            Some(path) if reads && (self.scope.is_hidden_credential)(path) => self.tried_credential(path),
            _ if !writes || errno == libc::ENOENT => {}
            // Within the scope, `EACCES` comes from permissions that would be the same outside.
            _ if errno == libc::EACCES && whole.is_none_or(|path| (self.scope.is_writable)(path)) => {}
            _ => self.tried_write(call.name, whole.unwrap_or(Path::new(given))),
        }
    }

    fn tried_credential(&self, path: &Path) {
        let ((by, by_a_test), subject) = (self.culprit(Some(path)), self.subject(path));
        self.log("open", &subject, Rule::CredentialRead, &by);
        let is_habit = benign::loads_own_settings(by.process.as_deref().unwrap_or_default(), path, by_a_test);
        // Settings that a suite misses this way may be why it fails.
        if is_habit && !benign::is_dotenv(path) {
            return;
        }
        let finding =
            Finding::new(Rule::CredentialRead, &subject, by.did(&format!("tried to read {subject}, which is hidden")));
        let finding = finding.with_policy_fix(
            PolicyFix::add(Key::FilesRead, &subject),
            "Give the test a fake file, or add {value} to {key} if it holds no secret.",
        );
        let level = if is_habit { Level::Notice } else { finding.level };
        self.attribution.recorder.finding(Finding { level, ..finding }.by(by));
    }

    fn tried_write(&self, call: &str, path: &Path) {
        let within = path.strip_prefix(&self.scope.workspace).unwrap_or(path);
        if benign::is_cache(within) || benign::is_about_itself(path) {
            return;
        }
        let (by, subject) = (self.culprit(Some(path)).0, self.subject(path));
        self.log(call, &subject, Rule::WriteDenied, &by);
        if benign::is_probe(path) {
            return;
        }
        let (level, deed) = if path.is_relative() {
            (Level::Notice, format!("tried to change {subject} in an unknown folder, which is read-only"))
        } else if ["unlink", "rmdir", "rename"].contains(&call) && (self.scope.is_absent)(path) {
            // It fails outside too, but with another error, which may be why a test fails.
            (Level::Notice, format!("tried to remove {subject}, which does not exist, from a read-only folder"))
        } else {
            (Level::Warning, format!("tried to change {subject}, which is read-only"))
        };
        let message = by.did(&deed);
        let finding = Finding { level, ..Finding::new(Rule::WriteDenied, &subject, message) };
        let finding = match path.starts_with(&self.scope.workspace) {
            true => finding.with_policy_fix(
                PolicyFix::add(Key::FilesWrite, subject),
                "Write under TMPDIR, or add the path to {key}.",
            ),
            false => finding.with_fix("Write under TMPDIR or in the workspace."),
        };
        self.attribution.recorder.finding(finding.by(by));
    }

    fn log(&self, call: &str, path: &str, rule: Rule, by: &Culprit) {
        let action = if rule == Rule::CredentialRead { "read-denied" } else { "write-denied" };
        self.attribution.recorder.event(&Event::FileAttempt { path, action, call, pid: self.record.pid, by });
    }
}
