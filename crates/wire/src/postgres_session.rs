//! What a PostgreSQL client sends once it is logged in, as far as it concerns whole databases.
//!
//! Nothing rests on a statement being recognised: one that is not reaches the server, where the role lacks the right.

use crate::postgres::message;

/// Longer messages pass unread.
pub const LONGEST_READ: usize = 4 << 10;
/// A message's kind and length.
pub(crate) const HEAD: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Statement {
    /// The options' names are in lower case. One that is set to `DEFAULT` is left out.
    Create {
        name: String,
        options: Vec<(String, String)>,
    },
    Drop {
        name: String,
        if_exists: bool,
        force: bool,
    },
    Alter {
        name: String,
        rest: String,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Message<'a> {
    Query(Statement),
    /// The name is free for other uses if there is no statement.
    Parse {
        prepared: &'a [u8],
        statement: Option<Statement>,
    },
    Bind {
        prepared: &'a [u8],
    },
    Other,
}

/// The message that `bytes` start with, and its length, which may go beyond them. Nothing if more must be read first.
pub fn next_message(bytes: &[u8]) -> Option<(Message<'_>, usize)> {
    let (&[kind, a, b, c, d], _) = bytes.split_first_chunk::<HEAD>()?;
    let length = (u32::from_be_bytes([a, b, c, d]) as usize + 1).max(HEAD);
    if !b"QPB".contains(&kind) {
        return Some((Message::Other, length));
    }
    let mut fields = bytes.get(HEAD..length.min(LONGEST_READ))?.split(|&byte| byte == 0);
    let (first, second) = (fields.next().unwrap_or_default(), fields.next().unwrap_or_default());
    let read = |text| str::from_utf8(text).ok().filter(|_| length <= LONGEST_READ).and_then(parse_statement);
    let message = match kind {
        b'Q' => read(first).map_or(Message::Other, Message::Query),
        b'P' => Message::Parse { prepared: first, statement: read(second) },
        _ => Message::Bind { prepared: second },
    };
    Some((message, length))
}

pub fn query(text: &str) -> Vec<u8> {
    message(b'Q', &[text.as_bytes(), b"\0"].concat())
}

/// For a statement with no parameters.
pub fn parse(prepared: &[u8], text: &str) -> Vec<u8> {
    message(b'P', &[prepared, b"\0", text.as_bytes(), b"\0\0\0"].concat())
}

pub fn parse_statement(text: &str) -> Option<Statement> {
    let mut words = Words(text);
    let verb = ["create", "drop", "alter"].into_iter().find(|verb| words.take(verb))?;
    words.take("database").then_some(())?;
    let if_exists = verb == "drop" && words.take_all(&["if", "exists"]);
    let name = words.name()?;
    if verb == "alter" {
        return Some(Statement::Alter { name, rest: words.0.into() });
    }
    words.take("with");
    if verb == "drop" {
        let force = words.take_all(&["(", "force", ")"]);
        return words.has_ended().then_some(Statement::Drop { name, if_exists, force });
    }
    let mut options = Vec::new();
    while !words.has_ended() {
        let option = if words.take_all(&["connection", "limit"]) { "connection_limit".into() } else { words.name()? };
        words.take("=");
        if !words.take("default") {
            options.push((option, words.quoted('\'').or_else(|| words.name())?));
        }
    }
    Some(Statement::Create { name, options })
}

/// The rest of a statement.
#[derive(Clone, Copy)]
pub(crate) struct Words<'a>(pub &'a str);

impl<'a> Words<'a> {
    /// Stops at a comment that does not end.
    fn skip_blanks(&mut self) {
        loop {
            self.0 = self.0.trim_ascii_start();
            let rest = match self.0.as_bytes() {
                [b'-', b'-', ..] => Some(self.0.trim_start_matches(|letter| !matches!(letter, '\n' | '\r'))),
                [b'/', b'*', ..] => after_comment(self.0),
                _ => None,
            };
            let Some(rest) = rest else { return };
            self.0 = rest;
        }
    }

    /// The length of the word or the number that comes next.
    fn bare_length(&self) -> usize {
        let is_part = |letter: char| letter.is_ascii_alphanumeric() || "_$".contains(letter) || !letter.is_ascii();
        let unsigned = self.0.strip_prefix('-').filter(|rest| rest.starts_with(|it: char| it.is_ascii_digit()));
        self.0.len() - unsigned.unwrap_or(self.0).trim_start_matches(is_part).len()
    }

    /// Moves past a keyword or a sign, if it comes next.
    pub fn take(&mut self, wanted: &str) -> bool {
        self.skip_blanks();
        let next = self.0.split_at_checked(self.bare_length().max(1));
        next.filter(|(word, _)| word.eq_ignore_ascii_case(wanted)).map(|(_, rest)| self.0 = rest).is_some()
    }

    pub fn take_all(&mut self, wanted: &[&str]) -> bool {
        let mut ahead = *self;
        wanted.iter().all(|word| ahead.take(word)).then(|| *self = ahead).is_some()
    }

    fn quoted(&mut self, quote: char) -> Option<String> {
        self.skip_blanks();
        let (mut parts, mut rest) = (Vec::new(), self.0);
        while let Some(inner) = rest.strip_prefix(quote) {
            let (part, after) = inner.split_once(quote)?;
            parts.push(part);
            rest = after;
        }
        self.0 = rest;
        (!parts.is_empty()).then(|| parts.join(&quote.to_string()))
    }

