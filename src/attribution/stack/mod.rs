//! Reads from outside where a compiled program's thread stands, while it waits for a socket or for a child.

mod elf;
mod lines;
mod symbols;
mod unwind;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use wire::journal::Place;

use super::process::Processes;
use lines::Lines;
use symbols::Symbols;
use unwind::Unwinder;

const MOST_THREADS: usize = 256;
const MOST_PROGRAMS: usize = 4;
const LARGEST_LIST: u64 = 1 << 20;
/// The packet can reach us before its sender has gone to sleep, and on a busy machine well before.
const PATIENCE: Duration = Duration::from_millis(50);
/// The gateway stands still meanwhile. So waiting in vain, and slow reads, may each take this long in all, and a fiftieth
/// of the run besides.
const MOST_TIME_LOST: Duration = Duration::from_secs(2);
const SLOW: Duration = Duration::from_millis(250);
/// Numbers on x86-64.
const POLLS: [i64; 2] = [7, 271];
const EVENT_WAITS: [i64; 3] = [232, 281, 441];

#[derive(Clone, Copy)]
pub enum Awaited {
    Socket(u32),
    Child(u32),
}

/// What the thread has to do with it.
#[derive(Clone, Copy, PartialEq)]
pub enum Bond {
    /// It waits for nothing else.
    Waits,
    /// It runs an event loop that has the socket.
    Polls,
    /// It started the child, and has gone on.
    Started,
}

pub struct Stack {
    pub bond: Bond,
    pub is_first_thread: bool,
    /// Innermost first, with absolute paths.
    pub places: Vec<Place>,
    pub functions: Vec<String>,
    pub thread_name: String,
}

/// A line of `/proc/PID/task/TID/syscall`.
#[derive(Clone, Copy, PartialEq)]
struct Call {
    number: i64,
    arguments: [u64; 6],
    stack: u64,
    counter: u64,
}

impl Call {
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let values = words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let [arguments @ .., stack, counter] = <[u64; 8]>::try_from(values.collect::<Option<Vec<_>>>()?).ok()?;
        Some(Self { number, arguments, stack, counter })
    }
}

struct Program {
    symbols: Symbols,
    lines: Option<Lines>,
    unwinder: Unwinder,
}

impl Program {
    fn read(file: File) -> Option<Self> {
        Some(Self {
            symbols: Symbols::of(file.try_clone().ok()?)?,
            lines: Lines::of(file),
            unwinder: Unwinder::default(),
        })
    }
}

pub struct Stacks {
    /// By inode, size and time. One that is stripped is None.
    programs: HashMap<(u64, u64, i64, i64), Option<Program>>,
    began: Instant,
    wasted: Duration,
    stalled: Duration,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { programs: HashMap::new(), began: Instant::now(), wasted: Duration::ZERO, stalled: Duration::ZERO }
    }
}

impl Stacks {
    pub fn read(&mut self, processes: &Processes, pid: u32, awaited: Awaited) -> Option<Stack> {
        let (asked, allowance) = (Instant::now(), MOST_TIME_LOST + self.began.elapsed() / 50);
        let patience = if self.wasted < allowance { PATIENCE } else { Duration::ZERO };
        let is_possible = cfg!(target_arch = "x86_64") && self.stalled < allowance;
        let stack = is_possible.then(|| self.find(processes, pid, awaited, patience)).flatten();
        self.stalled += asked.elapsed().saturating_sub(SLOW);
        if stack.is_none() {
            self.wasted += asked.elapsed().min(patience);
        }
        stack
    }

