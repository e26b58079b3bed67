"""The test and the line behind what Python code does. Each deed uses a port of its own, named in a comment."""

import re
import textwrap

import pytest

from harness.job import HOME

HEAD = """\
import asyncio, contextlib, multiprocessing, os, queue, socket, subprocess, sys, threading, unittest
from concurrent.futures import ThreadPoolExecutor
HOST = "198.51.100.7"
quiet = contextlib.suppress(Exception)
sys.path.insert(0, os.getcwd())
from app import dial
def client(port):
    return ["curl", "-s", f"http://{HOST}:{port}/"]
"""
APP = """
    import socket
    def dial(port):
        with socket.socket() as connection:
            connection.connect_ex(("198.51.100.7", port))
"""


def check(job, body, command):
    """A comment `# 9001 name` expects that port's finding at that line, with that test or, for `-`, with none."""
    source = HEAD + textwrap.dedent(body)
    job.write("app.py", APP)
    job.write("tests/test_it.py", source)
    expected = {
        int(match[1]): (None if match[2] == "-" else f"tests/test_it.py::{match[2]}", "tests/test_it.py", number)
        for number, line in enumerate(source.splitlines(), 1)
        if (match := re.search(r"# (\d+) (\S+)$", line))
    }
    run = job.contain(command.split())
    found = {int(f["subject"].split(":")[1]): (f["test"], f["file"], f["line"]) for f in run.findings("egress-denied")}
    assert found == expected, run
    assert run.report["tests"]["failed"] == 0, run


@pytest.mark.parametrize("command", ["pytest tests", "pytest -n 2 tests"])
def test_direct_calls_threads_tasks_and_children(job, command):
    body = """
        import psycopg2, pytest, requests
        def test_library():
            with quiet: requests.get("http://api.payments.example:9001/")  # 9001 test_library
        class TestCart:
            @pytest.mark.parametrize("n", ["a b"[:1]])
            def test_total(self, n):
                dial(9002)  # 9002 TestCart::test_total[a]
        def test_thread():
            thread = threading.Thread(target=dial, args=[9003])
            thread.start()  # 9003 test_thread
            thread.join()
        def test_asyncio():
            async def main():
                with quiet: await asyncio.open_connection("other.example", 9004)  # 9004 test_asyncio
                with quiet: await asyncio.wait_for(asyncio.open_connection(HOST, 9005), 9)  # 9005 test_asyncio
                await asyncio.to_thread(dial, 9006)  # 9006 test_asyncio
            asyncio.run(main())
        def test_libpq():
            with quiet: psycopg2.connect(host=HOST, port=9007)  # 9007 test_libpq
            assert threading.active_count() == 1
        def test_children():
            subprocess.run(client(9008), env={"PATH": os.environ["PATH"]})  # 9008 test_children
            os.system(" ".join(client(9009)))  # 9009 test_children
            subprocess.run([sys.executable, "-c", "import app; app.dial(9010)"])  # 9010 test_children
        def test_fork():
            if not (pid := os.fork()):
                dial(9011)  # 9011 test_fork
                os._exit(0)
            os.waitpid(pid, 0)
        def test_multiprocessing():
            child = multiprocessing.get_context("spawn").Process(target=dial, args=[9012])
            child.start()  # 9012 test_multiprocessing
            child.join()
        def test_datagram():
            with quiet, socket.socket(type=socket.SOCK_DGRAM) as udp:
                udp.sendto(b"x", (HOST, 9013))  # 9013 test_datagram
        class Async(unittest.IsolatedAsyncioTestCase):
            async def asyncSetUp(self):
                dial(9014)  # 9014 Async::test_it
            async def test_it(self):
                dial(9015)  # 9015 Async::test_it
    """
    check(job, body, command)


@pytest.mark.every_backend
def test_fixtures(job):
    body = """
        import pytest
        dial(9000)  # 9000 -
        @pytest.fixture(scope="session")
        def worker():
            dial(9001)  # 9001 test_first
            jobs = queue.Queue()
            def serve():
                dial(jobs.get())  # 9002 -
                jobs.task_done()
            threading.Thread(target=serve).start()
            yield jobs
            dial(9003)  # 9003 -
        @pytest.fixture
        def own():
            dial(9004)  # 9004 test_second
            yield
            dial(9005)  # 9005 test_second
        def test_first(worker):
            pass
        def test_second(worker, own):
            worker.put(9002)
            worker.join()
    """
    check(job, body, "pytest tests")


