//! XML in bounded memory. quick-xml reads the tags; text is streamed past it, as it would buffer a whole node.
//!
//! Only the five built-in entities and character references are replaced, so nothing can expand.

use std::io::{self, BufRead, Read};

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::excerpt::Excerpt;
use super::input::Input;

const MAX_TAG_BYTES: usize = 2 << 20;
const MAX_NAME_BYTES: usize = 256;
const MAX_DEPTH: usize = 128;
const MAX_ENTITY_BYTES: usize = 12;

pub enum Node {
    Open(Element),
    Close,
    End,
}

pub struct Element {
    pub name: String,
    attributes: Vec<(&'static str, String)>,
}

impl Element {
    /// Other attributes are dropped unread.
    #[rustfmt::skip]
    const WANTED: [&str; 22] = [
        "name", "classname", "file", "filepath", "line", "message", "type", "status", "failures", "errors",
        "id", "testId", "testName", "className", "outcome", "result", "executed", "success", "site", "label",
        "source-file", "source-line",
    ];

    fn new(tag: &BytesStart) -> Result<Self, String> {
        if tag.name().as_ref().len() > MAX_NAME_BYTES {
            return Err("it is not well-formed XML: an element's name has no end".to_owned());
        }
        let mut attributes = Vec::new();
        for attribute in tag.attributes().with_checks(false) {
            let attribute = attribute.map_err(|_| "it is not well-formed XML: an attribute is malformed")?;
            let key = Self::WANTED.into_iter().find(|key| attribute.key.as_ref() == *key);
            if let Some(key) = key.filter(|key| attributes.iter().all(|(seen, _)| seen != key)) {
                attributes.push((key, unescape(&attribute.value)));
            }
        }
        Ok(Self { name: tag.local_name().as_ref().to_owned(), attributes })
    }

    /// Empty if absent.
    pub fn attribute(&self, key: &str) -> &str {
        self.attributes.iter().find(|(name, _)| *name == key).map_or("", |(_, value)| value)
    }
}

pub struct Xml<R> {
    reader: Reader<Input<R>>,
    buffer: Vec<u8>,
    depth: usize,
    closes_next: bool,
}

impl<R: Read> Xml<R> {
    pub fn new(input: Input<R>) -> Self {
        Self { reader: Reader::from_reader(input), buffer: Vec::new(), depth: 0, closes_next: false }
    }

    /// Reads to the end of the element that is open. All text in it goes to `text`.
    pub fn rest_of_element(&mut self, mut text: Option<&mut Excerpt>) -> Result<(), String> {
        let depth = self.depth;
        while self.depth >= depth {
            self.next(text.as_deref_mut())?;
        }
        Ok(())
    }

    /// Whether the last tag, even a broken one, starts with `name`.
    pub fn last_tag_starts_with(&self, name: &str) -> bool {
        self.buffer.strip_prefix(b"<").unwrap_or(&self.buffer).starts_with(name.as_bytes())
    }

