//! What a step loses once it is contained, and which of that can safely be given back.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::Checkout;
use super::arguments::{Arguments, is_among};
use super::generated::resolve;
use super::shell::{self, Piece};
use super::step::Step;
use super::survey::Survey;

const DATABASES: [&str; 4] = ["postgres", "mysql", "mariadb", "postgis"];
const REPORT_READERS: &str =
    "coverage coveralls codecov codecovcli goveralls php-coveralls cover diff-cover genhtml lcov";
const STAND_IN: &str = "If the tests need a value, give them a stand-in with the `env` input";
const FILE_INPUTS: &str = "path paths file files directory report_paths junit_files path-to-lcov coverage-files";

#[derive(Default)]
pub struct Losses {
    /// For `allow-write`.
    pub kept: BTreeSet<String>,
    pub notes: Vec<String>,
}

pub fn losses(checkout: &Checkout<'_>, step: &Step<'_>, survey: &Survey) -> Losses {
    let mut losses = Losses::default();
    let permissions = step.job.get("permissions").or(step.workflow.get("permissions"));
    let granted = |scope| permissions.and_then(|it| it.text().or(it.text_at(&[scope]))).unwrap_or("none");
    if !granted("checks").starts_with("write") {
        losses.notes.push("needs `checks: write` under `permissions` to post its check".to_owned());
    }
    if granted("pull-requests") == "none" {
        losses.notes.push("needs `pull-requests: read` under `permissions` to tell which findings are new".to_owned());
    }
    losses.variables(step);
    losses.files(checkout, step);
    for tool in &survey.downloaders {
        losses.notes.push(format!(
            "has no network for {tool}'s downloads. Fetch them in an earlier step that does not run the generated \
             tests, or name the repository in `allow-net`"
        ));
    }
    losses.database(step);
    losses
}

impl Losses {
    fn variables(&mut self, step: &Step<'_>) {
        let script = step.script().unwrap_or_default();
        let is_read = |name| script.contains(&format!("${name}")) || script.contains(&format!("${{{name}"));
        for secret in step.variables().iter().filter(|it| it.is_secret) {
            self.notes.push(match (secret.name, secret.level) {
                (name, _) if is_read(name) => format!("reads {name}, which is now unset. {STAND_IN}"),
                (name, level) => format!("loses the {level}'s secret {name}. {STAND_IN}"),
            });
        }
        let earlier = &step.siblings()[..step.index];
        if earlier.iter().filter_map(|it| it.text_at(&["run"])).any(|script| script.contains("GITHUB_ENV")) {
            self.notes.push(
                "gets no variable that an earlier step computed for GITHUB_ENV, unless `allow-env` lists it".into(),
            );
        }
    }

    fn files(&mut self, checkout: &Checkout<'_>, step: &Step<'_>) {
        let (mut later_files, mut takes_unnamed) = (Files::default(), false);
        for (index, node) in step.siblings().iter().enumerate().skip(step.index + 1) {
            let later = Step { index, node, ..*step };
            let action = node.text_at(&["uses"]).unwrap_or_default().to_lowercase();
            if ["upload", "codecov", "coveralls", "report", "test-result", "sonar"].iter().any(|it| action.contains(it))
            {
                let inputs =
                    node.get("with").into_iter().flat_map(|it| it.fields()).filter(|it| is_among(it.0, FILE_INPUTS));
                let paths: Vec<_> =
                    inputs.flat_map(|it| it.1.texts()).flat_map(|it| it.split([',', '\n'])).map(str::trim).collect();
                takes_unnamed |= paths.is_empty();
                let paths = paths.iter().filter(|it| !it.is_empty() && !it.starts_with('!'));
                paths.filter_map(|it| resolve(Path::new(""), it)).for_each(|path| later_files.read(path, true));
            }
            let folder =
                resolve(Path::new(""), later.setting("working-directory").unwrap_or_default()).unwrap_or_default();
            for piece in shell::pieces(later.script().unwrap_or_default()) {
                if let Piece::Command(words) = piece {
                    later_files.command(Arguments(&words), &folder);
                }
            }
        }
        let mut lost = Vec::new();
        for (path, &is_only_data) in later_files.read.iter().filter(|(path, _)| !path.as_os_str().is_empty()) {
            let text = path.display().to_string();
            if is_only_data && is_coverage_data(path) && is_plain(path.parent().unwrap_or(path)) {
                let names =
                    if path.ends_with(".coverage") { &[".coverage"][..] } else { &[".coverage", ".coverage.*"] };
                self.kept.extend(names.iter().map(|name| path.with_file_name(name).display().to_string()));
            } else if is_only_data && is_report(path) && is_plain(path) && checkout.files.stat(path).is_err() {
                self.kept.insert(text);
            } else {
                lost.push(text);
            }
        }
        if !self.kept.is_empty() {
            let kept = self.kept.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
            self.notes.push(format!("keeps {kept} for later steps, through `allow-write`"));
        }
        if !lost.is_empty() {
            self.notes.push(format!(
                "loses what it writes to {}, which a later step reads. List that in `allow-write` if nothing runs it",
                lost.join(", ")
            ));
        }
        if takes_unnamed {
            self.notes.push("keeps no report for a later step's upload, unless `allow-write` lists it".into());
        }
    }

