//! Turns one `run` step into a use of the action by editing its lines, and proves the edit by parsing it again.

use std::ops::Range;

use serde_json::{Map, Value};

use super::app::Move;
use super::step::Step;
use super::yaml::{self, Node};

const MOVED: [&str; 3] = ["shell", "working-directory", "run"];

#[derive(Clone, Copy)]
pub struct Conversion<'a> {
    pub step: Step<'a>,
    pub action: &'a str,
    pub tests: &'a [String],
    /// The files that later steps are to find.
    pub kept: &'a [String],
    pub app: &'a Move,
}

impl Conversion<'_> {
    /// `source` may differ from the text that the step was parsed from, but only below the step.
    pub fn apply(&self, source: &str) -> Option<String> {
        let newline = lines(source).first().map(|line| &line[line.trim_end_matches(['\r', '\n']).len()..])?;
        let is_open = !source.ends_with(['\n', '\r']);
        let closed = format!("{source}{}", if is_open { newline } else { "" });
        let mut edited = self.edit(lines(&closed).into_iter().map(str::to_owned).collect(), newline)?;
        if is_open {
            edited.truncate(edited.trim_end_matches(['\r', '\n']).len());
        }
        let mut expected = yaml::parse(source).ok()?.data();
        let steps = expected.get_mut("jobs")?.get_mut(self.step.job_id)?.get_mut("steps")?.as_array_mut()?;
        for (index, script) in &self.app.scripts {
            steps.get_mut(*index)?.as_object_mut()?.insert("run".into(), script.as_str().into());
        }
        self.convert_data(steps.get_mut(self.step.index)?.as_object_mut()?);
        for (index, _) in self.earlier_scripts().rev().filter(|(_, script)| script.is_empty()) {
            steps.remove(*index);
        }
        (yaml::parse(&edited).ok()?.data() == expected).then_some(edited)
    }

    fn earlier_scripts(&self) -> impl DoubleEndedIterator<Item = &(usize, String)> {
        self.app.scripts.iter().filter(|(index, _)| *index != self.step.index)
    }

    /// The inputs that the step does not spell out itself.
    fn added_inputs(&self) -> Vec<(&'static str, String)> {
        let usual_shell = if self.step.job.get("container").is_some() { "sh -e" } else { "bash -e" };
        let needed = self.step.variables().into_iter().filter(|it| !it.is_secret && !self.step.passes_by_itself(it));
        let mut inputs = vec![
            ("tests", self.tests.join("\n")),
            ("allow-env", needed.map(|it| it.name).collect::<Vec<_>>().join("\n")),
            ("allow-write", self.kept.join("\n")),
            ("shell", self.step.setting("shell").unwrap_or(usual_shell).trim().to_owned()),
            ("working-directory", self.step.setting("working-directory").unwrap_or_default().trim().to_owned()),
        ];
        inputs.extend(self.app.inputs.iter().cloned());
        inputs.retain(|(name, value)| !value.is_empty() && self.step.node.entry(name).is_none());
        inputs
    }

    fn dropped_variables(&self) -> Vec<&str> {
        self.step.variables().iter().filter(|it| it.is_secret && it.level == "step").map(|it| it.name).collect()
    }

    fn convert_data(&self, step: &mut Map<String, Value>) {
        let mut inputs: Map<_, _> = MOVED.iter().filter_map(|key| step.remove_entry(*key)).collect();
        inputs.extend(self.added_inputs().into_iter().map(|(name, value)| (name.to_owned(), value.into())));
        let dropped = self.dropped_variables();
        if let Some(Value::Object(env)) = step.get_mut("env").filter(|_| !dropped.is_empty()) {
            env.retain(|name, _| !dropped.contains(&name.as_str()));
            if env.is_empty() {
                step.remove("env");
            }
        }
        step.remove("security");
        step.extend([("uses".to_owned(), self.action.into()), ("with".to_owned(), inputs.into())]);
    }

    fn edit(&self, mut lines: Vec<String>, newline: &str) -> Option<String> {
        let (node, first) = (self.step.node, self.step.node.entries().first()?.0.start);
        let margin = " ".repeat(first.column);
        let unit = " ".repeat(self.step.workflow.get("jobs")?.entries().first()?.0.start.column.clamp(2, 4));
        // The dash goes back on whichever key ends up first.
        let dash = lines.get(first.line)?.get(..first.column)?.to_owned();
        lines[first.line].replace_range(..first.column, &margin);

        let mut block = format!("{margin}uses: {}{newline}{margin}with:{newline}", scalar(self.action));
        for (name, value) in self.added_inputs() {
            block += &entry(&format!("{margin}{unit}"), &unit, (name, &value), newline);
        }
        // The script goes last, so that whatever ended it still does.
        let moved: Vec<_> = MOVED.iter().filter_map(|key| node.entry(key)).map(|it| extent(&lines, it)).collect();
        for (index, script) in &self.app.scripts {
            let node = self.step.siblings().get(*index)?;
            match script.is_empty() && *index != self.step.index {
                true => remove_step(&mut lines, node)?,
                false => replace_script(&mut lines, node.entry("run")?, script, &unit, newline)?,
            }
        }
        for line in moved.iter().flat_map(|range| range.clone()) {
            for text in self::lines(&std::mem::take(lines.get_mut(line)?)) {
                block.extend([if text.starts_with(['\r', '\n']) { "" } else { &unit }, text]);
            }
        }

        let dropped = self.dropped_variables();
        if let Some((key, env)) = node.entry("env").filter(|_| !dropped.is_empty()) {
            dropped.iter().filter_map(|name| env.entry(name)).for_each(|entry| remove(&mut lines, entry));
            if dropped.len() == env.entries().len() {
                keep_comment(lines.get_mut(key.start.line)?, key.end.column);
            }
        }
        node.entry("security").into_iter().for_each(|entry| remove(&mut lines, entry));
        lines[moved.last()?.start] = block;
        let leading = lines[first.line..].iter_mut().find(|line| !is_blank_or_comment(line))?;
        leading.get(..first.column).filter(|start| *start == margin)?;
        leading.replace_range(..first.column, &dash);
        Some(lines.concat())
    }
}

