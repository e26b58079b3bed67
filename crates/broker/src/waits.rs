//! Calls that any signal ends with `EINTR`. A traced thread is woken even by one that it ignores, such as SIGCHLD, so
//! these go on for the time that is left, unless a handler runs.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rustix::io::Result;

use crate::call::{Call, Outcome, Step};

/// The number of the argument that has it.
#[derive(Clone, Copy)]
pub enum Timeout {
    Never,
    Milliseconds(usize),
    Timespec(usize),
}

/// By thread, of the call that it is about to make again.
#[derive(Default)]
pub struct Deadlines(HashMap<i32, Instant>);

impl Deadlines {
    /// After a handler the call fails, and the next one has a time-out of its own.
    pub fn on_signal(&mut self, thread: i32, signal: i32) {
        if self.0.contains_key(&thread) && crate::processes::has_handler(thread, signal) {
            self.forget(thread);
        }
    }

    pub fn forget(&mut self, thread: i32) {
        self.0.remove(&thread);
    }
}

impl Timeout {
    fn read(self, call: &Call<'_>) -> Option<Duration> {
        match self {
            Self::Never => None,
            Self::Milliseconds(index) => u64::try_from(call.int(index)).ok().map(Duration::from_millis),
            Self::Timespec(index) => {
                let [seconds, nanoseconds] = call.memory.words(call.arguments[index]).ok()?;
                Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanoseconds))
            }
        }
    }

    fn write(self, call: &mut Call<'_>, left: Duration) -> Result<()> {
        match self {
            Self::Never => {}
            Self::Milliseconds(index) => call.arguments[index] = left.as_nanos().div_ceil(1_000_000) as u64,
            Self::Timespec(index) => {
                let words = [left.as_secs(), left.subsec_nanos().into()];
                call.arguments[index] = call.put(words.map(u64::to_ne_bytes).as_flattened())?;
            }
        }
        Ok(())
    }
}

pub fn wait(call: &mut Call<'_>, timeout: Timeout) -> Outcome {
    let (thread, now) = (call.thread, Instant::now());
    let deadline = match call.state.deadlines.0.remove(&thread) {
        Some(deadline) => timeout.write(call, deadline.saturating_duration_since(now)).map(|()| Some(deadline))?,
        None => timeout.read(call).and_then(|timeout| now.checked_add(timeout)),
    };
    call.held.finish.push(Box::new(move |state, _, result| {
        if result != -i64::from(libc::EINTR) {
            return Ok(Some(result));
        }
        state.deadlines.0.extend(deadline.map(|deadline| (thread, deadline)));
        Ok(Some(sys::ptrace::restart_unless_handled(thread).unwrap_or(result)))
    }));
    Ok(Step::Run)
}
