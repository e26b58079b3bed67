//! Finds the values that have a name in any text: JSON, forms, URLs, XML, HTML and streams of events.
//!
//! It parses no document, so it also works on one that is cut short or lies within another, and what is replaced
//! leaves the rest byte for byte.

use std::ops::Range;

const LONGEST_NAME: usize = 96;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// `"name": "value"` or `name="value"`.
    Quoted,
    /// `"name": 12`.
    Number,
    /// `name=value`.
    Parameter,
    /// `<name>value</name>`, or `name: value` on a line of its own.
    Plain,
}

pub struct Named<'a> {
    pub name: &'a [u8],
    pub place: Range<usize>,
    pub syntax: Syntax,
}

pub struct NamedValues<'a> {
    text: &'a [u8],
    at: usize,
    /// Within another value, `password: too short` is a sentence.
    is_nested: bool,
    /// Clients leave quotes and semicolons in a form's values as they are.
    is_form: bool,
    /// The name of the list that we are in.
    list: &'a [u8],
    /// What a field called `value` is the value of.
    subject: &'a [u8],
    /// The element whose tag we are in.
    tag: Option<&'a [u8]>,
}

fn in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-.[]%$".contains(byte)
}

impl<'a> NamedValues<'a> {
    pub fn new(text: &'a [u8], is_nested: bool) -> Self {
        let is_form = !is_nested && text.iter().all(|byte| *byte > b' ' && !b"\"<".contains(byte));
        Self { text, at: 0, is_nested, is_form, list: b"", subject: b"", tag: None }
    }

    fn past(&self, from: usize, skipped: impl Fn(&u8) -> bool) -> usize {
        from + self.text[from..].iter().take_while(|byte| skipped(byte)).count()
    }

    /// The name that ends at this separator, whether it is in quotes, and the byte before it.
    fn name_before(&self, separator: usize) -> (&'a [u8], bool, u8) {
        let before = self.text[separator.saturating_sub(LONGEST_NAME)..separator].trim_ascii_end();
        let is_quoted = matches!(before.last(), Some(b'"' | b'\''));
        let before = &before[..before.len() - usize::from(is_quoted)];
        let length = before.iter().rev().take_while(|byte| in_name(byte) || (is_quoted && **byte == b' ')).count();
        let (lead, name) = before.split_at(before.len() - length);
        (name, is_quoted, lead.iter().rfind(|byte| **byte != b' ').copied().unwrap_or(b'\n'))
    }

    /// What lies between the quote at `open` and its partner on that line, or the end of a text that was cut.
    fn quoted(&self, open: usize) -> Option<Range<usize>> {
        let quote = *self.text.get(open).filter(|byte| b"\"'".contains(byte))?;
        let mut at = open + 1;
        while let Some(step) = self.text.get(at..).and_then(|rest| memchr::memchr3(quote, b'\\', b'\n', rest)) {
            match self.text[at + step] {
                b'\\' => at += step + 2,
                end => return (end == quote).then_some(open + 1..at + step),
            }
        }
        Some(open + 1..self.text.len())
    }

    fn after_colon(&mut self, colon: usize) -> Option<Named<'a>> {
        let ((name, is_quoted, lead), start) = (self.name_before(colon), self.past(colon + 1, u8::is_ascii_whitespace));
        let (place, syntax) = match self.text.get(start)? {
            _ if name.is_empty() => return None,
            b'"' | b'\'' => (self.quoted(start)?, Syntax::Quoted),
            b'[' => {
                self.list = name;
                self.at = start + 1;
                return self.in_list(start);
            }
            b'{' => {
                self.subject = name;
                return None;
            }
            b'0'..=b'9' | b'-' if is_quoted => {
                (start..self.past(start, |byte| byte.is_ascii_digit() || b"-+.eE".contains(byte)), Syntax::Number)
            }
            _ if !is_quoted && !self.is_nested && lead == b'\n' && self.text[colon + 1..start] == *b" " => {
                (start..self.past(start, |byte| !b"\r\n".contains(byte)), Syntax::Plain)
            }
            _ => return None,
        };
        Some(Named { name, place, syntax })
    }

    fn in_list(&self, separator: usize) -> Option<Named<'a>> {
        let start = self.past(separator + 1, u8::is_ascii_whitespace);
        let place = self.text.get(start).filter(|byte| **byte == b'"').and_then(|_| self.quoted(start))?;
        let next = self.text.get(self.past(self.text.len().min(place.end + 1), u8::is_ascii_whitespace));
        matches!(next, None | Some(b',' | b']')).then_some(Named { name: self.list, place, syntax: Syntax::Quoted })
    }

    fn after_equals(&self, equals: usize) -> Option<Named<'a>> {
        let (name, ..) = Some(self.name_before(equals)).filter(|(name, ..)| !name.is_empty())?;
        if let Some(place) = self.quoted(self.past(equals + 1, |byte| *byte == b' ')).filter(|_| !self.is_form) {
            return Some(Named { name, place, syntax: Syntax::Quoted });
        }
        // Otherwise it is the padding of base64.
        self.text.get(equals + 1).filter(|byte| **byte != b'=')?;
        let ends: &[u8] = if self.is_form { b"&" } else { b"&;\"'<>\\#" };
        let place = equals + 1..self.past(equals + 1, |byte| *byte > b' ' && !ends.contains(byte));
        (!place.is_empty()).then_some(Named { name, place, syntax: Syntax::Parameter })
    }

    fn in_element(&mut self, tag_end: usize) -> Option<Named<'a>> {
        let (name, start) = (self.tag.take()?, tag_end + 1);
        let place = match self.text[start..].strip_prefix(b"<![CDATA[") {
            Some(data) => start + 9..start + 9 + memchr::memmem::find(data, b"]]>").unwrap_or(data.len()),
            None => {
                Some(start..self.past(start, |it| *it != b'<')).filter(|it| self.text[it.end..].starts_with(b"</"))?
            }
        };
        Some(Named { name, place, syntax: Syntax::Plain })
    }
}

impl<'a> Iterator for NamedValues<'a> {
    type Item = Named<'a>;

    fn next(&mut self) -> Option<Named<'a>> {
        loop {
            let (at, byte) = (self.at, *self.text.get(self.at)?);
            self.at += 1;
            let found = match byte {
                b':' => self.after_colon(at),
                b'=' => self.after_equals(at),
                b',' | b'[' => self.in_list(at),
                b'>' => self.in_element(at),
                b'<' => {
                    let name = &self.text[at + 1..self.past(at + 1, |byte| in_name(byte) || *byte == b':')];
                    self.tag = name.rsplit(|byte| *byte == b':').next().filter(|name| !name.is_empty());
                    None
                }
                b']' | b'{' | b'}' => {
                    self.list = b"";
                    self.subject = if byte == b'}' { b"" } else { self.subject };
                    None
                }
                _ => None,
            };
            let Some(mut found) = found else { continue };
            self.at = found.place.end + usize::from(found.syntax == Syntax::Quoted);
            let is = |name: &str| name.as_bytes().eq_ignore_ascii_case(found.name);
            if (is("name") || is("key")) && found.place.len() <= LONGEST_NAME {
                self.subject = &self.text[found.place.clone()];
            } else if !self.subject.is_empty() && (is("value") || (self.tag.is_some() && is("content"))) {
                found.name = std::mem::take(&mut self.subject);
            }
            return Some(found);
        }
    }
}
