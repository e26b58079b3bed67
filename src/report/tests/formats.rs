use super::*;

const TRX: &str = r#"<TestRun xmlns="http://microsoft.com/schemas/VisualStudio/TeamTest/2010"><Results>
<UnitTestResult testId="1" testName="Shop.CartTests.Adds" outcome="Passed"/>
<UnitTestResult testId="2" testName="Later" outcome="NotExecuted"/>
<UnitTestResult testId="3" testName="Totals" outcome="Failed"><InnerResults>
  <UnitTestResult testId="3" testName="Totals (1)" outcome="Passed"/>
  <UnitTestResult testId="3" testName="Totals (2)" outcome="Failed"><Output><StdOut>noise</StdOut><ErrorInfo>
    <Message>Wrong total</Message><StackTrace>   at Shop.Cart.Total() in /_/src/Cart.cs:line 3
   at Shop.CartTests.Totals(Int32 n) in /_/src/CartTests.cs:line 9</StackTrace></ErrorInfo></Output></UnitTestResult>
</InnerResults></UnitTestResult></Results>
<TestDefinitions><UnitTest id="3"><TestMethod className="Shop.CartTests, Shop"/></UnitTest></TestDefinitions></TestRun>"#;

const NUNIT: &str = r#"<test-run><test-suite name="CartTests" result="Failed" site="Child">
<failure><message>One or more child tests had errors</message></failure>
<test-case name="Adds" result="Passed"/><test-case name="Totals (1)" result="Warning"/>
<test-case name="Later" result="Skipped"><reason><message>Later</message></reason></test-case>
<test-case name="Totals (2)" classname="Shop.CartTests" result="Failed"><failure><message>Wrong total</message>
<stack-trace>   at Shop.CartTests.Totals(Int32 n) in /repo/src/CartTests.cs:line 9</stack-trace></failure></test-case>
</test-suite></test-run>"#;

const XUNIT: &str = r#"<assemblies><assembly><errors/><collection>
<test name="Shop.CartTests.Adds" type="Shop.CartTests" result="Pass"/><test name="Totals (1)" result="Pass"/>
<test name="Later" result="Skip"><reason>Later</reason></test>
<test name="Shop.CartTests.Totals (2)" type="Shop.CartTests" result="Fail" source-file="src/CartTests.cs" source-line="9">
<failure><message>Wrong total</message></failure></test></collection></assembly></assemblies>"#;

const MOCHA: &str = r#"{
  "stats": { "suites": 1 },
  "pending": [{ "fullTitle": "waits", "err": {} }],
  "failures": [{ "fullTitle": "cart totals", "file": "/repo/test/cart.js", "currentRetry": 1,
    "err": { "message": "Wrong total", "stack": "Error: Wrong total\n    at Context.<anonymous> (test/cart.js:9:3)" } }],
  "passes": [{ "fullTitle": "adds \ud83d \\ud83d\ud83d\ude00", "currentRetry": 0, "err": { "message": [1] } }, { "fullTitle": "wobbles", "currentRetry": 1 }]
}"#;

const RSPEC: &str = r#"{"version":"3.13.0","examples":[
{"full_description":"adds","status":"passed"},{"full_description":"removes","status":"passed"},
{"full_description":"waits","status":"pending"},
{"full_description":"cart totals","status":"failed","file_path":"./spec/cart_spec.rb","line_number":7,"exception":
{"message":"Wrong total","backtrace":["/gems/expect.rb:1:in `to'","/repo/spec/cart_spec.rb:9:in `block'"]}}],"summary":{}}"#;

const DART: &str = r#"{"protocolVersion":"0.1.1","type":"start"}
{"suite":{"id":0,"path":"test/cart_test.dart"},"type":"suite"}
{"test":{"id":1,"name":"loading","suiteID":0,"line":null},"type":"testStart"}
{"testID":1,"result":"success","hidden":true,"type":"testDone"}
{"test":{"id":2,"name":"cart totals","suiteID":0,"line":7},"type":"testStart"}
{"testID":2,"result":"success","type":"testDone"}
{"test":{"id":3,"name":"wobbles","suiteID":0,"line":12},"type":"testStart"}
{"testID":3,"error":"Not yet","stackTrace":"","type":"error"}
{"testID":2,"error":"Wrong total","stackTrace":"package:test_api  expect\ntest/cart_test.dart 9:5  main.<fn>\n","type":"error"}
{"testID":3,"result":"success","type":"testDone"}
{"test":{"id":4,"name":"adds","suiteID":0,"line":2},"type":"testStart"}
{"testID":4,"result":"success","type":"testDone"}
{"test":{"id":5,"name":"waits","suiteID":0,"line":4},"type":"testStart"}
{"testID":5,"result":"success","skipped":true,"type":"testDone"}
{"success":false,"type":"done"}"#;

