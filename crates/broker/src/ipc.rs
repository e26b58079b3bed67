//! Gives the tests System V objects of their own, and removes those at the end. Each is made private, and the broker
//! keeps the keys.

use std::collections::HashMap;

use rustix::io::Errno;
use sys::ipc::Kind;

use crate::call::{Call, Outcome, Step};

/// By kind and id, the key.
#[derive(Default)]
pub struct Objects(HashMap<(Kind, i32), i32>);

impl Objects {
    fn with_key(&self, kind: Kind, key: i32) -> Option<i32> {
        let found = self.0.iter().find(|((own, _), known)| *own == kind && **known == key && key != libc::IPC_PRIVATE);
        found.map(|((_, id), _)| *id)
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        // It fails for one that has gone.
        self.0.keys().for_each(|(kind, id)| _ = sys::ipc::remove(*kind, *id));
    }
}

/// `flags` is the number of that argument.
pub fn get(call: &mut Call<'_>, kind: Kind, flags: usize) -> Outcome {
    let (key, flags) = (call.int(0), call.int(flags));
    if key != libc::IPC_PRIVATE {
        let is_exclusive = flags & libc::IPC_CREAT != 0 && flags & libc::IPC_EXCL != 0;
        match call.state.objects.with_key(kind, key) {
            Some(_) if is_exclusive => return Err(Errno::EXIST),
            Some(id) => return Ok(Step::Answer(id.into())),
            None if flags & libc::IPC_CREAT == 0 => return Err(Errno::NOENT),
            None => call.arguments[0] = libc::IPC_PRIVATE as u64,
        }
    }
    call.held.finish.push(Box::new(move |state, _, result| {
        let Ok(id @ 0..) = i32::try_from(result) else { return Ok(Some(result)) };
        // Another thread may have got there first.
        let is_taken = state.objects.with_key(kind, key).is_some();
        state.objects.0.insert((kind, id), if is_taken { libc::IPC_PRIVATE } else { key });
        Ok((!is_taken).then_some(result))
    }));
    Ok(Step::Run)
}

pub fn only_ours(call: &mut Call<'_>, kind: Kind) -> Outcome {
    if call.state.objects.0.contains_key(&(kind, call.int(0))) { Ok(Step::Run) } else { Err(Errno::INVAL) }
}

/// With this flag it could replace the region.
pub fn attach(call: &mut Call<'_>) -> Outcome {
    if call.int(2) & libc::SHM_REMAP != 0 { Err(Errno::INVAL) } else { only_ours(call, Kind::Memory) }
}

/// `command` is the number of that argument.
pub fn control(call: &mut Call<'_>, kind: Kind, command: usize) -> Outcome {
    let (id, step) = (call.int(0), only_ours(call, kind)?);
    if call.int(command) & 0xff == libc::IPC_RMID {
        // Memory that is attached can still be attached again, as X11's clients rely on.
        match kind {
            Kind::Memory => call.state.objects.0.insert((kind, id), libc::IPC_PRIVATE),
            _ => call.state.objects.0.remove(&(kind, id)),
        };
    }
    Ok(step)
}
