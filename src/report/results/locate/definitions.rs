//! Every Rust and Go test in the workspace by its full name, for telling from outside which one is running.

use std::cell::OnceCell;
use std::path::Path;

use super::declarations::{Declarations, go_tests, rust_tests};
use crate::report::Sources;
use crate::report::sources::{file_name, only};

pub struct Definition {
    pub name: String,
    /// Relative to the repository's root.
    pub file: String,
    pub line: u32,
    /// That of its closing brace.
    last_line: u32,
    pub is_async: bool,
}

pub struct Definitions {
    pub sources: Sources,
    rust: OnceCell<Vec<Definition>>,
    go: OnceCell<Vec<Definition>>,
}

impl Definitions {
    pub fn new(sources: Sources) -> Self {
        Self { sources, rust: OnceCell::new(), go: OnceCell::new() }
    }

    /// The only test of this test program that has the name or, if `is_cut`, whose name starts so.
    pub fn rust(&self, program: &str, name: &str, is_cut: bool) -> Option<&Definition> {
        let all = self.rust.get_or_init(|| self.list(".rs", rust_names));
        let fitting = || all.iter().filter(|test| if is_cut { test.name.starts_with(name) } else { test.name == name });
        let in_program =
            |test: &&Definition| integration_program(&test.file).is_some_and(|own| own.replace('-', "_") == program);
        match all.iter().any(|test| in_program(&test)) {
            true => only(fitting().filter(in_program)),
            false => only(fitting().filter(|test| integration_program(&test.file).is_none())),
        }
    }

    /// The test whose body has this line.
    pub fn rust_around(&self, file: &str, line: u32) -> Option<&Definition> {
        let all = self.rust.get_or_init(|| self.list(".rs", rust_names));
        only(all.iter().filter(|test| (test.line..=test.last_line).contains(&line) && test.file == file))
    }

    /// The test with this name in the package at this absolute path or, without a name, its only test.
    pub fn go(&self, folder: &str, name: Option<&str>) -> Option<&Definition> {
        let plain =
            |_: &str, source: &str| go_tests(source).into_iter().map(|(name, line)| (name.to_owned(), line)).collect();
        let folder = self.sources.in_repository(folder)?;
        let in_package = self.go.get_or_init(|| self.list("_test.go", plain)).iter();
        let in_package = in_package.filter(|test| Path::new(&test.file).parent() == Some(Path::new(&folder)));
        only(in_package.filter(|test| name.is_none_or(|name| test.name == name)))
    }

    fn list(&self, ending: &str, tests: fn(&str, &str) -> Vec<(String, u32)>) -> Vec<Definition> {
        let mut all = Vec::new();
        let complete = Declarations::new(&self.sources).search(ending, |file, source| {
            let (found, file) = (tests(file, source), self.sources.in_repository(file));
            let count = found.len();
            let lines: Vec<_> = if count > 0 { source.lines().collect() } else { Vec::new() };
            let limits: Vec<_> =
                found.iter().skip(1).map(|(_, next)| *next as usize - 1).chain([lines.len()]).collect();
            all.extend(found.into_iter().zip(limits).filter_map(|((name, line), limit)| {
                let text = lines.get(line as usize - 1..limit)?;
                let (last_line, is_async) = (line + body_length(text), text.first()?.contains("async fn "));
                Some(Definition { name, file: file.clone()?, line, last_line, is_async })
            }));
            count
        });
        if complete { all } else { Vec::new() }
    }
}

/// The lines after a function's first, up to the brace that has its indentation. None if that is in doubt.
fn body_length(lines: &[&str]) -> u32 {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let is_last = |(index, line): (usize, &&str)| match index {
        0 => line.matches('{').count() == line.matches('}').count() && line.contains('}'),
        _ => indent(line) == indent(lines[0]) && line.trim_start().starts_with('}'),
    };
    lines.iter().enumerate().position(is_last).unwrap_or(0) as u32
}

/// `pay` for `tests/pay.rs` and for `tests/pay/cards.rs`.
fn integration_program(file: &str) -> Option<&str> {
    let mut parts = file.split('/').take_while(|part| *part != "src").skip_while(|part| *part != "tests");
    parts.nth(1).map(|program| program.trim_end_matches(".rs"))
}

/// Inline modules are told by their indentation.
fn rust_names(file: &str, source: &str) -> Vec<(String, u32)> {
    let root = if integration_program(file).is_some() { "tests" } else { "src" };
    let folders =
        file.trim_end_matches(".rs").split('/').skip_while(|part| *part != root).skip(1 + usize::from(root == "tests"));
    let is_root = matches!(file_name(file), "lib.rs" | "main.rs" | "mod.rs");
    let mut modules: Vec<(Option<usize>, &str)> = folders.map(|name| (None, name)).collect();
    modules.truncate(modules.len().saturating_sub(is_root.into()));
    let (mut tests, mut names) = (rust_tests(source).into_iter().peekable(), Vec::new());
    for (line, number) in source.lines().zip(1..) {
        let (text, indent) = (line.trim(), Some(line.len() - line.trim_start().len()));
        if text.starts_with('}') && modules.last().is_some_and(|(opened, _)| *opened == indent) {
            modules.pop();
        } else if let Some((_, name)) = text
            .strip_suffix(" {")
            .and_then(|text| text.split_once("mod "))
            .filter(|(before, _)| before.is_empty() || before.starts_with("pub"))
        {
            modules.push((indent, name));
        }
        if let Some((function, _)) = tests.next_if(|(_, line)| *line == number) {
            let path: Vec<_> = modules.iter().map(|(_, name)| *name).chain([function]).collect();
            names.push((path.join("::").chars().take(300).collect(), number));
        }
    }
    names
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rust_tests_name_has_its_files_and_inline_modules() {
        let source = "mod tests {\n    #[test]\n    fn inner() {\n    }\n}\n#[tokio::test]\nasync fn outer() {}\n";
        for (file, module) in
            [("src/lib.rs", ""), ("a/src/pay/mod.rs", "pay::"), ("tests/api.rs", ""), ("tests/api/cards.rs", "cards::")]
        {
            assert_eq!(
                super::rust_names(file, source),
                [(format!("{module}tests::inner"), 3), (format!("{module}outer"), 7)]
            );
        }
    }
}
