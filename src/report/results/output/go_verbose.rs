//! What a failed test last logged under `go test -v`, which prints it at once and so leaves the hook nothing to read.

use std::collections::HashMap;

use super::{MAX_LISTED, TEXT_BUDGET};

const LONGEST_LINE: usize = 4096;

#[derive(Debug)]
pub struct GoLog {
    /// Without its subtests.
    pub test: String,
    /// Without its folder.
    pub file: String,
    pub line: u32,
    pub text: String,
}

#[derive(Debug, Default)]
pub struct Parser {
    speaker: String,
    last: HashMap<String, GoLog>,
    bytes: usize,
    pub failed: Vec<GoLog>,
}

impl Parser {
    pub fn line(&mut self, line: &[u8]) {
        let Some(line) = str::from_utf8(line).ok().filter(|line| line.len() <= LONGEST_LINE) else { return };
        let mut words = line.split_whitespace();
        match (words.next(), words.next(), words.next()) {
            (Some("==="), Some("RUN" | "CONT" | "NAME"), Some(test)) => test.clone_into(&mut self.speaker),
            (Some("---"), Some("FAIL:"), Some(test)) if self.failed.len() < MAX_LISTED => {
                self.failed.extend(self.last.remove(test));
            }
            _ => _ = self.log(line),
        }
    }

    fn log(&mut self, whole: &str) -> Option<()> {
        let (file, rest) =
            whole.strip_prefix("    ")?.split_once(':').filter(|(file, _)| file.ends_with("_test.go"))?;
        let (line, text) = rest.split_once(':')?;
        let test = self.speaker.split('/').next().filter(|test| !test.is_empty())?.to_owned();
        self.bytes += whole.len() + 2 * self.speaker.len();
        if self.bytes > TEXT_BUDGET {
            (self.last, self.bytes) = Default::default();
        }
        let log = GoLog { test, file: file.into(), line: line.parse().ok()?, text: text.into() };
        self.last.insert(self.speaker.clone(), log).map(drop)
    }
}