fn entry(margin: &str, unit: &str, (name, value): (&str, &str), newline: &str) -> String {
    let item = |item: &str| if item.is_empty() { newline.to_owned() } else { format!("{newline}{margin}{unit}{item}") };
    let value =
        if value.contains('\n') { format!("|{}", value.lines().map(item).collect::<String>()) } else { scalar(value) };
    format!("{margin}{name}: {value}{newline}")
}

/// The new entry lies in the place of the old one's first line, so that no other line moves.
fn replace_script(lines: &mut [String], old: &(Node, Node), script: &str, unit: &str, newline: &str) -> Option<()> {
    let (key, range) = (old.0.start, extent(lines, old));
    let dash = lines.get(key.line)?.get(..key.column)?.to_owned();
    remove(lines, old);
    let comments = lines.get_mut(range)?.iter_mut().map(std::mem::take).collect::<String>();
    let new = entry(&" ".repeat(key.column), unit, ("run", script), newline);
    lines[key.line] = format!("{comments}{dash}{}", &new[key.column..]);
    Some(())
}

/// With the blank line that follows it.
fn remove_step(lines: &mut [String], step: &Node) -> Option<()> {
    let (first, end) = (step.entries().first()?.0.start.line, extent(lines, step.entries().last()?).end);
    let blank = usize::from(lines.get(end).is_some_and(|line| line.trim().is_empty()));
    lines.get_mut(first..end + blank)?.fill(String::new());
    Some(())
}

/// Each with its own ending, of any of YAML's three kinds.
fn lines(text: &str) -> Vec<&str> {
    let ends = text.match_indices(['\n', '\r']).filter(|(at, _)| !text[*at..].starts_with("\r\n")).map(|it| it.0 + 1);
    let mut start = 0;
    let lines = ends.chain([text.len()]).map(|end| &text[std::mem::replace(&mut start, end)..end]);
    lines.filter(|line| !line.is_empty()).collect()
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn is_blank_or_comment(line: &str) -> bool {
    line.trim().is_empty() || line.trim_start().starts_with('#')
}

/// The lines of a key and its value.
fn extent(lines: &[String], (key, value): &(Node, Node)) -> Range<usize> {
    let start = key.start.line;
    if !value.is_block {
        let is_absent = matches!(value.value, yaml::Value::Absent);
        return start..if is_absent { start } else { value.end.line.max(start) } + 1;
    }
    let below = lines.iter().enumerate().skip(start + 1);
    let is_content =
        |line: &str| if value.text().is_some() { !line.trim().is_empty() } else { !is_blank_or_comment(line) };
    let inside =
        below.filter(|(_, line)| is_content(line)).take_while(|(_, line)| indentation(line) > key.start.column);
    start..inside.last().map_or(start, |(at, _)| at) + 1
}

/// Removes an entry, but none of its comments.
fn remove(lines: &mut [String], entry @ (key, value): &(Node, Node)) {
    for at in extent(lines, entry) {
        let Some(line) = lines.get_mut(at) else { return };
        let is_text = value.text().is_some();
        match (value.is_block, at == key.start.line) {
            (false, _) if at == value.end.line => keep_comment(line, value.end.column),
            (true, true) => keep_comment(line, key.end.column),
            (true, false) if !is_text && is_blank_or_comment(line) => {}
            (true, false) if !is_text => keep_comment(line, 0),
            _ => line.clear(),
        }
    }
}

/// Reduces a line to the comment that follows `column`, if there is one.
fn keep_comment(line: &mut String, column: usize) {
    let tail: String = line.chars().skip(column).collect();
    let comment = tail.find(" #").or(tail.find("\t#")).map(|at| &tail[at + 1..]);
    *line = comment.map(|comment| format!("{}{comment}", " ".repeat(indentation(line)))).unwrap_or_default();
}

fn scalar(text: &str) -> String {
    let is_word = |word: &str| text.eq_ignore_ascii_case(word);
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '$' || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || " _-./@*${}(),:=".contains(c))
        && !text.contains(": ")
        && !text.ends_with([':', ' '])
        && !["true", "false", "null", "yes", "no", "on", "off", "y", "n"].into_iter().any(is_word);
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', "''")) }
}
