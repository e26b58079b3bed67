//! A task runner's named task, and what is assumed of one that cannot be read to its end.

use std::path::Path;

use super::super::arguments::is_among;
use super::super::generated::Language;
use super::Walk;

const TEST_WORDS: &str = "test tests spec specs unit unittest unittests e2e integration pytest py pypy";
const OTHER_WORDS: &str = "lint linting format fmt style type types typing typecheck tsc mypy pyright ruff flake8 \
    pylint black isort eslint prettier rubocop vet docs doc html build compile clean install setup prepare deps \
    generate gen db assets migrate seed release publish deploy start serve dev help";

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub tool: &'a str,
    pub name: &'a str,
    pub folder: &'a Path,
    /// That of the tests which this tool is made for.
    pub language: Option<Language>,
}

impl Task<'_> {
    fn words(&self) -> impl DoubleEndedIterator<Item = String> {
        self.name.split(|c: char| !c.is_ascii_alphabetic()).filter(|it| !it.is_empty()).map(str::to_lowercase)
    }

    /// `test` and `build-and-test` are, and `test:types` and `start:test` are not.
    pub fn is_named_for_tests(&self) -> bool {
        self.words().any(|word| is_among(&word, TEST_WORDS))
            && !self.words().next_back().is_some_and(|word| is_among(&word, OTHER_WORDS))
            && !(self.words().next().is_some_and(|word| is_among(&word, "start serve dev"))
                && self.words().count() == 2)
    }

    fn is_named_for_other_work(&self) -> bool {
        !self.name.contains('$') && !self.is_named_for_tests() && self.words().any(|word| is_among(&word, OTHER_WORDS))
    }

    fn label(&self) -> String {
        format!("{} {}", self.tool, self.name).trim().to_owned()
    }
}

impl Walk<'_> {
    /// A task that is named for tests, and calls no known runner but another program, is taken to run them.
    pub(super) fn task(&mut self, task: Task<'_>, body: impl FnOnce(&mut Self)) {
        let (runners, unknowns) = (self.runners, self.unknowns);
        self.enter(format!("{} in {}", task.label(), task.folder.display()), body);
        let is_open = self.runners == runners && self.unknowns > unknowns && !task.is_named_for_other_work();
        let is_file = task.name.contains(['.', '/']);
        if is_open && !(task.is_named_for_tests() && self.assume(task)) && !is_file && self.found.unread.is_empty() {
            self.cannot_read(&format!("a program in {}", task.label()));
        }
    }

    /// A task whose definition was not found is taken to run the tests, unless it is named for other work.
    pub(super) fn undefined(&mut self, task: Task<'_>) {
        if task.is_named_for_other_work() || !self.assume(task) {
            self.cannot_read(&task.label());
        }
    }

    fn assume(&mut self, task: Task<'_>) -> bool {
        let may_run = self.checkout.generated.may_be_in(task.language, task.folder);
        if may_run {
            self.report(&task.label());
        }
        may_run
    }
}
