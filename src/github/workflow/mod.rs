//! Reads workflows: finds the steps that run generated tests uncontained and rewrites them, and reads the running job.

mod app;
mod arguments;
mod caution;
mod encoding;
mod generated;
pub mod job;
mod losses;
mod rewrite;
mod runners;
mod shell;
mod statements;
mod step;
mod survey;
mod text;
mod yaml;

use std::cell::Cell;
use std::path::{Path, PathBuf};

use policy::Globs;
use policy::finding::{Finding, Rule};
use sys::Beneath;

use self::app::{App, Move};
use self::encoding::Encoding;
use self::generated::Generated;
use self::rewrite::Conversion;
use self::step::Step;
use self::survey::Survey;
use crate::trace::{IfPresent, OrTrace};

pub const MAX_BYTES: u64 = 1 << 20;
/// How much text is read and expanded for one step, a file counting each time that it is reached.
const STEP_BUDGET: usize = 16 << 20;
const MAX_UNREAD_NAMED: usize = 3;

const UNREAD: &str = "which could not be read. Make sure that it does not run the generated tests";
const NO_SECURITY_KEY: &str =
    "has a `security:` key, which GitHub does not have: it protects nothing, and makes the workflow invalid";

/// The repository that the workflows run in.
pub struct Checkout<'a> {
    files: &'a Beneath,
    generated: Generated<'a>,
    spent: Cell<usize>,
}

impl<'a> Checkout<'a> {
    /// `existing` are the files that `tests` cover.
    pub fn new(files: &'a Beneath, tests: &'a Globs, existing: &[PathBuf]) -> Self {
        Self { files, generated: Generated::new(tests, existing), spent: Cell::new(0) }
    }

    fn renew_budget(&self) {
        self.spent.set(0);
    }

    /// False once the step's budget is used up.
    fn spend(&self, bytes: usize) -> bool {
        self.spent.set(self.spent.get().saturating_add(bytes));
        self.spent.get() <= STEP_BUDGET
    }

    fn text(&self, path: &Path) -> Option<String> {
        let content = self.spend(64).then(|| self.files.read(path, MAX_BYTES))?;
        let is_too_large = content.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::FileTooLarge);
        self.spend(if is_too_large { MAX_BYTES as usize } else { content.as_ref().map_or(0, Vec::len) });
        let content = content.if_present(format_args!("read {}", path.display()))?;
        Some(
            encoding::decode(&content)
                .or_trace(format_args!("read {}", path.display()))?
                .0
                .replace("\r\n", "\n")
                .replace('\r', "\n"),
        )
    }
}

pub struct Workflow {
    name: String,
    text: String,
    encoding: Encoding,
    root: yaml::Node,
}

pub struct Fixed {
    /// The new bytes, if any step was rewritten.
    pub content: Option<Vec<u8>>,
    pub diff: String,
    pub notes: Vec<String>,
    /// Whether no uncontained step is left.
    pub is_complete: bool,
    /// Whether all that the steps run could be read.
    pub is_all_read: bool,
}

impl Workflow {
    pub fn parse(name: String, content: &[u8]) -> Result<Self, String> {
        let (text, encoding) = encoding::decode(content)?;
        let root = yaml::parse(&text)?;
        // A file with every line commented out is a common way to turn a workflow off.
        if !matches!(root.value, yaml::Value::Absent) && root.get("jobs").is_none_or(|jobs| jobs.entries().is_empty()) {
            return Err("it has no `jobs`, so it is not a workflow".into());
        }
        Ok(Self { name, text, encoding, root })
    }

