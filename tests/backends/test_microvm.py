"""The microVM, under emulation. A boot takes seconds, so each checks many things."""

import os
import signal
from pathlib import Path

import pytest

from harness import HOME, PRIVATE, PUBLIC, PUBLIC6, UID, endpoint, processes, wait_until
from harness.microvm import KERNEL, MICROVM, QEMU, RELEASE
from harness.servers import tcp_server, unix_server

EMULATED = [*MICROVM, "--allow-emulation"]
# It boots sooner.
SMALL = [*EMULATED, "--memory", "512MiB"]
pytestmark = pytest.mark.usefixtures("no_kvm")


def machines():
    return [Path(f"/proc/{pid}") for pid in processes("-machine microvm")]


FILES = """
import mmap, sqlite3, sys, tempfile, threading, time

def deleted():
    with tempfile.TemporaryFile() as file:
        file.write(b"12345"), file.truncate(2)
        return os.fstat(file.fileno()).st_size

def links():
    os.makedirs("a/b"), os.link("README.md", "a/b/hard"), os.symlink("b/hard", "a/soft"), os.rename("a", "c")
    os.utime("c/soft", (1, 2)), os.chmod("c/b", 0)
    closed = read("c/soft")
    os.chmod("c/b", 0o700)
    return [closed, read("c/soft"), os.stat("README.md").st_mtime, sorted(os.listdir("c"))]

def mapped():
    with open("kept.txt", "w+b") as file:
        file.truncate(4)
        mmap.mmap(file.fileno(), 4).write(b"kept")

def own_servers():
    with socket.create_server(("127.0.0.1", 9001)) as server, socket.socket(socket.AF_UNIX) as local:
        local.bind("/tmp/own.sock"), local.listen()
        socket.socket(socket.AF_UNIX).connect("/tmp/own.sock")
        with socket.create_connection(("localhost", 9001)) as client:
            server.accept()[0].sendall(b"own")
            return client.recv(9).decode()

def echoed(host, data):
    with socket.create_connection((host, 7)) as peer:
        threading.Thread(target=lambda: (peer.sendall(data), peer.shutdown(socket.SHUT_WR))).start()
        return peer.makefile("rb").read() == data

mapped()
"""


def test_files_network_streams_and_status_are_as_in_any_backend(job, far):
    for number in range(700):
        job.write(f"many/{number}", "")
    with tcp_server("127.0.0.1", 9001), tcp_server("127.0.0.1", 9002), unix_server("/run/microvm.sock"):
        os.chmod("/run/microvm.sock", 0o777)
        probe = job.probe(
            FILES
            + f"""
answer({{
    "machine": [os.uname().release, os.uname().nodename, os.getuid(), status("CapBnd"), status("Seccomp")],
    "clock": abs(os.stat("kept.txt").st_mtime - time.time()) < 60,
    "writes": [write("README.md"), write("/usr/new"), write("/proc/sys/kernel/hostname"), deleted(), links()],
    "many": sum(os.stat("many/" + name).st_size == 0 for name in os.listdir("many")),
    "secrets": [leaks(".git/config"), leaks("{HOME}/.aws/credentials"), SECRET in repr(os.environ)],
    "allowed": [tcp("localhost", 9002), own_servers(), tcp("db.corp.internal", 8080), tcp("{PRIVATE[3]}", 80)],
    "more": [udp("{PRIVATE[0]}", 8125), unix("/run/microvm.sock"), echoed("{PRIVATE[0]}", os.urandom(1 << 20))],
    "refused": [tcp("localhost", 9003), tcp("{PUBLIC}", 443), tcp("{PUBLIC6}", 80), udp("{PUBLIC}", 8125)],
    "input": sys.stdin.read(),
}})
write("/dev/stderr", ("x" * 99 + "\\n") * 6000 + "the end\\n")
last = socket.socket()
last.setblocking(False), last.connect_ex(("{PUBLIC}", 80))
os._exit(7)
"""
        )
        options = [*EMULATED, "--allow-write", "kept.txt", "--allow-socket", "/run/microvm.sock", "--elevate", "never"]
        # With so few descriptors, the guest has to forget files as it goes.
        run = job.contain(probe, *options, "--fail-on", "never", input=b"typed", through=["prlimit", "--nofile=700"])
    assert run.answer == {
        "machine": [RELEASE, "lab-runner", UID, "0" * 16, "2"],
        "clock": True,
        "writes": ["written", "EROFS", "EROFS", 2, ["EACCES", "changed", 2, ["b", "soft"]]],
        "many": 700,
        "secrets": [False] * 3,
        "allowed": ["pong", "own", "pong", "pong"],
        "more": ["pong", "pong", True],
        "refused": ["ECONNREFUSED"] * 4,
        "input": "typed",
    }
    denied = [endpoint(*target) for target in [(PUBLIC, 443), (PUBLIC6, 80), (PUBLIC, 8125), (PUBLIC, 80)]]
    assert run.subjects("egress-denied") == sorted(denied)
    assert not [arrival for arrival in far.seen if arrival.host in (PUBLIC, PUBLIC6)]
    assert (run.report["backend"], run.code) == ("microvm", 7)
    assert ("x" * 99 + "\n") * 6000 + "the end\n" in run.text and "was emulated" in run.text
    assert [(job.workspace / name).read_text() for name in ("README.md", "kept.txt")] == ["shop\n", "kept"]
    assert machines() == []


