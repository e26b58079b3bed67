//! The parts of a multipart body.

use std::ops::Range;

use memchr::memmem;

use crate::fields::MOST_FIELDS;

pub struct Part<'a> {
    pub name: &'a [u8],
    pub file_name: Option<&'a [u8]>,
    pub content: Range<usize>,
}

/// Read from the body's first line, since HAR files often lose the header's parameter.
pub fn boundary(body: &[u8]) -> Option<&[u8]> {
    let line = body.trim_ascii_start().strip_prefix(b"--")?;
    Some(line[..memchr::memchr(b'\n', &line[..line.len().min(256)])?].trim_ascii_end()).filter(|it| !it.is_empty())
}

/// `None` unless the body is multipart from its start to its end.
pub fn parts(body: &[u8]) -> Option<Vec<Part<'_>>> {
    let (parts, end) = boundary(body).and_then(|_| parts_within(body))?;
    body[end..].trim_ascii().is_empty().then_some(parts)
}

/// Other text may come before and after them. Returns where they end too.
pub fn parts_within(body: &[u8]) -> Option<(Vec<Part<'_>>, usize)> {
    let first = if boundary(body).is_some() { 0 } else { memmem::find(body, b"\n--")? };
    let delimiter = [b"\n--", boundary(&body[first..])?].concat();
    let mut start = first + memmem::find(&body[first..], &delimiter[1..])? + delimiter.len() - 1;
    let mut parts = Vec::new();
    for next in memmem::find_iter(body, &delimiter).take(MOST_FIELDS) {
        let Some(part) = body.get(start..=next) else { continue };
        let blank_line = |end: &[u8]| memmem::find(part, end).map(|at| at + end.len());
        let head = blank_line(b"\n\r\n").into_iter().chain(blank_line(b"\n\n")).min()?;
        let end = next - usize::from(part.starts_with(b"\r") && part.ends_with(b"\r\n"));
        let (name, file_name) = (parameter(&part[..head], b"name="), parameter(&part[..head], b"filename="));
        parts.push(Part { name: name.unwrap_or_default(), file_name, content: (start + head).min(end)..end });
        start = next + delimiter.len();
    }
    body[start..].starts_with(b"--").then_some((parts, start + 2))
}

fn parameter<'a>(head: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let at = memmem::find_iter(head, name).find(|at| head[..*at].ends_with(b" ") || head[..*at].ends_with(b";"))?;
    match &head[at + name.len()..] {
        [b'"', quoted @ ..] => quoted.split(|byte| *byte == b'"').next(),
        bare => bare.split(|byte| b";\r\n".contains(byte)).next(),
    }
}
