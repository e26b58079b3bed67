//! Looks at the caps many times a second, on a thread of its own, since counting files can take a while.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use protocol::{Cause, Ending, Failure};
use tokio::sync::mpsc::UnboundedSender;

use super::limits::{Budget, Limit};
use super::supervise::News;
use crate::events::Recorder;
use crate::sandbox::{Inside, disk, meter};

const INTERVAL: Duration = Duration::from_millis(50);
const DISK_FULL: &str = "the disk that holds the tests' files is full, so the run was stopped. Free some space, or \
    point RUNNER_TEMP at a larger disk";

/// The most that the tests were seen to use.
#[derive(Clone, Copy, Debug, Default)]
pub struct Used {
    pub memory: u64,
    pub cpu_time: Duration,
}

pub struct Watch {
    stop: mpsc::Sender<Option<Ending>>,
    thread: JoinHandle<Used>,
}

impl Watch {
    pub fn start(
        inside: &Arc<Inside>,
        budget: &Budget,
        recorder: &Arc<Recorder>,
        news: UnboundedSender<News>,
    ) -> io::Result<Self> {
        let (inside, budget, recorder) = (inside.clone(), budget.clone(), recorder.clone());
        let (stop, stopped) = mpsc::channel();
        let disk = disk::Gauge::new(inside.clone());
        let thread = thread::Builder::new().spawn(move || {
            let mut watcher = Watcher { inside, budget, disk, used: Used::default(), news };
            let mut pause = INTERVAL;
            let ending: Option<Ending> = loop {
                match stopped.recv_timeout(pause) {
                    Err(mpsc::RecvTimeoutError::Timeout) => recorder.flush(),
                    stopped => break stopped.ok().flatten(),
                }
                let started = Instant::now();
                watcher.look(None);
                pause = (started.elapsed() * 10).clamp(INTERVAL, INTERVAL * 5);
            };
            ending.inspect(|ending| watcher.look(Some(ending)));
            watcher.used
        })?;
        Ok(Self { stop, thread })
    }

    /// Takes a last look, whose news has been sent by the time that this returns.
    pub fn finish(self, ending: Option<&Ending>) -> Used {
        _ = self.stop.send(ending.cloned());
        self.thread.join().unwrap_or_default()
    }
}

struct Watcher {
    inside: Arc<Inside>,
    budget: Budget,
    disk: disk::Gauge,
    used: Used,
    news: UnboundedSender<News>,
}

impl Watcher {
    fn look(&mut self, ending: Option<&Ending>) {
        let Budget { cpu_time, disk, ref caps, .. } = self.budget;
        let mut reading = meter::read(&self.inside, cpu_time.is_some());
        let mut out_of_memory = reading.killed_for_memory || ending.is_some_and(|ending| ending.ran_out_of_memory);
        if self.inside.groups.memory.is_none() && reading.memory > caps.memory.value {
            reading.memory = meter::proportional_memory(&self.inside);
            out_of_memory |= reading.memory > caps.memory.value;
        }
        let (largest_process, reaped_time) = ending.map(|end| (end.largest_process, end.cpu_time)).unwrap_or_default();
        self.used.memory = self.used.memory.max(reading.memory).max(largest_process);
        self.used.cpu_time = self.used.cpu_time.max(reading.cpu_time).max(reaped_time);
        let left: u64 = ending.iter().flat_map(|ending| &ending.left).map(|(_, count)| count).sum();
        let was_stopped = reading.refused_a_process || ending.is_some_and(|ending| ending.had_too_many_threads);
        let disk = self.disk.level(disk, ending.is_some());
        let hits = [
            (Limit::CpuTime, cpu_time.is_some_and(|cap| self.used.cpu_time > cap)),
            (Limit::Memory, out_of_memory),
            (Limit::Processes, was_stopped || reading.threads.max(left) > caps.processes.value),
            (Limit::Disk, disk == disk::Level::OverCap),
        ];
        hits.into_iter().filter(|(_, is_hit)| *is_hit).for_each(|(limit, _)| _ = self.news.send(News::Limit(limit)));
        if disk == disk::Level::Full {
            _ = self.news.send(News::Trouble(Failure::new(Cause::Other, DISK_FULL)));
        }
    }
}