    /// The next tag. The text before it goes to `text`. An error is a cause that a person can read.
    pub fn next(&mut self, mut text: Option<&mut Excerpt>) -> Result<Node, String> {
        if std::mem::take(&mut self.closes_next) {
            self.depth -= 1;
            return Ok(Node::Close);
        }
        loop {
            let mut keep = |bytes: &[u8]| text.iter_mut().for_each(|text| text.push(bytes));
            stream_text(self.reader.get_mut(), &mut keep).map_err(|error| error.to_string())?;
            self.reader.get_mut().allowance = MAX_TAG_BYTES;
            self.buffer.clear();
            let event = self.reader.read_event_into(&mut self.buffer);
            match event.map_err(|error| cause(&error, self.reader.get_mut()))? {
                Event::Start(_) if self.depth >= MAX_DEPTH => {
                    return Err(format!("its elements nest more than {MAX_DEPTH} deep"));
                }
                ref event @ (Event::Start(ref tag) | Event::Empty(ref tag)) => {
                    self.closes_next = matches!(event, Event::Empty(_));
                    self.depth += 1;
                    return Element::new(tag).map(Node::Open);
                }
                Event::End(_) => {
                    self.depth = self.depth.saturating_sub(1);
                    return Ok(Node::Close);
                }
                Event::Eof if self.depth > 0 => return Err(TRUNCATED.to_owned()),
                Event::Eof => return Ok(Node::End),
                _ => {}
            }
        }
    }
}

const TRUNCATED: &str = "it is truncated: it ends before its last tag is closed";

/// quick-xml's own messages quote the file, and so could quote part of a secret.
fn cause(error: &quick_xml::Error, input: &mut Input<impl Read>) -> String {
    match error {
        quick_xml::Error::Io(_) if input.allowance == 0 => format!("a tag is over {} MiB long", MAX_TAG_BYTES >> 20),
        quick_xml::Error::Io(error) => error.to_string(),
        quick_xml::Error::IllFormed(_) => "it is not well-formed XML: its tags do not match".to_owned(),
        _ if input.ahead(1).is_ok_and(<[u8]>::is_empty) => TRUNCATED.to_owned(),
        _ => "it is not well-formed XML".to_owned(),
    }
}

/// Passes on text and CDATA, up to the next other markup.
fn stream_text(input: &mut Input<impl Read>, keep: &mut impl FnMut(&[u8])) -> io::Result<()> {
    const CDATA: &[u8] = b"<![CDATA[";
    loop {
        let ahead = input.ahead(MAX_ENTITY_BYTES)?;
        let length = match ahead {
            _ if ahead.starts_with(CDATA) => {
                input.consume(CDATA.len());
                stream_cdata(input, keep)?;
                continue;
            }
            [] | [b'<', ..] => return Ok(()),
            [b'&', ..] => {
                let (character, length) = entity(ahead);
                keep(character.encode_utf8(&mut [0; 4]).as_bytes());
                length
            }
            _ => {
                let length = memchr::memchr2(b'<', b'&', ahead).unwrap_or(ahead.len());
                keep(&ahead[..length]);
                length
            }
        };
        input.consume(length);
    }
}

fn stream_cdata(input: &mut Input<impl Read>, keep: &mut impl FnMut(&[u8])) -> io::Result<()> {
    const END: &[u8] = b"]]>";
    loop {
        let ahead = input.ahead(END.len())?;
        let (length, skipped) = match memchr::memmem::find(ahead, END) {
            Some(length) => (length, END.len()),
            None if ahead.len() < END.len() => return Err(io::Error::other(TRUNCATED)),
            None => (ahead.len() + 1 - END.len(), 0),
        };
        keep(&ahead[..length]);
        input.consume(length + skipped);
        if skipped > 0 {
            return Ok(());
        }
    }
}

/// The character that the `&` at the start stands for, and how many bytes that takes. An unknown entity stays text.
fn entity(text: &[u8]) -> (char, usize) {
    let known = || {
        let end = text.iter().take(MAX_ENTITY_BYTES).position(|byte| *byte == b';')?;
        let character = match str::from_utf8(&text[1..end]).ok()? {
            "lt" => '<',
            "gt" => '>',
            "amp" => '&',
            "quot" => '"',
            "apos" => '\'',
            name => char::from_u32(match name.strip_prefix("#x") {
                Some(hex) => u32::from_str_radix(hex, 16).ok()?,
                None => name.strip_prefix('#')?.parse().ok()?,
            })?,
        };
        Some((character, end + 1))
    };
    known().unwrap_or(('&', 1))
}

fn unescape(mut raw: &str) -> String {
    let mut text = String::new();
    while let Some(start) = raw.find('&') {
        let (character, length) = entity(&raw.as_bytes()[start..]);
        text.push_str(&raw[..start]);
        text.push(character);
        raw = &raw[start + length..];
    }
    text + raw
}
