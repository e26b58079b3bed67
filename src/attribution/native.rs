//! Which Rust or Go test a process is running, where that can be seen from outside.

use super::process::Processes;

/// The kernel keeps this much of a thread's name.
const THREAD_NAME_BYTES: usize = 15;
const MOST_THREADS: usize = 256;

pub enum NativeTest {
    /// `program` is the test program's name without cargo's hash. If `is_cut`, `name` is only the start.
    Rust { program: String, name: String, is_cut: bool },
    /// Without a name the test is certain only if the package has no other.
    Go { folder: String, name: Option<String> },
}

/// `socket` is the descriptor that the deed went through, and `is_own` whether this process did it or a descendant.
pub fn running_in(processes: &Processes, pid: u32, socket: Option<u32>, is_own: bool) -> Option<NativeTest> {
    let command = processes.read(pid, "cmdline", 4096);
    let mut words = command.split('\0');
    let path = words.next()?;
    if path.ends_with(".test") {
        let pattern = words.find_map(|word| word.strip_prefix("-test.run="));
        let name = pattern.and_then(|pattern| pattern.strip_prefix('^')?.strip_suffix('$')).map(String::from);
        return Some(NativeTest::Go { folder: processes.link(pid, "cwd")?, name });
    }
    let program = without_hash(path.rsplit('/').next()?)?;
    // nextest runs each test in a process of its own.
    let mut names = words.clone().filter(|word| !word.is_empty() && !word.starts_with('-'));
    if let (true, Some(name), None) = (words.any(|word| word == "--exact"), names.next(), names.next()) {
        return Some(NativeTest::Rust { program: program.into(), name: name.into(), is_cut: false });
    }
    let name = is_own.then(|| test_thread(processes, pid, socket))??;
    Some(NativeTest::Rust { program: program.into(), is_cut: name.len() == THREAD_NAME_BYTES, name })
}

/// The Rust test that a thread of this name belongs to. The first thread has the program's name.
pub fn on_thread(file_name: &str, thread: &str) -> Option<NativeTest> {
    let program = without_hash(file_name).filter(|_| !file_name.starts_with(thread))?;
    Some(NativeTest::Rust { program: program.into(), name: thread.into(), is_cut: thread.len() == THREAD_NAME_BYTES })
}

fn without_hash(file_name: &str) -> Option<&str> {
    let (program, hash) = file_name.rsplit_once('-')?;
    (hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(program)
}

/// libtest names each test's thread after it, and the threads that a test starts inherit the name.
fn test_thread(processes: &Processes, pid: u32, socket: Option<u32>) -> Option<String> {
    let threads: Vec<_> = processes.newest_first(&format!("{pid}/task")).filter(|thread| *thread != pid).collect();
    let read = |thread: &u32, file: &str| processes.read(pid, &format!("task/{thread}/{file}"), 64);
    let name = |thread: &u32| read(thread, "comm").trim_end().to_owned();
    let first = name(threads.first().filter(|_| threads.len() <= MOST_THREADS)?);
    if threads.iter().all(|thread| name(thread) == first) {
        return Some(first);
    }
    let connecting = format!("{} {:#x} ", libc::SYS_connect, socket?);
    // The packet can reach us a moment before its sender has gone to sleep.
    (0..5).find_map(|_| {
        let calls: Vec<_> = threads.iter().map(|thread| (thread, read(thread, "syscall"))).collect();
        let found = calls.iter().find(|(_, call)| call.starts_with(&connecting)).map(|(thread, _)| name(thread));
        let is_settled = found.is_some() || !calls.iter().any(|(_, call)| call.starts_with("running"));
        is_settled.then_some(found).or_else(|| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            None
        })
    })?
}
