mod folder;
mod formats;
mod junit;
mod output;
mod render;
mod sources;

use std::fs;
use std::path::{Path, PathBuf};

use policy::finding::Rule;
use proptest::test_runner::{Config, RngSeed};
use sys::Beneath;
use tempfile::TempDir;

use super::*;

const SECRET: &str = "sk_live_0123456789abcdefXYZ";

fn redact(text: &str) -> String {
    text.replace(SECRET, "***")
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn fixture_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/reports/schema-1")
}

fn fixture() -> Report {
    read(&fixture_folder()).unwrap()
}

/// Files that the tests saw at `/repo`.
struct Workspace(TempDir);

impl Workspace {
    fn new(files: &[(&str, &str)]) -> Self {
        let workspace = Self(TempDir::new().unwrap());
        files.iter().for_each(|(path, content)| workspace.write(path, content));
        workspace
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn sources_at(&self, workspace: &str, repository: &str, cwd: &str) -> Sources {
        Sources::new(Beneath::open(self.0.path()).unwrap(), workspace.as_ref(), repository.as_ref(), cwd.as_ref())
    }

    fn collect(&self, files: &[(&str, bool)], streams: &[&str]) -> Results {
        let files: Vec<_> = files.iter().map(|&(path, named)| ReportFile { path: path.into(), named }).collect();
        let readers = streams.iter().map(|stream| reader(stream.as_bytes(), usize::MAX)).collect();
        collect(
            &self.sources_at("/repo", "/repo", "/repo"),
            &files,
            &Identities::default(),
            readers,
            &redact,
            &mut |_| (),
        )
    }

    fn report(&self, content: impl AsRef<[u8]>) -> Results {
        self.write("report.xml", content);
        self.collect(&[("report.xml", true)], &[])
    }

    fn cases(&self, cases: &str) -> Results {
        self.report(suite(cases))
    }
}

fn suite(cases: &str) -> String {
    format!("<testsuites><testsuite>{cases}</testsuite></testsuites>")
}

fn reader(stream: &[u8], chunk_bytes: usize) -> OutputReader {
    let mut reader = OutputReader::default();
    stream.chunks(chunk_bytes).for_each(|chunk| reader.feed(chunk));
    reader
}

/// Passed, failed and skipped.
fn counts(results: &Results) -> Option<[u64; 3]> {
    results.counts.map(|counts| [counts.passed, counts.failed, counts.skipped])
}

/// Each failure as `test @ file:line`.
fn places(results: &Results) -> Vec<String> {
    let failures = results.findings.iter().filter(|finding| finding.rule == Rule::TestFailed);
    failures.map(|f| format!("{} @ {}:{}", f.subject, f.file.as_deref().unwrap_or("?"), f.line.unwrap_or(0))).collect()
}

fn warning(results: &Results) -> &str {
    &results.findings.iter().find(|finding| finding.rule == Rule::ReportUnreadable).expect("a warning").message
}