    /// The steps that run the tests, and a remark on each other step or job that runs something unread.
    fn uncontained(&self, checkout: &Checkout<'_>) -> (Vec<(Step<'_>, Survey)>, Vec<String>) {
        let surveyed = step::steps(&self.root).into_iter().map(|step| (step, survey::survey(checkout, &step)));
        let (found, others): (Vec<_>, Vec<_>) = surveyed.partition(|(_, survey)| survey.runner.is_some());
        let mut remarks = Vec::new();
        for (step, Survey { unread, .. }) in others.iter().filter(|(_, survey)| !survey.unread.is_empty()) {
            let named = unread.iter().take(MAX_UNREAD_NAMED).map(String::as_str).collect::<Vec<_>>().join(", ");
            let more = if unread.len() > MAX_UNREAD_NAMED { " and more" } else { "" };
            remarks.push(self.note(step, &format!("runs {named}{more}, {UNREAD}")));
        }
        for (id, job) in self.root.get("jobs").into_iter().flat_map(yaml::Node::fields) {
            if let Some(called) = job.text_at(&["uses"]).filter(|it| !it.starts_with("./")) {
                remarks.push(format!("{}:{}: \"{id}\" runs {called}, {UNREAD}.", self.name, job.start.line + 1));
            }
        }
        (found, remarks)
    }

    /// The findings and the remarks.
    pub fn check(&self, checkout: &Checkout<'_>) -> (Vec<Finding>, Vec<String>) {
        let (found, remarks) = self.uncontained(checkout);
        (found.into_iter().map(|(step, survey)| self.finding(&step, survey)).collect(), remarks)
    }

    /// A note for each step with a `security:` key.
    pub fn security_keys(&self) -> Vec<String> {
        let steps = step::steps(&self.root).into_iter().filter(|step| step.node.get("security").is_some());
        steps.map(|step| self.note(&step, NO_SECURITY_KEY)).collect()
    }

    fn note(&self, step: &Step<'_>, text: &str) -> String {
        format!("{}:{}: \"{}\" {text}.", self.name, step.line(), step.label())
    }

    fn finding(&self, step: &Step<'_>, Survey { runner, obstacle, .. }: Survey) -> Finding {
        let (label, runner, variables) = (step.label(), runner.unwrap_or_default(), step.variables());
        let mut message = format!("\"{label}\" runs the generated tests uncontained, through {runner}");
        let secrets = variables.iter().filter(|it| it.is_secret).map(|it| format!("{} ({} env)", it.name, it.level));
        let mut secrets: Vec<String> = secrets.collect();
        if step::expands_secret(step.script().unwrap_or_default(), &variables) {
            secrets.push("one pasted into the script".into());
        }
        let inputs = step.node.get("with").into_iter().flat_map(yaml::Node::fields);
        let inputs = inputs.filter(|(_, value)| step::expands_secret(value.text().unwrap_or_default(), &variables));
        secrets.extend(inputs.map(|(name, _)| format!("{name} (input)")));
        if !secrets.is_empty() {
            message += &format!(". Secrets that reach them: {}", secrets.join(", "));
        }
        if step.node.get("security").is_some() {
            message += &format!(". The step {NO_SECURITY_KEY}");
        }
        let fix = match caution::refusal(step).or(obstacle) {
            Some(reason) => format!("It cannot be rewritten yet: {reason}."),
            None => "Run `contain-tests workflow fix`, which moves the step to the action.".into(),
        };
        let finding = Finding::new(Rule::UncontainedTests, label, message).with_fix(fix);
        Finding { file: Some(self.name.clone()), line: Some(step.line() as u32), ..finding }
    }

    pub fn fix(&self, checkout: &Checkout<'_>, action: &str) -> Result<Fixed, String> {
        let (found, remarks) = self.uncontained(checkout);
        let is_all_read = remarks.is_empty();
        let tests: Vec<String> = checkout.generated.globs.patterns().map(|pattern| pattern.value.clone()).collect();
        let (mut text, mut notes, mut is_complete) = (self.text.clone(), remarks, true);
        // From the bottom up, so that the lines of the steps still to come stay where they were.
        for (step, survey) in found.into_iter().rev() {
            let losses = losses::losses(checkout, &step, &survey);
            let (kept, nothing) = (Vec::from_iter(losses.kept), Move::default());
            let conversion = Conversion { step, action, tests: &tests, kept: &kept, app: &nothing };
            let unproven = || "its layout could not be edited without changing its meaning. Convert it by hand".into();
            let refusal = caution::refusal(&step).or(survey.obstacle);
            let said = match refusal.map_or_else(|| with_app(checkout, conversion, &text).ok_or_else(unproven), Err) {
                Ok((edited, about_app)) => {
                    text = edited;
                    [vec![format!("is rewritten to use {action}")], about_app, losses.notes].concat()
                }
                Err(reason) => {
                    is_complete = false;
                    vec![format!("is left alone: {reason}")]
                }
            };
            notes.splice(..0, said.iter().map(|text| self.note(&step, text)));
        }
        let (old, new) = (self.encoding.marked(&self.text), self.encoding.marked(&text));
        let (old_name, new_name) = (format!("a/{}", self.name), format!("b/{}", self.name));
        let diff = similar::udiff::unified_diff(similar::Algorithm::Myers, &old, &new, 3, Some((&old_name, &new_name)));
        let content = (old != new).then(|| self.encoding.encode(&text)).transpose()?;
        Ok(Fixed { content, diff, notes, is_complete, is_all_read })
    }
}

/// Converts a step, together with its app if that is sure to work. Also returns what to say about the app.
fn with_app(checkout: &Checkout<'_>, alone: Conversion<'_>, text: &str) -> Option<(String, Vec<String>)> {
    let Some(app) = App::find(alone.step) else { return Some((alone.apply(text)?, Vec::new())) };
    let moved = app.plan(checkout).and_then(|moved| {
        let edited = Conversion { app: &moved, ..alone }.apply(text).ok_or("its layout could not be edited safely")?;
        Ok((edited, moved.notes))
    });
    moved.map_or_else(|reason| Some((alone.apply(text)?, vec![app.advice(&reason)])), Some)
}
