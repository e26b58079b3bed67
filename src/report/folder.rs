//! The result folder. `report.json` appears last, so a folder that has it is whole.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sys::Beneath;

use super::{Report, SCHEMA, markdown, sarif};

pub const REPORT: &str = "report.json";
const UNFINISHED_REPORT: &str = ".report.json.part";
pub const EVENTS: &str = "events.jsonl";
pub const APP_LOG: &str = "app.log";
const SUMMARY: &str = "summary.md";
const SARIF: &str = "findings.sarif";

/// GitHub drops a step summary of more than 1 MiB.
const MAX_SUMMARY_BYTES: usize = 1_000_000;
const MAX_REPORT_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    root: Beneath,
}

impl Folder {
    /// Makes the folder and removes an earlier run's results, so that a stale pass cannot survive.
    pub fn create(path: &Path) -> io::Result<Self> {
        // A trailing slash or dot would make the kernel follow a link in spite of `NOFOLLOW`.
        let path: PathBuf = path.components().collect();
        if path.is_symlink() {
            return Err(io::Error::other("it is a symbolic link; name a real folder"));
        }
        fs::create_dir_all(&path)?;
        let folder = Self::open(path)?;
        [REPORT, EVENTS, APP_LOG, SUMMARY, SARIF].into_iter().try_for_each(|name| folder.remove(name))?;
        Ok(folder)
    }

    fn open(path: PathBuf) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(Self { root: rustix::fs::open(&path, flags, Mode::empty())?.into(), path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn events_file(&self) -> io::Result<File> {
        self.new_file(EVENTS)
    }

    pub fn app_log(&self) -> io::Result<File> {
        self.new_file(APP_LOG)
    }

    pub fn write(&self, report: &Report) -> io::Result<()> {
        self.new_file(SUMMARY)?.write_all(markdown(report, MAX_SUMMARY_BYTES).as_bytes())?;
        self.new_file(SARIF)?.write_all(sarif(&report.findings).as_bytes())?;
        self.write_report(report)
    }

    fn write_report(&self, report: &impl Serialize) -> io::Result<()> {
        let mut json = io::BufWriter::new(self.new_file(UNFINISHED_REPORT)?);
        serde_json::to_writer_pretty(&mut json, report)?;
        json.write_all(b"\n")?;
        json.flush()?;
        Ok(rustix::fs::renameat(&self.root, UNFINISHED_REPORT, &self.root, REPORT)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match rustix::fs::unlinkat(&self.root, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(error) => Err(io::Error::new(error.kind(), format!("cannot replace {name}: {error}"))),
        }
    }

    /// Always a new file, so that neither a symbolic nor a hard link is written through.
    fn new_file(&self, name: &str) -> io::Result<File> {
        self.remove(name)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        Ok(self.root.open_with(Path::new(name), flags, Mode::from_raw_mode(0o644))?.into())
    }
}

/// Sets `new` on the findings at these files and lines. All else stays, a later release's fields included.
pub fn mark_new(folder: &Path, marks: &HashMap<(Option<String>, Option<u32>), Option<bool>>) -> io::Result<()> {
    let folder = Folder::open(folder.into())?;
    let json = folder.root.read(Path::new(REPORT), MAX_REPORT_BYTES)?;
    let mut report: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(&json).0)?;
    let findings = report.get_mut("findings").and_then(Value::as_array_mut).into_iter().flatten();
    for finding in findings.filter_map(Value::as_object_mut) {
        let field = |name| finding.get(name).unwrap_or(&Value::Null);
        let place = (Deserialize::deserialize(field("file"))?, Deserialize::deserialize(field("line"))?);
        finding.insert("new".into(), marks.get(&place).copied().flatten().into());
    }
    folder.write_report(&report)
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("the folder has no report.json: the run was interrupted before it finished")]
    Interrupted,
    #[error("{0}")]
    Unreadable(String),
}

pub fn read(folder: &Path) -> Result<Report, ReadError> {
    #[derive(Deserialize)]
    struct Version {
        schema: u32,
    }

    let unreadable = |cause: String| ReadError::Unreadable(format!("{}: {cause}", folder.join(REPORT).display()));
    let corrupt = |error: serde_json::Error| unreadable(format!("not a valid report: {error}"));
    let root = Beneath::open(folder)
        .map_err(|error| ReadError::Unreadable(format!("cannot open the folder {}: {error}", folder.display())))?;
    let json = root.read(Path::new(REPORT), MAX_REPORT_BYTES).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => ReadError::Interrupted,
        io::ErrorKind::FileTooLarge => unreadable(format!("larger than {} MiB", MAX_REPORT_BYTES >> 20)),
        _ => unreadable(error.to_string()),
    })?;
    let (json, _, false) = encoding_rs::UTF_8.decode(&json) else {
        return Err(unreadable("not a valid report: it is not UTF-8".into()));
    };
    let json = json.as_bytes();
    match serde_json::from_slice::<Version>(json).map_err(corrupt)?.schema {
        newer if newer > SCHEMA => {
            Err(unreadable(format!("schema {newer} is newer than this release's {SCHEMA}; update contain-tests")))
        }
        _ => serde_json::from_slice(json).map_err(corrupt),
    }
}
