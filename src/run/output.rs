//! The command's streams. It never holds ours: its output is redacted and, under Actions, made unable to command.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use protocol::{Cause, Failure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use rustix::pipe::{PipeFlags, fcntl_getpipe_size, fcntl_setpipe_size, pipe_with};
use rustix::stdio;
use tokio::sync::mpsc::UnboundedSender;

use super::Outer;
use super::decoys::OutputSearch;
use super::limits::Limit;
use super::supervise::News;
use super::terminal::{self, Preview, RawMode};
use crate::github::Neutraliser;
use crate::report::{self, OutputReader, Report, Verdict};
use crate::sandbox::backend::Ends;
use crate::secrets::Redactor;
use crate::stdio::write_all;
use crate::trace;
use crate::trace::OrTrace;

const CHUNK_BYTES: usize = 256 << 10;
const USUAL_PIPE_BYTES: usize = 64 << 10;
/// Output gathers only in a pipe of this size, which a trickle cannot fill even if each write takes a page.
const ROOMY_PIPE_BYTES: usize = 256 << 10;
const WIDE_PIPE_BYTES: usize = 1 << 20;
/// How long a trickle of output may gather in its pipe.
const GATHERING: Timespec = Timespec { tv_sec: 0, tv_nsec: 25_000_000 };
const SUMMARY_PATIENCE: Duration = Duration::from_secs(1);
const TRACE_PATIENCE: Duration = Duration::from_secs(5);

const TAIL_BYTES: usize = 64 << 10;

/// What is left of a stream once it has been passed on.
#[derive(Default)]
pub struct Heard {
    pub results: OutputReader,
    /// Its end, redacted.
    pub tail: Vec<u8>,
}

impl Heard {
    fn remember(&mut self, text: &[u8]) {
        if self.tail.len() > 4 * TAIL_BYTES {
            self.tail.drain(..self.tail.len() - TAIL_BYTES);
        }
        self.tail.extend(text);
    }
}

pub struct Streams {
    stdin: Option<OwnedFd>,
    /// Present if our own input is worth passing on.
    feeder: Option<OwnedFd>,
    /// Each pipe's exit and entrance. Under Actions there is one, so that one filter sees all lines in order.
    outputs: Vec<(OwnedFd, OwnedFd)>,
    under_actions: bool,
}

impl Streams {
    pub fn new(under_actions: bool, can_pass_a_terminal: bool) -> io::Result<Self> {
        if can_pass_a_terminal && !under_actions && terminal::is_interactive() {
            let (ours, theirs) = terminal::open()?;
            let (stdin, feeder) = (Some(theirs.try_clone()?), Some(ours.try_clone()?));
            return Ok(Self { stdin, feeder, outputs: vec![(ours, theirs)], under_actions });
        }
        let (stdin, feeder) = pipe_with(PipeFlags::CLOEXEC)?;
        let kind = rustix::fs::fstat(stdio::stdin()).map(|facts| FileType::from_raw_mode(facts.st_mode));
        let feeder = (matches!(kind, Ok(FileType::Fifo | FileType::RegularFile)) && !has_ended(stdio::stdin()))
            .then_some(feeder);
        // Tools such as ack and rg search a pipe, even an empty one, in place of the files.
        let stdin = (kind != Ok(FileType::CharacterDevice)).then_some(stdin);
        let outputs =
            (0..if under_actions { 1 } else { 2 }).map(|_| pipe_with(PipeFlags::CLOEXEC)).collect::<Result<_, _>>()?;
        Ok(Self { stdin, feeder, outputs, under_actions })
    }

