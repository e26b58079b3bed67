//! Walks the stack of a thread that sleeps in a system call, on x86-64, with the tables that panics use.

use std::collections::HashMap;
use std::fs::File;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext, UnwindSection, X86_64,
};

use super::elf;

const MOST_FRAMES: usize = 512;
const MOST_MODULES: usize = 8;

/// A program or a library, with the addresses that it was linked for.
struct Module {
    first_address: u64,
    index: Vec<u8>,
    frames: Vec<u8>,
    bases: BaseAddresses,
}

#[derive(Clone, Copy)]
struct Registers {
    counter: u64,
    stack: u64,
    /// The kernel does not tell it.
    frame: Option<u64>,
}

enum Step {
    Caller(Registers),
    End,
}

/// The modules of one program, by their line's end in `maps`.
#[derive(Default)]
pub struct Unwinder(HashMap<String, Module>);

impl Unwinder {
    /// The addresses of the calls in the file that ends in `program`, innermost first. Nothing unless it reaches the thread's start.
    pub fn calls(&mut self, memory: &File, maps: &str, program: &str, stack: u64, counter: u64) -> Option<Vec<u64>> {
        let (mut registers, mut calls) = (Registers { counter, stack, frame: None }, Vec::new());
        for _ in 0..MOST_FRAMES {
            let call = registers.counter.checked_sub(1)?;
            let (start, file) = mapped_file(maps, call)?;
            if !self.0.contains_key(file) && self.0.len() < MOST_MODULES {
                self.0.insert(file.into(), Module::read(memory, start)?);
            }
            let module = self.0.get(file)?;
            let shift = start.wrapping_sub(module.first_address);
            if file.ends_with(program) {
                calls.push(call.wrapping_sub(shift));
            }
            match module.step(memory, shift, registers)? {
                Step::Caller(caller) => registers = caller,
                Step::End => return Some(calls),
            }
        }
        None
    }
}

/// Where the file that holds an address begins, and its device, inode and path.
fn mapped_file(maps: &str, address: u64) -> Option<(u64, &str)> {
    let mut first = None;
    for line in maps.lines() {
        let [range, _, offset, file] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { return None };
        let (start, end) = range.split_once('-')?;
        let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        if offset.bytes().all(|digit| digit == b'0') && first.is_none_or(|(_, known)| known != file) {
            first = Some((start, file));
        }
        if (start..end).contains(&address) {
            return first.filter(|(_, known)| *known == file);
        }
    }
    None
}

impl Module {
    fn read(memory: &File, start: u64) -> Option<Self> {
        let segments = elf::segments(memory, start)?;
        let of_kind = |wanted| segments.iter().filter(move |(kind, _)| *kind == wanted).map(|(_, range)| range);
        let (first_address, index) = (of_kind(elf::LOAD).next()?.start, of_kind(elf::FRAME_INDEX).next()?);
        let read =
            |from: u64, to: u64| elf::read(memory, start.wrapping_add(from).wrapping_sub(first_address), to - from);
        let (bases, index) = (BaseAddresses::default().set_eh_frame_hdr(index.start), read(index.start, index.end)?);
        let frames = EhFrameHdr::new(&index, LittleEndian).parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()?;
        let end = of_kind(elf::LOAD).find(|range| range.contains(&frames))?.end;
        Some(Self { first_address, index, bases: bases.set_eh_frame(frames), frames: read(frames, end)? })
    }

    fn step(&self, memory: &File, shift: u64, now: Registers) -> Option<Step> {
        let (call, frames) =
            (now.counter.wrapping_sub(1).wrapping_sub(shift), EhFrame::new(&self.frames, LittleEndian));
        let index = EhFrameHdr::new(&self.index, LittleEndian).parse(&self.bases, 8).ok()?;
        let function = index.table()?.fde_for_address(&frames, &self.bases, call, EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row = function.unwind_info_for_address(&frames, &self.bases, &mut context, call).ok()?;
        let Some(RegisterRule::Offset(return_address)) = row.register(X86_64::RA) else { return Some(Step::End) };
        let base = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => now.stack.checked_add_signed(offset)?,
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
                let code = || elf::read(memory, function.initial_address().wrapping_add(shift), 32);
                now.frame.or_else(|| now.stack.checked_add(frame_size(&code()?)?))?.checked_add_signed(offset)?
            }
            _ => return None,
        };
        let saved = |offset| Some(elf::number(&elf::read(memory, base.checked_add_signed(offset)?, 8)?, 0..8));
        let frame = match row.register(X86_64::RBP) {
            Some(RegisterRule::Offset(offset)) => saved(offset),
            _ => now.frame,
        };
        Some(Step::Caller(Registers { counter: saved(return_address)?, stack: base, frame }))
    }
}

/// How far the usual start of a function takes the stack pointer below its frame pointer.
fn frame_size(code: &[u8]) -> Option<u64> {
    const PUSH_RBP_AND_SET_IT: &[u8] = b"\x55\x48\x89\xe5";
    let (mut rest, mut pushed) = (code.strip_prefix(PUSH_RBP_AND_SET_IT)?, 0);
    loop {
        match rest {
            [0x50 | 0x53, after @ ..] | [0x41, 0x54..=0x57, after @ ..] => (rest, pushed) = (after, pushed + 8),
            // `sub rsp`, with one byte and with four.
            [0x48, 0x83, 0xec, ..] => return Some(pushed + elf::number(rest, 3..4)),
            [0x48, 0x81, 0xec, ..] => return Some(pushed + elf::number(rest, 3..7)),
            _ => return Some(pushed),
        }
    }
}
