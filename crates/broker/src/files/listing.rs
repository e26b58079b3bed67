//! Makes the listing of one of the runner's folders agree with the view.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::call::{Call, Outcome, Step};

/// In a `linux_dirent64`.
const LENGTH_AT: usize = 16;
const NAME_AT: usize = 19;

pub fn list(call: &mut Call<'_>) -> Outcome {
    let Ok(folder) = call.descriptor_path(call.int(0)).read_link() else { return Ok(Step::Run) };
    let is_proc = folder == Path::new("/proc");
    let Some(listing) = call.state.view.listings.get(folder.as_os_str()).cloned().or(is_proc.then(Default::default))
    else {
        return Ok(Step::Run);
    };
    // They go after the first batch of real entries.
    let position = sys::read_small(format!("/proc/{}/fdinfo/{}", call.thread, call.int(0))).unwrap_or_default();
    let added = listing.added.iter().filter(|_| position.starts_with("pos:\t0\n"));
    let mut added = Vec::from_iter(added.flat_map(|(name, is_folder)| entry(name, *is_folder)));
    let (address, size) = (call.arguments[1], call.arguments[2] as u32 as usize);
    added.truncate(if added.len() < size / 2 { added.len() } else { 0 });
    call.arguments[2] = (size - added.len()) as u64;
    call.held.finish.push(Box::new(move |state, memory, length| {
        let Ok(length @ 1..) = usize::try_from(length) else { return Ok(Some(length)) };
        let is_hidden = |name: &[u8]| match str::from_utf8(name).ok().and_then(|name| name.parse().ok()) {
            Some(pid) if is_proc => !state.members.has(pid),
            _ => listing.hidden.iter().any(|hidden| hidden.as_bytes() == name),
        };
        let (real, mut shown) = (memory.read(address, length)?, Vec::new());
        let mut rest = &real[..];
        while let Some((entry, others)) = entry_length(rest).and_then(|length| rest.split_at_checked(length)) {
            let name = entry[NAME_AT..].split(|byte| *byte == 0).next().unwrap_or_default();
            shown.extend(if is_hidden(name) { &[] } else { entry });
            rest = others;
        }
        shown.extend(added);
        // An empty batch would end the listing.
        let result = Some(shown.len() as i64).filter(|length| *length > 0);
        shown.resize(shown.len().max(length), 0);
        memory.write(address, &shown).map(|()| result)
    }));
    Ok(Step::Run)
}

fn entry_length(entries: &[u8]) -> Option<usize> {
    Some(u16::from_ne_bytes(*entries.get(LENGTH_AT..)?.first_chunk()?).into()).filter(|length| *length > NAME_AT)
}

fn entry(name: &OsStr, is_folder: bool) -> Vec<u8> {
    let length = (NAME_AT + name.len() + 1).next_multiple_of(8);
    let (any_inode, kind) = (1u64.to_ne_bytes(), if is_folder { libc::DT_DIR } else { libc::DT_REG });
    let mut entry = [&any_inode[..], &[0; 8], &(length as u16).to_ne_bytes(), &[kind], name.as_bytes()].concat();
    entry.resize(length, 0);
    entry
}
