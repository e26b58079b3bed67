"""`tests-not-run`, and the counts of runs that ran nothing or whose failure a pipe hid."""

import json
import os

import pytest

from harness import NODE_MODULES

PASSING = "def test_a(): pass\n"
NOTHING = {"passed": 0, "failed": 0, "skipped": 0}
JEST, VITEST = NODE_MODULES / ".bin/jest", NODE_MODULES / ".bin/vitest"
CARGO_NONE = "running 0 tests\n\ntest result: ok. 0 passed; 0 failed; 0 ignored; 0 measured\n"


@pytest.fixture
def suites(job):
    job.write("generated/test_new.py", PASSING)
    job.write("generated/cases.json", "[]")
    job.write("old/test_old.py", PASSING)
    job.write("package.json", "{}")


def levels(run):
    return [found["level"] for found in run.findings("tests-not-run")]


def contain(job, script, *options):
    return job.contain(["sh", "-c", script], *options)


@pytest.mark.parametrize("script", ["pytest old", "pytest old --junitxml=junit.xml", "pytest -k old"])
def test_a_run_without_the_generated_tests_fails(job, suites, script):
    run = contain(job, script, "--tests", "generated/**")
    assert (run.outcome, run.subjects("tests-not-run")) == ((123, "violated"), ["generated/**"])


@pytest.mark.parametrize(
    ("file", "text", "script"),
    [
        ("generated/test_new.py", PASSING, "pytest"),
        ("generated/test_new.py", "import pytest\npytest.skip(allow_module_level=True)", "pytest"),
        ("generated/test_new.py", PASSING, "true"),
        ("generated/test_new.py", PASSING, "pytest old && python3 generated/test_new.py"),
        ("generated/test_new.py", PASSING, "cp generated/test_new.py old && pytest old"),
        ("old/test_old.py", "from generated.test_new import *", "python3 -m pytest old"),
        ("generated/check.sh", "true", "pytest old && sh generated/check.sh"),
        ("generated/a_test.go", "package a", "pytest old && go version"),
        (
            "bare.xml",
            '<testsuite><testcase name="a"/><testcase name="b"/></testsuite>',
            "pytest old; cp bare.xml j.xml",
        ),
    ],
    ids=["ran", "skipped", "uncounted", "script", "copied", "imported", "shell", "go", "unplaced"],
)
def test_no_finding_unless_it_is_certain(job, suites, file, text, script):
    job.write(file, text)
    run = contain(job, script, "--tests", "generated/**")
    assert (run.code, levels(run)) == (0, []), run


def test_node_tests_that_did_not_run(job, suites):
    for folder in ("generated", "old"):
        job.write(f"{folder}/a.test.js", "require('node:test')('a', () => {});")
    script = "node --test --test-reporter=junit --test-reporter-destination=junit.xml old/a.test.js"
    assert levels(contain(job, script, "--tests", "generated/*.js")) == ["error"]
    assert levels(contain(job, script, "--tests", "old/*.js")) == []


@pytest.mark.parametrize("runner", [JEST, f"{VITEST} run --globals"], ids=["jest", "vitest"])
def test_the_hooks_alone_tell_what_ran(job, suites, runner):
    for folder in ("generated", "old"):
        job.write(f"{folder}/a.test.js", "test('a', () => {});")
    assert levels(contain(job, f"{runner} old/", "--tests", "generated/*.js")) == ["error"]
    assert levels(contain(job, runner, "--tests", "generated/*.js")) == []


def test_a_run_that_a_cap_ended_is_not_judged(job, suites):
    run = contain(job, "pytest old; sleep 60", "--tests", "generated/**", "--timeout", "5s")
    assert (run.code, run.report["tests"]["passed"], levels(run)) == (124, 1, [])


def test_tests_from_the_policy_file_give_a_notice(job, suites):
    job.policy("version: 1\ntests: ['generated/**']\n")
    run = contain(job, "pytest old")
    job.tool("publish", "--no-api", run.out)
    assert (run.code, levels(run)) == (0, ["notice"])
    assert "verdict=passed" in job.env["GITHUB_OUTPUT"].read_text()


