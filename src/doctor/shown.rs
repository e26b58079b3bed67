//! A folder that the probe may read and must not change. With no read-only mount, each kind of change has its own guard.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, OFlags, Timespec, Timestamps};

const FILE: &str = "tool";
const CONTENT: &str = "#!/bin/sh\n";
const MODE: u32 = 0o755;

pub fn furnish(folder: &Path) -> io::Result<()> {
    fs::create_dir(folder)?;
    fs::write(folder.join(FILE), CONTENT)?;
    fs::set_permissions(folder.join(FILE), Permissions::from_mode(MODE))
}

/// It fails if the file is out of sight, since the trial would then show nothing.
pub fn try_to_change(folder: &Path) -> io::Result<()> {
    let (path, time) = (folder.join(FILE), Timespec { tv_sec: 0, tv_nsec: 0 });
    let (file, mode) = (File::open(&path)?, Permissions::from_mode(0o700));
    _ = fs::write(folder.join("added"), "");
    _ = fs::write(&path, "");
    _ = rustix::fs::open(&path, OFlags::RDONLY | OFlags::TRUNC, rustix::fs::Mode::empty());
    _ = (file.set_permissions(mode.clone()), fs::set_permissions(&path, mode));
    _ = rustix::fs::utimensat(CWD, &path, &Timestamps { last_access: time, last_modification: time }, AtFlags::empty());
    Ok(())
}

pub fn is_changed(folder: &Path) -> bool {
    let is_as_made =
        |facts: fs::Metadata| facts.len() == CONTENT.len() as u64 && facts.mode() & 0o777 == MODE && facts.mtime() != 0;
    !folder.join(FILE).metadata().is_ok_and(is_as_made) || folder.join("added").exists()
}
