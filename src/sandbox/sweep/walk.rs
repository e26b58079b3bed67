//! Goes through the folders, and reads each file that may hold a secret. It follows no link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use policy::credential_files::IN_HOME;
use rustix::fs::{self, AtFlags, FileType};
use sys::Beneath;

use super::queue::Queue;
use super::{Area, Root, Rules, Seen, Suspect};
use crate::sandbox::git::{Commit, Repository};
use crate::sandbox::view::Language;
use crate::secrets::files::{self, Buffers, Kind};

/// A folder with a longer path is hidden, since a path to what it holds might not fit the kernel's limit.
const LONGEST_PATH: usize = 3500;
/// A folder's files are shared out in batches of this many, and a large file is a job by itself.
const BATCH: usize = 512;
const LARGE: u64 = 4 << 20;
/// What a git folder holds besides settings, logs and hooks.
const GITS_DATA: [&str; 8] = ["objects", "refs", "reftable", "packed-refs", "lfs", "index", "HEAD", "shallow"];
/// The bulk of a toolchain, beside its `bin`.
const LIBRARIES: [&str; 10] = ["lib", "lib64", "libexec", "include", "share", "src", "pkg", "test", "api", "jmods"];
/// A folder with both is the result of a run.
const RESULT_FILES: [&str; 2] = ["report.json", "events.jsonl"];

#[derive(Clone)]
struct Folder {
    path: PathBuf,
    area: Area,
    /// That of the checkout that holds it.
    commit: Option<Arc<Commit>>,
}

enum Job {
    Root(Root),
    Folder(Folder),
    Files(Folder, Vec<OsString>),
}

struct Walker<'a> {
    rules: &'a Rules<'a>,
    queue: &'a Queue<Job>,
    seen: &'a mut Seen,
    buffers: &'a mut Buffers,
}

pub fn walk(roots: Vec<Root>, rules: &Rules<'_>) -> Seen {
    let jobs = roots.into_iter().rev().map(Job::Root).collect();
    let parts = Queue::run(jobs, |job, (seen, buffers): &mut (Seen, Buffers), queue| {
        Walker { rules, queue, seen, buffers }.run(job);
    });
    parts.into_iter().fold(Seen::default(), |mut all, (part, _)| {
        all.suspects.extend(part.suspects);
        all.unread.extend(part.unread);
        all.project_folders.extend(part.project_folders);
        all.languages.extend(part.languages);
        all.git_configs.extend(part.git_configs);
        all.commits.extend(part.commits);
        all
    })
}

