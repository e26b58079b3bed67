//! Installs the hooks for Go and Java in a workspace that has their sources. They lie among the toolchains' own files.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use protocol::Content;

use super::Planner;
use super::tree::trace;
use crate::attribution::hooks::{go, java};
use crate::trace::OrTrace;

#[rustfmt::skip]
const JDKS: [&str; 8] = [
    "$JAVA_HOME", "$PATH/java/../..", "$JAVA_HOME_*", "$GRAALVM_HOME", "/usr/lib/jvm/*", "$HOME/.gradle/jdks/*",
    "$HOME/.sdkman/candidates/java/*", "$RUNNER_TOOL_CACHE/Java_*/*/*",
];
/// A runtime without it refuses an agent. The last are Java 8's.
const AGENT_LOADERS: [&str; 3] = ["lib/libinstrument.so", "lib/*/libinstrument.so", "jre/lib/*/libinstrument.so"];
const LARGEST_LAUNCHER: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Language {
    Go,
    Jvm,
}

impl Language {
    pub fn of(file_name: &OsStr) -> Option<Self> {
        match Path::new(file_name).extension()?.as_encoded_bytes() {
            b"go" => Some(Self::Go),
            b"java" | b"kt" | b"groovy" | b"scala" => Some(Self::Jvm),
            _ => None,
        }
    }
}

impl Planner<'_> {
    /// Returns the variables to change. Call this when all else is decided, since only what the tests may read is copied.
    pub(super) fn hook_compiled_languages(&mut self, home: &Path) -> Vec<(&'static str, OsString)> {
        if self.languages.contains(&Language::Jvm) && self.around.image.is_none() {
            self.hook_java();
        }
        let has_go = self.languages.contains(&Language::Go) && self.find("/bin/sh".as_ref()).is_some();
        Vec::from_iter(has_go.then(|| self.hook_go(home)).flatten())
    }

    fn hook_go(&mut self, home: &Path) -> Option<(&'static str, OsString)> {
        go::files().for_each(|(path, text)| self.tree.write(path, text));
        if let Some(own) = self.around.passed.get(OsStr::new("GOFLAGS")).filter(|own| !own.is_empty()) {
            return Some(("GOFLAGS", go::flags(own.to_str()?).into()));
        }
        let folder = self.passed_paths("XDG_CONFIG_HOME").pop().unwrap_or_else(|| home.join(".config"));
        let existing = folder.ancestors().find(|path| path.exists())?;
        let file = trace(existing).ok()?.path.join(folder.strip_prefix(existing).ok()?).join("go/env");
        if self.tree.is_fresh(&file) {
            let text = go::settings(self.tree.written(&file).unwrap_or_default());
            self.tree.write(file, text);
        }
        None
    }

    fn hook_java(&mut self) {
        let homes = Vec::from_iter(JDKS.iter().flat_map(|place| self.find_all(&[], place)));
        let takes_agents = |home: &&[PathBuf]| AGENT_LOADERS.iter().any(|it| !self.find_all(home, it).is_empty());
        let programs = homes.chunks(1).filter(takes_agents);
        let programs = programs.flat_map(|home| ["bin/java", "jre/bin/java"].map(|it| self.find_all(home, it)));
        let programs = programs.flatten().filter(|it| self.tree.shows(it) && !it.starts_with(self.around.workspace));
        for (number, program) in BTreeSet::from_iter(programs).into_iter().enumerate() {
            let real = self.read_store(&program).or_trace(format_args!("hook {}", program.display()));
            let Some(real) = real.filter(|it| it.starts_with(b"\x7fELF") && it.len() <= LARGEST_LAUNCHER) else {
                continue;
            };
            // The program finds its libraries from its own place, and the link gives its processes their usual name.
            let (copy, link) = (program.with_file_name(".java"), java::folder().join(format!("{number}/java")));
            self.tree.write_bytes(&copy, real);
            self.tree.write(program, java::launcher(&link));
            self.tree.put(link, Content::Link(copy));
            java::JARS.into_iter().for_each(|(name, jar)| self.tree.write_bytes(java::folder().join(name), jar.into()));
        }
    }
}
