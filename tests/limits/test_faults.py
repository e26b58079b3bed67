"""Cancellation, crashes and full disks: the runner is left clean, and is told what happened."""

import contextlib
import os
import signal
import threading
import time
from pathlib import Path

import pytest

from harness import BINARY, PRIVATE, SLOWDOWN, processes, runtimes, wait_until
from harness.servers import pong, tcp_server

SLEEP = "sleep 7531"
STUBBORN = f"trap '' INT TERM HUP; setsid {SLEEP} & echo ready; {SLEEP}"
# The grace period is the same on a slow machine; only the work after it takes longer.
CANCELLED_WITHIN = 6 + SLOWDOWN


def cancel(run, number=signal.SIGINT):
    run.process.send_signal(number)
    run.process.wait(CANCELLED_WITHIN)


def leftovers(route):
    scratch = [path for folder in (route.job.temp, Path("/var/tmp")) for path in folder.glob("contain-tests-run-*")]
    running = [*processes(SLEEP).values(), *processes(str(BINARY)).values(), *runtimes()]
    return [*running, *route.service.groups_of_runs(), *scratch]


def assert_clean(route):
    assert wait_until(lambda: not leftovers(route), 5), leftovers(route)
    assert "contain-tests-run-" not in Path("/proc/self/mountinfo").read_text()


def assert_published_as_interrupted(job, run):
    published = job.tool("publish", run.out, "--no-api", root=run.out.stat().st_uid == 0)
    assert published.code == 0
    assert "verdict=error" in job.env["GITHUB_OUTPUT"].read_text()
    assert "interrupted" in job.env["GITHUB_STEP_SUMMARY"].read_text()


def own_processes(run):
    """The chain from the supervisor to the sandbox's first process, by role."""

    def child(pid):
        stats = {other: Path(f"/proc/{other}/stat").read_text() for other in processes(str(BINARY))}
        [found] = [other for other, stat in stats.items() if int(stat.rpartition(")")[2].split()[1]) == pid]
        return found

    chain = {"supervisor": run.process.pid, "setup": child(run.process.pid)}
    if Path(f"/proc/{chain['setup']}/comm").read_text() == "sudo\n":
        chain |= {"sudo": chain["setup"], "setup": child(chain["setup"])}
    return chain | {"init": child(chain["setup"])}


@pytest.mark.routes("sudo", "rootless")
@pytest.mark.every_backend
def test_tests_that_ignore_a_cancellation_still_end_in_time(job, route):
    script = f"mkdir -p out; echo kept > out/log; {STUBBORN}"
    run = route.launch(["sh", "-c", script], "--allow-write", "out").wait_for("ready\n")
    cancel(run)
    assert run.wait().outcome == (130, "cancelled")
    assert (job.workspace / "out/log").read_text() == "kept\n"
    assert_clean(route)


@pytest.mark.routes("root", "sudo", "delegated")
@pytest.mark.every_backend
def test_a_cancellation_passes_a_shell_script_and_keeps_what_the_tests_then_write(job, route):
    probe = job.probe("""
        import signal, time
        def finish(*_):
            time.sleep(0.3)
            write("out/junit.xml", '<testsuite><testcase name="done"/></testsuite>')
            os._exit(2)
        signal.signal(signal.SIGTERM, finish)
        print("ready", flush=True)
        time.sleep(600)""")
    run = route.launch(["bash", "-c", '"$@"; true', "bash", *probe], "--allow-write", "out").wait_for("ready\n")
    cancel(run, signal.SIGTERM)
    assert (run.wait().outcome, run.report["tests"]["passed"]) == ((143, "cancelled"), 1)
    assert (job.workspace / "out/junit.xml").is_file()
    assert_clean(route)


@pytest.mark.routes("sudo")
def test_a_second_signal_ends_the_grace_period(route):
    run = route.launch(["sh", "-c", f"trap 'echo heard' INT; echo ready; while :; do {SLEEP}; done"])
    run.wait_for("ready\n").process.send_signal(signal.SIGINT)
    run.wait_for("heard\n").process.send_signal(signal.SIGTERM)
    started = time.monotonic()
    assert run.wait().outcome == (130, "cancelled")
    assert time.monotonic() - started < 3 * SLOWDOWN


@pytest.mark.routes("sudo")
@pytest.mark.parametrize("talk", ["yes &", ""], ids=["the output is stuck", "the summary is stuck"])
def test_a_cancelled_run_ends_although_nobody_reads_its_output(job, route, talk):
    os.mkfifo(fifo := job.temp / "unread")
    pipe = os.open(fifo, os.O_RDWR | os.O_NONBLOCK)
    os.write(pipe, bytes(1 << 20))
    script = f"mkdir -p out; echo kept > out/log; {talk} exec {SLEEP}"
    unread = ["sh", "-c", f'exec "$@" > {fifo} 2>&1', "sh"]
    run = route.launch(["sh", "-c", script], "--allow-write", "out", through=unread)
    assert wait_until(lambda: f"{SLEEP} " in processes(SLEEP).values())
    cancel(run)
    os.close(pipe)
    assert run.wait().outcome == (130, "cancelled")
    assert (job.workspace / "out/log").read_text() == "kept\n"
    assert_clean(route)


def check_sigkill(job, route, victim):
    run = route.launch(["sh", "-c", f"echo x > /tmp/x; {STUBBORN}"]).wait_for("ready\n")
    assert bool(route.service.groups_of_runs()) == route.has_cgroups
    os.kill(own_processes(run)[victim], signal.SIGKILL)
    assert run.wait().code == (-signal.SIGKILL if victim == "supervisor" else 125)
    assert_clean(route)
    assert_published_as_interrupted(job, run)


