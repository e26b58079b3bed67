use proptest::prelude::*;

use super::*;

const MIXED: &str = r#"<?xml version="1.0"?><!-- a comment --><testsuites><testsuite name="s" tests="99">
<testcase name="passes"><system-out><![CDATA[<testcase name="printed"/>]]></system-out></testcase>
<testcase name="flaky"><flakyFailure message="once"><stackTrace>x</stackTrace></flakyFailure></testcase>
<testsuite><testcase name="café"><skipped/><failure>a &lt; b &#x26; <![CDATA[c]]></failure><error/></testcase></testsuite>
<testcase name="skips"><skipped/></testcase><testcase name="off" status="notrun"/>
<testcase name="todo"><skipped type="todo"/><failure/></testcase></testsuite></testsuites>"#;

fn case(attributes: &str, trace: &str) -> String {
    format!("<testcase {attributes}><failure><![CDATA[{trace}]]></failure></testcase>")
}

#[test]
fn every_way_of_saving_a_report_gives_one_result() {
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<u8>>();
    let marked = format!("\u{feff}{MIXED}");
    for saved in [
        MIXED.as_bytes().to_vec(),
        marked.as_bytes().to_vec(),
        MIXED.replace('\n', "\r\n").into_bytes(),
        format!("\n> app@1.0.0 test\n\n{MIXED}").into_bytes(),
        MIXED.chars().map(|latin1| latin1 as u8).collect(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(MIXED, u16::to_le_bytes),
    ] {
        let results = Workspace::new(&[]).report(saved);
        assert_eq!((counts(&results), places(&results)), (Some([2, 1, 3]), vec!["café @ ?:0".to_owned()]));
        assert_eq!(results.findings[0].message, "a < b & c");
    }
}

#[test]
fn text_survives_a_chunk_border_anywhere() {
    let workspace = Workspace::new(&[]);
    let body = "<testcase name='é😀'><failure>é&amp;<![CDATA[😀]]]>.</failure></testcase>";
    for padding in (32 << 10) - 110..32 << 10 {
        let results = workspace.cases(&(" ".repeat(padding) + body));
        assert_eq!((&*results.findings[0].subject, &*results.findings[0].message), ("é😀", "é&😀]."));
    }
}

#[test]
fn a_report_cut_anywhere_is_a_warning_with_no_counts() {
    let workspace = Workspace::new(&[]);
    for end in 0..MIXED.len() {
        let results = workspace.report(&MIXED.as_bytes()[..end]);
        assert_eq!(counts(&results), None, "{end}");
        assert!(warning(&results).contains("report.xml"));
    }
}

#[test]
fn a_bad_report_names_its_cause() {
    let workspace = Workspace::new(&[]);
    for (content, cause) in [
        (String::new(), "empty"),
        ("<html></html>".to_owned(), "neither"),
        ("<testsuite><testcase/>".to_owned(), "truncated"),
        ("<testsuite><testcase></testsuite>".to_owned(), "do not match"),
        ("<testsuite failures='2'/>".to_owned(), "lists no test"),
        ("<testsuite>".repeat(200), "nest"),
        (format!("<testsuite name='{}'/>", "x".repeat(3 << 20)), "2 MiB"),
    ] {
        let results = workspace.report(content);
        assert!(results.counts.is_none() && warning(&results).contains(cause), "{cause}: {results:?}");
    }
    fs::File::create(workspace.0.path().join("big.xml")).unwrap().set_len(300 << 20).unwrap();
    assert!(warning(&workspace.collect(&[("big.xml", true)], &[])).contains("256 MiB"));
    assert!(warning(&workspace.collect(&[("gone.xml", true)], &[])).contains("No such file"));
}

#[test]
fn an_unnamed_file_matters_only_if_it_begins_as_junit() {
    let workspace =
        Workspace::new(&[("cov.xml", "<coverage><testsuite"), ("empty.xml", ""), ("cut.xml", "<testsuite na")]);
    let ignored = workspace.collect(&[("cov.xml", false), ("empty.xml", false), ("gone.xml", false)], &[]);
    assert!(ignored.counts.is_none() && ignored.findings.is_empty());
    assert!(warning(&workspace.collect(&[("cut.xml", false)], &[])).contains("truncated"));
    workspace.write("junit.xml", MIXED);
    assert_eq!(counts(&workspace.collect(&[("junit.xml", false), ("junit.xml", true)], &[])), Some([2, 1, 3]));
}

#[test]
fn entities_stay_text_and_colours_go() {
    let failure = "<testcase name='t'><failure>&big; \x1b[31ma#x1B[0m &#27;[1;2mb\x07</failure></testcase>";
    let results = Workspace::new(&[]).report(format!("<!DOCTYPE x [<!ENTITY big 'no'>]>{}", suite(failure)));
    assert_eq!(results.findings[0].message, "&big; a b\x07");
}

#[test]
fn pytest_failures_are_placed_in_the_tests_own_file() {
    let source = "def test_a(): pass\n\ndef test_b(db): pass\n";
    let workspace = Workspace::new(&[("tests/test_x.py", source), ("app.py", ""), ("conftest.py", "")]);
    let results = workspace.cases(
        &[
            case("classname='tests.test_x.TestK' name='test_a[1]'", "tests/test_x.py:1: \nE   no\napp.py:9: Error"),
            case("classname='tests.test_x' name='test_b'", "conftest.py:4: Error"),
            case("classname='tests.test_x' name='test_c' file='tests/test_x.py' line='6'", ""),
            case("classname='' name='tests.test_x'", "  File \"/repo/tests/test_x.py\", line 2, in x"),
        ]
        .concat(),
    );
    assert_eq!(
        places(&results),
        [
            "tests/test_x.py::TestK::test_a[1] @ tests/test_x.py:1",
            "tests/test_x.py::test_b @ tests/test_x.py:3",
            "tests/test_x.py::test_c @ tests/test_x.py:7",
            "tests/test_x.py @ tests/test_x.py:2",
        ]
    );
    assert_eq!(results.findings[0].message, "no");
}

#[test]
fn other_runners_failures_are_placed() {
    let files = [
        "t/a b.test.js",
        "lib.js",
        "node_modules/x/i.js",
        "src/test/java/com/acme/PayTest.java",
        "spec/a_spec.rb",
        "tests/ATest.php",
        "p/a_test.go",
    ];
    let workspace = Workspace::new(&files.map(|path| (path, "")));
    workspace.write("go.mod", "module example.com/m\n");
    let js = "Error: no\n    at x (/repo/node_modules/x/i.js:1:1)\n    at f (/repo/lib.js:2:1)\n    at file:///repo/t/a%20b.test.js:3:1";
    let java = "no\n\tat org.junit.Assert.fail(Assert.java:89)\n\tat app//com.acme.PayTest$Card.pays(PayTest.java:12)";
    for (attributes, trace, expected) in [
        ("classname=' adds' name=' adds'", js, "t/a b.test.js::adds @ t/a b.test.js:3"),
        ("classname='test' name='a &amp;quot;b&amp;quot;'", js, "t/a b.test.js::a \"b\" @ t/a b.test.js:3"),
        (
            "classname='t/a b.test.js' name='g > a'",
            "no\n ❯ f lib.js:2:1\n ❯ t/a b.test.js:6:1",
            "t/a b.test.js::g > a @ t/a b.test.js:6",
        ),
        ("name='moved'", "no\n    at /home/ci/app/t/a b.test.js:4:1", "t/a b.test.js::moved @ t/a b.test.js:4"),
        (
            "classname='com.acme.PayTest$Card' name='pays'",
            java,
            "src/test/java/com/acme/PayTest.java::Card::pays @ src/test/java/com/acme/PayTest.java:12",
        ),
        (
            "name='A works' file='./spec/a_spec.rb'",
            "no\n./spec/a_spec.rb:4:in `block'",
            "spec/a_spec.rb::A works @ spec/a_spec.rb:4",
        ),
        (
            "name='testA' file='/repo/tests/ATest.php' line='8'",
            "no\n\n/repo/tests/ATest.php:10",
            "tests/ATest.php::testA @ tests/ATest.php:10",
        ),
        ("classname='example.com/m/p' name='TestA'", "    a_test.go:5: no", "p/a_test.go::TestA @ p/a_test.go:5"),
        ("classname='Gone' name='t'", "gone.py:1: Error", "Gone.t @ ?:0"),
    ] {
        assert_eq!(places(&workspace.cases(&case(attributes, trace))), [expected]);
    }
}

#[test]
fn a_reports_folder_tells_namesakes_apart() {
    let workspace = Workspace::new(&[("a/x.test.ts", ""), ("b/x.test.ts", "")]);
    workspace.write("b/out/junit.xml", suite(&case("classname='x.test.ts' name='t'", " ❯ x.test.ts:2:1")));
    assert_eq!(places(&workspace.collect(&[("b/out/junit.xml", false)], &[])), ["b/x.test.ts::t @ b/x.test.ts:2"]);
}

#[test]
fn a_file_that_jest_cannot_load_counts_once() {
    let twice = case("classname='Test suite failed to run' name='a.test.js'", "no").repeat(2);
    let results = Workspace::new(&[("a.test.js", "")]).cases(&twice);
    assert_eq!((counts(&results), places(&results)), (Some([0, 1, 0]), vec!["a.test.js @ a.test.js:0".to_owned()]));
}

#[test]
fn a_flood_is_counted_truly() {
    let cases = (1..=2100).map(|n| case(&format!("classname='test_x' name='t{n}'"), &format!("test_x.py:{n}: Error")));
    let results = Workspace::new(&[("test_x.py", "")]).cases(&cases.collect::<String>());
    assert_eq!((counts(&results), results.omitted[0].count), (Some([0, 2100, 0]), 100));
    assert!(results.findings.iter().map(|finding| finding.line).eq((1..=2000).map(Some)));
}

#[test]
fn no_cut_leaves_part_of_a_secret() {
    let workspace = Workspace::new(&[("a.test.js", "")]);
    for border in [400, 800, 32 << 10] {
        for before in border - SECRET.len()..border {
            let text =
                format!("{}{SECRET}{}", if border > 800 { "\n" } else { "x" }.repeat(before), "\n".repeat(40 << 10));
            let results =
                workspace.cases(&case(&format!("name='{text}'"), &format!("{text}{text}    at /repo/a.test.js:3:1")));
            assert!(!format!("{results:?}").contains("sk_"), "{before}");
            assert_eq!(results.findings[0].line, Some(3));
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn damage_gives_counts_or_a_warning(at in 0..MIXED.len(), junk in prop::collection::vec(any::<u8>(), 0..8)) {
        let (before, after) = MIXED.as_bytes().split_at(at);
        let results = Workspace::new(&[]).report([before, &junk, &after[1..]].concat());
        prop_assert_ne!(results.counts.is_some(), results.findings.iter().any(|f| f.rule == Rule::ReportUnreadable));
    }
}
