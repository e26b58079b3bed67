//! Unix sockets. The tests reach those in their own folders and those that the policy names, and have abstract names of
//! their own.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::Address;
use crate::call::Call;
use crate::files::{locate, path_of, pin, with_path};

/// Past it the names are forgotten, which changes only what `getsockname` says.
const MOST_NAMES: usize = 1 << 14;
const LONGEST_NAME: usize = 107;

fn address(path: PathBuf) -> Address {
    Address::Path(path.into_os_string().into_vec())
}

pub(super) fn own_abstract(call: &Call<'_>, name: &[u8]) -> Address {
    let prefix = call.state.network.aliases.prefix();
    // Some programs pad every name to the full length, which leaves no room.
    let digest = (prefix.len() + name.len() > LONGEST_NAME)
        .then(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(name).to_string());
    Address::Abstract([prefix.as_bytes(), digest.as_ref().map_or(name, String::as_bytes)].concat())
}

/// The kernel gets a second name of the very socket that was judged, in a folder that the tests cannot change.
pub(super) fn reach(call: &mut Call<'_>, path: &[u8]) -> Result<Address> {
    let (socket, real) = with_path(locate(call, libc::AT_FDCWD, path, true)?.into_object(true)?)?;
    if call.state.view.layout.sockets.contains(&real) {
        return Ok(address(real));
    }
    if !call.state.view.is_writable(&real) || !fs::FileType::from_raw_mode(fs::fstat(&socket)?.st_mode).is_socket() {
        return Err(Errno::CONNREFUSED);
    }
    let link = call.temporary();
    fs::linkat(fs::CWD, path_of(&socket), fs::CWD, &link, AtFlags::SYMLINK_FOLLOW).map(|()| address(link))
}

/// The real path may be too long for an address. So the socket is bound at a short one, and then moved.
pub(super) fn bind(call: &mut Call<'_>, path: Vec<u8>) -> Result<Address> {
    let real = locate(call, libc::AT_FDCWD, &path, false)?.real;
    let (parent, name) = real.parent().zip(real.file_name()).ok_or(Errno::ADDRINUSE)?;
    let ((folder, real_folder), name) = (pin(parent, true)?, name.to_owned());
    if real.symlink_metadata().is_ok() {
        return Err(Errno::ADDRINUSE);
    }
    if !call.state.view.is_writable(&real_folder) {
        return Err(Errno::ROFS);
    }
    call.state.counter += 1;
    let first = call.remove_afterwards(call.state.view.layout.binds.join(format!("{:x}", call.state.counter)));
    let bound = address(first.clone());
    call.on_success(move |state, _, result| {
        let moved = fs::renameat_with(fs::CWD, &first, folder, name, RenameFlags::NOREPLACE);
        moved.map_err(|errno| if errno == Errno::EXIST { Errno::ADDRINUSE } else { errno })?;
        let names = &mut state.network.unix_names;
        if names.len() == MOST_NAMES {
            names.clear();
        }
        names.insert(first.into_os_string().into_vec(), path);
        Ok(result)
    });
    Ok(bound)
}