const FORMATS: [(&str, &str, &[&str]); 6] = [
    (TRX, "src/CartTests.cs::Totals (2) @ src/CartTests.cs:9", &[]),
    (NUNIT, "src/CartTests.cs::Totals (2) @ src/CartTests.cs:9", &[]),
    (XUNIT, "src/CartTests.cs::Totals (2) @ src/CartTests.cs:9", &[]),
    (MOCHA, "test/cart.js::cart totals @ test/cart.js:9", &["wobbles"]),
    (RSPEC, "spec/cart_spec.rb::cart totals @ spec/cart_spec.rb:9", &[]),
    (DART, "test/cart_test.dart::cart totals @ test/cart_test.dart:9", &["test/cart_test.dart::wobbles"]),
];

fn shop() -> Workspace {
    let files = ["src/Cart.cs", "src/CartTests.cs", "test/cart.js", "spec/cart_spec.rb", "test/cart_test.dart"];
    Workspace::new(&files.map(|file| (file, "")))
}

#[test]
fn each_format_gives_counts_and_places_however_it_was_saved() {
    let workspace = shop();
    for (report, place, flaky) in FORMATS {
        let marked = format!("\u{feff}{}", report.replace('\n', "\r\n"));
        let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let printed = format!("\n> app@1.0.0 test\n{{ \"version\": 1 }}\n{report}\nCoverage: 3%\n");
        for saved in [report.into(), marked.into_bytes(), utf16, printed.into_bytes()] {
            let results = workspace.report(saved);
            assert_eq!((counts(&results), places(&results)), (Some([2, 1, 1]), vec![place.to_owned()]), "{report}");
            assert_eq!(results.findings[0].message, "Wrong total");
            assert_eq!(Vec::from_iter(&results.flaky), flaky.to_vec());
        }
    }
}

#[test]
fn each_format_cut_short_is_a_warning_with_no_counts() {
    let workspace = shop();
    for (report, ..) in FORMATS {
        for end in (0..report.len()).step_by(7) {
            let results = workspace.report(&report[..end]);
            assert!(results.counts.is_none() && warning(&results).contains("report.xml"), "{}", &report[..end]);
        }
    }
}

