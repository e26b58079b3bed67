"""Test results are found, counted and placed, and a bad report is never a pass."""

import json

import pytest

from harness import HOME, SECRET, WEB_MODULES

PASSING = '<testsuite><testcase classname="cart" name="adds"/></testsuite>'


def counts(passed=0, failed=0, skipped=0):
    return {"passed": passed, "failed": failed, "skipped": skipped}


def places(run):
    return sorted((finding["file"], finding["line"]) for finding in run.findings("test-failed"))


def writes_report(job, content, name="junit.xml"):
    job.write("given.bin", content)
    return ["cp", "given.bin", name]


CART_TESTS = """\
    import pytest

    def test_adds():
        pass

    def test_totals():
        assert 1 + 1 == 3

    @pytest.mark.skip
    def test_later():
        pass
"""


@pytest.mark.parametrize("family", ["xunit1", "xunit2"])
def test_a_pytest_failure_is_placed_on_its_line(job, contain, family):
    job.write("tests/test_cart.py", CART_TESTS)
    run = contain(["pytest", "--junitxml=reports/junit.xml", "-o", f"junit_family={family}"])
    assert (run.outcome, run.report["tests"]) == ((1, "failed"), counts(1, 1, 1))
    assert places(run) == [("tests/test_cart.py", 7)]
    assert "test_totals" in run.findings("test-failed")[0]["test"]
    assert not (job.workspace / "reports").exists()


@pytest.mark.parametrize("options", [[], ["--workspace", "."]], ids=["working folder", "workspace"])
def test_paths_are_relative_to_the_repository_from_a_subfolder(job, options):
    job.write("services/cart/tests/test_cart.py", CART_TESTS)
    run = job.contain(["pytest", "--junitxml=junit.xml"], *options, cwd="services/cart")
    assert places(run) == [("services/cart/tests/test_cart.py", 7)]


def test_cargo_test_output_is_read(job):
    job.write("src/lib.rs", "\n" * 30)
    job.write(
        "output.txt",
        """
        running 3 tests
        test cart::adds ... ok
        test cart::later ... ignored
        test cart::totals ... FAILED

        failures:

        ---- cart::totals stdout ----

        thread 'cart::totals' (41) panicked at src/lib.rs:21:5:
        wrong total

        failures:
            cart::totals

        test result: FAILED. 1 passed; 1 failed; 1 ignored; 0 measured; 0 filtered out; finished in 0.01s
        """,
    )
    run = job.contain(["sh", "-c", "cat output.txt; exit 101"])
    assert (run.outcome, run.report["tests"], places(run)) == ((101, "failed"), counts(1, 1, 1), [("src/lib.rs", 21)])


def test_go_test_json_is_read(job):
    job.write("go.mod", "module shop.example/shop\n")
    job.write("cart/cart_test.go", "\n" * 30)
    events = [
        {"Action": "run", "Test": "TestAdds"},
        {"Action": "pass", "Test": "TestAdds"},
        {"Action": "run", "Test": "TestTotals"},
        {"Action": "output", "Test": "TestTotals", "Output": "    cart_test.go:14: wrong total\n"},
        {"Action": "fail", "Test": "TestTotals"},
        {"Action": "fail"},
    ]
    common = {"Time": "2026-01-01T00:00:00Z", "Action": "", "Package": "shop.example/shop/cart"}
    job.write("output.txt", "".join(json.dumps(common | event, separators=(",", ":")) + "\n" for event in events))
    run = job.contain(["sh", "-c", "cat output.txt; exit 1"])
    assert (run.report["tests"], places(run)) == (counts(1, 1), [("cart/cart_test.go", 14)])


def test_a_report_from_before_the_run_is_not_counted(job):
    job.write("junit.xml", PASSING)
    assert job.contain(["true"]).report["tests"] is None
    assert job.contain(["true"], "--junit", "junit.xml").report["tests"] is None


