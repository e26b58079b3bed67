//! Finds the app that a job starts in the background for its tests, and works out how to move it into `start`.

mod line;
mod others;
mod wait;

use std::ops::Range;

use self::line::{Kind, Start};
use super::Checkout;
use super::arguments::is_among;
use super::statements::{self, Statement};
use super::step::{Step, expands_secret};
use super::survey::{self, Survey};

const USUAL_TIMEOUT: f64 = 60.0;
const ADVICE: &str = "Move its command to the `start` input, and its address to `wait-for`";
const CLOSED: &str = "The tests cannot reach an app outside that holds a secret, unless `allow-net` names its port";

#[derive(Default)]
pub struct Move {
    /// `start`, `wait-for` and `wait-timeout`.
    pub inputs: Vec<(&'static str, String)>,
    /// What is left of each script that changes, by its step's index. A step with nothing left goes.
    pub scripts: Vec<(usize, String)>,
    pub notes: Vec<String>,
}

struct Line<'a> {
    step: Step<'a>,
    statement: Statement,
    kind: Kind,
}

impl<'a> Line<'a> {
    fn text(&self) -> &'a str {
        self.step.script().unwrap_or_default()[self.statement.range.clone()].trim()
    }
}

fn lines<'a>(step: Step<'a>) -> Vec<Line<'a>> {
    let script = step.script().filter(|_| has_posix_shell(&step)).unwrap_or_default();
    let line = |statement| Line { step, kind: line::kind(script, &statement), statement };
    let parts = |whole: Line<'a>| {
        let Statement { ref range, end, first_and, is_background } = whole.statement;
        let Some(and) = first_and.filter(|_| !is_background && matches!(whole.kind, Kind::Other)) else {
            return vec![whole];
        };
        // As in `wait-on URL && npm test`.
        let part = |range, end| line(Statement { range, end, is_background, first_and: None });
        let (first, rest) = (part(range.start..and, and + 2), part(and + 2..range.end, end));
        if matches!(first.kind, Kind::Wait(_)) { vec![first, rest] } else { vec![whole] }
    };
    statements::split(script).0.into_iter().map(line).flat_map(parts).collect()
}

fn has_posix_shell(step: &Step<'_>) -> bool {
    step.setting("shell").is_none_or(|shell| is_among(shell.split(' ').next().unwrap_or(shell), "bash sh"))
}

/// In the sandbox, what such a step starts would end with it.
pub fn only_starts(step: Step<'_>) -> bool {
    let lines = lines(step);
    lines.iter().any(|line| matches!(line.kind, Kind::Start(_)))
        && !lines.iter().any(|line| matches!(line.kind, Kind::Other | Kind::Daemon))
}

/// The app of the steps up to `tests`, if they start one.
pub struct App<'a> {
    tests: Step<'a>,
    lines: Vec<Line<'a>>,
    /// Its place in `lines`.
    at: usize,
}

impl<'a> App<'a> {
    pub fn find(tests: Step<'a>) -> Option<Self> {
        let steps = tests.siblings()[..=tests.index].iter().enumerate();
        let lines: Vec<_> = steps.flat_map(|(index, node)| lines(Step { index, node, ..tests })).collect();
        // A wait shows that something was started, as by a script or by Docker.
        let before_a_wait = || {
            let is_wait = |line: &Line<'_>| matches!(&line.kind, Kind::Wait(it) if !it.targets.is_empty());
            let wait = lines.iter().position(is_wait)?;
            lines[..wait].iter().rposition(|line| matches!(line.kind, Kind::Other))
        };
        let at = lines.iter().position(Line::is_start).or_else(before_a_wait)?;
        Some(Self { tests, lines, at })
    }