    pub fn name(&mut self) -> Option<String> {
        let name = self.quoted('"').unwrap_or_else(|| {
            let (word, rest) = self.0.split_at(self.bare_length());
            self.0 = rest;
            word.to_ascii_lowercase()
        });
        Some(name).filter(|name| !name.is_empty())
    }

    pub fn has_ended(mut self) -> bool {
        while self.take(";") {}
        self.0.is_empty()
    }

    /// Moves past a statement and its semicolon, and returns both. Nothing if a quote or a comment does not end.
    pub fn statement(&mut self) -> Option<&'a str> {
        let whole = self.0;
        while !self.take(";") && !self.0.is_empty() {
            self.0 = match self.0.as_bytes() {
                [b'/', b'*', ..] => return None,
                [quote @ (b'\'' | b'"'), ..] => self.0[1..].split_once(char::from(*quote))?.1,
                [b'e' | b'E', b'\'', ..] => after_escapes(&self.0[2..])?,
                [b'$', ..] => after_dollars(self.0)?,
                _ => &self.0[self.bare_length().max(1)..],
            };
        }
        Some(&whole[..whole.len() - self.0.len()])
    }
}

/// What follows the rest of a string in which a backslash escapes.
fn after_escapes(text: &str) -> Option<&str> {
    let mut place = 0;
    loop {
        match text.as_bytes().get(place..)? {
            [b'\\', ..] | [b'\'', b'\'', ..] => place += 2,
            [b'\'', ..] => return text.get(place + 1..),
            _ => place += 1,
        }
    }
}

/// What follows a string such as `$tag$...$tag$`, or a parameter such as `$1`.
fn after_dollars(text: &str) -> Option<&str> {
    let after_name = text[1..].trim_start_matches(|it: char| it.is_ascii_alphanumeric() || it == '_' || !it.is_ascii());
    match after_name.strip_prefix('$') {
        Some(inner) => Some(inner.split_once(&text[..text.len() - inner.len()])?.1),
        None => Some(after_name),
    }
}

/// Comments nest.
fn after_comment(text: &str) -> Option<&str> {
    let (mut depth, mut place) = (0, 0);
    loop {
        match text.as_bytes().get(place..place + 2)? {
            b"/*" => (depth, place) = (depth + 1, place + 2),
            b"*/" if depth == 1 => return text.get(place + 2..),
            b"*/" => (depth, place) = (depth - 1, place + 2),
            _ => place += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_creation_is_read_as_frameworks_write_it() {
        for (text, name, options) in [
            (r#"CREATE DATABASE "test_Shop" "#, "test_Shop", &[][..]),
            (r#"CREATE DATABASE "a_1" WITH TEMPLATE "a""#, "a_1", &[("template", "a")]),
            (r#"CREATE DATABASE "a-0" ENCODING = 'utf8' /*action='x'*/"#, "a-0", &[("encoding", "utf8")]),
            ("/* a /* b */ */ create -- c\r\n database É_X owner default;;\n", "É_x", &[]),
            (r#"CREATE DATABASE "a""; b" CONNECTION LIMIT=-1"#, "a\"; b", &[("connection_limit", "-1")]),
            ("CREATE DATABASE a LOCALE 'it''s'", "a", &[("locale", "it's")]),
        ] {
            let options = options.iter().map(|&(option, value)| (option.into(), value.into())).collect();
            assert_eq!(parse_statement(text), Some(Statement::Create { name: name.into(), options }), "{text}");
        }
    }

    #[test]
    fn a_drop_and_a_change_are_read() {
        let drop = |name: &str, if_exists, force| Some(Statement::Drop { name: name.into(), if_exists, force });
        assert_eq!(parse_statement("drop database if"), drop("if", false, false));
        assert_eq!(parse_statement(r#"DROP DATABASE IF EXISTS "a" WITH (FORCE);"#), drop("a", true, true));
        let alter = Statement::Alter { name: "a".into(), rest: " SET jit = off".into() };
        assert_eq!(parse_statement("ALTER DATABASE A SET jit = off"), Some(alter));
    }

    #[test]
    fn anything_else_is_left_to_the_server() {
        for text in [
            "",
            "CREATE TABLE database ()",
            "SELECT 'DROP DATABASE a'",
            "DROP DATABASE a; SELECT 1",
            "CREATE DATABASE a; CREATE DATABASE b",
            "CREATE DATABASE \"a",
            "CREATE DATABASE \"\"",
            "DROP DATABASE a /* open",
            "CREATE DATABASE a TEMPLATE",
        ] {
            assert_eq!(parse_statement(text), None, "{text}");
        }
    }

    #[test]
    fn a_message_is_read_once_enough_of_it_has_come() {
        let (short, statement) = (parse(b"s", "DROP DATABASE a"), parse_statement("DROP DATABASE a"));
        assert!((0..short.len()).all(|length| next_message(&short[..length]).is_none()));
        assert_eq!(next_message(&short), Some((Message::Parse { prepared: b"s", statement }, short.len())));
        let long = query(&format!("DROP DATABASE a{}b", " ".repeat(LONGEST_READ)));
        assert_eq!(next_message(&long[..LONGEST_READ]), Some((Message::Other, long.len())));
    }
}