#[test]
fn a_damaged_event_of_dart_is_not_passed_over() {
    let results = shop().report(DART.replace(r#""testID":2,"error""#, r#""testID":"2","error""#));
    assert!(results.counts.is_none() && warning(&results).contains("one of its events"));
}

#[test]
fn failures_outside_the_tests_count() {
    for (report, message) in [
        (
            "<TestRun><ResultSummary outcome='Failed'><RunInfos><RunInfo outcome='Error'><Text>Crashed</Text>\
            </RunInfo></RunInfos></ResultSummary></TestRun>",
            "Crashed",
        ),
        ("<test-suite result='Failed' site='TearDown'><failure><message>Leak</message></failure></test-suite>", "Leak"),
        ("<assembly><errors><error><failure><message>Leak</message></failure></error></errors></assembly>", "Leak"),
        (
            r#"{"version":"3.13.0","messages":["An error occurred while loading ./spec/cart_spec.rb.\nFailure/Error: x"],
            "examples":[],"summary":{"errors_outside_of_examples_count":1}}"#,
            "Failure/Error: x",
        ),
    ] {
        let results = shop().report(report);
        assert!(counts(&results) == Some([0, 1, 0]) && results.findings[0].message.contains(message), "{results:?}");
    }
}

#[test]
fn darts_last_event_may_be_missing_if_every_announced_test_has_ended() {
    let report = |suites, tests| {
        let events = format!(
            r#"{{"protocolVersion":"0.1.1","type":"start"}}
            {{"count":{suites},"type":"allSuites"}}
            {{"group":{{"suiteID":0,"testCount":{tests}}},"type":"group"}}
            {{"test":{{"id":2,"name":"adds","suiteID":0}},"type":"testStart"}}
            {{"testID":2,"result":"success","type":"testDone"}}"#
        );
        counts(&shop().report(events))
    };
    assert_eq!([report(1, 1), report(2, 1), report(1, 2)], [Some([1, 0, 0]), None, None]);
}

#[test]
fn an_old_nunit_case_with_no_result_fails_by_what_it_holds() {
    let report = r#"<test-results><test-suite><results><test-case name="A" executed="True"/>
        <test-case name="B" executed="False"><reason><message>Later</message></reason></test-case>
        <test-case name="C" executed="True"><failure><message>Wrong</message></failure></test-case>
        </results></test-suite></test-results>"#;
    assert_eq!(counts(&shop().report(report)), Some([1, 1, 1]));
}

#[test]
fn one_run_in_two_formats_counts_once_and_other_xml_not_at_all() {
    let workspace = shop();
    let files = [
        ("a.trx", TRX),
        ("b.xml", NUNIT),
        ("c.xml", "<assembly><id>dist</id></assembly>"),
        ("d.xml", &NUNIT.replace("Adds", "Adds2")),
    ];
    files.iter().for_each(|(path, content)| workspace.write(path, content));
    let read = |files: &[&str]| counts(&workspace.collect(&Vec::from_iter(files.iter().map(|it| (*it, false))), &[]));
    assert_eq!(read(&["a.trx", "b.xml"]), Some([2, 1, 1]));
    assert_eq!(read(&["a.trx", "d.xml"]), Some([4, 2, 2]));
    assert_eq!(read(&["c.xml"]), None);
}

#[test]
fn a_tests_tries_count_once_and_namesakes_each() {
    // The suite, the class, the name, what each case holds, and then the passed, the failed and the flaky.
    let (pass, fail) = ("", "<failure/>");
    for (suite, class, name, cases, expected) in [
        ("s", "shop.CartTest", "adds", &["<flakyFailure/><flakyError/>"][..], [1, 0, 1]),
        ("s", "shop.CartTest", "adds", &["<failure/><rerunFailure/>"], [0, 1, 0]),
        ("s", "shop.CartTest", "adds()", &[fail, fail, pass], [1, 0, 1]),
        ("s", "shop.CartTest", "adds an item()", &[fail, fail], [0, 1, 0]),
        ("s", "shop.example/cart", "TestAdds/one", &[fail, pass], [1, 0, 1]),
        ("s", "shop.example/cart", "TestAdds", &[fail, pass, pass], [2, 1, 0]),
        ("pytest", "test_cart", "test_adds", &[pass, pass, pass], [1, 0, 1]),
        ("pytest", "test_cart", "test_adds", &[pass, pass, fail], [0, 1, 0]),
        ("s", "shop.CartTest", "[1] 0", &[fail, pass], [1, 1, 0]),
        ("s", "test/cart.test.ts", "adds", &[fail, pass], [1, 1, 0]),
        ("s", "cart adds", "cart adds", &[fail, pass], [1, 1, 0]),
    ] {
        let case = |body| format!("<testcase classname='{class}' name='{name}'>{body}</testcase>");
        let results = shop()
            .report(format!("<testsuite name='{suite}'>{}</testsuite>", String::from_iter(cases.iter().map(case))));
        let Counts { passed, failed, flaky, .. } = results.counts.unwrap();
        assert_eq!([passed, failed, flaky], expected, "{name} {cases:?}");
        assert_eq!([results.findings.len() as u64, results.flaky.len() as u64], [failed, flaky]);
    }
}

#[test]
fn testngs_reports_count_once() {
    for (folder, passed) in [("test-output", 2), ("target/surefire-reports", 1)] {
        let by = |reporter| format!("<!-- Generated by org.testng.reporters.{reporter} -->");
        let files = [
            ("TEST-Other.xml", String::new()),
            ("junitreports/TEST-A.xml", by("JUnitReportReporter")),
            ("Suite/Test.xml", by("JUnitXMLReporter")),
        ];
        let files = files.map(|(name, start)| (format!("{folder}/{name}"), start + &suite(r#"<testcase name="a"/>"#)));
        let workspace = Workspace::new(&files.each_ref().map(|(path, text)| (&**path, &**text)));
        let results = workspace.collect(&files.each_ref().map(|(path, _)| (&**path, false)), &[]);
        assert_eq!(counts(&results), Some([passed, 0, 0]));
    }
}
