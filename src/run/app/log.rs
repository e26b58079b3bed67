//! `app.log`. Past its cap the output is still read, so that the app goes on, and its end is kept.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::report::{shorten, without_colours};
use crate::run::decoys::OutputSearch;
use crate::secrets::Redactor;

const MOST_BYTES: u64 = 10 << 20;
const TAIL_BYTES: usize = 64 << 10;
const GAP: &[u8] = b"\n[contain-tests: the log is cut here, at its cap; its end follows]\n";
const LINES_SHOWN: usize = 20;
const LONGEST_LINE_SHOWN: usize = 400;

pub struct Log {
    file: File,
    /// How much more may be written before the gap.
    room: usize,
    /// How much of the end has room after the gap.
    reserve: usize,
    unwritten: usize,
    /// The end, redacted.
    pub tail: Vec<u8>,
    pub error: Option<io::Error>,
}

impl Log {
    /// Reads on a thread of its own, until the last of the app's processes has gone.
    pub fn follow(
        pipe: PipeReader,
        file: File,
        output_cap: u64,
        redactor: Arc<Redactor>,
        search: Option<OutputSearch>,
    ) -> io::Result<oneshot::Receiver<Self>> {
        let cap = output_cap.min(MOST_BYTES) as usize;
        let reserve = TAIL_BYTES.min(cap / 4);
        let room = (cap - reserve).saturating_sub(GAP.len());
        let mut log = Self { file, room, reserve, unwritten: 0, tail: Vec::new(), error: None };
        let (done, ended) = oneshot::channel();
        std::thread::Builder::new().spawn(move || {
            log.read(pipe, &redactor, search);
            // Nobody waits for it if the sandbox could not be built.
            _ = done.send(log);
        })?;
        Ok(ended)
    }

    fn read(&mut self, mut pipe: PipeReader, redactor: &Redactor, mut search: Option<OutputSearch>) {
        let (mut stream, mut chunk, mut clean) = (redactor.stream(), vec![0; TAIL_BYTES], Vec::new());
        loop {
            let length = match pipe.read(&mut chunk) {
                Ok(0) => break,
                Ok(length) => length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => break self.error = Some(error),
            };
            search.iter_mut().for_each(|search| search.feed(&chunk[..length]));
            stream.push(&chunk[..length], &mut clean);
            self.add(&clean);
            clean.clear();
        }
        stream.finish(&mut clean);
        self.add(&clean);
        let end = self.tail[self.tail.len() - self.unwritten.min(self.reserve)..].to_vec();
        self.write(&[if self.unwritten > self.reserve { GAP } else { b"" }, &end].concat());
    }

    fn add(&mut self, text: &[u8]) {
        let (fits, rest) = text.split_at(text.len().min(self.room));
        self.write(fits);
        (self.room, self.unwritten) = (self.room - fits.len(), self.unwritten.saturating_add(rest.len()));
        if self.tail.len() > 4 * TAIL_BYTES {
            self.tail.drain(..self.tail.len() - TAIL_BYTES);
        }
        self.tail.extend(text);
    }

    fn write(&mut self, text: &[u8]) {
        if self.error.is_none() {
            self.error = self.file.write_all(text).err();
        }
    }

    /// What follows a sentence about the app's failure.
    pub fn excerpt(&self, redactor: &Redactor) -> String {
        let text = String::from_utf8_lossy(&self.tail);
        // Colours may have split a secret.
        let text = redactor.text(&without_colours(&text)).into_owned();
        let lines = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).rev().take(LINES_SHOWN);
        let mut lines: Vec<_> = lines.map(|line| shorten(line, LONGEST_LINE_SHOWN)).collect();
        lines.reverse();
        if lines.is_empty() {
            "It printed nothing.".into()
        } else {
            format!("The end of app.log:\n{}", lines.join("\n"))
        }
    }
}