    fn starter(&self) -> Step<'a> {
        self.lines[self.at].step
    }

    /// What to say when it cannot be moved.
    pub fn advice(&self, reason: &str) -> String {
        match self.starter() {
            starter if starter.index == self.tests.index => {
                format!(
                    "still starts something in the background in its script, since {reason}. If that is the app: {ADVICE}"
                )
            }
            starter => format!(
                "leaves outside the sandbox what \"{}\" starts in the background, since {reason}. {ADVICE}. {CLOSED}",
                starter.label()
            ),
        }
    }

    /// The error says why the move is not sure.
    pub fn plan(&self, checkout: &Checkout<'_>) -> Result<Move, String> {
        let Kind::Start(start) = &self.lines[self.at].kind else {
            return Err("it is no plain `COMMAND &`, but a daemon, a container, or part of a script or a branch".into());
        };
        if self.lines.iter().filter(|line| line.is_start()).count() > 1 {
            return Err("the job starts several things in the background".into());
        }
        let script = self.start_script(start)?;
        let survey = survey::command(checkout, &self.tests, &script);
        others::check_command(checkout, &self.starter(), start, &survey)?;
        let (mut taken, waits) = self.followers();
        let mut moved = Move { inputs: vec![("start", script)], ..Move::default() };
        let pause = self.wait_inputs(start, &waits, &mut moved)?;
        taken.push(self.at);
        // What only served the start goes with it.
        for index in self.starter().index..self.tests.index {
            let own = || (0..self.lines.len()).filter(|at| self.lines[*at].step.index == index);
            let is_idle = |at| taken.contains(&at) || matches!(self.lines[at].kind, Kind::Remark | Kind::Setting);
            if own().any(|at| taken.contains(&at)) && own().all(is_idle) {
                taken.extend(own());
            }
        }
        others::check_rest(self, start, &taken)?;
        moved.scripts = self.scripts_without(&taken, pause);
        moved.notes.splice(..0, self.notes(&survey));
        Ok(moved)
    }

    /// The command, after what gives it the folder and the variables that it had.
    fn start_script(&self, start: &Start) -> Result<String, String> {
        let (starter, mut script) = (self.starter(), Vec::new());
        let quoted = |text: &str| match shlex::try_quote(text) {
            Ok(quoted) if !text.contains("${{") && !text.contains('\n') => Ok(quoted.into_owned()),
            _ => Err("its step has a folder or a variable of its own, which is known only at run time".to_owned()),
        };
        let folder = |step: &Step<'a>| step.setting("working-directory").map(str::trim).filter(|it| *it != ".");
        match (folder(&starter), folder(&self.tests)) {
            (own, tests) if own == tests => {}
            (Some(own), tests) if tests.is_none() || own.starts_with('/') => {
                script.push(format!("cd {}", quoted(own)?))
            }
            (Some(own), _) => script.push(format!("cd \"$GITHUB_WORKSPACE\"/{}", quoted(own)?)),
            (None, _) => script.push("cd \"$GITHUB_WORKSPACE\"".into()),
        }
        let (own, theirs) = (starter.variables(), self.tests.variables());
        for variable in own.iter().filter(|it| !it.is_secret) {
            if !theirs.iter().any(|it| (it.name, it.value) == (variable.name, variable.value)) {
                script.push(format!("export {}={}", quoted(variable.name)?, quoted(variable.value)?));
            }
        }
        for line in self.lines[..self.at].iter().filter(|line| line.step.index == starter.index) {
            match line.kind {
                Kind::Setting if line.text().contains("$(") => return Err("a command computes its settings".into()),
                Kind::Setting => script.push(line.text().into()),
                Kind::Other if line.text().starts_with("pushd") || line.text().contains("cd ") => {
                    return Err("its folder is not certain".into());
                }
                Kind::Other | Kind::Wait(_) if starter.index == self.tests.index => {
                    return Err("other commands come before it, and `start` would run first".into());
                }
                _ => {}
            }
        }
        script.push(start.command.clone());
        let script = script.join("\n");
        let reads_own_env = starter.index != self.tests.index
            && starter.node.get("env").is_some()
            && script.contains("env.")
            && script.contains("${{");
        if expands_secret(&script, &own) || reads_own_env {
            return Err("an expression pastes a secret, or a variable of its step, into its command".into());
        }
        Ok(script)
    }

    /// The lines that wait for the app, keep its pid or stop it. Then those among them that wait.
    fn followers(&self) -> (Vec<usize>, Vec<&wait::Wait>) {
        let (mut taken, mut waits, mut have_tests_begun) = (Vec::new(), Vec::new(), false);
        let mut has_left = None;
        let has_other_jobs = self.lines.iter().filter(|line| line.statement.is_background).count() > 1;
        for (at, line) in self.lines.iter().enumerate().skip(self.at + 1) {
            let is_in_tests = line.step.index == self.tests.index;
            match &line.kind {
                // What follows a loop that ends its step on success is for when the app does not come.
                _ if has_left == Some(line.step.index) => {}
                Kind::Wait(_) if is_in_tests && line.text().contains("exit 0") => continue,
                Kind::Wait(wait) if !have_tests_begun && !wait.is_a_check_after(&waits) => {
                    has_left = line.text().contains("exit 0").then_some(line.step.index);
                    waits.push(wait);
                }
                Kind::Pid(_) if at == self.at + 1 => {}
                Kind::Stop if is_in_tests && !has_other_jobs && self.is_last_or_trap(at) => {}
                Kind::Remark if line.text().starts_with("disown") => {}
                kind => {
                    have_tests_begun |= is_in_tests && matches!(kind, Kind::Other);
                    continue;
                }
            }
            taken.push(at);
        }
        (taken, waits)
    }

    /// Tests that follow a `kill` expect the app to be gone.
    fn is_last_or_trap(&self, at: usize) -> bool {
        let is_idle = |line: &Line<'_>| !matches!(line.kind, Kind::Other) || line.text().starts_with("exit");
        self.lines[at].text().starts_with("trap") || self.lines[at + 1..].iter().all(is_idle)
    }

    /// With no address to wait for, returns the pause that the tests must keep.
    fn wait_inputs(&self, start: &Start, waits: &[&wait::Wait], moved: &mut Move) -> Result<Option<f64>, String> {
        let mut targets = Vec::<String>::new();
        for target in waits.iter().flat_map(|wait| &wait.targets) {
            if !targets.contains(target) {
                targets.push(target.clone());
            }
        }
        if targets.is_empty() {
            targets.extend(start.port().map(|port| format!("localhost:{port}")));
        }
        let seconds = waits.iter().map(|wait| wait.seconds).sum::<f64>().ceil();
        if targets.is_empty() && seconds == 0.0 {
            return Err("nothing says where it listens".into());
        } else if targets.is_empty() {
            moved.notes.push(format!("still sleeps {seconds} s for the app. Put its address in `wait-for` instead"));
            return Ok(Some(seconds));
        }
        moved.inputs.push(("wait-for", targets.join("\n")));
        moved.inputs.extend((seconds > USUAL_TIMEOUT).then(|| ("wait-timeout", format!("{seconds}s"))));
        Ok(None)
    }

    fn scripts_without(&self, taken: &[usize], pause: Option<f64>) -> Vec<(usize, String)> {
        let changed = |index: usize| {
            let own = taken.iter().map(|at| &self.lines[*at]).filter(|line| line.step.index == index);
            let cuts: Vec<_> = own.map(|line| line.statement.range.start..line.statement.end).collect();
            let pause = pause.filter(|_| index == self.tests.index).map(|seconds| format!("sleep {seconds}\n"));
            let script =
                self.tests.siblings()[index].text_at(&["run"]).filter(|_| pause.is_some() || !cuts.is_empty())?;
            Some((index, pause.unwrap_or_default() + &without(script, &cuts)))
        };
        (self.starter().index..=self.tests.index).filter_map(changed).collect()
    }

    fn notes(&self, survey: &Survey) -> Vec<String> {
        let starter = self.starter();
        let mut notes = vec![match starter.index == self.tests.index {
            true => "now starts its app with `start`".to_owned(),
            false => format!("now starts the app of \"{}\" in the sandbox, with `start`", starter.label()),
        }];
        let secrets = Vec::from_iter(starter.variables().iter().filter(|it| it.is_secret).map(|it| it.name)).join(", ");
        if !secrets.is_empty() {
            notes.push(format!("starts the app without {secrets}. If it needs values, give it stand-ins with `env`"));
        }
        let downloads =
            |tool| format!("has no network for {tool}'s downloads in `start`. Fetch them in an earlier step");
        notes.extend(survey.downloaders.iter().map(downloads));
        notes
    }
}

impl Line<'_> {
    fn is_start(&self) -> bool {
        matches!(self.kind, Kind::Start(_) | Kind::Daemon)
    }
}

/// A line that held a part of a cut, and has at most a comment left, goes too. So does all, if only comments remain.
fn without(script: &str, cuts: &[Range<usize>]) -> String {
    let (mut kept, mut start) = (String::new(), 0);
    for line in script.split_inclusive('\n') {
        let is_cut = |at: usize| cuts.iter().any(|cut| cut.contains(&(start + at)));
        let rest: String = line.char_indices().filter(|(at, _)| !is_cut(*at)).map(|(_, letter)| letter).collect();
        if rest.len() == line.len() {
            kept += line;
        } else if !rest.trim().is_empty() && !rest.trim().starts_with('#') {
            kept.extend([rest.trim(), "\n"]);
        }
        start += line.len();
    }
    if statements::split(&kept).0.is_empty() { String::new() } else { kept.trim().to_owned() }
}
