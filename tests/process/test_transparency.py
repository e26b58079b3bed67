"""What well-behaved suites do, and other sandboxes have broken, works as it does outside."""

import os

import pytest

HABITS = {
    "process pool": """
        from concurrent.futures import ProcessPoolExecutor
        answer(list(ProcessPoolExecutor(2).map(abs, [-1, -2])))""",
    "manager": """
        import multiprocessing
        with multiprocessing.Manager() as manager:
            answer(list(manager.list([1])))""",
    "asyncio wake-up": """
        import asyncio, time
        answer(asyncio.run(asyncio.wait_for(asyncio.to_thread(lambda: time.sleep(0.1) or "woke"), 5)))""",
    "pty": """
        controller, terminal = os.openpty()
        os.write(terminal, b"x")
        answer(os.read(controller, 1).decode())""",
    "own unix socket": """
        import tempfile
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(path := tempfile.mkdtemp() + "/pytest-of-runner-a-long-name-for-a-test.sock")
        listener.listen()
        answer(socket.socket(socket.AF_UNIX).connect_ex(path))""",
    "rename across folders": """
        write("a/file"), write("b/other")
        os.rename("a/file", "b/file"), os.rename("README.md", "b/readme"), os.rename("b", "c")
        answer(sorted(os.listdir("c")))""",
    "proc self": """
        import subprocess
        answer(os.path.basename(subprocess.check_output(["readlink", "/proc/self/exe"], text=True)))""",
    "standard streams by name": """
        with open("/dev/stdout", "w") as stream:
            print("ANSWER 1", file=stream)""",
    "signals and limits": """
        import resource
        child = os.popen("grep -E 'SigBlk|SigIgn' /proc/self/status").read()
        # Only the standard signals: the C library keeps the next two for itself.
        masks = [int(mask, 16) & 0x7FFFFFFF for mask in child.split()[1::2]]
        answer([masks, oct(os.umask(0)), resource.getrlimit(resource.RLIMIT_NOFILE), socket.gethostname()])""",
    "address space": """
        import mmap
        answer(len(mmap.mmap(-1, 64 << 30, mmap.MAP_PRIVATE, 0)))""",
    "certificates and time zones": """
        import ssl
        answer([ssl.create_default_context().cert_store_stats(), os.path.exists("/etc/localtime"), os.cpu_count()])""",
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_gives_the_same_result(job, contain, habit):
    probe = job.probe(HABITS[habit])
    run = contain(probe)
    assert run.outcome == (0, "passed"), run
    # The pipes that this process makes are root's, so the uncontained probe gets one of its own.
    assert run.answer == job.bare(["sh", "-c", '"$@" | cat', "sh", *probe], root=contain.route == "root").answer


def test_an_existing_folder_can_be_renamed_when_there_is_privilege(job):
    job.write("fixtures/a.txt", "a")
    probe = job.probe("os.rename('fixtures', 'moved'); answer(read('moved/a.txt'))")
    assert job.contain(probe, "--elevate", "sudo").answer == "a"


@pytest.mark.every_backend
def test_arguments_and_the_working_folder_are_passed_as_they_are(job, contain):
    folder = job.write("services/cart/a.txt", "").parent
    words = ["", "two words", "--help", "$HOME", "*", "new\nline", os.fsdecode(b"\xff")]
    probe = job.probe("import sys; answer([os.getcwd(), sys.argv[1:]])")
    assert contain([*probe, *words], cwd=folder).answer == [str(folder), words]


@pytest.mark.every_backend
def test_a_reader_of_standard_input_is_not_left_waiting(job, contain):
    assert contain(job.probe("import sys; answer(sys.stdin.read())")).answer == ""


@pytest.mark.every_backend
@pytest.mark.parametrize("options", [[], ["--start", "sleep 60"]], ids=["alone", "beside an app"])
def test_standard_input_is_a_pipe_only_if_it_is_one_outside(job, options):
    probe = job.probe("import stat, sys; answer([stat.filemode(os.fstat(0).st_mode)[0], sys.stdin.read()])")
    for given, expected in [(None, ["c", ""]), (b"", ["p", ""]), (b"text", ["p", "text"])]:
        assert job.contain(probe, *options, input=given).answer == job.bare(probe, input=given).answer == expected


def test_the_null_device_on_standard_input_is_the_sandboxs_read_only_one(job):
    probe = job.probe("answer(bool(os.fstatvfs(0).f_flag & os.ST_RDONLY))")
    assert (job.contain(probe, root=True).answer, job.bare(probe, root=True).answer) == (True, False)


@pytest.mark.every_backend
def test_a_virtualenv_in_the_workspace_works(job, contain):
    assert job.bare(["/usr/bin/python3", "-m", "venv", "--without-pip", ".venv"]).code == 0
    run = contain([".venv/bin/python", *job.probe("import sys; answer(sys.prefix)")[1:]])
    assert run.answer == str(job.workspace / ".venv")