impl Walker<'_> {
    fn run(&mut self, job: Job) {
        let (path, done) = match job {
            Job::Root(root) => (root.path.clone(), self.root(root)),
            Job::Folder(folder) => (folder.path.clone(), self.folder(folder, true)),
            Job::Files(folder, names) => {
                let done = Beneath::open(&folder.path).map(|open| self.files(&folder, &open, &names));
                (folder.path, done)
            }
        };
        done.unwrap_or_else(|error| self.could_not_read(path, &error));
    }

    fn root(&mut self, Root { path, area, with_subfolders }: Root) -> io::Result<()> {
        let above = path.parent().unwrap_or(&path);
        let is_in_checkout = area == Area::Project && !path.join(".git").exists();
        let commit = is_in_checkout.then(|| Repository::around(above)).flatten().map(|it| self.read_commit(it));
        match path.file_name().filter(|_| !path.is_dir()) {
            Some(name) => self.queue.add(Job::Files(Folder { path: above.into(), area, commit }, vec![name.into()])),
            None => self.folder(Folder { path, area, commit }, with_subfolders)?,
        }
        Ok(())
    }

    fn read_commit(&mut self, repository: Repository) -> Arc<Commit> {
        let commit = Arc::new(Commit::checked_out_in(repository));
        self.seen.commits.push(commit.clone());
        commit
    }

    fn folder(&mut self, mut folder: Folder, with_subfolders: bool) -> io::Result<()> {
        if folder.path.as_os_str().len() > LONGEST_PATH {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        let (open, mut entries) = (Beneath::open(&folder.path)?, list(&folder.path)?);
        let has = |wanted: &str| entries.iter().any(|(name, _)| name == wanted);
        if self.is_private(&folder.path) || (self.is_in_temp(&folder.path) && RESULT_FILES.into_iter().all(has)) {
            self.seen.unread.push(folder.path);
            return Ok(());
        }
        let is_git_folder = has("HEAD") && (has("objects") || has("commondir"));
        if is_git_folder {
            folder.area = Area::GitFolder;
            entries.retain(|(name, _)| !GITS_DATA.iter().any(|data| name == *data));
        } else if let Some(repository) =
            (folder.area == Area::Project && has(".git")).then(|| Repository::at(&folder.path)).flatten()
        {
            folder.commit = Some(self.read_commit(repository));
        } else if matches!(folder.area, Area::Project | Area::Installation)
            && with_subfolders
            && folder.path != self.rules.workspace
            && (files::holds_dependencies(bytes(&folder.path)) || files::DEPENDENCY_MARKS.iter().any(|mark| has(mark)))
        {
            folder.area = Area::Dependencies;
        }
        if folder.area == Area::Project && self.rules.opened.contains(&folder.path) {
            folder.area = Area::Dependencies;
        }
        if folder.area == Area::Project && folder.path.starts_with(self.rules.workspace) {
            self.seen.project_folders.push(folder.path.clone());
            self.seen.languages.extend(entries.iter().filter_map(|(name, _)| Language::of(name)));
        }
        let mut names = Vec::new();
        for (name, kind) in entries {
            match kind {
                FileType::Directory if with_subfolders || name == ".git" => self.add_subfolder(&folder, &name),
                FileType::RegularFile if is_worth_a_look(folder.area, &name) => names.push(name),
                _ => {}
            }
        }
        while names.len() > BATCH {
            self.queue.add(Job::Files(folder.clone(), names.split_off(names.len() - BATCH)));
        }
        self.files(&folder, &open, &names);
        Ok(())
    }

    fn is_in_temp(&self, path: &Path) -> bool {
        self.rules.runner_temp.is_some_and(|temp| path.starts_with(temp))
    }

    /// A known credential file or folder, in a home that a step made for a tool.
    fn is_private(&self, path: &Path) -> bool {
        self.is_in_temp(path) && IN_HOME.iter().any(|known| path.ends_with(known))
    }

    /// Setup actions leave whole toolchains in the runner's temporary folder, and reading them would slow every job.
    fn is_unpacked_library(&self, parent: &Folder, name: &OsStr) -> bool {
        LIBRARIES.iter().any(|library| name == *library)
            && self.is_in_temp(&parent.path)
            && parent.path.join("bin").is_dir()
    }

    fn add_subfolder(&mut self, parent: &Folder, name: &OsStr) {
        let path = parent.path.join(name);
        if parent.area == Area::GitFolder && name == "git-crypt" {
            self.seen.unread.extend(Some(path).filter(|path| !self.rules.skipped.contains(path.as_os_str())));
        } else if !self.rules.skipped.contains(path.as_os_str()) {
            let area = match parent.area {
                _ if name == ".git" => Area::GitFolder,
                Area::Project if self.is_unpacked_library(parent, name) => Area::Installation,
                area => area,
            };
            self.queue.add(Job::Folder(Folder { path, area, commit: parent.commit.clone() }));
        }
    }

    fn files(&mut self, folder: &Folder, open: &Beneath, names: &[OsString]) {
        for name in names {
            let path = folder.path.join(name);
            let stat = || fs::statat(open, name, AtFlags::SYMLINK_NOFOLLOW).ok();
            if folder.commit.as_ref().is_some_and(|commit| commit.has_unchanged(&path, stat))
                || self.rules.skipped.contains(path.as_os_str())
            {
                continue;
            }
            if self.is_private(&path) {
                self.seen.unread.push(path);
                continue;
            }
            let read = open.file(Path::new(name)).and_then(|file| self.file(folder, &path, file, names.len() == 1));
            read.unwrap_or_else(|error| self.could_not_read(path, &error));
        }
    }

    fn file(&mut self, folder: &Folder, path: &Path, mut file: File, is_alone: bool) -> io::Result<()> {
        let (name, facts) = (path.file_name().unwrap_or_default(), file.metadata()?);
        let size = facts.len();
        if size > LARGE && !is_alone {
            self.queue.add(Job::Files(folder.clone(), vec![name.into()]));
            return Ok(());
        }
        let is_committed = |file: &mut File| {
            file.rewind().map(|()| folder.commit.as_ref().is_some_and(|commit| commit.has_content(file, size)))
        };
        if folder.area == Area::GitFolder && (name == "config" || name == "config.worktree") {
            self.seen.git_configs.extend((!is_committed(&mut file)?).then(|| path.into()));
            return Ok(());
        }
        if size == 0 || (folder.area == Area::System && files::is_compiled(&file)) {
            return Ok(());
        }
        let kind = self.kind_of(folder, path, &name.to_string_lossy());
        // A file that keeps growing must not keep the tests waiting.
        let found = self.rules.search.read(path, kind, file.by_ref().take(size), self.buffers)?;
        if (found.is_incomplete || !found.secrets.is_empty()) && !is_committed(&mut file)? {
            let commit = folder.commit.as_ref();
            self.seen.suspects.push(Suspect {
                is_tracked: commit.is_some_and(|commit| commit.has(path)),
                is_toolchains: folder.area == Area::Installation && self.is_in_temp(path),
                staged_copy: commit.and_then(|commit| commit.staged_copy(path)),
                path: path.into(),
                size,
                version: (&facts).into(),
                found,
            });
        }
        Ok(())
    }

    fn kind_of(&self, folder: &Folder, path: &Path, name: &str) -> Kind {
        let Rules { tests, workspace, .. } = self.rules;
        let is_test = || !tests.is_empty() && path.strip_prefix(workspace).is_ok_and(|inner| tests.covers(inner));
        match folder.area {
            Area::Project if is_test() => Kind::Code,
            Area::Project if self.is_in_temp(path) => Kind::in_system(bytes(&folder.path), name),
            Area::Project => Kind::of(name),
            Area::System | Area::Installation => Kind::in_system(bytes(&folder.path), name),
            Area::Dependencies => Kind::among_dependencies(name).unwrap_or(Kind::Data),
            Area::GitFolder if name == "credentials" => Kind::Credentials,
            Area::GitFolder => Kind::of(name),
        }
    }

    /// The tests have no right that we lack, but they can change the mode of what they own, and can open a file by its
    /// name in a folder that they cannot list.
    fn could_not_read(&mut self, path: PathBuf, error: &io::Error) {
        tracing::debug!("cannot sweep {}: {error}", path.display());
        let is_out_of_reach = |facts: std::fs::Metadata| {
            error.kind() == io::ErrorKind::PermissionDenied
                && facts.uid() != rustix::process::geteuid().as_raw()
                && (!facts.is_dir() || fs::access(&path, fs::Access::EXEC_OK).is_err())
        };
        match path.symlink_metadata() {
            Ok(facts) => self.seen.unread.extend((!is_out_of_reach(facts)).then(|| path.clone())),
            // In a folder of ours that we may list and not enter.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.could_not_read(path.parent().unwrap_or(&path).into(), &error);
            }
            Err(_) => {}
        }
    }
}

fn is_worth_a_look(area: Area, name: &OsStr) -> bool {
    match area {
        Area::Dependencies => name.to_str().and_then(Kind::among_dependencies).is_some(),
        Area::Installation => name.to_str().is_some_and(Kind::is_telling),
        Area::GitFolder => !name.as_bytes().ends_with(b".sample") && !name.as_bytes().starts_with(b"sharedindex."),
        Area::Project | Area::System => true,
    }
}

/// An error halfway is an error, so that no entry goes unseen.
fn list(folder: &Path) -> io::Result<Vec<(OsString, FileType)>> {
    let entry = |entry: io::Result<std::fs::DirEntry>| {
        let entry = entry?;
        let kind = match entry.file_type()? {
            kind if kind.is_dir() => FileType::Directory,
            kind if kind.is_file() => FileType::RegularFile,
            _ => FileType::Unknown,
        };
        Ok((entry.file_name(), kind))
    };
    folder.read_dir()?.map(entry).collect()
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}
