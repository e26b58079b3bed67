//! The file and line of a failure: the innermost line of the test's own file that the trace names, else the test's
//! declaration, else the innermost line of any file in the repository.

mod declarations;
pub mod definitions;
pub mod frames;

use std::path::Path;

use crate::report::Sources;
use crate::report::sources::file_name;
use declarations::{Declarations, is_go_test};
use frames::Frame;

const CLASS_EXTENSIONS: [&str; 5] = [".py", ".java", ".kt", ".groovy", ".scala"];

/// A failure, with its text redacted.
pub struct Described<'a> {
    pub class: &'a str,
    pub name: &'a str,
    pub suite: &'a str,
    pub file: &'a str,
    pub line: Option<u32>,
    pub trace: &'a str,
    /// The report's folder.
    pub near: &'a Path,
}

pub struct Place {
    pub test: String,
    /// The file that defines the test.
    pub home: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub is_go: bool,
}

/// The file that holds a test, and the line of its declaration.
struct Home {
    file: String,
    line: Option<u32>,
}

impl From<(&str, u32)> for Home {
    fn from((file, line): (&str, u32)) -> Self {
        Self { file: file.to_owned(), line: Some(line) }
    }
}

pub struct Locator<'a> {
    sources: &'a Sources,
    declarations: Declarations<'a>,
}

impl<'a> Locator<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        Self { sources, declarations: Declarations::new(sources) }
    }

    pub fn locate(&self, failure: &Described) -> Place {
        if let Some((path, line)) = doc_test(failure.name) {
            let file = self.find(path, failure).and_then(|file| self.sources.in_repository(&file));
            return Place {
                test: failure.name.to_owned(),
                home: file.clone(),
                line: file.as_ref().and(Some(line)),
                file,
                is_go: false,
            };
        }
        let mentioned = frames::frames(failure.trace);
        let package = Some(failure.class).filter(|class| !class.is_empty()).unwrap_or(failure.name);
        let could_be_go = is_go_test(failure.name) && could_be(&mentioned, ".go");
        let go_folder =
            (could_be_go || mentions(&mentioned, ".go")).then(|| self.declarations.go_folder(package)).flatten();
        let is_go = go_folder.is_some() || mentions(&mentioned, ".go") || failure.trace.contains("--- FAIL: ");
        let frames = self.in_workspace(&mentioned, go_folder.as_deref(), failure);

        let home = match &go_folder {
            Some(folder) => self.declarations.go_test(folder, failure.name).map(Home::from),
            None => self.named_home(failure).or_else(|| self.class_home(failure, &mentioned)),
        };
        let home = home.or_else(|| self.rust_home(failure, &mentioned)).or_else(|| self.dotnet_home(failure));
        let home = home.or_else(|| test_file_among(&frames));
        let spot = self.spot(failure, home.as_ref(), &frames);
        let spot = spot.and_then(|(file, line)| Some((self.sources.in_repository(file)?, line)));
        let home = home.and_then(|home| self.sources.in_repository(&home.file));
        Place {
            test: test_id(failure, home.clone()),
            home,
            line: spot.as_ref().and_then(|spot| spot.1),
            file: spot.map(|spot| spot.0),
            is_go,
        }
    }

    /// The full name and the file of a test that has no trace to confirm them.
    pub fn identify(&self, test: &Described, is_rust: bool) -> (String, Option<String>) {
        let in_repository = |file: String| self.sources.in_repository(&file);
        if let Some((path, _)) = doc_test(test.name) {
            return (test.name.to_owned(), self.find(path, test).and_then(in_repository));
        }
        let go_home = || {
            let folder = is_go_test(test.name).then(|| self.declarations.go_folder(test.class))??;
            self.declarations.go_test(&folder, test.name).map(Home::from)
        };
        // A group that is merely called `cart` says nothing of `cart.py`.
        let could_be_class = test.class.contains('.') || test.class.to_ascii_lowercase().contains("test");
        let home = go_home()
            .or_else(|| self.named_home(&Described { name: "", ..*test }))
            .or_else(|| is_rust.then(|| self.declarations.rust_test(test.name))?.map(Home::from))
            .or_else(|| could_be_class.then(|| self.class_home(test, &[]))?);
        let home = home.and_then(|home| in_repository(home.file));
        (test_id(test, home.clone()), home)
    }

    fn spot<'b>(
        &self,
        failure: &Described,
        home: Option<&'b Home>,
        frames: &'b [Frame],
    ) -> Option<(&'b str, Option<u32>)> {
        let at = |frame: &'b Frame| (frame.path.as_str(), Some(frame.line));
        let Some(home) = home else { return frames.first().map(at) };
        let declared = || {
            let searched =
                || home.file.ends_with(".py").then(|| self.declarations.python_test(&home.file, failure.name))?;
            Some((home.file.as_str(), Some(home.line.or_else(searched)?)))
        };
        let own = frames.iter().find(|frame| frame.path == home.file).map(at);
        own.or_else(declared).or_else(|| frames.first().map(at)).or(Some((&home.file, None)))
    }

    fn find(&self, path: &str, failure: &Described) -> Option<String> {
        self.sources.find(path, failure.near).or_else(|| self.sources.find_moved(path, failure.near))
    }

    fn in_workspace(&self, mentioned: &[Frame], go_folder: Option<&str>, failure: &Described) -> Vec<Frame> {
        let find = |path: &str| match (go_folder, path.rsplit_once('/')) {
            // Go logs a bare file name, and with `-trimpath` an import path.
            (Some(folder), None) => self.sources.existing_file(&format!("{folder}{path}")),
            (Some(_), Some((package, name))) => match self.declarations.go_folder(package) {
                Some(folder) => self.sources.existing_file(&format!("{folder}{name}")),
                None => self.sources.find(path, failure.near),
            },
            _ => self.sources.find(path, failure.near),
        };
        let resolved = |find: &dyn Fn(&str) -> Option<String>| -> Vec<Frame> {
            mentioned.iter().filter_map(|frame| Some(Frame { path: find(&frame.path)?, line: frame.line })).collect()
        };
        let frames = resolved(&find);
        if frames.is_empty() { resolved(&|path| self.sources.find_moved(path, failure.near)) } else { frames }
    }

    /// From a `file` attribute, or from a class, suite or name that is a path.
    fn named_home(&self, failure: &Described) -> Option<Home> {
        if let Some(file) = self.find(failure.file, failure) {
            // pytest counts from 0.
            let line = failure.line.map(|line| line.saturating_add(file.ends_with(".py").into()));
            return Some(Home { file, line: line.filter(|line| *line > 0) });
        }
        let paths =
            [failure.class, failure.suite, failure.name].into_iter().filter(|text| file_name(text).contains('.'));
        paths.filter_map(|path| self.find(path, failure)).map(|file| Home { file, line: None }).next()
    }

    /// From a dotted name, such as `tests.test_pay.TestCard` or `com.acme.PayTest$Card`.
    fn class_home(&self, failure: &Described, mentioned: &[Frame]) -> Option<Home> {
        // pytest gives a module that fails to load no class, and the module as its name.
        let dotted = if failure.class.is_empty() && mentions(mentioned, ".py") { failure.name } else { failure.class };
        let parts: Vec<&str> = dotted.split('$').next()?.split('.').collect();
        let classes = parts.iter().rev().take_while(|part| part.starts_with(char::is_uppercase)).take(4).count();
        let paths =
            (0..=classes).map(|dropped| parts[..parts.len() - dropped].join("/")).filter(|path| !path.is_empty());
        let extensions = CLASS_EXTENSIONS.into_iter().filter(|extension| could_be(mentioned, extension));
        let mut candidates =
            paths.flat_map(|path| extensions.clone().map(move |extension| format!("{path}{extension}")));
        candidates.find_map(|path| self.sources.find(&path, failure.near)).map(|file| Home { file, line: None })
    }

    /// .NET's namespaces say nothing of folders, but the outermost frame in the test's class has its file.
    fn dotnet_home(&self, failure: &Described) -> Option<Home> {
        let opening = format!("at {}.", failure.class.replace('+', "."));
        let is_own = |line: &&str| line.trim_start().starts_with(&opening) && line.contains(":line ");
        let frame = frames::frames(failure.trace.lines().rfind(is_own)?).pop()?;
        Some(Home { file: self.find(&frame.path, failure)?, line: None })
    }

    fn rust_home(&self, failure: &Described, mentioned: &[Frame]) -> Option<Home> {
        let is_rust = mentions(mentioned, ".rs")
            || (mentioned.is_empty()
                && (failure.name.contains("::")
                    || failure.trace.contains("Error: ")
                    || failure.trace.contains("did not panic")));
        is_rust.then(|| self.declarations.rust_test(failure.name)).flatten().map(Home::from)
    }
}