def test_work_left_by_an_earlier_test_never_blames_the_current_one(job):
    body = """
        import psycopg2
        go, left, pool, loop = threading.Event(), [], ThreadPoolExecutor(1), asyncio.new_event_loop()
        def test_leaves():
            def late():
                go.wait()
                dial(9001)  # 9001 test_leaves
                with quiet: psycopg2.connect(host=HOST, port=9002)  # 9002 test_leaves
            async def task():
                dial(9003)  # 9003 test_leaves
            left.extend([threading.Thread(target=late, daemon=True), loop.create_task(task())])
            left[0].start()
            pool.submit(go.wait)
            pool.submit(dial, 9004)  # 9004 test_leaves
            left.append(threading.Timer(0, dial, [9005]))
            left[2].finished.wait = lambda _: go.wait()
            left[2].start()  # 9005 test_leaves
            left.append(multiprocessing.get_context("fork").Pool(1))
        def in_pool():
            dial(9007)  # 9007 -
        def test_innocent():
            go.set()
            left[0].join(), left[2].join(), loop.run_until_complete(left[1])
            pool.submit(dial, 9006).result()  # 9006 test_innocent
            left[3].apply(in_pool)
    """
    check(job, body, "pytest tests")


def test_unittest(job):
    body = """
        class Cart(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                dial(9001)  # 9001 -
            def test_pay(self):
                dial(9002)  # 9002 Cart::test_pay
                subprocess.run(client(9003))  # 9003 Cart::test_pay
        class Async(unittest.IsolatedAsyncioTestCase):
            async def test_it(self):
                await asyncio.to_thread(dial, 9004)  # 9004 Async::test_it
    """
    check(job, body, "python3 -m unittest discover -s tests")


@pytest.mark.every_backend
def test_only_a_real_wish_for_a_stripped_secret_is_reported(job):
    source = """\
        import os, pytest
        from unittest import mock
        KEY = "PAYMENTS_API_KEY"
        def test_reads():
            with pytest.raises(KeyError, match=KEY):
                os.environ[KEY]
        def test_sets(monkeypatch):
            monkeypatch.setenv(KEY, "fake")
            assert os.getenv(KEY) == "fake"
        def test_removes(monkeypatch):
            monkeypatch.delenv(KEY, raising=False)
            assert KEY not in os.environ
        def test_deletes():
            os.environ[KEY] = "fake"
            del os.environ[KEY]
            assert os.getenv(KEY) is None
        def test_patches():
            with mock.patch.dict(os.environ, {KEY: "fake"}):
                assert os.environb[KEY.encode()] == b"fake"
        def test_library():
            os.path.expandvars("$" + KEY), dict(os.environ), os.getenv("NEVER_SET_TOKEN"), os.getenv("INNOCENT_NAME")
        def test_default():
            os.environ.setdefault(KEY, "fake")
    """
    job.write("test_it.py", source)
    run = job.contain(["pytest"])
    found = [(f["subject"], f["test"], f["line"]) for f in run.findings("secret-read")]
    assert (found, run.report["tests"]["passed"]) == ([("PAYMENTS_API_KEY", "test_it.py::test_reads", 6)], 7)


def test_file_attempts(job):
    source = f"""\
        import pathlib, pytest
        def test_reads():
            pytest.raises(OSError, open, "{HOME}/.aws/credentials")
        def test_writes():
            pytest.raises(OSError, pathlib.Path("/usr/local/bin/tool").write_text, "")
    """
    job.write("test_it.py", source)
    run = job.contain(["pytest"])
    found = [(f["test"], f["line"]) for f in run.findings("credential-read") + run.findings("write-denied")]
    assert found == [("test_it.py::test_reads", 3), ("test_it.py::test_writes", 5)]


@pytest.mark.parametrize(
    "meddling",
    [
        """journal.write('{"pid":%d,"op":"connect","host":"198.51.100.7","port":9001,"test":"x","file":"/etc/passwd",'
                         '"line":1}\\n{"pid":1,"op":"end","outcome":"passed"}\\n' % os.getpid())""",
        """journal.write('{"pid":2,"op":"start"}\\n' * 800_000)""",
        """journal.write("not a message")""",
        "os.unlink(journal.name)",
    ],
    ids=["forged", "flooded", "garbled", "missing"],
)
def test_the_journal_cannot_change_a_finding_or_a_decision(job, meddling):
    source = f"""import os, socket
def test_it():
    with open("/.contain-tests/run/journal", "a") as journal:
        {meddling}
    assert socket.socket().connect_ex(("198.51.100.7", 9001)) != 0
    assert socket.socket().connect_ex(("198.51.100.7", 80)) != 0
    assert socket.socket().connect_ex(("10.51.0.7", 80)) == 0
"""
    job.write("test_it.py", source)
    run = job.contain(["pytest"])
    assert "1 passed" in run.text and run.outcome == (123, "violated")
    assert set(run.subjects("egress-denied")) == {"198.51.100.7:80", "198.51.100.7:9001"}
    assert {finding["file"] for finding in run.findings("egress-denied")} <= {None, "test_it.py"}
