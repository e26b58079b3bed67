//! Reads the running job: which of its variables have just the value that the workflow spells out, and its uses of us.

mod containers;
mod expression;
mod grants;
mod locate;
mod matrix;
mod scope;
mod uses;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::Path;

use serde_json::Value;

pub use self::containers::{Container, is_own_login};
use self::expression::{SECRET, UNKNOWN};
pub use self::grants::Grants;
pub(super) use self::locate::OWN_CODE_EVENTS;
use self::scope::Scope;
pub use self::uses::{Job, Uses};
use super::yaml::Node;
use crate::trace::OrTrace;

/// Over all the legs of a matrix: 128 KiB for each, in the largest that GitHub runs.
const MAX_WORKED_OUT_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Settings {
    pub spelled_out: BTreeSet<String>,
    /// The names whose value is made from `secrets`.
    pub from_secrets: BTreeSet<String>,
    /// The host names of the job's service containers.
    pub services: Vec<String>,
    pub is_in_container: bool,
}

/// What the runner tells a step about itself.
struct Runner<'a> {
    variables: &'a BTreeMap<OsString, OsString>,
    event: Value,
}

impl<'a> Runner<'a> {
    fn value(&self, name: &str) -> Option<&'a str> {
        self.variables.get(OsStr::new(name))?.to_str()
    }

    fn text(&self, name: &str) -> Option<&'a str> {
        self.value(name).filter(|value| !value.is_empty())
    }

    fn is_act(&self) -> bool {
        self.text("ACT") == Some("true")
    }
}

impl Settings {
    /// Empty outside a job. `folders` are where the checkout is most likely to be.
    pub fn read(variables: &BTreeMap<OsString, OsString>, folders: &[&Path]) -> Result<Self, String> {
        let mut found = Self::default();
        each_leg(variables, folders, &mut |_, scope| found.walk(scope))?;
        found.spelled_out.retain(|name| !found.from_secrets.contains(name));
        Ok(found)
    }

    fn walk(&mut self, mut scope: Scope<'_>) {
        let job = scope.job;
        let services = job.get("services").into_iter().flat_map(Node::fields);
        self.services = services.map(|(id, _)| id.to_lowercase()).collect();
        self.is_in_container = job.get("container").is_some();
        let steps = job.get("steps").map_or(&[][..], Node::items);
        let mut done = 0;
        for running in locate::steps(scope.runner, steps) {
            steps[done..running].iter().for_each(|step| scope.take_exports(step));
            done = running;
            let own = scope.block(steps[running].get("env"));
            let inherited = scope.env.iter().filter(|(name, _)| !own.contains_key(*name));
            for (name, value) in inherited.chain(&own).take_while(|(_, value)| scope.spend(value.len())) {
                if value.contains(SECRET) {
                    self.from_secrets.insert(name.clone());
                } else if scope.has(name, value) {
                    self.spelled_out.insert(name.clone());
                }
            }
        }
    }
}

/// Takes a job's workflow, and the scope of its first step.
type Visit<'a> = &'a mut dyn FnMut(&Node, Scope<'_>);

/// Which leg and which call is running is not always known, so each that may be is visited.
fn each_leg(variables: &BTreeMap<OsString, OsString>, folders: &[&Path], visit: Visit<'_>) -> Result<(), String> {
    let mut runner = Runner { variables, event: Value::Null };
    let Some(job) = runner.text("GITHUB_JOB").filter(|_| runner.text("GITHUB_ACTIONS") == Some("true")) else {
        return Ok(());
    };
    let event = runner.text("GITHUB_EVENT_PATH").and_then(|path| std::fs::read(path).or_trace("read the event"));
    runner.event =
        event.and_then(|event| serde_json::from_slice(&event).or_trace("parse the event")).unwrap_or_default();
    let mut reading = Reading { runner: &runner, room: &Cell::new(MAX_WORKED_OUT_BYTES), visit };
    for chain in locate::chains(&runner, job, folders)? {
        reading.follow(&chain, &UNKNOWN.to_string().into());
    }
    if reading.room.get() == 0 {
        return Err(format!("the job {job} is too large to work out: its variables come to over 32 MiB, in all legs"));
    }
    Ok(())
}

struct Reading<'a> {
    runner: &'a Runner<'a>,
    room: &'a Cell<usize>,
    visit: Visit<'a>,
}

impl Reading<'_> {
    fn follow(&mut self, chain: &[(Node, Node)], inputs: &Value) {
        let Some(((workflow, job), called)) = chain.split_first().filter(|_| self.room.get() > 0) else { return };
        let (runner, room) = (self.runner, self.room);
        let outside = Scope { runner, job, inputs, matrix: &Value::Null, env: BTreeMap::new(), room };
        let strategy = job.get("strategy").map_or(Value::Null, |strategy| outside.value(strategy));
        let matrix = expression::descend(&strategy, &["matrix"]).unwrap_or(UNKNOWN.to_string().into());
        for matrix in matrix::legs(&matrix) {
            let mut scope = Scope { matrix: &matrix, ..outside.clone() };
            match called.first() {
                // Even the parts of the job that hold no variable are looked through, though that is far cheaper.
                _ if !scope.spend(matrix.to_string().len() + job.weight / 16) => return,
                Some((workflow, _)) => self.follow(called, &scope.inputs_for(workflow)),
                None => {
                    for block in [job.at(&["container", "env"]), workflow.get("env"), job.get("env")] {
                        scope.env.extend(scope.block(block));
                    }
                    (self.visit)(workflow, scope);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
