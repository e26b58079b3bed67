//! A shell script as its top-level statements, each with its place in the text. A loop or an `if` is one statement.

use std::ops::Range;

use super::arguments::is_among;

/// A command with one of these words goes on running after its step.
pub const DAEMON_WORDS: &str = "--daemon --daemonize --detach --fork pm2 forever setsid daemonize";

pub struct Statement {
    /// Without the `&` or the `;` that ends it.
    pub range: Range<usize>,
    /// With that.
    pub end: usize,
    /// Whether it, or a part of it, is followed by `&`.
    pub is_background: bool,
    /// Where its first `&&` lies, unless it has an `||` too.
    pub first_and: Option<usize>,
}

#[derive(Default)]
struct Splitter {
    statements: Vec<Statement>,
    current: Option<Range<usize>>,
    is_background: bool,
    /// How many brackets and compound commands are open.
    depth: usize,
    is_in_command: bool,
    /// After `&&`, `||` and `|` a statement goes on in the next line.
    goes_on: bool,
    is_doubtful: bool,
    first_and: Option<usize>,
    has_or: bool,
}

/// Also says whether the split is certain, which it is not around a here-document or a `case`.
pub fn split(script: &str) -> (Vec<Statement>, bool) {
    let (mut splitter, mut at) = (Splitter::default(), 0);
    while at < script.len() {
        at += splitter.take(&script[at..], at);
    }
    let is_closed = std::mem::take(&mut splitter.depth) == 0;
    splitter.end(None);
    (splitter.statements, is_closed && !splitter.is_doubtful)
}

impl Splitter {
    /// Takes one token, and returns its length.
    fn take(&mut self, rest: &str, at: usize) -> usize {
        let length = match rest.as_bytes() {
            [b'\\', b'\n', ..] => return 2,
            [b' ' | b'\t' | b'\r', ..] => return 1,
            [b'#', ..] => return rest.find('\n').unwrap_or(rest.len()),
            [b'\n', ..] if self.goes_on => return 1,
            [b'&', b'&', ..] => {
                self.first_and = self.first_and.or((self.depth == 0).then_some(at));
                2
            }
            [b'|', b'|' | b'&', ..] => {
                self.has_or |= self.depth == 0;
                2
            }
            [b'|', ..] => 1,
            [b'&', b'>', ..] => return self.word(rest, at),
            [end @ (b'\n' | b';' | b'&'), ..] => {
                self.is_background |= *end == b'&';
                self.end((*end != b'\n').then_some(at + 1));
                return 1;
            }
            [bracket @ (b'(' | b')'), ..] => {
                self.depth = if *bracket == b'(' { self.depth + 1 } else { self.depth.saturating_sub(1) };
                (self.is_in_command, self.goes_on) = (*bracket == b')', false);
                return self.cover(at, 1);
            }
            _ => return self.word(rest, at),
        };
        (self.is_in_command, self.goes_on) = (false, true);
        self.cover(at, length)
    }

    fn word(&mut self, rest: &str, at: usize) -> usize {
        let length = word_length(rest);
        let word = &rest[..length];
        self.is_doubtful |= word.contains("<<") || word.contains('`');
        if !self.is_in_command {
            self.is_doubtful |= is_among(word, "case function");
            if is_among(word, "if for while until case {") {
                self.depth += 1;
            } else if is_among(word, "fi done esac }") {
                self.depth = self.depth.saturating_sub(1);
            }
            self.is_in_command = !is_among(word, "if while until then else elif do { !");
        }
        self.goes_on = false;
        self.cover(at, length)
    }

    fn cover(&mut self, at: usize, length: usize) -> usize {
        self.current.get_or_insert(at..at).end = at + length;
        length
    }

    fn end(&mut self, after_mark: Option<usize>) {
        self.is_in_command = false;
        if let Some(range) = self.current.take_if(|_| self.depth == 0) {
            let (end, is_background) = (after_mark.unwrap_or(range.end), std::mem::take(&mut self.is_background));
            let has_or = std::mem::take(&mut self.has_or);
            let first_and = self.first_and.take().filter(|_| !has_or);
            self.statements.push(Statement { range, end, is_background, first_and });
        }
    }
}

/// Redirections such as `2>&1` and GitHub's expressions count as parts of a word.
fn word_length(text: &str) -> usize {
    let (bytes, mut at, mut quote) = (text.as_bytes(), 0, None);
    while let Some(&byte) = bytes.get(at) {
        let is_redirection =
            || bytes[..at].ends_with(b">") || bytes[..at].ends_with(b"<") || bytes[at..].starts_with(b"&>");
        match (quote, byte) {
            (_, b'$') if bytes[at..].starts_with(b"${{") => at += text[at..].find("}}").unwrap_or(text.len()) + 1,
            (Some(open), _) if byte == open => quote = None,
            (Some(b'"') | None, b'\\') => at += 1,
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'&') if is_redirection() => {}
            (None, _) if b" \t\r\n;&|()".contains(&byte) => break,
            _ => {}
        }
        at += 1;
    }
    at.min(text.len())
}
