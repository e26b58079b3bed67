//! Why a step cannot be converted safely.

use super::step::{Step, expands_secret, references};
use super::yaml::Node;

pub fn refusal(step: &Step<'_>) -> Option<String> {
    action(step).or_else(|| platform(step)).or_else(|| secrets(step)).or_else(|| layout(step)).map(str::to_owned)
}

fn action(step: &Step<'_>) -> Option<&'static str> {
    Some(if step.script().is_none() {
        "the tests start inside the action that it uses. Move their command to a `run` step"
    } else if super::app::only_starts(*step) {
        "it only starts something in the background, which would end with the sandbox. If that is the app, move it to \
         the `start` input of the tests' step"
    } else {
        return None;
    })
}

fn platform(step: &Step<'_>) -> Option<&'static str> {
    let labels = step.job.get("runs-on").map(Node::texts).unwrap_or_default();
    let labels = labels.iter().flat_map(|label| step.variants(label)).collect::<Vec<_>>().join(" ").to_lowercase();
    let condition = step.node.text_at(&["if"]).unwrap_or_default().replace(' ', "").to_lowercase();
    let is_linux_only =
        condition.contains("runner.os=='linux'") && !condition.contains("||") && !condition.contains("!(");
    let shell = step.setting("shell").and_then(|shell| shell.split_whitespace().next());
    Some(if labels.contains("windows") && !is_linux_only {
        "its job can run on Windows, and the action needs Linux. Give the generated tests a Linux job"
    } else if labels.contains("macos") && !is_linux_only {
        "its job can run on macOS, and the action needs Linux. Give the generated tests a Linux job"
    } else if labels.contains("${{") && !is_linux_only {
        "its runner is chosen at run time, and the action needs Linux. Add `if: runner.os == 'Linux'` to the step"
    } else if matches!(shell, Some("pwsh" | "powershell" | "cmd")) {
        "its shell needs a script file with a special name. Use bash"
    } else {
        return None;
    })
}

fn secrets(step: &Step<'_>) -> Option<&'static str> {
    let variables = step.variables();
    let mut passed = [step.script(), step.setting("shell"), step.setting("working-directory")].into_iter().flatten();
    let kept = ["if", "name", "continue-on-error", "timeout-minutes"].map(|key| step.node.text_at(&[key]));
    let read: Vec<String> = kept.into_iter().flatten().flat_map(references).collect();
    let mut dropped = variables.iter().filter(|it| it.is_secret && it.level == "step");
    Some(if passed.any(|text| expands_secret(text, &variables)) {
        "an expression pastes a secret (such as `secrets.` or `github.token`) into its script. Take that out"
    } else if step.env_blocks().any(|(_, block)| block.text().is_some()) {
        "an `env` is one expression, so its names are unknown. Write them out"
    } else if dropped.any(|it| read.contains(&format!("env.{}", it.name.to_lowercase()))) {
        "its `if` or another key reads a secret of its own `env`, which would be dropped. Take that out"
    } else {
        return None;
    })
}

fn layout(step: &Step<'_>) -> Option<&'static str> {
    let around = [step.workflow.get("jobs"), Some(step.job), step.job.get("steps")];
    let has_secret = step.variables().iter().any(|it| it.is_secret && it.level == "step");
    Some(
        if step.node.holds_shared()
            || around.into_iter().flatten().any(|node| node.is_shared)
            || step.job.entry("steps").is_none()
        {
            "it is written with a YAML anchor or alias, so an edit would show elsewhere. Write it out"
        } else if step.node.is_flow_map() || (has_secret && step.node.get("env").is_some_and(Node::is_flow_map)) {
            "it is written as a flow mapping, in braces. Give each key a line"
        } else if step.node.get("uses").or(step.node.get("with")).is_some() {
            "it has `uses` or `with` beside `run`, which GitHub refuses. Remove one"
        } else {
            return None;
        },
    )
}
