"""How the Python hook loads, what it counts, and the temporary folders that it hands out."""

import re

import pytest

from harness import SLOWDOWN

# Under Actions, each line of output gets a prefix.
PLAIN = {"GITHUB_ACTIONS": None}
DIAL = """\
    import socket, unittest
    class Cart(unittest.TestCase):
        def test_pay(self):
            with socket.socket() as connection:
                connection.connect_ex(("198.51.100.7", 80))
"""
OUTCOMES = """\
    import os, subprocess, sys, pytest
    def helper():
        raise ValueError("no stock")
    def test_passes(): pass
    def test_fails():
        helper()
    @pytest.fixture
    def broken():
        yield
        assert 1 == 2
    def test_teardown(broken): pass
    def test_both(broken):
        assert False
    @pytest.mark.skip
    def test_skipped(): pass
    @pytest.mark.xfail
    def test_expected():
        assert False
    def test_inner(pytester):
        pytester.makepyfile("def test_a(): assert False")
        pytester.runpytest_inprocess().assert_outcomes(failed=1)
        pytester.runpytest_subprocess().assert_outcomes(failed=1)
"""


def failures(run):
    return {(f["test"] and f["test"].partition("::")[2], f["file"], f["line"]) for f in run.findings("test-failed")}


@pytest.mark.parametrize(
    "script",
    [
        "python3 -m unittest",
        "env -i /usr/bin/python3 -I test_it.py",
        "python3 -m venv --without-pip /tmp/new && /tmp/new/bin/python -m unittest",
        "PYTHONPATH=src pytest -s | grep 'own sitecustomize'",
    ],
)
def test_the_hook_loads(job, script):
    job.write("test_it.py", DIAL + '    if __name__ == "__main__": unittest.main()\n')
    job.write("src/sitecustomize.py", "print('own sitecustomize')")
    run = job.contain(["sh", "-c", f"{script} && echo finished"])
    assert [(f["test"], f["line"]) for f in run.findings("egress-denied")] == [("test_it.py::Cart::test_pay", 5)], run
    assert "finished" in run.stdout


def test_a_program_sees_no_difference(contain, job):
    code = """
        import os, sys
        names = [name for name in sys.modules if not name.startswith(("_", "sitecustomize", "encodings"))]
        own = getattr(sys.modules.get("sitecustomize"), "__file__", "")
        print(sorted(names), sys.path, sys.argv, os.listdir("/proc/self/fd"), os.listdir("/proc/self/task")[1:])
        with open(own or os.devnull) as file:
            print("apport" in file.read())
    """
    command = ["/usr/bin/python3", "-X", "dev", "-W", "error", job.write("look.py", code)]
    inside, outside = contain(command, env=PLAIN), job.bare(command)
    assert inside.stdout == outside.stdout and "Warning" not in inside.text
    assert contain(["python3", "-c", "import _contain_tests.events"]).code == 0


def test_the_output_and_the_coverage_report_stay_the_same(job):
    source = """\
        import pytest, subprocess
        def test_it():
            subprocess.run(["no-such-program"])
        @pytest.fixture
        def own():
            raise StopIteration
        @pytest.fixture(scope="session")
        def shared():
            raise ValueError("no stock")
        def test_own(own): pass
        def test_shared(shared): pass
    """
    job.write("test_it.py", source)
    command = ["sh", "-c", "coverage run -m pytest --tb=short --color=no; coverage report"]
    inside, outside = (
        re.sub(r"=* .* in [\d.]+s =*", "", run(command, env=PLAIN).stdout) for run in (job.contain, job.bare)
    )
    assert "TOTAL" in outside and outside in inside