    pub fn ends(&self) -> Ends<'_> {
        let (stdout, stderr) = (self.outputs[0].1.as_fd(), self.outputs[self.outputs.len() - 1].1.as_fd());
        Ends { stdin: self.stdin.as_ref().map(AsFd::as_fd), stdout, stderr }
    }

    /// If the tests have a terminal, ours must be raw for as long as they run.
    pub fn raw_mode(&self) -> io::Result<Option<RawMode>> {
        let has_terminal = self.stdin.as_ref().is_some_and(IsTerminal::is_terminal);
        has_terminal.then(|| RawMode::enter(self.outputs[0].0.try_clone()?)).transpose()
    }

    /// Starts a thread for each stream, and returns how many will report their end.
    pub fn relay(
        self,
        redactor: &Arc<Redactor>,
        search: impl Fn() -> Option<OutputSearch>,
        cap: u64,
        news: &UnboundedSender<News>,
    ) -> io::Result<usize> {
        // Waiting would mix up the order of two streams, and slow down a dialogue.
        let may_wait = self.under_actions && self.feeder.is_none();
        if let Some(feeder) = self.feeder {
            thread::Builder::new()
                .spawn(move || io::copy(&mut io::stdin(), &mut File::from(feeder)).or_trace("pass on all input"))?;
        }
        let (count, total) = (self.outputs.len(), Arc::new(AtomicU64::new(0)));
        for ((pipe, _), sink) in self.outputs.into_iter().zip([stdio::stdout(), stdio::stderr()]) {
            let neutraliser = self.under_actions.then(Neutraliser::new);
            let sink = Sink {
                file: sink,
                neutraliser,
                is_open: false,
                is_broken: false,
                line: Vec::new(),
                news: news.clone(),
            };
            let (redactor, search, total) = (redactor.clone(), search(), total.clone());
            thread::Builder::new().spawn(move || pump(pipe.into(), sink, &redactor, search, &total, cap, may_wait))?;
        }
        Ok(count)
    }
}

/// The Actions runner gives each step such a pipe as its input.
fn has_ended(pipe: BorrowedFd<'_>) -> bool {
    let mut events = [PollFd::new(&pipe, PollFlags::IN)];
    poll(&mut events, Some(&Timespec::default())).is_ok() && events[0].revents() == PollFlags::HUP
}

/// Reads to the end even past the cap or a broken sink, so that the command is never left blocked.
fn pump(
    mut pipe: File,
    mut sink: Sink,
    redactor: &Redactor,
    mut search: Option<OutputSearch>,
    total: &AtomicU64,
    cap: u64,
    may_wait: bool,
) {
    let (mut heard, mut redacting, mut is_bulk) = (Heard::default(), None, false);
    let (mut chunk, mut clean, mut is_cut) = (vec![0; CHUNK_BYTES], Vec::new(), false);
    let mut preview = pipe.is_terminal().then(Preview::default);
    if may_wait {
        widen(pipe.as_fd(), ROOMY_PIPE_BYTES);
    }
    loop {
        let length = match pipe.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) => break,
            // This is how a terminal ends.
            Err(error) if error.raw_os_error() == Some(libc::EIO) => break,
            Err(error) => break tracing::debug!("cannot read the tests' output: {error}"),
            Ok(length) => length,
        };
        if length >= USUAL_PIPE_BYTES / 2 && !std::mem::replace(&mut is_bulk, true) {
            [pipe.as_fd(), sink.file].into_iter().for_each(|pipe| widen(pipe, WIDE_PIPE_BYTES));
        }
        let room = cap.saturating_sub(total.fetch_add(length as u64, Ordering::Relaxed));
        let taken = &chunk[..length.min(usize::try_from(room).unwrap_or(usize::MAX))];
        heard.results.feed(taken);
        search.iter_mut().for_each(|search| search.feed(taken));
        clean.clear();
        let stream = redacting.get_or_insert_with(|| redactor.stream());
        stream.push(taken, &mut clean);
        heard.remember(&clean);
        preview.iter_mut().for_each(|preview| preview.apply(&mut clean, stream.held(), &pipe));
        sink.write(&clean);
        if taken.len() < length && !is_cut {
            is_cut = true;
            _ = sink.news.send(News::Limit(Limit::Output));
        }
        if may_wait && !is_bulk && fcntl_getpipe_size(&pipe).is_ok_and(|size| size >= ROOMY_PIPE_BYTES) {
            // A write that wakes its reader costs the tests several times as much. Only the end of the stream wakes us.
            _ = poll(&mut [PollFd::new(&pipe, PollFlags::empty())], Some(&GATHERING));
        }
    }
    clean.clear();
    match redacting {
        // What is held back may be the first half of a secret, so at a cut it is dropped.
        _ if is_cut => clean.extend(b"\n[contain-tests: the output is cut here, at its cap]\n"),
        Some(mut redacting) => redacting.finish(&mut clean),
        None => {}
    }
    preview.iter_mut().for_each(|preview| preview.apply(&mut clean, &[], &pipe));
    sink.write(&clean);
    sink.close();
    _ = sink.news.send(News::StreamEnded(Box::new(heard)));
}

