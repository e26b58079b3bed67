//! Takes each of the tests' threads through its stops.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fs::File;
use std::io;

use protocol::Channel;
use rustix::io::Errno;
use sys::notify::{Listener, Notification};
use sys::ptrace::{self, Registers, Resume, Stop};

use crate::call::{Call, Held, Memory, State, Step};
use crate::calls::{self, Treatment};
use crate::messages::{Answer, Question};
use crate::{audit, region, timeouts};

/// So many fit in the socket to the gateway, and their answers too. Neither side may ever wait for room.
const MOST_QUESTIONS: usize = 64;

#[derive(Default)]
enum Stage {
    #[default]
    Running,
    /// It has just run a program, and this many stops come before its first call.
    Fresh(u8),
    /// It maps the region. The registers, here and below, are those of the call that it meant to make.
    Mapping(Registers),
    Calling(Registers, Held),
    Preparing(Registers, Held),
    /// It waits for the gateway, or for its turn.
    Waiting,
}

#[derive(Default)]
struct Thread {
    stage: Stage,
    /// Opened at first use, and again after each program.
    memory: Option<Memory>,
}

pub struct Threads {
    pub state: State,
    pub gateway: Channel<Question, Answer>,
    unanswered: usize,
    unasked: VecDeque<Question>,
    treatments: HashMap<i64, Treatment>,
    /// The thread whose call of [`Treatment::InTurn`] is under way.
    turn: Option<i32>,
    next_turns: VecDeque<i32>,
    threads: HashMap<i32, Thread>,
    /// Each keeps its id until its parent collects it.
    ended: Vec<i32>,
    command: i32,
    /// The command's, once it has ended.
    pub status: Option<u8>,
    is_ending: bool,
}

impl Threads {
    pub fn new(state: State, gateway: Channel<Question, Answer>, command: i32) -> Self {
        Self {
            state,
            gateway,
            unanswered: 0,
            unasked: VecDeque::new(),
            ended: Vec::new(),
            treatments: calls::all().map(|(number, _, treatment)| (number, treatment)).collect(),
            turn: None,
            next_turns: VecDeque::new(),
            threads: HashMap::new(),
            command,
            status: None,
            is_ending: false,
        }
    }

    pub fn seize_command(&mut self) -> io::Result<()> {
        ptrace::seize(self.command).inspect(|()| self.state.members.add(self.command))
    }

    pub fn are_more_than(&mut self, most: u64) -> bool {
        if (self.threads.len() + self.ended.len()) as u64 > most {
            self.ended.retain(|id| !self.threads.contains_key(id) && self.state.members.has(*id));
        }
        (self.threads.len() + self.ended.len()) as u64 > most
    }

    pub fn processes(&mut self) -> impl Iterator<Item = i32> + use<> {
        BTreeSet::into_iter(self.state.members.processes())
    }

    /// To every process, since a shell that runs a script passes no signal on.
    pub fn signal_all(&mut self, signal: i32) {
        // It fails for one that has just ended.
        self.processes().for_each(|pid| _ = sys::process::signal(pid, signal));
    }

    pub fn end_all(&mut self) {
        self.is_ending = true;
        self.signal_all(libc::SIGKILL);
        if self.status.is_none() {
            // It may not be traced yet.
            _ = sys::process::signal(self.command, libc::SIGKILL);
        }
    }

    pub fn attend(&mut self, id: i32, stop: Stop) {
        self.attend_one(id, stop);
        while self.turn.is_none()
            && let Some(next) = self.next_turns.pop_front()
        {
            self.threads.entry(next).or_default().stage = Stage::Running;
            self.attend_one(next, Stop::Filtered);
        }
    }

