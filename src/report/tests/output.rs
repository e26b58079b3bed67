use proptest::prelude::*;

use super::*;

const LIB: &str =
    "mod tests {\n    #[test]\n    fn fails() {\n        panic!()\n    }\n    #[test]\n    fn errs() -> R {}\n}\n";
const PANIC: &str =
    "\nthread 'tests::fails' (63) panicked at src/lib.rs:4:9:\nboom\nnote: run with `RUST_BACKTRACE=1`\n";
const CLOSING: &str = "\nfailures:\n    tests::errs\n    tests::fails\n\ntest result: FAILED. 1 passed; 2 failed; 1 ignored; 0 measured; 0 filtered out; finished in 0.00s\n";
const PROGRESS: &str = "test tests::errs ... FAILED\ntest tests::fails ... FAILED\ntest a ... ok\ntest b ... ignored\n";
const FAILURES: [&str; 2] = ["src/lib.rs::tests::errs @ src/lib.rs:7", "src/lib.rs::tests::fails @ src/lib.rs:4"];

fn cargo(progress: &str) -> String {
    format!(
        "\nrunning 4 tests\n{progress}\nfailures:\n\n---- tests::errs stdout ----\nError: Bad\n\n---- tests::fails stdout ----\n{PANIC}{CLOSING}"
    )
}

fn project() -> Workspace {
    let go = "package p\nfunc TestA(t *testing.T) {}\nfunc TestB(t *testing.T) {}\n";
    Workspace::new(&[
        ("src/lib.rs", LIB),
        ("go.mod", "module example.com/m\n"),
        ("p/a_test.go", go),
        ("q/a_test.go", go),
        ("p/a.go", ""),
    ])
}

/// Each event is an action, a test and its output.
fn go(events: &[(&str, &str, &str)]) -> String {
    let event = |&(action, test, output): &(&str, &str, &str)| {
        serde_json::json!({"Action": action, "Package": "example.com/m/p", "Test": test, "Output": output}).to_string()
            + "\n"
    };
    events.iter().map(event).collect()
}

#[test]
fn cargo_is_read_however_it_prints() {
    let coloured = cargo(PROGRESS).replace("FAILED", "\x1b[31mFAILED\x1b(B\x1b[m");
    for text in [cargo(PROGRESS), cargo("FF.i"), cargo(PROGRESS).replace('\n', "\r\n"), coloured] {
        for results in [project().collect(&[], &[&text]), project().report(&text)] {
            assert_eq!(counts(&results), Some([1, 2, 1]));
            assert_eq!(places(&results), FAILURES);
            assert_eq!(results.findings[0].message, "Error: Bad");
            assert_eq!(results.findings[1].message, "panicked at src/lib.rs:4:9:\nboom");
        }
    }
}

#[test]
fn an_uncaptured_panic_is_found_on_either_stream() {
    let stdout = format!("running 4 tests\n{PROGRESS}\nfailures:\n{CLOSING}");
    let merged = format!("running 4 tests\n{PANIC}{PROGRESS}\nfailures:\n{CLOSING}");
    assert_eq!(places(&project().collect(&[], &[&stdout, PANIC])), FAILURES);
    assert_eq!(places(&project().collect(&[], &[&merged])), FAILURES);
}

#[test]
fn binaries_and_doc_tests_add_up() {
    let name = "src/lib.rs - add (line 2)";
    let docs = format!(
        "running 1 test\ntest {name} ... FAILED\nfailures:\n    {name}\ntest result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured"
    );
    let results = project().collect(&[], &[&(cargo(PROGRESS) + &docs)]);
    assert_eq!(counts(&results), Some([1, 3, 1]));
    assert_eq!(places(&results)[2], format!("{name} @ src/lib.rs:2"));
}

#[test]
fn unfinished_output_has_no_counts() {
    for text in
        [cargo(PROGRESS) + "running 2 tests\ntest a ... ok\n", go(&[("run", "TestA", ""), ("pass", "TestA", "")])]
    {
        let results = project().collect(&[], &[&text]);
        assert!(results.counts.is_none() && warning(&results).contains("truncated"));
    }
}

