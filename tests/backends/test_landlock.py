"""What the landlock backend must do by other means than a namespace: in a container, as root and as another user."""

import functools
import os
import signal
import socket
import stat
from pathlib import Path

import pytest

from harness import BINARY, HOME, PRIVATE, PUBLIC, SECRET, UID, processes, wait_until

ANNOUNCE = ["sh", "-c", "echo RAN$((1 + 1))"]
SLEEP = "sleep 7532"
LIBC = """
        import ctypes
        libc = ctypes.CDLL(None, use_errno=True)
        def call(function, *words):
            return errno.errorcode[ctypes.get_errno()] if function(*map(ctypes.c_long, words)) < 0 else "done"
"""


@pytest.fixture
def boxed(job):
    job.enter_container()
    return job


@pytest.fixture(params=[True, False], ids=["root", "user"])
def user(request, boxed):
    """The job in a container, with every command run as one user."""
    for name in ("start", "launch"):
        setattr(boxed, name, functools.partial(getattr(boxed, name), root=request.param))
    boxed.uid = 0 if request.param else UID
    return boxed


def test_auto_takes_it_only_where_there_is_no_route_and_says_so(job):
    assert job.contain(["true"]).report["backend"] == "namespaces"
    job.enter_container()
    run = job.contain(["true"])
    assert (run.outcome, run.report["backend"]) == ((0, "passed"), "landlock")
    assert "landlock" in run.stored("summary.md")


def test_namespaces_that_were_asked_for_are_never_replaced(boxed, ceiling):
    baseline = boxed.write(boxed.temp / "reviewed.yml", "version: 1\nbackend: namespaces\n")
    runs = [boxed.contain(ANNOUNCE, "--backend", "namespaces"), boxed.contain(ANNOUNCE, "--baseline", baseline)]
    ceiling("backend: namespaces\n")
    runs += [boxed.contain(ANNOUNCE), boxed.contain(ANNOUNCE, "--backend", "landlock")]
    assert [(run.code, "RAN2" in run.text) for run in runs] == [(125, False)] * 4


def test_a_pull_request_cannot_pick_it(job):
    baseline = job.write(job.temp / "reviewed.yml", "version: 1\n")
    job.policy("version: 1\nbackend: landlock\n")
    run = job.contain(["true"], "--baseline", baseline)
    assert (run.report["backend"], len(run.findings("policy-widened"))) == ("namespaces", 1)