    fn find(&mut self, processes: &Processes, pid: u32, awaited: Awaited, patience: Duration) -> Option<Stack> {
        let (memory, program) = (processes.open(pid, "mem")?, processes.open(pid, "exe")?);
        let facts = program.metadata().ok()?;
        let key = (facts.ino(), facts.len(), facts.mtime(), facts.mtime_nsec());
        if self.programs.len() == MOST_PROGRAMS && !self.programs.contains_key(&key) {
            self.programs.clear();
        }
        let Program { symbols, lines, unwinder } =
            self.programs.entry(key).or_insert_with(|| Program::read(program)).as_mut()?;

        let process = Process { processes, pid, memory };
        let (thread, call, bond) = process.thread_for(awaited, patience)?;
        let (maps, path) = (processes.read(pid, "maps", LARGEST_LIST), processes.link(pid, "exe")?);
        let path = &path[path.rfind('/')?..];
        let calls = unwinder.calls(&process.memory, &maps, path, call.stack, call.counter)?;
        let has_stayed = Call::parse(&process.read(thread, "syscall")) == Some(call);
        let places = calls.iter().filter_map(|address| lines.as_mut()?.place(*address)).collect();
        let functions = calls.iter().filter_map(|address| symbols.function(*address)).collect();
        let thread_name = process.read(thread, "comm").trim_end().into();
        let mut stack = Stack { bond, is_first_thread: thread == pid, places, functions, thread_name };
        // `output` waits for the child's pipes.
        if let Awaited::Child(child) = awaited
            && (POLLS.contains(&call.number) || call.number == libc::SYS_read)
            && stack
                .places
                .iter()
                .any(|(file, _)| file.split_once("library/std/src/").is_some_and(|(_, it)| it.contains("process")))
            && process.children(thread).last() == Some(&child)
        {
            stack.bond = Bond::Waits;
        }
        has_stayed.then_some(stack)
    }
}

struct Process<'a> {
    processes: &'a Processes,
    pid: u32,
    memory: File,
}

impl Process<'_> {
    fn read(&self, thread: u32, file: &str) -> String {
        self.processes.read(self.pid, &format!("task/{thread}/{file}"), 4096)
    }

    fn children(&self, thread: u32) -> Vec<u32> {
        self.read(thread, "children").split_whitespace().flat_map(str::parse).collect()
    }

    fn thread_for(&self, awaited: Awaited, patience: Duration) -> Option<(u32, Call, Bond)> {
        let asked = Instant::now();
        loop {
            let threads = self.processes.newest_first(&format!("{}/task", self.pid)).take(MOST_THREADS);
            let mut is_settled = true;
            for thread in threads {
                if matches!(awaited, Awaited::Child(child) if !self.children(thread).contains(&child)) {
                    continue;
                }
                let text = self.read(thread, "syscall");
                is_settled &= !text.starts_with("running");
                if let Some((bond, call)) = Call::parse(&text).and_then(|it| Some((self.bond(&it, awaited)?, it))) {
                    return Some((thread, call, bond));
                }
            }
            if is_settled || asked.elapsed() >= patience {
                return None;
            }
            std::thread::sleep(Duration::from_micros(500));
        }
    }

    fn bond(&self, &Call { number, arguments: [first, second, ..], .. }: &Call, awaited: Awaited) -> Option<Bond> {
        use libc::{SYS_connect, SYS_read, SYS_recvfrom, SYS_recvmsg, SYS_wait4};
        let socket = match awaited {
            Awaited::Child(child) if number == SYS_wait4 && first as u32 == child => return Some(Bond::Waits),
            Awaited::Child(_) => return Some(Bond::Started),
            Awaited::Socket(socket) => socket,
        };
        if [SYS_connect, SYS_read, SYS_recvfrom, SYS_recvmsg].contains(&number) {
            (first as u32 == socket).then_some(Bond::Waits)
        } else if POLLS.contains(&number) && second == 1 {
            (elf::read(&self.memory, first, 4)? == socket.to_le_bytes()).then_some(Bond::Waits)
        } else if EVENT_WAITS.contains(&number) {
            let watched = self.processes.read(self.pid, &format!("fdinfo/{}", first as u32), LARGEST_LIST);
            let mut watched = watched.lines().filter_map(|line| line.strip_prefix("tfd:")?.split_whitespace().next());
            watched.any(|one| one.parse() == Ok(socket)).then_some(Bond::Polls)
        } else {
            None
        }
    }
}