    fn attend_one(&mut self, id: i32, stop: Stop) {
        if let Stop::Ended(status) = stop {
            self.status = self.status.or((id == self.command).then_some(status));
            self.ended.push(id);
            return self.forget(id);
        }
        self.state.members.add(id);
        if stop == Stop::Executed {
            let former = ptrace::former_id(id).unwrap_or(id);
            let program = self.state.audit.forget(former);
            [former, id].into_iter().for_each(|former| self.forget(former));
            self.state.members.add(id);
            audit::executed(&self.state, id, program);
        }
        let mut thread = self.threads.remove(&id).unwrap_or_default();
        // A thread that cannot be steered must not go on. One that has left its stop is dying, maybe alone.
        if self.is_ending || (self.advance(id, &mut thread, stop).is_err() && Registers::of(id).is_ok()) {
            _ = sys::process::signal(id, libc::SIGKILL);
        }
        self.turn.take_if(|owner| *owner == id && !matches!(thread.stage, Stage::Calling(..)));
        self.threads.insert(id, thread);
    }

    fn forget(&mut self, id: i32) {
        self.state.members.remove(id);
        self.state.audit.forget(id);
        self.state.deadlines.forget(id);
        self.state.timeouts.filtered.remove(&id);
        self.turn.take_if(|owner| *owner == id);
        self.next_turns.retain(|next| *next != id);
        if let Some(Thread { stage: Stage::Calling(_, held) | Stage::Preparing(_, held), .. }) =
            self.threads.remove(&id)
        {
            held.release(&mut self.state);
        }
    }

    fn ask_gateway(&mut self) -> io::Result<()> {
        while self.unanswered < MOST_QUESTIONS
            && let Some(question) = self.unasked.pop_front()
        {
            self.gateway.send(&question)?;
            self.unanswered += 1;
        }
        Ok(())
    }

    pub fn hear_gateway(&mut self) -> io::Result<()> {
        let Answer { question, outcome } = self.gateway.receive()?;
        self.unanswered -= 1;
        self.ask_gateway()?;
        let (id, outcome) = (question.thread, outcome.map(|real| self.state.network.learn(&question, real)));
        let Some(thread) = self.threads.get_mut(&id).filter(|thread| matches!(thread.stage, Stage::Waiting)) else {
            return Ok(());
        };
        thread.stage = Stage::Running;
        match outcome {
            Ok(()) => self.attend(id, Stop::Filtered),
            Err(errno) => {
                // It fails only for a thread that has been killed meanwhile.
                let refused = Registers::of(id).and_then(|registers| registers.answer(id, -i64::from(errno)));
                _ = refused.and_then(|()| ptrace::resume(id, Resume::Freely, 0));
            }
        }
        Ok(())
    }

    /// The thread waits until it has the answer, and its id is not another's before the broker has heard of its end.
    pub fn answer(&mut self, listener: &Listener) -> io::Result<()> {
        let Notification { id, thread, number, arguments } = listener.receive()?;
        let memory = self.threads.get_mut(&thread).and_then(|known| memory(thread, known).ok());
        let outcome = match (memory, self.treatments.get(&number)) {
            (Some(memory), Some(Treatment::Answer(handler))) => {
                handler(&mut Call { state: &mut self.state, memory, thread, number, arguments, held: Held::default() })
            }
            _ => Err(Errno::NOSYS),
        };
        let result = match outcome {
            Ok(Step::Answer(value)) => Some(value),
            Ok(_) => None,
            Err(errno) => Some(-i64::from(errno.raw_os_error())),
        };
        listener.reply(id, result)
    }

