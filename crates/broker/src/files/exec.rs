//! Runs a program that lies elsewhere, or a script whose interpreter does. The kernel would look for that by itself.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::io::{Errno, Result};

use super::{PathArgument, locate, open_regular};
use crate::audit;
use crate::call::{Call, Outcome, Step, errno};
use crate::region::SLOT_BYTES;

/// The kernel's own limits.
const MOST_INTERPRETERS: usize = 5;
const LONGEST_FIRST_LINE: u64 = 256;

/// `words` is the number of the argument that holds the command line.
pub fn execute(call: &mut Call<'_>, path: PathArgument, words: usize) -> Outcome {
    let spelt = path.text(call)?;
    if spelt.is_empty() {
        return Ok(Step::Run);
    }
    audit::asks_for_program(call, path.folder(call), &spelt);
    let mut program = locate(call, path.folder(call), &spelt, true)?;
    // What takes the place of the first word.
    let (mut front, mut is_elsewhere) = (vec![spelt.clone()], program.is_elsewhere);
    for _ in 0..MOST_INTERPRETERS {
        let Some(line) = interpreter(&program.real) else { break };
        program = locate(call, libc::AT_FDCWD, &line[0], true)?;
        is_elsewhere |= program.is_elsewhere;
        front.splice(0..0, line);
    }
    if !is_elsewhere {
        return Ok(Step::Run);
    }
    // A process is named for the last part of the path that it was started by.
    let name = Path::new(OsStr::from_bytes(&spelt)).file_name().filter(|name| Some(*name) != program.real.file_name());
    if let Some(name) = name {
        let folder = call.temporary();
        let link = call.remove_afterwards(folder.join(name));
        std::fs::create_dir(folder).and_then(|()| std::os::unix::fs::symlink(&program.real, &link)).map_err(errno)?;
        program.real = link;
    }
    call.arguments[path.path] = call.put_path(&program.real)?;
    if front.len() > 1 {
        let mut pointers = front.iter().map(|word| call.put_text(word)).collect::<Result<Vec<_>>>()?;
        pointers.extend(pointers_at(call, call.arguments[words])?.into_iter().skip(1).chain([0]));
        call.arguments[words] = call.put(&Vec::from_iter(pointers.into_iter().flat_map(u64::to_ne_bytes)))?;
    }
    Ok(Step::Run)
}

fn pointers_at(call: &Call<'_>, address: u64) -> Result<Vec<u64>> {
    let mut pointers = Vec::new();
    for offset in (0..SLOT_BYTES).step_by(8) {
        match if address == 0 { [0] } else { call.memory.words(address.wrapping_add(offset))? } {
            [0] => return Ok(pointers),
            [pointer] => pointers.push(pointer),
        }
    }
    Err(Errno::TOOBIG)
}

/// The interpreter of an executable script, and its one argument if it has any.
fn interpreter(real: &Path) -> Option<Vec<Vec<u8>>> {
    rustix::fs::access(real, rustix::fs::Access::EXEC_OK).ok()?;
    let mut start = Vec::with_capacity(LONGEST_FIRST_LINE as usize);
    open_regular(real).ok()??.take(LONGEST_FIRST_LINE).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|byte| b"\n\0".contains(byte)).next()?;
    let is_blank = |byte: &u8| b" \t".contains(byte);
    let trim = |text: &'_ [u8]| {
        let (first, last) = (text.iter().position(|it| !is_blank(it))?, text.iter().rposition(|it| !is_blank(it))?);
        Some(text[first..=last].to_vec())
    };
    Some(trim(line)?.splitn(2, is_blank).filter_map(trim).collect())
}
