//! The order of one run.

mod advice;
mod app;
mod assemble;
mod databases;
mod decoys;
mod docker;
mod expose;
mod guarded_server;
mod http;
mod limits;
mod observe;
mod output;
mod places;
mod precheck;
mod prepare;
mod record;
mod recordings;
mod resets;
mod review;
mod shared_databases;
mod signals;
mod supervise;
mod sweep;
mod terminal;
mod variables;
mod verdict;
mod watch;
mod workspace;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use policy::finding::Level;
use policy::{Backend, Policy, PolicyError};
use protocol::{Caller, Cause, Failure, Route, Step};

use crate::events::Recorder;
use crate::report::{self, Folder, Note, Report, Verdict};
use crate::sandbox::{self, Sandbox};
use crate::secrets::Redactor;
pub use app::{App, Endpoint};
use places::Places;
pub use record::generated_tests;
pub use recordings::load as load_recordings;

pub enum Program {
    Words(Vec<OsString>),
    /// Handed to the shell as a file, which takes the place of `{0}` or else comes last.
    Script {
        shell: Vec<String>,
        text: String,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Elevate {
    /// Root needs nothing; in CI try sudo first, elsewhere a user namespace
    #[default]
    Auto,
    /// Use passwordless sudo
    Sudo,
    /// Use a user namespace
    Never,
}

pub struct Request {
    pub program: Program,
    pub app: App,
    pub workspace: Option<PathBuf>,
    pub elevate: Elevate,
    pub runtime: crate::sandbox::backend::RuntimeOptions,
    pub load_policy: LoadPolicy,
}

/// Takes the workspace, which only the run can find.
type LoadPolicy = Box<dyn FnOnce(&Path) -> Result<Policy, PolicyError>>;

/// The caller's environment.
pub struct Outer(BTreeMap<OsString, OsString>);

impl Outer {
    fn current() -> Self {
        Self(std::env::vars_os().collect())
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.get(OsStr::new(name))?.to_str().filter(|value| !value.is_empty())
    }

    fn under_actions(&self) -> bool {
        self.text("GITHUB_ACTIONS") == Some("true")
    }
}

/// The workspace that a run from here would have.
pub fn find_workspace(given: Option<&Path>) -> Result<PathBuf, String> {
    Places::find(given, &Outer::current()).map(|places| places.workspace).map_err(|failure| failure.text)
}

struct Run {
    outer: Outer,
    redactor: Arc<Redactor>,
    folder: Option<Folder>,
    report: Report,
    /// Whether our output can still be written to without waiting for ever.
    can_print: bool,
}

/// The routes that a run would try here, in order.
pub fn routes(elevate: Elevate) -> Vec<Route> {
    prepare::routes(elevate, &sandbox::current_caller(), &Outer::current())
}

/// The folders among which a run would choose one for its scratch folder.
pub fn temporary_folders() -> Vec<PathBuf> {
    places::temporary_folders(&Outer::current())
}

/// Returns the exit status. A request that is an error still leaves a report in `out`.
pub fn execute(out: Option<PathBuf>, request: Result<Request, String>) -> u8 {
    let (outer, caller) = (Outer::current(), sandbox::current_caller());
    let started = format!("{:.3}", jiff::Timestamp::now());
    let report =
        Report { schema: report::SCHEMA, backend: Backend::Namespaces.to_string(), started, ..Report::default() };
    let mut run =
        Run { redactor: Arc::new(Redactor::new(&outer.0, &[])), outer, folder: None, report, can_print: true };
    let remains = run.contain(out, request, caller).map_err(|failure| run.fail(&failure));
    run.conclude();
    // This waits, and a large scratch folder must not delay the report.
    drop(remains);
    run.report.exit_code
}

impl Run {
    fn contain(
        &mut self,
        out: Option<PathBuf>,
        request: Result<Request, String>,
        caller: Caller,
    ) -> Result<Option<Box<dyn Sandbox>>, Failure> {
        let places = Places::find(request.as_ref().ok().and_then(|request| request.workspace.as_deref()), &self.outer);
        let out = places::result_folder(out, places.as_ref().ok(), &self.outer)?;
        let folder =
            self.folder.insert(Folder::create(&out).step(format_args!("create the result folder {}", out.display()))?);
        let events = folder.events_file().step("create events.jsonl")?;
        let (request, places) = (request.map_err(|text| Failure::new(Cause::Other, text))?, places?);
        let app_log = (!request.app.scripts.is_empty()).then(|| folder.app_log()).transpose().step("create app.log")?;
        (self.report.command, self.report.commit) =
            (Some(record::command(&request.program)), record::commit(&places, &self.outer));

        let mut policy =
            (request.load_policy)(&places.workspace).map_err(|error| Failure::new(Cause::Other, error.to_string()))?;
        self.report.policy = Some(record::policy(&policy));
        self.report.backend = policy.backend.first_choice().to_string();

        let set: Vec<_> = policy.env.set.iter().map(|entry| entry.value.clone()).collect();
        let databases = databases::find(&mut policy, &self.outer)?;
        let environment = variables::choose(&self.outer, &policy, &set);
        let secrets: Vec<_> = set.iter().cloned().chain(databases::passwords(&databases)).collect();
        self.redactor = Arc::new(Redactor::new(&variables::private(&self.outer, &environment), &secrets));
        crate::trace::redact_with(&self.redactor);
        let other = |text: String| Failure::new(Cause::Other, text);
        let recordings = recordings::load(&mut policy, &places.workspace).map_err(other)?;
        let scan = precheck::scan(&places, &policy)?;
        if precheck::stops_the_run(&scan, &policy, &mut self.report) {
            precheck::add_to_report(scan, &policy, &mut self.report);
            return Ok(None);
        }
        let listeners = expose::bind(&policy)?;
        let search = sweep::search(&self.outer, &environment, &Vec::from_iter(databases::passwords(&databases)));
        let facts = prepare::Facts {
            caller,
            outer: &self.outer,
            places: &places,
            out: &out,
            policy: &policy,
            app: &request.app,
            set: &set,
            secrets: &search,
            redactor: &self.redactor,
        };
        let mut prepared = prepare::prepare(facts, environment, request.program, &request.runtime, request.elevate)?;
        self.report.removed_variables.clone_from(&prepared.environment.removed);
        self.report.hidden_files = sweep::listed(&prepared.hidden_files);
        self.redactor = prepared.redactor.clone();
        let recordings = recordings.map_or(Ok(None), |it| it.install(&prepared, &places.workspace)).map_err(other)?;
        let recorder = Arc::new(Recorder::new(events, self.redactor.clone()));

        let context = supervise::Context {
            policy: &policy,
            app: &request.app,
            recorder: &recorder,
            redactor: &self.redactor,
            outer: &self.outer,
            places: &places,
            databases: &databases,
        };
        let mut finished = supervise::supervise(&context, &mut prepared, supervise::Opened { app_log, listeners })?;
        self.can_print = !finished.output_is_stuck;

        if let Err(failure) = assemble::assemble(&mut self.report, &context, &prepared, &mut finished) {
            self.fail(&failure);
        }
        if let Some(Err(text)) = recordings.map(|it| it.finish(&policy, &finished, &mut self.report)) {
            self.fail(&other(text));
        }
        precheck::add_to_report(scan, &policy, &mut self.report);
        Ok(Some(finished.sandbox))
    }

    fn fail(&mut self, failure: &Failure) {
        let verdict = if matches!(failure.cause, Cause::Cancelled(_)) { Verdict::Cancelled } else { Verdict::Error };
        (self.report.verdict, self.report.exit_code) = (verdict, failure.exit_code());
        self.report.error = Some(failure.text.clone());
    }

    fn conclude(&mut self) {
        self.report.redact(&|text| self.redactor.text(text).into_owned());
        let path = self.folder.as_ref().map(|folder| folder.path().to_owned()).unwrap_or_default();
        if let Some(Err(failure)) = self
            .folder
            .as_ref()
            .map(|folder| folder.write(&self.report).step(format_args!("write the report in {}", path.display())))
        {
            self.report.notes.extend(self.report.error.take().map(|text| Note { level: Level::Error, text }));
            self.fail(&failure);
        }
        output::limit_the_wait_for_the_trace(self.report.verdict);
        if self.can_print {
            output::print_summary(&self.report, &path, &self.outer);
        }
    }
}
