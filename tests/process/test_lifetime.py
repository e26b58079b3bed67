"""How a run ends, and that nothing is left when it has."""

import os
import signal
from pathlib import Path

import pytest

from harness import BINARY, PUBLIC, processes, runtimes, wait_until

SLEEPER = "sleep 98765"


def is_gone():
    return wait_until(lambda: not (processes(SLEEPER) or processes(str(BINARY)) or runtimes()), 5)


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        ("true", (0, "passed")),
        ("exit 3", (3, "failed")),
        ("exit 123", (123, "failed")),
        ("exit 125", (125, "failed")),
        ("kill -SEGV $$", (139, "failed")),
        ("kill -KILL $$", (137, "failed")),
        ("kill -TERM 0", (143, "failed")),
    ],
)
@pytest.mark.every_backend
def test_the_commands_status_is_the_runs(job, script, outcome):
    assert job.contain(["sh", "-c", script]).outcome == outcome


@pytest.mark.parametrize(("program", "code"), [("no-such-program", 127), ("./README.md", 126)])
@pytest.mark.every_backend
def test_a_command_that_cannot_start_is_an_error(contain, program, code):
    run = contain([program])
    assert run.outcome == (code, "error")
    assert program in run.text


@pytest.mark.parametrize(("option", "code"), [("--help", 0), ("--no-such-option", 125), ("--timeout=soon", 125)])
def test_a_run_that_never_starts_leaves_nothing(job, option, code):
    run = job.contain(["true"], option, root=True)
    assert run.code == code, run
    assert is_gone()
    assert os.listdir("/tmp") == os.listdir("/var/tmp") == []


@pytest.mark.every_backend
def test_a_detached_process_neither_holds_up_the_step_nor_survives(contain):
    run = contain(["sh", "-c", f"setsid {SLEEPER} & sleep 0.2"])
    assert run.outcome == (0, "passed")
    assert run.seconds < 5
    assert is_gone()


@pytest.mark.every_backend
def test_a_process_that_was_left_is_listed(job):
    assert job.contain(["sh", "-c", f"setsid {SLEEPER} & sleep 0.2"]).subjects("process-left") == ["sleep"]


def test_a_process_that_still_writes_leaves_no_file_behind(contain):
    writer = "n=0; while :; do mkdir /tmp/$((n += 1)) made-$n; done"
    assert contain(["sh", "-c", f"setsid sh -c '{writer}' & sleep 0.2"]).outcome == (0, "passed")
    assert os.listdir("/tmp") == os.listdir("/var/tmp") == []


def test_a_low_limit_on_descriptors_does_not_stop_the_clean_up(job):
    command = ["sh", "-c", f"mkdir -p $(seq -f /tmp/%.0f/inner 400); echo ready; {SLEEPER}"]
    run = job.launch(command, through=["prlimit", "--nofile=128"], root=True).wait_for("ready\n")
    run.process.kill()
    run.wait()
    assert is_gone()
    assert list(job.temp.rglob("inner")) == list(Path("/var/tmp").iterdir()) == os.listdir("/tmp") == []


def test_orphans_are_reaped_and_not_taken_for_the_command(job):
    script = "(sh -c 'exit 7' &); sleep 0.3; ! grep -s zombie /proc/[0-9]*/status"
    assert job.contain(["sh", "-c", script]).outcome == (0, "passed")


@pytest.mark.every_backend
def test_the_timeout_ends_everything(contain):
    run = contain(["sh", "-c", f"setsid {SLEEPER} & {SLEEPER}"], "--timeout", "1s")
    assert (run.outcome, run.subjects("limit-hit")) == ((124, "limited"), ["timeout"])
    assert 1 <= run.seconds < 10
    assert run.events("limit")
    assert is_gone()


def test_the_timeout_cannot_be_ignored_and_outranks_a_violation(job):
    run = job.contain(["bash", "-c", f"trap '' TERM INT; true <> /dev/tcp/{PUBLIC}/80; {SLEEPER}"], "--timeout", "1s")
    assert (run.outcome, run.subjects("egress-denied")) == ((124, "limited"), [f"{PUBLIC}:80"])
    assert run.seconds < 20
    assert is_gone()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("elevate", ["sudo", "never"])
def test_cancelling_lets_the_tests_clean_up(job, number, send, elevate):
    script = f"trap 'echo cleaned$((1 + 1)); exit 0' INT TERM; echo ready; {SLEEPER} & wait"
    run = job.launch(["sh", "-c", script], "--elevate", elevate).wait_for("ready\n")
    send(run.process.pid, number)
    assert run.wait().outcome == (128 + number, "cancelled")
    assert "cleaned2" in run.stdout
    assert is_gone()


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize(("root", "elevate"), [(True, "auto"), (False, "sudo"), (False, "never")])
def test_the_tests_die_with_the_supervisor(job, root, elevate, send):
    command = ["sh", "-c", f"trap '' TERM HUP; setsid {SLEEPER} & echo ready; {SLEEPER}"]
    run = job.launch(command, "--elevate", elevate, root=root).wait_for("ready\n")
    send(run.process.pid, signal.SIGKILL)
    run.wait()
    assert is_gone()
    assert os.listdir("/tmp") == os.listdir("/var/tmp") == []


@pytest.mark.every_backend
def test_runs_at_the_same_time_do_not_meet(job):
    probe = job.probe("""
        import time
        listener = socket.create_server(("127.0.0.1", 8099))
        write("mine", token := os.urandom(8).hex())
        time.sleep(0.5)
        answer(read("mine") == token)""")
    runs = [job.launch(probe) for _ in range(3)]
    assert [run.wait().answer for run in runs] == [True] * 3