@pytest.mark.parametrize("options", [[], ["-n", "2"]])
def test_pytest_is_counted_without_a_report(job, options):
    job.write("test_it.py", OUTCOMES)
    job.write("test_broken.py", "import os\nimport no_such_module\n")
    run = job.contain(["pytest", "-p", "pytester", "--continue-on-collection-errors", *options])
    assert run.report["tests"] == {"passed": 2, "failed": 4, "skipped": 2}, run
    assert failures(run) == {
        ("test_fails", "test_it.py", 3),
        ("test_teardown", "test_it.py", 10),
        ("test_both", "test_it.py", 13),
        (None, "test_broken.py", 2),
    }
    assert any("ValueError: no stock" in finding["message"] for finding in run.findings("test-failed"))


def test_names_that_need_escaping_reach_the_log(job):
    job.write("pytest.ini", "[pytest]\ndisable_test_id_escaping_and_forfeit_all_rights_to_community_support = true\n")
    names = ['"', "\\", "%b", "é", "a\tb"]
    job.write("test_it.py", f"import pytest\n@pytest.mark.parametrize('n', {names})\ndef test_it(n): pass\n")
    run = job.contain(["pytest"])
    logged = [(event["test"], event["outcome"]) for event in run.events("test")]
    assert logged == [(f"test_it.py::test_it[{name}]", state) for name in names for state in ("started", "passed")], run


@pytest.mark.parametrize("options", [[], ["--junitxml=junit.xml"]], ids=["hook", "report"])
def test_a_rerun_counts_once(job, options):
    plugin = """
        from _pytest.runner import runtestprotocol
        def pytest_runtest_protocol(item, nextitem):
            for is_last in (False, True):
                for report in runtestprotocol(item, log=False, nextitem=nextitem):
                    report.outcome = "rerun" if report.failed and not is_last else report.outcome
                    item.ihook.pytest_runtest_logreport(report=report)
            return True
    """
    job.write("conftest.py", plugin)
    job.write("test_it.py", "tries = []\ndef test_flaky():\n    tries.append(1)\n    assert len(tries) == 2\n")
    run = job.contain(["pytest", *options])
    assert run.report["tests"] == {"passed": 1, "failed": 0, "skipped": 0, "flaky": 1}
    assert run.report["flaky_tests"] == ["test_it.py::test_flaky"]
    assert "1 test passed (1 flaky)" in run.text
    assert "**Flaky** (passed on a retry): `test_it.py::test_flaky`" in run.stored("summary.md")
    assert [(event["outcome"], event.get("flaky")) for event in run.events("test")][-1] == ("passed", True)
    assert "test_flaky (passed, flaky)" in job.tool("log", run.out, "--test", "test_flaky").stdout


@pytest.mark.parametrize(
    ("plugin", "second"),
    [
        ("", "os._exit(0)"),
        ("", "pytest.exit('enough')"),
        ("def pytest_runtest_teardown(item):\n    item.session.shouldstop = 'enough'", "pass"),
        ("def pytest_runtest_teardown(item):\n    item.session.shouldfail = 'enough'", "pass"),
    ],
    ids=["crash", "exit", "stop", "fail"],
)
def test_a_run_that_ends_early_keeps_the_last_pass(job, plugin, second):
    job.write("conftest.py", plugin)
    job.write("test_it.py", f"import os, pytest\ndef test_first(): pass\ndef test_second(): {second}\n")
    run = job.contain(["pytest"])
    assert [event["test"] for event in run.events("test") if event["outcome"] == "passed"] == ["test_it.py::test_first"]


@pytest.mark.parametrize("deed", ["os.close(number)", "os.dup2(own.fileno(), number)"], ids=["closed", "used again"])
def test_a_test_may_take_the_hooks_descriptor(job, deed):
    source = f"""\
        import os
        own = open("own.log", "ab")
        def test_takes():
            links = {{os.path.realpath("/proc/self/fd/" + name): int(name) for name in os.listdir("/proc/self/fd")}}
            number = links["/.contain-tests/run/journal"]
            {deed}
        def test_next(): pass
        def test_last():
            assert os.path.getsize("own.log") == 0
    """
    job.write("test_it.py", source)
    run = job.contain(["pytest"])
    assert (run.code, run.report["tests"]["passed"]) == (0, 3), run


