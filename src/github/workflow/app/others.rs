//! Why the rest of the job might not work once the app is in the sandbox.

use std::path::Path;

use super::super::Checkout;
use super::super::arguments::{Arguments, is_among};
use super::super::generated::resolve;
use super::super::step::Step;
use super::super::survey::{Survey, is_install_command};
use super::super::yaml::Node;
use super::super::{shell, statements};
use super::line::{Kind, Start, commands};
use super::{App, Line, has_posix_shell, lines};

/// Programs that call no server of the job's.
const OFFLINE: &str = "echo printf cat ls cp mv rm mkdir tar zip cd exit true coverage codecov coveralls nyc c8 genhtml \
    ruff flake8 black mypy eslint prettier tsc";
const OFFLINE_ACTIONS: &str = "actions/setup- actions/cache upload-artifact download-artifact codecov coveralls \
    test-report junit-report test-result setup-chrome sonar";

pub fn check_command(checkout: &Checkout<'_>, step: &Step<'_>, start: &Start, survey: &Survey) -> Result<(), String> {
    if survey.runner.is_some() {
        return Err("it runs the generated tests itself".into());
    }
    if let Some(obstacle) = &survey.obstacle {
        return Err(obstacle.split(". ").next().unwrap_or(obstacle).into());
    }
    let folder = resolve(Path::new(""), step.setting("working-directory").unwrap_or_default()).unwrap_or_default();
    checkout.renew_budget();
    for words in commands(&start.command) {
        let Some(at) = words.iter().position(|word| is_among(word, "npx bunx pnpx dlx")) else { continue };
        let tool = Arguments(&words[at + 1..]).split("").1.shift().0;
        let declares = |folder: &Path| {
            checkout.text(&folder.join("package.json")).is_some_and(|it| it.contains(&format!("\"{tool}\"")))
        };
        if !folder.ancestors().any(declares) {
            return Err(format!("{} may have to download {tool}, which package.json does not list", words[at]));
        }
    }
    Ok(())
}

/// `taken` are the lines that go.
pub fn check_rest(app: &App<'_>, start: &Start, taken: &[usize]) -> Result<(), String> {
    let App { tests, lines: all, at } = app;
    let is_edited = |step: &Step<'_>| taken.iter().any(|at| all[*at].step.index == step.index);
    let kept = all.iter().enumerate().skip(*at).filter(|(at, _)| !taken.contains(at)).map(|(_, line)| line);
    let steps = tests.siblings().iter().enumerate().map(|(index, node)| Step { index, node, ..*tests });
    let steps: Vec<_> = steps.skip(app.starter().index).collect();
    let later: Vec<_> = steps.iter().filter(|step| step.index > tests.index).flat_map(|step| lines(*step)).collect();
    let pid = all.get(at + 1).and_then(|line| if let Kind::Pid(place) = &line.kind { Some(place) } else { None });
    // As in `READY=true; break`.
    let waits = taken.iter().map(|at| &all[*at]).filter(|line| matches!(line.kind, Kind::Wait(_)));
    let words = waits.flat_map(|line| commands(line.text())).filter_map(|words| words.into_iter().next());
    let flags = words.filter_map(|word| shell::assignment(&word).map(|(name, _)| name.to_owned()));
    let flags: Vec<_> = flags.flat_map(|name| [format!("${name}"), format!("${{{name}")]).collect();
    let trace_in = |text: &str| {
        let traces = start.logs.iter().chain(pid).chain(&flags).map(|it| it.rsplit('/').next().unwrap_or(it));
        traces.chain(["$!", "%1"]).find(|trace| text.contains(trace))
    };
    for line in kept.chain(&later) {
        if let Some(trace) = trace_in(line.text()) {
            return Err(format!("\"{}\" uses {trace}", line.step.label()));
        } else if line.step.index == tests.index && (matches!(line.kind, Kind::Stop) || line.text() == "wait") {
            return Err("the tests' script stops it, or waits for its end".into());
        } else if line.step.index == tests.index && line.text().contains("wait-on") {
            return Err("its wait could not be told from the tests' command".into());
        } else if line.step.index < tests.index && is_edited(&line.step) && line.text().contains("exit") {
            return Err(format!("\"{}\" goes on to judge whether it came up", line.step.label()));
        } else if line.step.index != tests.index && may_use_the_app(line) {
            return Err(format!("\"{}\" may use it too", line.step.label()));
        }
    }
    for step in &steps {
        let inputs = step.node.get("with").map(|inputs| inputs.texts()).unwrap_or_default();
        let is_offline = match (step.node.text_at(&["uses"]), step.script()) {
            (Some(action), _) => OFFLINE_ACTIONS.split_whitespace().any(|known| action.to_lowercase().contains(known)),
            (None, script) => has_posix_shell(step) && statements::split(script.unwrap_or_default()).1,
        };
        if let Some(trace) = inputs.into_iter().find_map(trace_in) {
            return Err(format!("\"{}\" uses {trace}", step.label()));
        } else if !is_offline && (step.index != tests.index || is_edited(step) || !has_posix_shell(step)) {
            return Err(format!("it is not certain what \"{}\" does", step.label()));
        } else if step.index < tests.index && is_edited(step) && !runs_with(step, tests) {
            return Err(format!("\"{}\" has an `if`, an anchor or another key that would be lost", step.label()));
        }
    }
    Ok(())
}

fn may_use_the_app(line: &Line<'_>) -> bool {
    let is_offline = |words: &Vec<String>| is_among(&words[0], OFFLINE) || is_install_command(Arguments(words));
    match &line.kind {
        Kind::Remark | Kind::Setting => false,
        Kind::Wait(wait) => !wait.targets.is_empty(),
        _ => !commands(line.text()).iter().all(is_offline),
    }
}

/// Whether a step runs whenever the tests do, and nothing depends on its being there.
fn runs_with(step: &Step<'_>, tests: &Step<'_>) -> bool {
    let is_referred_to = |id: &str| step.job.texts().iter().any(|text| text.contains(&format!("steps.{id}")));
    let is_plain = |(key, value): (&str, &Node)| match key {
        "if" => value.text() == tests.node.text_at(&["if"]),
        "id" => !is_referred_to(value.text().unwrap_or_default()),
        "env" => value.text().is_none(),
        _ => is_among(key, "name run shell working-directory timeout-minutes"),
    };
    step.node.fields().all(is_plain) && !step.node.holds_shared() && !step.node.is_flow_map()
}