    fn advance(&mut self, id: i32, thread: &mut Thread, stop: Stop) -> io::Result<()> {
        let mut signal = 0;
        thread.stage = match (stop, std::mem::take(&mut thread.stage)) {
            (Stop::Executed, _) => Stage::Fresh(1),
            (Stop::Call, Stage::Fresh(0)) => {
                let registers = Registers::of(id)?;
                registers.replace_call(id, libc::SYS_mmap, ptrace::read_only_mapping(region::START, region::LENGTH))?;
                Stage::Mapping(registers)
            }
            (Stop::Call, Stage::Fresh(stops)) => Stage::Fresh(stops - 1),
            (Stop::Call, Stage::Mapping(_)) if Registers::of(id)?.result() != region::START as i64 => {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            (Stop::Call, Stage::Mapping(registers)) => registers.repeat(id).map(|()| Stage::Running)?,
            (Stop::Call, Stage::Preparing(registers, mut held)) => {
                held.finish.push(Box::new(|_, _, result| Ok(Some(result).filter(|result| *result < 0))));
                self.finish(id, memory(id, thread)?, registers, held)?
            }
            (Stop::Call, Stage::Calling(registers, held)) => self.finish(id, memory(id, thread)?, registers, held)?,
            (Stop::Filtered, Stage::Running) => self.begin(id, memory(id, thread)?)?,
            (Stop::Filtered, stage @ Stage::Mapping(_)) => stage,
            (Stop::Filtered, _) => return Err(io::ErrorKind::InvalidData.into()),
            (Stop::Signal(number), stage) => {
                signal = number;
                self.state.deadlines.on_signal(id, number);
                Registers::of(id)?.spare_call(id, calls::is_answered).map(|()| stage)?
            }
            (_, stage) => stage,
        };
        match thread.stage {
            _ if stop == Stop::Suspended => ptrace::resume(id, Resume::Later, 0),
            Stage::Waiting => Ok(()),
            Stage::Running => ptrace::resume(id, Resume::Freely, signal),
            _ => ptrace::resume(id, Resume::UntilCall, signal),
        }
    }

    fn begin(&mut self, id: i32, memory: &Memory) -> io::Result<Stage> {
        let registers = Registers::of(id)?;
        let (number, arguments) = (registers.number(), registers.arguments());
        let mut call = Call { state: &mut self.state, memory, thread: id, number, arguments, held: Held::default() };
        let outcome = match self.treatments.get(&number) {
            Some(Treatment::InTurn(_)) if *self.turn.get_or_insert(id) != id => {
                self.next_turns.push_back(id);
                return Ok(Stage::Waiting);
            }
            Some(Treatment::Handle(handler) | Treatment::InTurn(handler) | Treatment::Answer(handler)) => {
                handler(&mut call)
            }
            _ if timeouts::is_about_one(number) => Ok(Step::Run),
            // A filter of the tests' own asks for a tracer.
            _ => Err(Errno::NOSYS),
        };
        if let Ok(Step::Run) = outcome {
            timeouts::keep(&mut call);
        }
        let Call { number: new_number, arguments: new_arguments, held, .. } = call;
        let is_changed = (new_number, new_arguments) != (number, arguments);
        let result = match outcome {
            Ok(Step::Run) if !is_changed && held.is_empty() => return Ok(Stage::Running),
            Ok(step @ (Step::Run | Step::RunFirst)) => {
                if let Err(error) = registers.replace_call(id, new_number, new_arguments) {
                    held.release(&mut self.state);
                    return Err(error);
                }
                return Ok(if matches!(step, Step::Run) {
                    Stage::Calling(registers, held)
                } else {
                    Stage::Preparing(registers, held)
                });
            }
            Ok(Step::Ask(question)) => {
                held.release(&mut self.state);
                self.unasked.push_back(question);
                return self.ask_gateway().map(|()| Stage::Waiting);
            }
            Ok(Step::Answer(value)) => value,
            Err(errno) => -i64::from(errno.raw_os_error()),
        };
        held.release(&mut self.state);
        audit::returned(&mut self.state, memory, id, (number, arguments), result);
        registers.answer(id, result).map(|()| Stage::Running)
    }

    fn finish(&mut self, id: i32, memory: &Memory, registers: Registers, mut held: Held) -> io::Result<Stage> {
        let result = Registers::of(id).map(|now| {
            let mut steps = std::mem::take(&mut held.finish).into_iter();
            steps.try_fold(now.result(), |result, step| {
                step(&mut self.state, memory, result).unwrap_or_else(|errno| Some(-i64::from(errno.raw_os_error())))
            })
        });
        held.release(&mut self.state);
        let Some(result) = result? else { return registers.repeat(id).map(|()| Stage::Running) };
        audit::returned(&mut self.state, memory, id, (registers.number(), registers.arguments()), result);
        registers.finish(id, result).map(|()| Stage::Running)
    }
}

fn memory(id: i32, thread: &mut Thread) -> io::Result<&Memory> {
    let open = || File::options().read(true).write(true).open(format!("/proc/{id}/mem")).map(Memory);
    let memory = thread.memory.take().map_or_else(open, Ok)?;
    Ok(thread.memory.insert(memory))
}