def test_shards_are_judged_together(job, suites):
    as_shard = {"CONTAIN_TESTS_INPUT_PUBLISH": "false"}

    def shard(folder):
        return job.contain(["pytest", folder], "--tests", "generated/**", env=as_shard)

    def verdict(*runs, **how):
        job.env["GITHUB_OUTPUT"].write_text("")
        job.tool("publish", "--no-api", *(run.out for run in runs), **how)
        return job.env["GITHUB_OUTPUT"].read_text().splitlines()[0].removeprefix("verdict=")

    old, old_too, new = shard("old"), shard("old"), shard("generated")
    assert (old.code, levels(old), verdict(old, env=as_shard)) == (0, ["notice"], "passed")
    assert (verdict(old, new), verdict(old, old_too)) == ("passed", "violated")


def test_a_large_workspace_is_searched_to_the_end(job, suites):
    # Links to one file are the quickest entries to make.
    for part in range(5):
        first = job.write(f"data/{part}/first", "")
        for number in range(41_000):
            os.link(first, f"{first}{number}")
    result = json.loads(job.tool("scan", "--tests", "**/test_new.py", "--format", "json").stdout)
    assert result["files"] == 1


@pytest.mark.parametrize(
    "script",
    [
        "pytest -k nothing | cat",
        "cd /tmp && python3 -m unittest | cat",
        f"{JEST} --passWithNoTests",
        f"{VITEST} run --passWithNoTests",
        "node --test",
        "echo '<testsuites/>' > junit.xml",
        f"printf '{CARGO_NONE}'",
        r"printf '?   \tshop\t[no test files]\nok  \tshop/a\t0.002s [no tests to run]\n'",
    ],
    ids=["pytest", "unittest", "jest", "vitest", "node", "junit", "cargo", "go"],
)
def test_a_runner_that_counts_nothing_gives_zeros(job, suites, script):
    run = contain(job, script)
    assert (run.code, run.report["tests"]) == (0, NOTHING), run


@pytest.mark.parametrize("script", ["pytest --version", f"{JEST} --version", r"printf 'ok  \tshop\t0.002s\n'"])
def test_without_a_count_there_are_no_zeros(job, suites, script):
    assert contain(job, script).report["tests"] is None


@pytest.mark.parametrize(
    ("file", "text", "script"),
    [
        ("old/test_old.py", "import no_such_module", "pytest old"),
        ("old/conftest.py", "import no_such_module", "pytest old"),
        ("old/conftest.py", "", "pytest --no-such-option"),
        ("old/test_old.py", "import os\nos._exit(3)", "pytest old"),
        ("old/test_old.py", f"import os\n{PASSING}def test_b(): os.abort()", "pytest old"),
        ("old/test_old.py", "def test_a(): assert False", f"printf '{CARGO_NONE.replace('0 ', '1 ', 2)}'; pytest old"),
        ("a.test.js", "test('a', () => { process.kill(process.pid, 'SIGKILL'); });", f"{JEST}"),
        ("a.test.js", "test('a', () => { Promise.reject(new Error('lost')); });", f"{VITEST} run --globals"),
        ("log", 'error: could not compile `shop` (test "pay") due to 1 previous error\n', "cat log"),
        ("log", "FAIL\tshop [build failed]\nFAIL\n", "cat log"),
    ],
    ids=["import", "conftest", "usage", "exit", "abort", "beside a report", "jest", "vitest", "cargo", "go"],
)
def test_a_failure_that_a_pipe_hides_is_counted(job, suites, file, text, script):
    job.write(file, text)
    run = contain(job, f"{script} | cat")
    assert (run.code, run.report["tests"]["failed"], len(run.findings("test-failed"))) == (0, 1, 1), run


def test_a_failure_of_plain_go_test_is_a_finding(job):
    run = contain(job, r"printf -- '--- FAIL: TestA (0.00s)\nFAIL\nFAIL\tshop\t0.002s\n'")
    assert (run.report["tests"], run.subjects("test-failed")) == (None, ["go test"])


def test_a_test_that_passes_on_a_retry_with_a_report_has_passed(job):
    job.write("test_a.py", "import os\ndef test_a(): assert os.path.exists('again')\n")
    run = contain(job, "pytest || { touch again; pytest --junitxml=junit.xml; }")
    assert run.report["tests"] == NOTHING | {"passed": 1, "flaky": 1}
