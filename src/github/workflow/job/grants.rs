//! Which secrets the running job gives to the programs and containers that its steps start.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::super::arguments::{Arguments, is_among};
use super::super::yaml::Node;
use super::super::{shell, statements};
use super::containers::{self, Container, Surroundings};
use super::expression::{self, SECRET};
use super::locate;
use super::scope::Scope;

type Variables = BTreeMap<String, String>;

/// Over all the legs of the matrix, since the running one is not known.
#[derive(Default)]
pub struct Grants {
    /// The job's texts as they are written.
    written: BTreeSet<String>,
    /// The names and values of the variables that some step spells out.
    spelled_out: BTreeSet<(String, String)>,
    /// The names that some step fills from `secrets`, with a value that the running step does not have.
    filled: BTreeSet<String>,
    /// The names that every step gets from `secrets`.
    inherited: BTreeSet<String>,
    in_files: Variables,
    scripts: BTreeSet<Script>,
    pub containers: BTreeSet<Container>,
}

/// A step that has run, or is running.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Script {
    /// The last parts of the words of its commands, other than those that install something.
    calls: BTreeSet<String>,
    leaves_something_running: bool,
    secrets: BTreeSet<String>,
}

impl Grants {
    /// Empty outside a job. `folders` are where the checkout is most likely to be.
    pub fn read(variables: &BTreeMap<OsString, OsString>, folders: &[&Path]) -> Result<Self, String> {
        let mut grants = Self::default();
        super::each_leg(variables, folders, &mut |workflow, scope| grants.walk(workflow, scope))?;
        Ok(grants)
    }

    /// Whether anyone who reads the workflow knows this text.
    pub fn is_written(&self, text: &str) -> bool {
        self.written.iter().chain(self.spelled_out.iter().map(|(_, value)| value)).any(|it| it.contains(text))
    }

    pub fn spells_out(&self, name: &str, value: &str) -> bool {
        let same_name = self.spelled_out.range((name.to_owned(), String::new())..).take_while(|it| it.0 == name);
        same_name.into_iter().any(|(_, pattern)| expression::matches(pattern, value))
    }

    /// Whether a process's variable of this name may have come from `secrets`.
    pub fn fills(&self, name: &str) -> bool {
        self.filled.contains(name)
    }

    /// Whether some step writes this name to an env file, with a value from `secrets`.
    pub fn writes(&self, name: &str) -> bool {
        self.in_files.contains_key(name)
    }

    pub fn writes_a_whole_file(&self) -> bool {
        self.writes(containers::WHOLE_FILE)
    }

    /// The secrets of the steps that may have started a program of this name.
    pub fn for_program(&self, name: &str) -> BTreeSet<String> {
        let tests: [&dyn Fn(&Script) -> bool; 3] = [
            &|script| script.leaves_something_running && script.calls.contains(name),
            &|script| script.calls.contains(name),
            &|script| script.leaves_something_running,
        ];
        match tests.into_iter().find(|test| self.scripts.iter().any(test)) {
            Some(test) => self.scripts.iter().filter(|it| test(it)).flat_map(|it| it.secrets.clone()).collect(),
            None => self.inherited.clone(),
        }
    }

    fn walk(&mut self, workflow: &Node, mut scope: Scope<'_>) {
        let job = scope.job;
        for text in workflow.get("env").into_iter().chain([job]).flat_map(Node::texts) {
            if !self.written.contains(text) {
                self.written.insert(text.into());
            }
        }
        self.containers.extend(containers::services(&scope));
        let steps = job.get("steps").map_or(&[][..], Node::items);
        let running = locate::steps(scope.runner, steps).pop().map_or(0, |last| last + 1);
        let hidden = steps[..running].last().map(|step| scope.block(step.get("env"))).unwrap_or_default();
        for (index, step) in steps[..running].iter().enumerate() {
            // A fork's pull request gets empty secrets.
            let is_in_sight = |name: &str| !hidden.contains_key(name) && scope.runner.value(name).is_some();
            let mut variables = scope.env.clone();
            variables.retain(|name, _| !is_in_sight(name) || scope.runner.text(name).is_some());
            self.inherited.extend(secrets(&variables));
            self.filled.extend(secrets(&variables).filter(|name| !is_in_sight(name)));
            let mut own = scope.block(step.get("env"));
            let inputs = scope.block(step.get("with")).into_iter();
            own.extend(inputs.map(|(name, value)| (format!("INPUT_{}", name.to_uppercase()), value)));
            self.filled.extend(secrets(&own).filter(|_| index + 1 < running));
            variables.extend(own);
            if !scope.spend(variables.iter().map(|(name, value)| name.len() + value.len()).sum()) {
                return;
            }
            if let Some(run) = step.get("run") {
                self.read_script(&scope, step, &expression::string(&scope.value(run)), &mut variables);
            }
            if let Some(command) = containers::command_of_action(step, &variables) {
                let around = Surroundings { variables: &variables, in_files: &self.in_files, moved: Path::new("") };
                self.containers.extend(containers::started_by(&scope, step, Arguments(&command), around));
            }
            self.spelled_out.extend(variables.into_iter().filter(|(_, value)| !value.contains(SECRET)));
            scope.take_exports(step);
        }
    }

    /// Adds the script's own assignments to `variables`.
    fn read_script(&mut self, scope: &Scope<'_>, step: &Node, script: &str, variables: &mut Variables) {
        let (mut calls, mut leaves_something_running, mut moved) = (BTreeSet::new(), false, PathBuf::new());
        self.in_files.extend(containers::written_to_env_files(script, variables));
        for statement in statements::split(script).0 {
            leaves_something_running |= statement.is_background;
            for words in shell::commands(&script[statement.range]) {
                let expand = |word: &String| shell::expand(word, |name| variables.get(name).cloned());
                let words: Vec<_> = words.iter().map(expand).collect();
                let words = Arguments(&words);
                if let ("cd" | "pushd", rest) = words.shift() {
                    moved.push(rest.shift().0);
                }
                let around = Surroundings { variables, in_files: &self.in_files, moved: &moved };
                self.containers.extend(containers::started_by(scope, step, words, around));
                if statement.is_background || words.has("-b nohup") {
                    self.containers.extend(containers::through_sudo(words, variables));
                }
                if words.has("docker podman echo") || !scope.spend(words.words().map(str::len).sum()) {
                    continue;
                }
                for (name, value) in words.words().filter_map(shell::assignment) {
                    self.filled.extend(value.contains(SECRET).then(|| name.to_owned()));
                    self.spelled_out.extend((!value.contains(SECRET)).then(|| (name.to_owned(), value.to_owned())));
                    // A secret may be replaced for just one command, and not for the one that listens.
                    let is_for_the_rest = statement.is_background || words.shift().0 == "export";
                    if value.contains(SECRET) || is_for_the_rest {
                        variables.insert(name.into(), value.into());
                    }
                }
                if !words.words().any(|word| is_among(word, "install add")) {
                    calls.extend(words.words().filter_map(|word| word.rsplit('/').next()).map(str::to_owned));
                    leaves_something_running |= words.has(statements::DAEMON_WORDS);
                }
            }
        }
        self.scripts.insert(Script { calls, leaves_something_running, secrets: secrets(variables).collect() });
    }
}

pub(super) fn secrets(variables: &Variables) -> impl Iterator<Item = String> {
    variables.iter().filter(|(_, value)| value.contains(SECRET)).map(|(name, _)| name.clone())
}
