//! Tells a report file's format by its content, and reads it.

use std::fs::File;
use std::io::{self, BufRead, Read, Take};
use std::path::Path;

use super::dotnet::{nunit, trx, xunit};
use super::input::Input;
use super::listing::Listing;
use super::output::{self, OutputReader};
use super::tally::{Fingerprint, Item, Tally};
use super::xml::{Node, Xml};
use super::{Reading, json, junit};
use crate::report::Sources;

const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_TOTAL_BYTES: u64 = 1 << 30;
/// Settings and filters stand before the first test.
const MAX_OPENING_TAGS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Junit,
    Trx,
    Nunit,
    Xunit,
    Json,
}

pub struct Files<'a> {
    sources: &'a Sources,
    bytes_left: u64,
    counted: Vec<(Format, Fingerprint)>,
}

impl<'a> Files<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        Self { sources, bytes_left: MAX_TOTAL_BYTES, counted: Vec::new() }
    }

    pub fn read(&mut self, path: &Path, named: bool, listing: &mut Listing) -> io::Result<Reading> {
        let size = self.sources.tree().file(path)?.metadata()?.len();
        let xml = xml_format(self.open(path)?, named);
        if !named && xml.is_none() {
            return Ok(Reading::NoReport);
        }
        if size > MAX_FILE_BYTES {
            return Ok(Reading::Broken(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
        }
        let Some(left) = self.bytes_left.checked_sub(size) else {
            return Ok(Reading::Broken(format!("the reports together are larger than {} GiB", MAX_TOTAL_BYTES >> 30)));
        };
        self.bytes_left = left;

        let folder = path.parent().unwrap_or(path);
        let mut input = self.open(path)?;
        let start = input.ahead(1024)?.trim_ascii_start();
        if start.is_empty() && size < 1024 {
            return Ok(Reading::Broken("it is empty".to_owned()));
        }
        let mut format = xml;
        // A banner, such as npm's, may stand before the XML.
        if named && !start.starts_with(b"<") {
            match listing.add_printed(read_as_output(input)?, folder) {
                Reading::NoReport if json::is_in(&self.start_of(path)?) => format = Some(Format::Json),
                Reading::NoReport => {}
                reading => return Ok(reading),
            }
        }
        format.map_or(Ok(Reading::NoReport), |format| self.count(path, format, listing))
    }

    fn count(&mut self, path: &Path, format: Format, listing: &mut Listing) -> io::Result<Reading> {
        // One run may write its report in two formats.
        if self.counted.iter().any(|(other, _)| *other != format) {
            let (reading, own) = self.parse(path, format, &mut |_| ())?;
            let is_twin = |(other, counted): &(Format, Fingerprint)| *other != format && *counted == own;
            if matches!(reading, Reading::Whole(_)) && self.counted.iter().any(is_twin) {
                return Ok(Reading::Whole(Default::default()));
            }
        }
        let folder = path.parent().unwrap_or(path);
        let (reading, fingerprint) = self.parse(path, format, &mut |item| match item {
            Item::Failed(failure) => listing.add(failure, folder),
            Item::Other(case) => listing.name(case, folder),
        })?;
        self.counted.extend(matches!(reading, Reading::Whole(_)).then_some((format, fingerprint)));
        Ok(reading)
    }

    fn parse(&self, path: &Path, format: Format, on_item: &mut dyn FnMut(Item)) -> io::Result<(Reading, Fingerprint)> {
        let (mut tally, xml) = (Tally::new(on_item), || self.open(path).map(Xml::new));
        let outcome = match format {
            Format::Junit => junit::read([xml()?, xml()?], &mut tally),
            Format::Trx => trx::read([xml()?, xml()?], &mut tally),
            Format::Nunit => nunit::read(xml()?, &mut tally),
            Format::Xunit => xunit::read(xml()?, &mut tally),
            Format::Json => json::read(&self.start_of(path)?, &mut tally),
        };
        Ok((outcome.map_or_else(Reading::Broken, |()| Reading::Whole(tally.counts)), tally.fingerprint()))
    }

    fn open(&self, path: &Path) -> io::Result<Input<Take<File>>> {
        Input::new(self.sources.tree().file(path)?.take(MAX_FILE_BYTES))
    }

    /// One byte more than JSON may have, so that an excess shows.
    fn start_of(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        self.open(path)?.take(json::MAX_BYTES as u64 + 1).read_to_end(&mut text).map(|_| text)
    }
}

/// A named file that is broken from the start is taken for JUnit, whose reader says what is wrong with it.
fn xml_format(input: Input<impl Read>, named: bool) -> Option<Format> {
    let mut xml = Xml::new(input);
    let root = match xml.next(None) {
        Ok(Node::Open(root)) => root,
        Ok(_) => return None,
        Err(_) => return (named || xml.last_tag_starts_with("testsuite")).then_some(Format::Junit),
    };
    let formats: [(&[&str], _); 4] = [
        (&junit::ROOTS, Format::Junit),
        (&trx::ROOTS, Format::Trx),
        (&nunit::ROOTS, Format::Nunit),
        (&xunit::ROOTS, Format::Xunit),
    ];
    let (_, format) = formats.into_iter().find(|(roots, _)| roots.contains(&root.name.as_str()))?;
    // Maven, Windows and others have files with the same roots.
    let signs: &[&str] = match format {
        Format::Xunit if !named => &["collection", "test"],
        Format::Nunit if !named => &["test-suite", "test-case"],
        _ => return Some(format),
    };
    let mut opening = std::iter::from_fn(|| xml.next(None).ok()).take(MAX_OPENING_TAGS);
    opening.any(|node| matches!(node, Node::Open(child) if signs.contains(&child.name.as_str()))).then_some(format)
}

fn read_as_output(mut input: impl BufRead) -> io::Result<output::Printed> {
    let mut reader = OutputReader::default();
    loop {
        let chunk = input.fill_buf()?;
        if chunk.is_empty() {
            return Ok(output::finish(vec![reader]));
        }
        reader.feed(chunk);
        let length = chunk.len();
        input.consume(length);
    }
}