fn mentions(frames: &[Frame], extension: &str) -> bool {
    frames.iter().any(|frame| frame.path.ends_with(extension))
}

fn could_be(frames: &[Frame], extension: &str) -> bool {
    frames.is_empty() || mentions(frames, extension)
}

/// The outermost file of the trace that is named as test files are.
fn test_file_among(frames: &[Frame]) -> Option<Home> {
    const MARKS: [&str; 6] = [".test.", ".spec.", "_test.", "_spec.", "-test.", "Test."];
    let is_named = |path: &str| MARKS.iter().any(|mark| file_name(path).contains(mark));
    let is_placed = |path: &str| path.split('/').any(|part| matches!(part, "test" | "tests" | "__tests__" | "spec"));
    let outermost = |is_test: &dyn Fn(&str) -> bool| frames.iter().rfind(|frame| is_test(&frame.path));
    outermost(&is_named).or_else(|| outermost(&is_placed)).map(|frame| Home { file: frame.path.clone(), line: None })
}

/// `src/lib.rs - add (line 5)`
fn doc_test(name: &str) -> Option<(&str, u32)> {
    let (item, line) = name.strip_suffix(')')?.rsplit_once("(line ")?;
    Some((item.split_once(" - ")?.0, line.parse().ok()?))
}

/// As pytest spells it, `tests/test_pay.py::TestCard::test_charge`, when the file is known.
fn test_id(failure: &Described, file: Option<String>) -> String {
    let Described { class, name, .. } = *failure;
    let Some(file) = file else {
        return match (class, name) {
            ("", "") => "(unnamed test)".to_owned(),
            (only, "") => only.to_owned(),
            _ if name.starts_with(class) => name.to_owned(),
            _ => format!("{class}.{name}"),
        };
    };
    let stem = file.rsplit_once('.').map_or(&*file, |(stem, _)| stem);
    let is_file_itself = Path::new(&file).ends_with(name) || Path::new(name).ends_with(&file);
    if is_file_itself || (class.is_empty() && file.ends_with(".py") && stem.ends_with(&name.replace('.', "/"))) {
        return file;
    }
    let has_classes = CLASS_EXTENSIONS.iter().any(|extension| file.ends_with(extension));
    let parts: Vec<&str> = class.split(['.', '$']).filter(|_| has_classes).collect();
    let inner = parts.iter().rposition(|part| *part == file_name(stem)).map_or(&[][..], |module| &parts[module + 1..]);
    [&[file.as_str()], inner, &[name]].concat().join("::")
}