@pytest.mark.parametrize("victim", ["supervisor", "setup", "init"])
@pytest.mark.every_backend(but="landlock")
def test_sigkill_of_one_of_our_processes_leaves_nothing(job, route, victim):
    check_sigkill(job, route, victim)


@pytest.mark.routes("sudo")
def test_sigkill_of_sudo_leaves_nothing(job, route):
    check_sigkill(job, route, "sudo")


def test_the_next_run_sweeps_up_after_sigkill_of_all_and_spares_live_runs(job, route):
    killed = route.launch(["sh", "-c", f"echo x > /tmp/x; {STUBBORN}"]).wait_for("ready\n")
    chain = own_processes(killed).values()
    script = "echo x > x; trap 'cat x > out; exit' TERM; echo ready; sleep 600 & wait"
    live = route.launch(["sh", "-c", script], "--allow-write", "out").wait_for("ready\n")
    # Stopped first, so that none of them can clean up after another.
    for pid in chain:
        os.kill(pid, signal.SIGSTOP)
    for pid in chain:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    killed.wait()
    # A process holds its locks until it has wholly gone.
    assert wait_until(lambda: not processes(SLEEP) and not any(Path(f"/proc/{pid}").exists() for pid in chain))
    assert len(list(job.temp.glob("contain-tests-run-*"))) == 2
    assert route.contain(["true"]).outcome == (0, "passed")
    cancel(live, signal.SIGTERM)
    assert (job.workspace / "out").read_text() == "x\n"
    assert_clean(route)
    assert_published_as_interrupted(job, killed)


def test_daemons_are_killed_and_listed(route):
    script = f"trap '' TERM HUP; (setsid {SLEEP} &); (setsid {SLEEP} &); tail -f /dev/null & sleep {0.2 * SLOWDOWN}"
    run = route.contain(["sh", "-c", script])
    assert run.outcome == (0, "passed")
    assert {left["subject"]: left["count"] for left in run.findings("process-left")} == {"sleep": 2, "tail": 1}
    assert leftovers(route) == []


@pytest.mark.routes("sudo", "rootless")
@pytest.mark.parametrize("rest", [SLEEP, "exit 0"])
def test_a_scratch_disk_that_fills_before_the_cap_is_an_error(route, small_disk, rest):
    scratch = small_disk(Path("/var/tmp/small"), "8m")
    script = f"head -c 16M /dev/zero > big; {rest}"
    run = route.contain(["sh", "-c", script], "--disk", "1GiB", env={"RUNNER_TEMP": scratch})
    assert (run.outcome, run.subjects("limit-hit")) == ((125, "error"), [])
    assert "the disk that holds the tests' files is full" in run.stderr
    assert os.listdir(scratch) == []


@pytest.mark.routes("sudo")
def test_a_scratch_disk_that_is_full_from_the_start_is_an_error(route, small_disk):
    scratch = small_disk(Path("/var/tmp/small"), "1m")
    (scratch / "filler").write_bytes(bytes(1 << 20))
    run = route.contain(["true"], env={"RUNNER_TEMP": scratch})
    assert run.outcome == (125, "error")
    assert "No space left" in run.stderr
    assert os.listdir(scratch) == ["filler"]


def test_a_full_result_folder_is_an_error_and_never_a_pass(job, small_disk):
    out = small_disk(job.temp / "result-0", "64k")
    (out / "filler").write_bytes(bytes(64 << 10))
    run = job.contain(["true"])
    assert run.code == 125
    assert str(out) in run.stderr
    assert "No space left" in run.stderr
    assert_published_as_interrupted(job, run)


def test_an_output_that_does_not_fit_in_the_workspace_is_an_error(job, small_disk):
    workspace = small_disk(Path("/var/tmp/checkout"), "1m")
    command = ["sh", "-c", "head -c 2M /dev/zero > big"]
    run = job.contain(command, "--allow-write", "big", cwd=workspace, env={"GITHUB_WORKSPACE": workspace})
    assert run.outcome == (125, "error")
    assert "cannot keep big: No space left" in run.stderr
    assert os.listdir(workspace) == []


@pytest.mark.routes("sudo")
@pytest.mark.parametrize(("sink", "cause"), [("| true", "Broken pipe"), ("> /dev/full", "No space left")])
def test_an_output_that_cannot_be_written_stops_the_run(route, sink, cause):
    through = ["bash", "-o", "pipefail", "-c", f'"$@" {sink}', "bash"]
    run = route.contain(["sh", "-c", f"seq 100000; {SLEEP}"], through=through)
    assert run.outcome == (125, "error")
    assert f"cannot write the tests' output, so the run was stopped: {cause}" in run.stderr
    assert_clean(route)


@pytest.mark.routes("sudo")
def test_thirty_runs_share_a_runner_and_a_port(job, route):
    all_listening = threading.Barrier(30, timeout=60 * SLOWDOWN)

    def answer_when_all_have_called(peer):
        all_listening.wait()
        pong(peer)

    with tcp_server(handle=answer_when_all_have_called) as gate:
        probe = job.probe(f"""
            listener = socket.create_server(("127.0.0.1", 18080))
            open("mine", "x").close()
            gate = socket.create_connection(("127.0.0.1", {gate.port}))
            gate.sendall(b"ping")
            answer([gate.recv(4).decode(), tcp("{PRIVATE[0]}", 8080)])""")
        runs = [route.launch(probe) for _ in range(30)]
        assert [(run.wait().outcome, run.answer) for run in runs] == [((0, "passed"), ["pong", "pong"])] * 30
    assert_clean(route)
