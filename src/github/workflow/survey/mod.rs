//! What a step does, followed through wrappers, scripts, the files of task runners and local actions.

mod action;
mod command;
mod composer;
mod just;
mod make;
mod nox;
mod packages;
mod rake;
mod script;
mod task;
mod taskfile;
mod toml_tasks;
mod tox;
mod workspaces;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

pub use self::command::is_install_command;
use super::Checkout;
use super::arguments::Arguments;
use super::generated::resolve;
use super::step::Step;

const MAX_DEPTH: usize = 64;
/// What a command and a word cost of the step's budget, besides their text.
const COMMAND_COST: usize = 256;
const WORD_COST: usize = 64;
/// Stands for a value that is known only at run time.
const UNKNOWN: &str = "${UNKNOWN}";
const FOLDER_OPTIONS: &str = "-C --directory --prefix --cwd --dir --chdir";

#[derive(Default)]
pub struct Survey {
    /// The first program that runs generated tests.
    pub runner: Option<String>,
    /// The first thing that it does and a sandbox would not allow.
    pub obstacle: Option<String>,
    /// What it runs that could not be read.
    pub unread: BTreeSet<String>,
    /// Its tools that download what they lack.
    pub downloaders: BTreeSet<&'static str>,
}

pub fn survey(checkout: &Checkout<'_>, step: &Step<'_>) -> Survey {
    walk(checkout, step, |walk| walk.step(step.node, &|key| step.setting(key), &|text| step.variants(text)))
}

/// What this script would do in the place of the step's own.
pub fn command(checkout: &Checkout<'_>, step: &Step<'_>, script: &str) -> Survey {
    let folder = within(Path::new(""), step.setting("working-directory"));
    walk(checkout, step, |walk| step.variants(script).iter().for_each(|script| walk.script(script, &folder)))
}

fn walk(checkout: &Checkout<'_>, step: &Step<'_>, body: impl FnOnce(&mut Walk<'_>)) -> Survey {
    checkout.renew_budget();
    let filled = |value| step.variants(value).join(" ");
    let variables = step.variables().iter().map(|it| (it.name.to_owned(), filled(it.value))).collect();
    let mut walk =
        Walk { checkout, found: Survey::default(), variables, depth: 0, active: Vec::new(), runners: 0, unknowns: 0 };
    body(&mut walk);
    if !checkout.spend(0) {
        walk.give_up();
    }
    walk.found
}

struct Walk<'a> {
    checkout: &'a Checkout<'a>,
    found: Survey,
    variables: HashMap<String, String>,
    depth: usize,
    /// The scripts and tasks that lead here.
    active: Vec<String>,
    /// How many calls of test runners were met, and how many of programs that are not known.
    runners: usize,
    unknowns: usize,
}

impl Walk<'_> {
    /// Goes one level down, within the limits.
    fn descend(&mut self, cost: usize, body: impl FnOnce(&mut Self)) {
        if self.depth == MAX_DEPTH || !self.checkout.spend(COMMAND_COST + cost) {
            return self.give_up();
        }
        self.depth += 1;
        body(self);
        self.depth -= 1;
    }

    /// The variables that `body` sets end with it.
    fn scoped(&mut self, body: impl FnOnce(&mut Self)) {
        self.descend(self.variables.iter().map(|(name, value)| name.len() + value.len()).sum(), |walk| {
            let outer = walk.variables.clone();
            body(walk);
            walk.variables = outer;
        });
    }

    /// Enters a script or a task, unless it is calling itself.
    fn enter(&mut self, key: String, body: impl FnOnce(&mut Self)) {
        if !self.active.contains(&key) {
            self.active.push(key);
            self.scoped(body);
            self.active.pop();
        }
    }

    /// The first of these files in `folder`.
    fn first_text(&self, folder: &Path, names: &str) -> Option<String> {
        names.split(' ').find_map(|name| self.checkout.text(&folder.join(name)))
    }

    /// The `given` file, or else the nearest with one of `names`: its folder and its text.
    fn task_file(&self, folder: &Path, given: Option<&str>, names: &str) -> Option<(PathBuf, String)> {
        match given {
            Some(path) => {
                resolve(folder, path).and_then(|it| Some((it.parent()?.to_owned(), self.checkout.text(&it)?)))
            }
            None => folder.ancestors().find_map(|at| Some((at.to_owned(), self.first_text(at, names)?))),
        }
    }

    fn json(&self, path: &Path) -> serde_json::Value {
        self.checkout.text(path).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    fn toml(&self, path: &Path) -> serde_json::Value {
        self.checkout.text(path).and_then(|text| toml::from_str(&text).ok()).unwrap_or_default()
    }

    fn report(&mut self, runner: &str) {
        self.found.runner.get_or_insert_with(|| runner.to_owned());
    }

    fn object(&mut self, obstacle: String) {
        self.found.obstacle.get_or_insert(obstacle);
    }

    fn cannot_read(&mut self, what: &str) {
        self.unknowns += 1;
        self.found.unread.insert(what.to_owned());
    }

    fn give_up(&mut self) {
        self.cannot_read("scripts that are too long or nested too deeply");
    }
}

/// The folder that a tool's own options send it to.
fn moved(folder: &Path, options: Arguments<'_>) -> PathBuf {
    within(folder, options.values(FOLDER_OPTIONS).pop())
}

/// One that is known only at run time, or lies outside the checkout, counts as no move.
fn within(folder: &Path, path: Option<&str>) -> PathBuf {
    let path = path.filter(|path| !path.contains(['$', '*']));
    path.and_then(|path| resolve(folder, path)).unwrap_or_else(|| folder.to_owned())
}

/// The value of a variable that is set twice, perhaps in two branches.
fn either(old: &str, new: &str) -> String {
    let are_options = [old, new].iter().flat_map(|it| it.split_whitespace()).all(|word| word.starts_with('-'));
    let adds_to_old = !old.is_empty() && new.strip_prefix(old).is_some_and(|it| it.is_empty() || it.starts_with(' '));
    if are_options || adds_to_old { new.to_owned() } else { UNKNOWN.to_owned() }
}

/// Every string in a value, keys aside.
fn strings(value: &serde_json::Value) -> Vec<&str> {
    match value {
        serde_json::Value::String(text) => vec![text],
        serde_json::Value::Array(items) => items.iter().flat_map(strings).collect(),
        serde_json::Value::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}