def test_several_reports_add_up_and_other_xml_is_ignored(job):
    job.write("given.bin", PASSING)
    script = (
        "mkdir a; cp given.bin a/one.xml; sed s/adds/totals/ given.bin > two.xml; echo '<coverage/>' > coverage.xml"
    )
    run = job.contain(["sh", "-ec", script])
    assert (run.report["tests"], run.findings("report-unreadable")) == (counts(2), [])
    assert job.contain(["sh", "-ec", script], "--junit", "a/*.xml").report["tests"] == counts(1)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff\x00\x01 not XML",
        b'<testsuite><testcase name="a"/><testcase name="b"><fail',
        b'<testsuite><testcase name="a"/>',
        b"<testsuite>" * 200_000,
    ],
    ids=["empty", "binary", "cut in a tag", "never closed", "deep"],
)
def test_a_corrupt_report_is_a_named_warning(job, content):
    run = job.contain(writes_report(job, content), "--junit", "junit.xml", "--fail-on", "warning")
    assert [(f["subject"], f["level"]) for f in run.findings("report-unreadable")] == [("junit.xml", "warning")]
    assert run.outcome == (123, "violated")
    assert "junit.xml" in run.text


@pytest.mark.parametrize("make", ["ln -s {outside} junit.xml", "mkfifo junit.xml"], ids=["link", "pipe"])
def test_a_report_that_is_no_plain_file_is_not_read(job, make):
    outside = job.write(HOME / "outside.xml", PASSING)
    run = job.contain(["sh", "-c", make.format(outside=outside)], "--junit", "junit.xml")
    assert (run.code, run.report["tests"]) == (0, None)


def test_a_report_cannot_pull_in_a_file(job):
    content = f"""<!DOCTYPE testsuite [<!ENTITY file SYSTEM "file://{HOME}/.aws/credentials">]>
        <testsuite><testcase name="a"><failure>&file;</failure></testcase></testsuite>"""
    run = job.contain(writes_report(job, content), "--junit", "junit.xml")
    assert [finding["message"] for finding in run.findings("test-failed")] == ["&file;"]
    assert SECRET not in run.everything


def test_a_place_outside_the_repository_is_not_given(job):
    content = """<testsuite><testcase name="a" file="../../../.aws/credentials" line="1">
        <failure>/etc/passwd:1: no\nabsent.py:3: no</failure></testcase></testsuite>"""
    assert places(job.contain(writes_report(job, content))) == [(None, None)]


def test_a_large_report_is_counted_in_full(job):
    cases = "".join(f'<testcase name="t{n}">{"<failure/>" * (n % 2)}</testcase>' for n in range(40_000))
    run = job.contain(writes_report(job, f"<testsuite>{cases}</testsuite>"))
    assert run.report["tests"] == counts(20_000, 20_000)
    assert len(run.stored("summary.md").encode()) < 1 << 20
    assert len(run.text.splitlines()) < 200


def test_a_trx_file_is_found_unasked(job):
    content = '<TestRun><Results><UnitTestResult testName="Adds" outcome="Passed"/></Results></TestRun>'
    assert job.contain(writes_report(job, content, "run.TRX")).report["tests"] == counts(1)


def test_rspecs_json_is_read_from_among_the_tests_output(job):
    job.write(
        "spec/cart_spec.rb",
        """\
        describe 'cart' do
          it('adds') { puts 'noise' }
          it 'totals' do
            expect(1).to eq 2
          end
          it 'waits'
        end
        """,
    )
    job.write("broken/load_spec.rb", "\nraise 'no'\n")
    printed = job.bare(["sh", "-c", "rspec --format json spec; rspec --format json broken"]).stdout
    run = job.contain(writes_report(job, printed, "rspec.json"), "--junit", "rspec.json")
    assert run.report["tests"] == counts(1, 2, 1), printed
    assert places(run) == [("broken/load_spec.rb", 2), ("spec/cart_spec.rb", 4)]


def test_mochas_json_tells_a_retry(job):
    source = "let n = 0;\nit('wobbles', () => { if (!n++) throw Error(); });\nit('fails', () => { throw Error(); });\n"
    job.write("test/a.js", source)
    printed = job.bare([WEB_MODULES / ".bin/mocha", "--reporter=json", "--retries=1"]).stdout
    run = job.contain(writes_report(job, printed, "mocha.json"), "--junit", "mocha.json")
    assert (run.report["tests"], places(run)) == (counts(1, 1) | {"flaky": 1}, [("test/a.js", 3)]), printed
    assert run.report["flaky_tests"] == ["test/a.js::wobbles"]
