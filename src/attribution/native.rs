//! Which Rust or Go test a process is running, where that can be seen from outside.

use super::process::Processes;

/// The kernel keeps this much of a thread's name.
const THREAD_NAME_BYTES: usize = 15;
const MOST_THREADS: usize = 256;

pub enum NativeTest {
    /// `program` is the test program's name without cargo's hash. If `is_cut`, `name` is only the start.
    Rust { program: String, name: String, is_cut: bool },
    /// The one whose body has this line of a file in the repository.
    RustAround { file: String, line: u32 },
    /// That one, if it is an `async fn`.
    Async(Box<NativeTest>),
    /// Without a name the test is certain only if the package has no other.
    Go { folder: String, name: Option<String> },
}

/// `is_own` says whether this process did the deed, or a descendant.
pub fn running_in(processes: &Processes, pid: u32, is_own: bool) -> Option<NativeTest> {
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
    let name = is_own.then(|| test_thread(processes, pid))??;
    Some(on_rust_thread(program, &name))
}

/// The name of the Rust test program that a process runs.
pub fn rust_program(processes: &Processes, pid: u32) -> Option<String> {
    without_hash(processes.read(pid, "cmdline", 4096).split('\0').next()?.rsplit('/').next()?).map(String::from)
}

pub fn on_rust_thread(program: &str, thread: &str) -> NativeTest {
    NativeTest::Rust { program: program.into(), name: thread.into(), is_cut: thread.len() == THREAD_NAME_BYTES }
}

/// The Rust test that a thread of this name belongs to. The first thread has the program's name.
pub fn on_thread(file_name: &str, thread: &str) -> Option<NativeTest> {
    let program = without_hash(file_name).filter(|_| !file_name.starts_with(thread))?;
    Some(on_rust_thread(program, thread))
}

fn without_hash(file_name: &str) -> Option<&str> {
    let (program, hash) = file_name.rsplit_once('-')?;
    (hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(program)
}

/// libtest names each test's thread after it, and the threads that a test starts inherit the name. Those may work for
/// another test, so the name counts only if there is no other.
fn test_thread(processes: &Processes, pid: u32) -> Option<String> {
    let threads: Vec<_> = processes.newest_first(&format!("{pid}/task")).filter(|thread| *thread != pid).collect();
    let name = |thread: &u32| processes.read(pid, &format!("task/{thread}/comm"), 64).trim_end().to_owned();
    let first = name(threads.first().filter(|_| threads.len() <= MOST_THREADS)?);
    threads.iter().all(|thread| name(thread) == first).then_some(first)
}
