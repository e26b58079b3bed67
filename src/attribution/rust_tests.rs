//! The Rust test and the line behind a socket or a child, from the stack of the thread that waits for it.

use policy::finding::Culprit;
use wire::journal::Place;

use super::stack::{Awaited, Bond, Stack};
use super::{Attribution, MOST_ANCESTORS, NativeTest, native};

impl Attribution {
    /// Nothing where the stack cannot be read or does not settle it.
    pub(super) fn on_rust_stack(&self, pid: u32, socket: Option<u32>) -> Option<Culprit> {
        let lineage = std::iter::successors(Some((pid, socket.map(Awaited::Socket))), |(child, _)| {
            Some((self.processes.parent(*child)?, Some(Awaited::Child(*child))))
        });
        let (runner, awaited, program) = lineage
            .take(MOST_ANCESTORS)
            .find_map(|(one, awaited)| Some((one, awaited, native::rust_program(&self.processes, one)?)))?;
        let Stack { bond, is_first_thread, places, functions, thread_name } =
            self.stacks.borrow_mut().read(&self.processes, runner, awaited?)?;
        // The first thread runs one test after another if it is alone, and inherits the children of the others.
        if bond == Bond::Started && is_first_thread {
            return None;
        }
        let own: Vec<Place> =
            places.iter().filter_map(|(file, line)| Some((self.in_repository(file)?, *line))).collect();
        let by_name = functions.iter().rev().filter_map(|function| {
            let name = function.strip_prefix(&program)?.strip_prefix("::")?.into();
            Some(NativeTest::Rust { program: program.clone(), name, is_cut: false })
        });
        let by_body = own.iter().rev().cloned().map(|(file, line)| NativeTest::RustAround { file, line });
        // A thread has the name of the test that started it, but may be a worker that serves them all.
        let is_the_tests = !is_first_thread && functions.iter().any(|function| function.starts_with("test::run_test"));
        let by_thread = is_the_tests.then(|| native::on_rust_thread(&program, &thread_name));
        // An event loop is surely a test's own only if its attribute made it.
        let on_stack = by_body.chain(by_name).chain(by_thread);
        let test = on_stack
            .map(|test| if bond == Bond::Polls { NativeTest::Async(test.into()) } else { test })
            .chain(native::running_in(&self.processes, runner, runner == pid))
            .find_map(|test| self.locate.test(&test));
        let mut culprit = Culprit { process: self.name_of(pid), is_child: runner != pid, ..test.unwrap_or_default() };
        let place = own.into_iter().find(|(file, _)| culprit.file.as_ref().is_none_or(|home| home == file));
        if let Some((file, line)) = place.filter(|_| bond == Bond::Waits) {
            (culprit.file, culprit.line) = (Some(file), Some(line));
        }
        Some(culprit)
    }
}
