//! Calls that any signal ends with `EINTR`. A traced thread is woken even by one that it ignores, such as SIGCHLD, so
//! these go on for the time that is left, unless a handler runs.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};

use crate::call::{Call, Outcome, Step};

const INTERRUPTED: i64 = -(libc::EINTR as i64);

/// The number of the argument that has it.
#[derive(Clone, Copy)]
pub enum Timeout {
    Never,
    Milliseconds(usize),
    Timespec(usize),
}

/// By thread.
#[derive(Default)]
pub struct Deadlines {
    /// Of the call that it is about to make again.
    kept: HashMap<i32, Instant>,
    /// Of a call under way that cannot be told the time that is left, so the broker ends it.
    alarms: HashMap<i32, Instant>,
}

impl Deadlines {
    /// After a handler the call fails, and the next one has a time-out of its own.
    pub fn on_signal(&mut self, thread: i32, signal: i32) {
        if self.kept.contains_key(&thread) && crate::processes::has_handler(thread, signal) {
            self.forget(thread);
        }
    }

    pub fn forget(&mut self, thread: i32) {
        self.kept.remove(&thread);
        self.alarms.remove(&thread);
    }

    /// Ends the calls whose time is up, and says when the next one's is.
    pub fn ring(&mut self) -> Option<Duration> {
        let now = (!self.alarms.is_empty()).then(Instant::now)?;
        // It fails only for a thread that has been killed meanwhile.
        self.alarms.extract_if(|_, end| *end <= now).for_each(|(thread, _)| _ = sys::ptrace::interrupt(thread));
        self.alarms.values().min().map(|end| *end - now)
    }

    /// Gives the result that makes the thread start its call again.
    fn restart(&mut self, thread: i32, deadline: Option<Instant>) -> i64 {
        self.kept.extend(deadline.map(|deadline| (thread, deadline)));
        sys::ptrace::restart_unless_handled(thread).unwrap_or(INTERRUPTED)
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
    let deadline = match call.state.deadlines.kept.remove(&thread) {
        Some(deadline) => timeout.write(call, deadline.saturating_duration_since(now)).map(|()| Some(deadline))?,
        None => timeout.read(call).and_then(|timeout| now.checked_add(timeout)),
    };
    call.held.finish.push(Box::new(move |state, _, result| {
        Ok(Some(if result == INTERRUPTED { state.deadlines.restart(thread, deadline) } else { result }))
    }));
    Ok(Step::Run)
}

/// `timeout` is the socket's own, or zero.
pub fn wait_on_socket(call: &mut Call<'_>, timeout: Duration) {
    let (thread, kept) = (call.thread, call.state.deadlines.kept.remove(&call.thread));
    if timeout.is_zero() {
        return;
    }
    call.state.deadlines.alarms.extend(kept.map(|deadline| (thread, deadline)));
    let is_unix = || call.memory.read(call.arguments[1], 2).is_ok_and(|it| it == (libc::AF_UNIX as u16).to_ne_bytes());
    let expired = if call.number == libc::SYS_connect && !is_unix() { Errno::INPROGRESS } else { Errno::AGAIN };
    let deadline = kept.or(Instant::now().checked_add(timeout));
    call.held.finish.push(Box::new(move |state, _, result| {
        state.deadlines.forget(thread);
        match result {
            INTERRUPTED if deadline.is_some_and(|deadline| deadline <= Instant::now()) => Err(expired),
            INTERRUPTED => Ok(Some(state.deadlines.restart(thread, deadline))),
            _ => Ok(Some(result)),
        }
    }));
}