/// Bulk output spends most of its time waiting for the next process to wake, once for each pipeful. Only such output
/// gets wide pipes, since a user's pipe space is limited. A refusal, or a file that is no pipe, does no harm.
fn widen(pipe: BorrowedFd<'_>, bytes: usize) {
    if fcntl_getpipe_size(pipe).is_ok_and(|size| size < bytes) {
        fcntl_setpipe_size(pipe, bytes).or_trace("widen a pipe");
    }
}

struct Sink {
    file: BorrowedFd<'static>,
    neutraliser: Option<Neutraliser>,
    is_open: bool,
    is_broken: bool,
    line: Vec<u8>,
    news: UnboundedSender<News>,
}

impl Sink {
    fn write(&mut self, text: &[u8]) {
        if text.is_empty() || self.is_broken {
            return;
        }
        let written = match &mut self.neutraliser {
            None => write_all(self.file, text),
            Some(neutraliser) => {
                self.line.clear();
                if !std::mem::replace(&mut self.is_open, true) {
                    neutraliser.open(&mut self.line);
                }
                neutraliser.push(text, &mut self.line);
                write_all(self.file, &self.line)
            }
        };
        if let Err(error) = written {
            self.is_broken = true;
            let text = format!("cannot write the tests' output, so the run was stopped: {}", io::Error::from(error));
            _ = self.news.send(News::Trouble(Failure::new(Cause::Other, text)));
        }
    }

    fn close(&mut self) {
        if let Some(neutraliser) = self.neutraliser.as_mut().filter(|_| self.is_open) {
            self.line.clear();
            neutraliser.close(&mut self.line);
            write_all(self.file, &self.line).or_trace("end the tests' output");
        }
    }
}

/// A run catches the signals that would end it, so it must never wait for ever.
pub fn limit_the_wait_for_the_trace(verdict: Verdict) {
    let has_ended_early = matches!(verdict, Verdict::Cancelled | Verdict::Limited);
    trace::set_patience(if has_ended_early { SUMMARY_PATIENCE } else { TRACE_PATIENCE });
}

/// To standard error, which leaves standard output to the command. The Actions runner keeps lines in order within
/// one stream only, so there it follows the output.
pub fn print_summary(report: &Report, folder: &Path, outer: &Outer) {
    let file =
        if outer.under_actions() && report.verdict != Verdict::Error { stdio::stdout() } else { stdio::stderr() };
    let colour = file.is_terminal() && outer.text("NO_COLOR").is_none() && outer.text("TERM") != Some("dumb");
    let text = report::terminal(report, folder, colour);
    let print = move || {
        _ = write_all(file, text.as_bytes())
            .or_else(|_| write_all(stdio::stderr(), text.as_bytes()))
            .or_trace("print the summary")
    };
    if trace::flush() && report.verdict != Verdict::Cancelled {
        return print();
    }
    // Whoever cancelled the run may have stopped reading, and a reader that is behind with the trace has.
    let (printing, printed) = mpsc::channel::<()>();
    let printer = thread::Builder::new().spawn(move || {
        print();
        drop(printing);
    });
    printer.or_trace("start printing the summary");
    _ = printed.recv_timeout(SUMMARY_PATIENCE);
}
