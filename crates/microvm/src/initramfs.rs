//! The guest's first files, as a cpio archive in memory.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::Doing;

/// Its files' names sort in the order in which to load them.
pub const MODULES: &str = "/modules";

/// `files` has each one's path in the guest, and here.
pub fn build(files: &[(PathBuf, PathBuf)], modules: &[PathBuf]) -> io::Result<File> {
    let numbered = |(index, module): (usize, &PathBuf)| {
        let name = module.file_name().unwrap_or_default().display();
        (PathBuf::from(format!("{MODULES}/{index:03}-{name}")), module.clone())
    };
    let files = Vec::from_iter(files.iter().cloned().chain(modules.iter().enumerate().map(numbered)));
    let folders = BTreeSet::from_iter(files.iter().flat_map(|(path, _)| path.ancestors().skip(1)));
    let mut archive = File::from(memfd_create("initramfs", MemfdFlags::CLOEXEC)?);
    for folder in folders.into_iter().chain([Path::new(MODULES)]) {
        header(&mut archive, folder, libc::S_IFDIR, 0)?;
    }
    for (path, source) in &files {
        let file = File::open(source).doing(format_args!("read {}", source.display()))?;
        let length = file.metadata()?.len();
        header(&mut archive, path, libc::S_IFREG, length)?;
        io::copy(&mut file.take(length), &mut archive)?;
        pad(&mut archive)?;
    }
    header(&mut archive, "TRAILER!!!".as_ref(), 0, 0).map(|()| archive)
}

fn header(archive: &mut File, path: &Path, kind: u32, length: u64) -> io::Result<()> {
    let name = path.to_string_lossy();
    let fields = [0, u64::from(kind | 0o755), 0, 0, 1, 0, length, 0, 0, 0, 0, name.len() as u64 + 1, 0];
    archive.write_all(format!("070701{}{name}\0", fields.map(|field| format!("{field:08x}")).concat()).as_bytes())?;
    pad(archive)
}

fn pad(archive: &mut File) -> io::Result<()> {
    let missing = archive.stream_position()?.wrapping_neg() % 4;
    archive.write_all(&[0; 4][..missing as usize])
}
