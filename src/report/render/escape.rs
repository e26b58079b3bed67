//! Untrusted text in Markdown: only as plain words, in code spans and in fenced blocks, where GitHub renders nothing.

use crate::report::text::{shorten, visible};

const NAME_BYTES: usize = 400;
const PROSE_BYTES: usize = 2000;
const MESSAGE_LINES: usize = 15;

/// A sentence in which all but ordinary words is set as code.
pub fn prose(text: &str) -> String {
    let text = visible(&text.replace('\n', " "), PROSE_BYTES);
    let words = text.split(' ').filter(|word| !word.is_empty()).enumerate().map(|(index, word)| {
        let stem = word.trim_end_matches(['.', ',', ';', ':']);
        // A number that opens a line would start a list.
        if is_ordinary(stem) && (index > 0 || stem.starts_with(char::is_alphabetic)) {
            word.to_owned()
        } else if stem.is_empty() {
            span(word)
        } else {
            span(stem) + &word[stem.len()..]
        }
    });
    words.collect::<Vec<_>>().join(" ")
}

fn is_ordinary(word: &str) -> bool {
    let could_be_a_commit = word.len() >= 7 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_number = word.bytes().all(|byte| byte.is_ascii_digit());
    let is_word = word.starts_with(|first: char| first.is_ascii_alphabetic())
        && word.bytes().all(|byte| byte.is_ascii_alphabetic() || b"'-".contains(&byte));
    !word.is_empty() && (is_number || is_word) && !could_be_a_commit
}

pub fn code(text: &str) -> String {
    span(&visible(text, NAME_BYTES))
}

fn span(line: &str) -> String {
    let (line, ticks) = fence_for(line, 1);
    let pad = if line.is_empty() || line.contains('`') { " " } else { "" };
    format!("{ticks}{pad}{line}{pad}{ticks}")
}

pub fn fenced(text: &str, indent: &str) -> String {
    let mut lines: Vec<String> = text.lines().take(MESSAGE_LINES).map(|line| visible(line, PROSE_BYTES)).collect();
    lines.extend(text.lines().nth(MESSAGE_LINES).map(|_| "…".to_owned()));
    let (body, ticks) = fence_for(&shorten(&lines.join("\n"), PROSE_BYTES), 3);
    let body: String = body.lines().map(|line| format!("{indent}{line}\n")).collect();
    format!("{indent}{ticks}text\n{body}{indent}{ticks}\n")
}

/// The text, and more backticks than any run in it. Parsers give up on very long fences, so long runs are replaced.
fn fence_for(text: &str, at_least: usize) -> (String, String) {
    match text.split(|character| character != '`').map(str::len).max().unwrap_or(0) {
        longest @ ..16 => (text.to_owned(), "`".repeat(at_least.max(longest + 1))),
        _ => (text.replace('`', "'"), "`".repeat(at_least)),
    }
}