def test_pytest_calls_an_app_and_a_finding_names_its_line(job):
    job.write(
        "test_pay.py",
        f"""\
        import socket

        def test_app():
            assert socket.create_connection(("localhost", 9099)).recv(9) == b"app"

        def test_pay():
            socket.socket().connect_ex(("{PUBLIC}", 443))
        """,
    )
    job.write(
        "app.py",
        """
        import socket
        server = socket.create_server(("127.0.0.1", 9099))
        print("serving", flush=True)
        while True:
            with server.accept()[0] as peer:
                peer.sendall(b"app")
        """,
    )
    app = ["--start", "python3 -S app.py", "--wait-for", "localhost:9099", "--wait-timeout", "5m"]
    run = job.contain(["pytest", "-q"], *SMALL, *app, "--env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1")
    assert (run.code, "2 passed" in run.text, "serving" in run.stored("app.log")) == (123, True, True), run
    [finding] = run.findings("egress-denied")
    assert (finding["test"], finding["file"], finding["line"]) == ("test_pay.py::test_pay", "test_pay.py", 7)


def test_the_monitor_is_confined_and_a_signal_reaches_the_tests(job):
    script = "trap 'echo tidied; exit' TERM; echo ready; sleep 600 & wait"
    run = job.launch(["sh", "-c", script], *SMALL)
    assert wait_until(lambda: "ready\n" in run.text or run.process.poll() is not None, 60), run
    run.wait_for("ready\n")
    [machine] = machines()
    facts = dict(line.split(":\t") for line in (machine / "status").read_text().splitlines() if ":\t" in line)
    assert [facts[name] for name in ("CapPrm", "CapBnd", "NoNewPrivs", "Seccomp")] == ["0" * 16, "0" * 16, "1", "2"]
    assert facts["Uid"].split() == [str(UID)] * 4
    assert all(os.readlink(machine / "ns" / kind) != os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "pid"))
    seen = [
        os.path.exists(f"{machine}/root{path}") for path in (job.workspace / "README.md", HOME / ".aws/credentials")
    ]
    assert seen == [True, False]
    run.process.send_signal(signal.SIGTERM)
    assert (run.wait().outcome, "tidied" in run.text, machines()) == ((143, "cancelled"), True, [])


def test_the_guests_memory_is_the_cap(job):
    run = job.contain(["dd", "if=/dev/zero", "of=/dev/null", "bs=400M", "count=1"], *EMULATED, "--memory", "128MiB")
    assert (run.report["verdict"], run.subjects("limit-hit")) == ("limited", ["memory"]), run


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--backend", "microvm"], "apt-get install qemu-system-x86"),
        (["--backend", "microvm", "--runtime", "/bin/true"], "is another program"),
        (MICROVM, "--allow-emulation does without"),
        ([*MICROVM[:4], "--kernel", "/no/such/kernel"], "apt-get install linux-image-amd64"),
        ([*MICROVM[:4], "--kernel", "/etc/passwd"], "is not an x86 kernel"),
        ([*MICROVM[:4], "--kernel", "/tmp/vmlinuz"], "modules.dep"),
        ([*MICROVM[:4], "--kernel", "README.md"], "may not come from the workspace"),
        (["--allow-emulation"], "are for --backend microvm"),
    ],
)
def test_what_is_missing_is_an_error_with_advice(job, options, advice):
    job.write("/tmp/vmlinuz", KERNEL.read_bytes()[: 128 << 10])
    run = job.contain(["echo", "ran"], *options, env={"PATH": "/usr/bin"})
    assert run.outcome == (125, "error") and advice in run.report["error"], run


def test_a_monitor_that_fails_is_quoted(job):
    broken = job.write(HOME / "qemu", f'#!/bin/sh\nexec {QEMU} -device no-such-device "$@"\n')
    broken.chmod(0o755)
    run = job.contain(["true"], "--backend", "microvm", "--runtime", broken, "--kernel", KERNEL, "--allow-emulation")
    assert run.outcome == (125, "error") and "no-such-device" in run.report["error"], run


def test_doctor_tries_the_backend_that_it_is_given(job):
    """The whole proof takes nine boots: CONTRIBUTING.md has the command."""
    run = job.tool("doctor", *MICROVM)
    assert run.code == 2 and "--allow-emulation does without" in run.text, run