def test_a_crashed_worker_fails_its_test(job):
    job.write("test_it.py", "import os\ndef test_crashes():\n    os._exit(1)\n")
    assert failures(job.contain(["pytest", "-n", "1"])) == {("test_crashes", "test_it.py", None)}


def test_unittest_is_counted(job):
    source = """\
        import unittest
        class Cart(unittest.TestCase):
            def test_passes(self): pass
            def test_parts(self):
                for n in (1, 2):
                    with self.subTest(n):
                        self.assertEqual(n, 0)
            @unittest.skip("later")
            def test_skipped(self): pass
        class Broken(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                raise OSError("no database")
            def test_never(self): pass
    """
    job.write("test_it.py", source)
    job.write("test_broken.py", "import no_such_module\n")
    run = job.contain(["python3", "-m", "unittest"])
    assert run.report["tests"] == {"passed": 1, "failed": 3, "skipped": 1}, run
    expected = {("Cart::test_parts", "test_it.py", 7), (None, "test_it.py", 13), (None, "test_broken.py", 1)}
    assert failures(run) == expected and "<contain-tests>" not in run.text


def test_mocks_do_not_reach_the_hook_and_a_loop_claims_once(job):
    source = """\
        import socket
        from unittest import mock
        def test_it():
            with mock.patch("os.open") as low, mock.patch("os.write"), mock.patch("builtins.open") as high:
                for _ in range(50):
                    with socket.socket() as connection:
                        connection.connect_ex(("198.51.100.7", 80))
            assert not low.called and not high.called
            assert open("/.contain-tests/run/journal").read().count('"connect"') == 1
    """
    job.write("test_it.py", source)
    run = job.contain(["pytest"])
    assert (run.report["tests"]["passed"], [f["line"] for f in run.findings("egress-denied")]) == (1, [7]), run


@pytest.mark.parametrize("options", [[], ["-n", "2"]])
def test_each_test_and_each_worker_has_its_own_temporary_folder(job, options):
    source = """\
        import os, pytest, socket, subprocess, tempfile
        @pytest.fixture(scope="session")
        def shared():
            with open(os.path.join(tempfile.gettempdir(), "shared"), "x") as file:
                yield file.name
        @pytest.mark.parametrize("n", range(4))
        def test_alone(n, shared, tmp_path):
            folder = tempfile.gettempdir()
            assert os.listdir(folder) == [] and os.path.exists(shared) and len(folder) < 24
            subprocess.run('touch "$TMPDIR/same"', shell=True)
            assert os.listdir(folder) == ["same"]
            with socket.socket(socket.AF_UNIX) as server:
                server.bind(str(tmp_path / "socket"))
    """
    job.write("test_it.py", source)
    run = job.contain(["pytest", *options], "--tmp-per-test")
    assert (run.code, run.report["tests"]["passed"]) == (0, 4), run


def test_unittest_gets_temporary_folders_only_on_request(job):
    source = """\
        import os, tempfile, unittest
        class Alone(unittest.TestCase):
            def test_one(self):
                os.mkdir(tempfile.gettempdir() + "/same")
            test_two = test_one
    """
    job.write("test_it.py", source)
    job.policy("version: 1\nfiles:\n  tmp-per-test: true\n")
    assert job.contain(["python3", "-m", "unittest"]).code == 0
    assert job.contain(["python3", "-m", "unittest"], "--tmp-per-test=false").code == 1


def test_a_timeout_names_the_test_that_hung(job):
    job.write("test_a.py", "import time\ndef test_quick(): pass\ndef test_hangs(): time.sleep(999)\n")
    run = job.contain(["pytest", "-q"], "--timeout", f"{3 * SLOWDOWN}s")
    [found] = run.findings("limit-hit")
    assert (found["test"], found["file"], run.outcome) == ("test_a.py::test_hangs", "test_a.py", (124, "limited"))
    assert found["message"].endswith(", while test_hangs was running")