def test_another_process_cannot_be_read_or_steered(user):
    pid = user.start(["sleep", "60"]).process.pid
    assert wait_until(lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
    probe = user.probe(f"""
        import resource
        tops = ["/proc", "/proc/self/root/proc", "/proc/self/..", f"/proc/self/fd/{{os.open('/proc', os.O_PATH)}}"]
        def opens(path):
            return attempt(lambda: os.close(os.open(path, os.O_RDONLY))) is None
        files = [opens(f"{{top}}/{pid}/{{name}}") for top in tops for name in ("environ", "cmdline", "mem", "fd/0")]
        calls = [attempt(os.kill, {pid}, 0), attempt(os.killpg, {pid}, 0),
                 attempt(os.setpriority, os.PRIO_PROCESS, {pid}, 0),
                 attempt(os.sched_setaffinity, {pid}, [0]), attempt(os.pidfd_open, {pid}),
                 attempt(resource.prlimit, {pid}, resource.RLIMIT_CORE, (0, 0))]
        answer([files, [it == "ESRCH" for it in calls]])""")
    files, refusals = user.bare(probe).answer
    assert all(files[1::4]) and not any(refusals)
    assert user.contain(probe).answer == [[False] * 16, [True] * 6]


def test_a_signal_to_everything_reaches_only_the_tests(user):
    neighbour = user.start(["sleep", "60"]).process
    run = user.contain(["sh", "-c", f"{SLEEP} & sleep 0.2; kill -TERM -1; wait $!; echo status $?"])
    assert "status 143" in run.text and neighbour.poll() is None


def test_a_file_outside_keeps_its_mode_owner_times_and_size(user):
    tool = user.write(HOME / "tools/bin/tool", "#!/bin/sh\n")
    probe = user.probe(f"""
        import fcntl
        os.symlink("{tool}", link := f"/tmp/link-{{os.getpid()}}")
        held = os.open("{tool}", os.O_RDONLY)
        changes = [lambda it: os.chmod(it, 0o600), lambda it: os.chown(it, -1, os.getgid()),
                   lambda it: os.utime(it, (1, 1)), lambda it: os.setxattr(it, "user.mark", b"x")]
        names = ["{tool}", link, held, f"/proc/self/fd/{{held}}", "/proc/self/root{tool}"]
        results = [attempt(change, name) for change in changes for name in names]
        results += [attempt(os.truncate, "{tool}", 0)]
        results += [attempt(lambda: os.close(os.open("{tool}", os.O_RDONLY | os.O_TRUNC)))]
        answer([results, attempt(lambda: fcntl.ioctl(held, 0x40086602, bytes(8)) and None)])""")
    run = user.contain(probe, "--allow-read", tool.parent)
    assert run.answer == [["EROFS"] * 21 + ["EACCES"], "ENOTTY"]
    facts = tool.stat()
    assert (stat.S_IMODE(facts.st_mode), facts.st_size, facts.st_mtime > 1, os.listxattr(tool)) == (0o644, 10, True, [])
    assert set(user.bare(probe).answer[0]) == {None}


def test_tmp_and_the_service_account_are_out_of_sight(user):
    token = user.write("/run/secrets/kubernetes.io/serviceaccount/token", SECRET)
    paths = [str(user.write("/tmp/shared", SECRET)), str(token), f"/var{token}", f"{HOME}/.aws/credentials"]
    paths += [f"/proc/self/root{path}" for path in paths]
    probe = user.probe(f"answer([[leaks(it), os.path.exists(it)] for it in {paths}]); write('/tmp/made')")
    try:
        assert user.contain(probe).answer == [[False, False]] * 8 and not Path("/tmp/made").exists()
        assert user.bare(probe).answer == [[True, True]] * 8
    finally:
        token.unlink()


@pytest.mark.parametrize("victim", ["supervisor", "broker"])
def test_sigkill_ends_the_tests_and_leaves_the_workspace(user, victim):
    script = f"echo changed > README.md; touch new; trap '' TERM HUP; setsid {SLEEP} & echo ready; {SLEEP}"
    run = user.launch(["sh", "-c", script]).wait_for("ready\n")
    [broker] = processes("__broker")
    os.kill(broker if victim == "broker" else run.process.pid, signal.SIGKILL)
    assert run.wait().code == (125 if victim == "broker" else -signal.SIGKILL)

    def leftovers():
        scratch = [path for top in (user.temp, Path("/var/tmp")) for path in top.glob("contain-tests-run-*")]
        return [*processes(SLEEP), *processes(str(BINARY)), *scratch]

    assert wait_until(lambda: not leftovers(), 5), leftovers()
    assert (user.workspace / "README.md").read_text() == "shop\n" and not (user.workspace / "new").exists()


def test_the_brokers_copies_of_arguments_cannot_be_changed(boxed):
    probe = boxed.probe(f"""{LIBC}
        starts = ("550000000000-", "aaaa00000000-")
        [region] = [line for line in read("/proc/self/maps").splitlines() if line.startswith(starts)]
        start, fixed, set_mm = int(region.partition("-")[0], 16), 0x32, 35
        answer([region.split()[1], call(libc.mprotect, start, 4096, 3), call(libc.munmap, start, 4096),
                call(libc.mmap, start, 4096, 3, fixed, -1, 0), call(libc.madvise, start, 4096, 4),
                call(libc.prctl, set_mm, 15, 0, 0, 0), call(libc.ptrace, 0, 0, 0, 0),
                attempt(os.open, "/proc/self/mem", os.O_RDWR)])""")
    assert boxed.contain(probe).answer == ["r--p", *["EPERM"] * 6, "EACCES"]


def test_signals_break_no_call(boxed):
    probe = boxed.probe(f"""{LIBC}
        import collections, signal, subprocess
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.siginterrupt(signal.SIGALRM, True)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.bind(("127.0.0.1", 0))
        place = struct.pack(">H4B8x", server.getsockname()[1], 127, 0, 0, 1)
        address = ctypes.create_string_buffer(struct.pack("H", socket.AF_INET) + place)
        path, results = ctypes.create_string_buffer(b"README.md"), collections.Counter()
        facts = ctypes.create_string_buffer(256)
        for _ in range(1000):
            with socket.socket(type=socket.SOCK_DGRAM) as client:
                results[call(libc.connect, client.fileno(), ctypes.addressof(address), 16)] += 1
            results[call(libc.access, ctypes.addressof(path), os.R_OK)] += 1
            results[call(libc.stat, ctypes.addressof(path), ctypes.addressof(facts))] += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
        # A traced process is woken even by the SIGCHLD that it ignores.
        pair, event = socket.socketpair(), ctypes.create_string_buffer(16)
        pair[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("2l", 0, 500_000))
        subprocess.Popen(["sleep", "0.1"])
        answer([results, call(libc.read, pair[0].fileno(), ctypes.addressof(event), 1)])""")
    assert boxed.contain(probe).answer == [{"done": 3000}, "EAGAIN"]


def test_an_ignored_signal_leaves_a_wait_as_it_was(boxed):
    probe = boxed.probe(f"""{LIBC}
        import select, signal, threading, time
        poller, event, nothing = select.epoll(), ctypes.create_string_buffer(16), ctypes.create_string_buffer(128)
        half_a_second = (ctypes.c_long * 2)(0, 500_000_000)
        waits = [(libc.epoll_wait, poller.fileno(), ctypes.addressof(event), 1, 500),
                 (libc.sigtimedwait, ctypes.addressof(nothing), 0, ctypes.addressof(half_a_second))]
        def timed(wait):
            start = time.monotonic()
            return call(*wait), time.monotonic() - start
        def pester():
            while True:
                os.kill(os.getpid(), signal.SIGCHLD), time.sleep(0.001)
        [threading.Thread(target=pester, daemon=True).start() for _ in range(3)]
        ignored = [timed(wait) for wait in waits]
        signal.signal(signal.SIGALRM, lambda *_: None)
        threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGALRM]).start()
        handled = call(*waits[0][:-1], 60_000)
        answer([handled, [[result, 0.5 <= seconds < 5] for result, seconds in [*ignored, timed(waits[0])]]])""")
    expected = ["EINTR", [["done", True], ["EAGAIN", True], ["done", True]]]
    assert boxed.contain(probe).answer == expected == boxed.bare(probe).answer


def test_an_ignored_signal_leaves_a_sockets_own_time_out_as_it_was(boxed):
    probe = boxed.probe(f"""{LIBC}
        import signal, threading, time
        def timed(socket, function, size, option=None):
            if option: socket.setsockopt(1, option, struct.pack("2l", 0, 300_000))
            start, buffer = time.monotonic(), ctypes.create_string_buffer(size)
            result = call(function, socket.fileno(), ctypes.addressof(buffer) if size else 0, size)
            return result, 0.29 <= time.monotonic() - start < 5
        def pester(times):
            for _ in range(times):
                os.kill(os.getpid(), signal.SIGCHLD), time.sleep(0.001)
        [threading.Thread(target=pester, args=[10**9], daemon=True).start() for _ in range(3)]
        server, (full, _) = socket.create_server(("127.0.0.1", 0)), socket.socketpair(type=socket.SOCK_DGRAM)
        while attempt(full.send, b"x", socket.MSG_DONTWAIT) == 1: pass
        waits = [timed(server, libc.accept, 0, socket.SO_RCVTIMEO), timed(full, libc.write, 1, socket.SO_SNDTIMEO)]
        client = socket.create_connection(server.getsockname())
        waits.append(timed(accepted := server.accept()[0], libc.read, 1))
        signal.signal(signal.SIGALRM, lambda *_: None)
        accepted.setsockopt(1, socket.SO_RCVTIMEO, struct.pack("2l", 60, 0))
        threading.Timer(0.4, signal.pthread_kill, [threading.get_ident(), signal.SIGALRM]).start()
        answer([waits, timed(accepted, libc.read, 1)[0], client.send(b"a"), accepted.recv(1).decode()])""")
    expected = [[["EAGAIN", True]] * 3, "EINTR", 1, "a"]
    assert boxed.contain(probe).answer == expected == boxed.bare(probe).answer


def test_a_link_that_changes_meanwhile_shows_nothing_hidden(user):
    hidden = user.workspace.parent / "hidden"
    os.symlink("as-a-link", user.write(hidden / "file", "12345").with_name("link"))
    probe = user.probe(f"""{LIBC}
        os.mkdir("real"), write("real/file"), os.symlink("own", "real/link"), os.symlink({str(hidden)!r}, "other")
        own, seen = os.stat("real/file").st_ino, set()
        if (child := os.fork()) == 0:
            while True: libc.renameat2(-100, b"real", -100, b"other", 2)
        def through_a_descriptor():
            with open(os.open("real/file", os.O_PATH)) as file: return os.fstat(file.fileno()).st_ino == own
        for _ in range(1500):
            looks = [lambda: os.stat("real/file").st_ino == own, lambda: os.readlink("real/link") == "own"]
            seen |= {{attempt(look) for look in [*looks, through_a_descriptor]}}
        os.kill(child, 9), os.wait()
        facts, path = ctypes.create_string_buffer(256), ctypes.create_string_buffer({bytes(hidden)!r})
        flagged = call(libc.fstatat, -100, ctypes.addressof(path), ctypes.addressof(facts), 0x1000)
        answer([True in seen, False in seen, flagged])""")
    assert user.contain(probe).answer == [True, False, "ENOENT"]


def test_hundreds_of_threads_connect_at_once(boxed, far):
    probe = boxed.probe(f"""
        import threading
        gate, results = threading.Barrier(400), []
        def connect():
            gate.wait()
            results.append(attempt(socket.socket().connect, ("{PUBLIC}", 80)))
        threads = [threading.Thread(target=connect) for _ in range(400)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        answer([len(results), sorted(set(results)), tcp("{PRIVATE[0]}", 80)])""")
    assert boxed.contain(probe).answer == [400, ["ECONNREFUSED"], "pong"]


def test_a_busy_process_may_run_a_program(boxed):
    code = """if True:
        import os, threading
        def look():
            while True:
                os.stat("README.md")
        [threading.Thread(target=look).start() for _ in range(4)]
        os.execv("/usr/bin/true", ["true"])"""
    assert boxed.contain(["sh", "-ec", 'for _ in $(seq 20); do python3 -S -c "$0"; done', code]).code == 0


def test_children_that_nobody_collects_count_as_processes(boxed):
    probe = boxed.probe("""
        import time
        for _ in range(100):
            os.waitid(os.P_PID, os.fork() or os._exit(0), os.WEXITED | os.WNOWAIT)
        time.sleep(5)""")
    assert boxed.contain(probe, "--processes", "30").subjects("limit-hit") == ["processes"]


def test_cpus_are_capped_only_in_whole_numbers(boxed):
    assert boxed.contain(boxed.probe("answer(len(os.sched_getaffinity(0)))"), "--cpus", "1").answer == 1
    run = boxed.contain(ANNOUNCE, "--cpus", "0.5")
    assert (run.code, "RAN2" in run.text, "whole number" in run.text) == (125, False, True)


def test_the_tests_servers_are_closed_to_the_container(boxed):
    probe = boxed.probe("""
        import time
        bound, unbound = socket.create_server(("", 0)), socket.socket()
        unbound.listen()
        answer([it.getsockname()[1] for it in (bound, unbound)])
        time.sleep(60)""")

    def reaches(run):
        reached = [socket.socket().connect_ex(("127.0.0.1", port)) == 0 for port in run.wait_for("]\n").answer]
        run.process.terminate()
        run.wait()
        return reached

    assert (reaches(boxed.start(probe)), reaches(boxed.launch(probe))) == ([True, True], [False, False])


def test_a_terminal_that_is_opened_meanwhile_is_not_the_tests(boxed):
    probe = boxed.probe("""
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        controller, own = os.openpty()
        print("ready", os.getpid(), flush=True)
        signal.sigwait([signal.SIGUSR1])
        paths = [os.ttyname(own), "/dev/pts/1"]
        answer([attempt(lambda: os.open(path, os.O_RDWR | os.O_NOCTTY) > 0) for path in paths])""")
    run = boxed.launch(probe, root=True).wait_for("ready")
    pair = os.openpty()
    try:
        assert os.ttyname(pair[1]) == "/dev/pts/1"
        os.kill(int(run.text.split("ready ")[1].split()[0]), signal.SIGUSR1)
        assert run.wait().answer == [True, "ENOENT"]
        assert "cannot open new terminals" in boxed.contain(["true"]).text
    finally:
        for end in pair:
            os.close(end)


def test_paths_and_addresses_are_as_outside(boxed):
    probe = boxed.probe("""
        import tempfile
        folder = tempfile.mkdtemp(dir="/tmp")
        os.symlink(folder, link := folder + "-link")
        write(f"{folder}/file")
        server = socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True)
        client = socket.create_connection(("::1", server.getsockname()[1]))
        (accepted, peer), narrow = server.accept(), socket.create_server(("127.0.0.1", 0))
        padded = socket.socket(socket.AF_UNIX)
        padded.bind(name := bytes(1) + b"name" + bytes(102))
        padded.listen()
        removed = os.open(empty := tempfile.mkdtemp(dir="/tmp"), os.O_RDONLY)
        os.rmdir(empty)
        os.symlink("file/", f"{folder}/slash")
        answer([os.lstat(link + "/").st_ino == os.stat(folder).st_ino, os.listdir(f"/proc/self/root{folder}"),
                os.path.realpath("/proc/self/cwd"), os.path.exists("/proc/self/cwd/README.md"),
                client.getsockname()[0], client.getpeername()[0], peer[0], accepted.getsockname()[0],
                tcp("::1", narrow.getsockname()[1]), os.stat(".", dir_fd=removed).st_nlink,
                read(f"{folder}/slash"), attempt(os.rename, f"{folder}/./", empty),
                *(read(f"{folder}/{name}/../file") for name in ("file", "missing")), attempt(os.fstat, 999),
                os.fstat(os.open(folder, os.O_PATH | os.O_RDWR | os.O_CREAT, 0o170777)).st_nlink,
                os.fstat(os.open(f"{folder}/new", os.O_CREAT | 1 << 30, 0o100600)).st_mode,
                attempt(socket.socket(socket.AF_UNIX).connect, name)])""")
    assert boxed.contain(probe).answer == boxed.bare(probe).answer


def test_nothing_of_a_real_name_stays_in_the_callers_buffer(boxed):
    probe = boxed.probe(f"""{LIBC}
        own, name, length = socket.socket(socket.AF_UNIX), ctypes.create_string_buffer(110), ctypes.c_int(110)
        own.bind(bytes(1) + b"shop")
        call(libc.getsockname, own.fileno(), ctypes.addressof(name), ctypes.addressof(length))
        answer([name.raw[3:].rstrip(bytes(1)).decode(), length.value])""")
    assert boxed.contain(probe).answer == ["shop", 7]


def test_it_works_where_the_containers_runtime_holds_the_only_listener(boxed):
    holder = boxed.probe(f"""{LIBC}
        import subprocess, sys
        seccomp, no_new_privileges, new_listener = {{"x86_64": 317, "aarch64": 277}}[os.uname().machine], 38, 8
        allow_all = (ctypes.c_uint32 * 2)(0x06, 0x7FFF0000)
        program = (ctypes.c_long * 2)(1, ctypes.addressof(allow_all))
        call(libc.prctl, no_new_privileges, 1, 0, 0, 0)
        assert call(libc.syscall, seccomp, 1, new_listener, ctypes.addressof(program)) == "done"
        sys.exit(subprocess.call(sys.argv[1:]))""")
    probe = boxed.probe("write('new'); answer([os.path.exists('new'), os.path.exists('.env'), os.getcwd()])")
    assert boxed.contain(probe, through=holder).answer == [True, False, str(boxed.workspace)]


def test_a_hidden_file_that_a_test_tries_is_reported_with_its_line(user):
    user.write("test_a.py", "def test_first(): pass\ndef test_reads():\n    open('.env')\ndef test_last(): pass\n")
    [finding] = user.contain(["pytest", "-q"]).findings("credential-read")
    assert (finding["subject"], finding["test"], finding["line"]) == (".env", "test_a.py::test_reads", 3)
