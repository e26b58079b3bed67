//! A shell script as a flat list of simple commands. Nothing is run, and every branch counts as taken.

use std::iter::Peekable;
use std::str::Chars;

#[derive(Debug, PartialEq)]
pub enum Piece {
    Command(Vec<String>),
    /// The start and the end of a subshell, whose `cd` does not last.
    Enter,
    Leave,
}

#[derive(Default, PartialEq)]
enum Next {
    #[default]
    Argument,
    Redirection,
    HereDocument,
}

#[derive(Default)]
struct Lexer {
    pieces: Vec<Piece>,
    words: Vec<String>,
    word: Option<String>,
    next: Next,
    is_quoted: bool,
    here_documents: Vec<String>,
    /// The place in `pieces` of the first command that an `&` would put in a subshell.
    list_start: usize,
    /// The commands that a subshell interrupted, with the character that ends it.
    outer: Vec<(Vec<String>, Option<String>, bool, char)>,
}

pub fn pieces(script: &str) -> Vec<Piece> {
    let mut lexer = Lexer::default();
    let mut rest = script.chars().peekable();
    while let Some(letter) = rest.next() {
        lexer.take(letter, &mut rest);
    }
    lexer.end_command();
    lexer.pieces
}

pub fn commands(script: &str) -> Vec<Vec<String>> {
    pieces(script)
        .into_iter()
        .filter_map(|it| if let Piece::Command(words) = it { Some(words) } else { None })
        .collect()
}

/// The parts of `NAME=VALUE`.
pub fn assignment(word: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    word.split_once('=').filter(|(name, _)| is_name(name))
}

impl Lexer {
    fn take(&mut self, letter: char, rest: &mut Peekable<Chars<'_>>) {
        let closes = self.outer.last().is_some_and(|outer| outer.3 == letter);
        match letter {
            '\\' => rest.next().filter(|next| *next != '\n').into_iter().for_each(|next| self.push(next)),
            '$' if rest.next_if_eq(&'(').is_some() => {
                self.push('$');
                self.enter(')');
            }
            '$' if rest.peek() == Some(&'{') => {
                self.push('$');
                self.word.get_or_insert_default().extend(std::iter::from_fn(|| rest.next_if(|c| *c != '}')));
            }
            '`' if closes => self.leave(),
            '`' => {
                self.push('$');
                self.enter('`');
            }
            '"' => {
                self.word.get_or_insert_default();
                self.is_quoted = !self.is_quoted;
            }
            _ if self.is_quoted => self.push(letter),
            '\'' => self.word.get_or_insert_default().extend(rest.take_while(|c| *c != '\'')),
            '#' if self.word.is_none() => while rest.next_if(|c| *c != '\n').is_some() {},
            '(' => self.enter(')'),
            ')' if closes => self.leave(),
            '&' | '|' if rest.next_if_eq(&'&').is_some() => self.end_command(),
            '&' if rest.peek() != Some(&'>') && self.outer.is_empty() => {
                self.end_command();
                self.pieces.insert(self.list_start, Piece::Enter);
                self.pieces.push(Piece::Leave);
                self.end_list();
            }
            '&' | '|' | ')' => self.end_command(),
            ';' => self.end_list(),
            '\n' => {
                self.end_list();
                for end in std::mem::take(&mut self.here_documents) {
                    while rest.peek().is_some() && rest.take_while(|c| *c != '\n').collect::<String>().trim() != end {}
                }
            }
            '<' | '>' => {
                self.word.take_if(|word| word.parse::<u8>().is_ok());
                self.end_word();
                let more: String = std::iter::from_fn(|| rest.next_if(|c| "<>&-".contains(*c))).collect();
                self.next = match (letter, &*more) {
                    ('<', "<" | "<-") => Next::HereDocument,
                    ('<', "") | (_, "&-") => Next::Argument,
                    _ => Next::Redirection,
                };
            }
            _ if letter.is_whitespace() => self.end_word(),
            _ => self.push(letter),
        }
    }

    fn push(&mut self, letter: char) {
        self.word.get_or_insert_default().push(letter);
    }

    fn end_word(&mut self) {
        let Some(word) = self.word.take() else { return };
        match std::mem::take(&mut self.next) {
            Next::Argument => self.words.push(word),
            Next::HereDocument => self.here_documents.push(word),
            Next::Redirection => {}
        }
    }

    fn end_command(&mut self) {
        self.end_word();
        self.next = Next::Argument;
        if !self.words.is_empty() {
            self.pieces.push(Piece::Command(std::mem::take(&mut self.words)));
        }
    }

    fn end_list(&mut self) {
        self.end_command();
        if self.outer.is_empty() {
            self.list_start = self.pieces.len();
        }
    }

    fn enter(&mut self, closer: char) {
        self.outer.push((std::mem::take(&mut self.words), self.word.take(), self.is_quoted, closer));
        self.is_quoted = false;
        self.pieces.push(Piece::Enter);
    }

    fn leave(&mut self) {
        self.end_command();
        self.pieces.push(Piece::Leave);
        if let Some((words, word, is_quoted, _)) = self.outer.pop() {
            (self.words, self.word, self.is_quoted) = (words, word, is_quoted);
        }
    }
}

/// `word` with each `$NAME` and `${NAME}` that `lookup` knows filled in.
pub fn expand(word: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
    let mut parts = word.split('$');
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let end = part.find(|c: char| !c.is_ascii_alphanumeric() && !"_@".contains(c)).unwrap_or(part.len());
        let (name, rest) = part.strip_prefix('{').and_then(|it| it.split_once('}')).unwrap_or(part.split_at(end));
        match lookup(name).filter(|value| expanded.len() + value.len() <= 4096) {
            Some(value) => expanded.extend([&value, rest]),
            None => expanded.extend(["$", part]),
        }
    }
    expanded
}