    fn database(&mut self, step: &Step<'_>) {
        let is_url = |value: &str| {
            value.contains("://") && DATABASES.iter().any(|it| value.trim_start_matches("jdbc:").starts_with(it))
        };
        let variables = step.variables();
        let url = variables.iter().find(|it| is_url(it.value) || it.name.ends_with("DATABASE_URL"));
        let services = step.job.get("services").into_iter().flat_map(|it| it.fields());
        let mut servers = services.filter(|(_, it)| {
            let image = it.text().or(it.text_at(&["image"])).unwrap_or_default();
            DATABASES.iter().any(|engine| image.contains(engine))
        });
        self.notes.extend(match (url, servers.next()) {
            (Some(url), _) => Some(format!("can have a throw-away copy of its database: add `database: {}`", url.name)),
            (None, Some((name, _))) => Some(format!(
                "shares the service {name} with the job. For a throw-away copy, name its URL's variable in `database`"
            )),
            (None, None) => None,
        });
    }
}

/// The files of the steps that follow.
#[derive(Default)]
struct Files {
    /// Each with whether all of its readers are known to take it as data.
    read: BTreeMap<PathBuf, bool>,
    made: BTreeSet<PathBuf>,
}

impl Files {
    fn read(&mut self, path: PathBuf, is_data: bool) {
        if !self.made.contains(&path) {
            *self.read.entry(path).or_insert(true) &= is_data;
        }
    }

    fn command(&mut self, words: Arguments<'_>, folder: &Path) {
        let is_known = words.words().any(|word| is_among(word.rsplit('/').next().unwrap_or(word), REPORT_READERS));
        let installs = words.has("install");
        for (previous, word) in words.with_previous() {
            if previous == "coverage" && is_among(word, "report xml html json lcov combine") {
                self.read(folder.join(if word == "combine" { ".coverage*" } else { ".coverage" }), true);
                self.made.insert(folder.join(if word == "html" {
                    "htmlcov".into()
                } else {
                    format!("coverage.{word}")
                }));
            } else if word == "coveralls" && !installs {
                self.read(folder.join(".coverage"), true);
            }
            let (option, value) = word.split_once('=').unwrap_or((previous, word));
            match resolve(folder, value).filter(|path| is_report(path) || is_coverage_data(path)) {
                Some(path) if is_among(option, "-o --out --output") => _ = self.made.insert(path),
                Some(path) => self.read(path, is_known),
                None => {}
            }
        }
    }
}

fn is_coverage_data(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    is_among(&name, ".coverage .coverage*") || name.starts_with(".coverage.")
}

/// A file of results, which later steps take as data. A folder is none, since the tests could leave code in it.
fn is_report(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.rsplit_once('.').is_some_and(|(stem, extension)| {
        is_among(extension, "xml info lcov out cov json txt")
            && ["coverage", "lcov", "junit", "clover", "cobertura", "jacoco", "results"]
                .iter()
                .any(|it| stem.contains(it))
            || is_among(&name, "cover.out c.out profile.cov report.xml")
    })
}

/// No pattern, no expression, and nothing in a folder of dependencies or settings.
fn is_plain(path: &Path) -> bool {
    let text = path.to_string_lossy();
    text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
        && !text.starts_with('.')
        && !text.contains("node_modules")
}
