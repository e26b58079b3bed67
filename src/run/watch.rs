//! Looks at the caps many times a second, on a thread of its own, since counting files can take a while.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;

use super::budget::{Budget, Limit};
use super::supervise::News;
use crate::audit::Audit;
use crate::sandbox::{Ending, Inside, disk, meter};

const INTERVAL: Duration = Duration::from_millis(50);

pub struct Watch {
    stop: mpsc::Sender<Option<Ending>>,
    thread: JoinHandle<(u64, Vec<Limit>)>,
}

impl Watch {
    pub fn start(
        inside: &Arc<Inside>,
        budget: &Budget,
        audit: &Arc<Audit>,
        news: UnboundedSender<News>,
    ) -> io::Result<Self> {
        let (inside, budget, audit) = (inside.clone(), budget.clone(), audit.clone());
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            let mut watcher =
                Watcher { inside: &inside, budget: &budget, disk: disk::Gauge::new(&inside), peak_memory: 0 };
            let mut pause = INTERVAL;
            let ending: Option<Ending> = loop {
                match stopped.recv_timeout(pause) {
                    Err(mpsc::RecvTimeoutError::Timeout) => audit.flush(),
                    stopped => break stopped.ok().flatten(),
                }
                let started = Instant::now();
                watcher.look(None).into_iter().for_each(|limit| _ = news.send(News::Limit(limit)));
                pause = (started.elapsed() * 10).clamp(INTERVAL, INTERVAL * 5);
            };
            let limits = ending.as_ref().map(|ending| watcher.look(Some(ending))).unwrap_or_default();
            (watcher.peak_memory.max(ending.map_or(0, |ending| ending.largest_process)), limits)
        })?;
        Ok(Self { stop, thread })
    }

    /// Takes a last look, and returns the peak memory and the caps that it shows were hit.
    pub fn finish(self, ending: Option<&Ending>) -> (u64, Vec<Limit>) {
        _ = self.stop.send(ending.cloned());
        self.thread.join().unwrap_or_default()
    }
}

struct Watcher<'a> {
    inside: &'a Inside,
    budget: &'a Budget,
    disk: disk::Gauge<'a>,
    peak_memory: u64,
}

impl Watcher<'_> {
    fn look(&mut self, ending: Option<&Ending>) -> Vec<Limit> {
        let Budget { cpu_time, disk, caps, .. } = self.budget;
        let mut reading = meter::read(self.inside, cpu_time.is_some());
        let mut out_of_memory = reading.killed_for_memory;
        if self.inside.meters.memory.is_none() && reading.memory > caps.memory.value {
            reading.memory = meter::proportional_memory(&self.inside.proc);
            out_of_memory = reading.memory > caps.memory.value;
        }
        self.peak_memory = self.peak_memory.max(reading.memory);
        let cpu_used = ending.map_or(reading.cpu_time, |ending| ending.cpu_time.max(reading.cpu_time));
        let hits = [
            (Limit::CpuTime, cpu_time.is_some_and(|cap| cpu_used > cap)),
            (Limit::Memory, out_of_memory),
            (Limit::Processes, reading.refused_a_process || reading.threads > caps.processes.value),
            (Limit::Disk, self.disk.exceeds(*disk, ending.is_some())),
        ];
        hits.into_iter().filter_map(|(limit, is_hit)| is_hit.then_some(limit)).collect()
    }
}