#[test]
fn unrelated_output_is_no_report() {
    let results = project().collect(&[], &["running 3 tests\n{\"Action\":\"run\"}\nFAIL\tp [build failed]\n", PANIC]);
    assert!(results.counts.is_none() && results.findings.is_empty());
}

#[test]
fn files_win_unless_they_would_hide_failures() {
    let workspace = project();
    workspace.write("same.xml", suite("<testcase name='t'><failure/></testcase>"));
    workspace.write("other.xml", suite("<testcase name='t'/>"));
    assert_eq!(counts(&workspace.collect(&[("same.xml", false)], &[&cargo(PROGRESS)])), Some([0, 1, 0]));
    assert_eq!(counts(&workspace.collect(&[("other.xml", false)], &[&cargo(PROGRESS)])), Some([2, 2, 1]));
}

#[test]
fn go_annotates_a_subtest_and_not_its_parent() {
    let text = go(&[
        ("run", "TestA", ""),
        ("run", "TestA/x", ""),
        ("output", "TestA/x", "    a_test.go:8: a log line\n"),
        ("output", "TestA/x", &format!("    a_test.go:9: got {}", &SECRET[..9])),
        ("output", "TestA/x", &format!("{}\n", &SECRET[9..])),
        ("fail", "TestA/x", ""),
        ("fail", "TestA", ""),
        ("skip", "TestS", ""),
        ("pass", "TestB", ""),
        ("fail", "", ""),
    ]);
    for results in [project().collect(&[], &[&text]), project().report(&text)] {
        assert_eq!(counts(&results), Some([1, 2, 1]));
        assert_eq!(places(&results), ["p/a_test.go::TestA/x @ p/a_test.go:9"]);
        assert!(results.findings[0].message.starts_with("a_test.go:9: got ***\n"));
    }
}

#[test]
fn a_go_panic_fails_the_running_test() {
    let panic = "panic: timed out\n\n\t/opt/go/src/runtime/panic.go:8 +0x1\n\t/repo/p/a.go:3 +0x1\n\t/repo/p/a_test.go:16 +0x2\n";
    let text = go(&[
        ("run", "TestB", ""),
        ("pause", "TestB", ""),
        ("run", "TestA", ""),
        ("output", "TestA", panic),
        ("fail", "", ""),
    ]);
    let results = project().collect(&[], &[&text]);
    assert_eq!(places(&results), ["p/a_test.go::TestA @ p/a_test.go:16"]);
    assert_eq!(results.findings[0].message, "panic: timed out");
}

#[test]
fn a_go_package_that_does_not_build_is_a_failure() {
    let text = r#"{"ImportPath":"example.com/m/p [p.test]","Action":"build-output","Output":"p/a.go:3:2: undefined: x\n"}
{"Action":"start","Package":"example.com/m/p"}
{"Action":"fail","Package":"example.com/m/p","FailedBuild":"example.com/m/p [p.test]"}
"#;
    let results = project().collect(&[], &[&format!("{text}FAIL\texample.com/m/q [build failed]\n")]);
    assert_eq!(counts(&results), Some([0, 2, 0]));
    assert_eq!(places(&results), ["example.com/m/p @ p/a.go:3", "example.com/m/q @ ?:0"]);
    assert_eq!(results.findings[0].message, "p/a.go:3:2: undefined: x");
}

#[test]
fn a_flood_of_failures_is_counted_truly() {
    let text: String = (0..2050).map(|n| go(&[("fail", &format!("Test{n}"), "")])).collect();
    let results = project().collect(&[], &[&text]);
    assert_eq!((counts(&results), results.findings.len(), results.omitted[0].count), (Some([0, 2050, 0]), 2000, 50));
}

proptest! {
    #![proptest_config(Config { cases: 40, ..seeded() })]

    #[test]
    fn chunk_borders_change_nothing(chunk_bytes in 1..300_usize, noise in "[a-z \n]{0,200}") {
        let text = format!("{noise}{}\n{}{noise}", "x".repeat(70 << 10), cargo(PROGRESS));
        let workspace = project();
        let sources = workspace.sources_at("/repo", "/repo", "/repo");
        let readers = vec![reader(text.as_bytes(), chunk_bytes)];
        prop_assert_eq!(places(&collect(&sources, &[], &Identities::default(), readers, &redact, &mut |_| ())), FAILURES);
    }
}
