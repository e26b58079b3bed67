"""What the observer in the kernel reports: programs, hidden files tried, and refused writes and calls."""

import pytest

from harness import HOME, SECRET

AWS = f"{HOME}/.aws/credentials"
ATTEMPTS = ["sh", "-c", f"cat {AWS}; echo x > /usr/local/bin/tool; /usr/bin/id {SECRET}-argument; true"]


def programs(run):
    return [event["path"] for event in run.events("exec")]


def attempts(run, action):
    return {event["path"] for event in run.events("file") if event["action"] == action}


@pytest.mark.every_backend(but="gvisor")
def test_attempts_are_reported_wherever_there_is_an_observer(contain, backend):
    run = contain(ATTEMPTS)
    assert run.outcome == (0, "passed")
    if contain.route == "rootless":
        assert (run.report["controls"]["kernel-audit"], run.report["findings"]) == ("unavailable", [])
        assert "kernel-audit" in run.stored("summary.md")
        return
    # The broker sees no refused call, so it is less than that observer.
    assert run.report["controls"]["kernel-audit"] == ("unavailable" if backend == "landlock" else "enforced")
    assert [(f["rule"], f["level"], f["subject"], f["process"]) for f in run.report["findings"]] == [
        ("credential-read", "warning", AWS, "cat"),
        ("write-denied", "warning", "/usr/local/bin/tool", "sh"),
    ]
    assert programs(run) == ["/usr/bin/sh", "/usr/bin/cat", "/usr/bin/id"]
    shell, *children = run.events("exec")
    assert [child["parent"] for child in children] == [shell["pid"]] * 2
    assert "-argument" not in run.stored("events.jsonl")


def test_a_program_is_named_whatever_its_arguments_and_environment(job):
    job.write("tools/a-script-with-a-long-name.sh", "#!/bin/sh\n").chmod(0o755)
    probe = job.probe("""
        import subprocess
        subprocess.run(["other-name"], executable="/usr/bin/true", env={})
        subprocess.run(["/usr/bin/false", *["x" * 100_000] * 9], env={f"V{n}": "y" * 999 for n in range(500)})
        subprocess.run(["./a-script-with-a-long-name.sh"], cwd="tools")
        subprocess.run(["/usr/bin/env", "absent-program"])""")
    script = f"{job.workspace}/tools/a-script-with-a-long-name.sh"
    assert programs(job.contain(probe))[1:] == ["/usr/bin/true", "/usr/bin/false", script, "/usr/bin/env"]


def test_relative_paths_follow_the_working_folder(job):
    job.write("sub/keep", "")
    job.write("fixtures/private/key.txt", "private")
    script = "cat .env fixtures/private/key.txt; cd sub; cat ../.netrc .npmrc; cd /usr/local; mkdir ./made; true"
    run = job.contain(["sh", "-c", script], "--hide", "fixtures/private/**")
    assert run.subjects("credential-read") == [".env", ".netrc", "fixtures/private/key.txt"]
    assert run.subjects("write-denied") == ["/usr/local/made"]


def test_each_kind_of_change_is_seen(job):
    job.write("kept.txt", "")
    changes = {
        "open": "open('new.txt', 'w')",
        "mkdir": "os.mkdir('folder')",
        "unlink": "os.unlink('kept.txt')",
        "rename": "os.rename('kept.txt', 'moved.txt')",
        "chmod": "os.chmod('kept.txt', 0o600)",
        "symlink": "os.symlink('kept.txt', 'link')",
        "truncate": "os.truncate('kept.txt', 0)",
    }
    code = "".join(f"try: {change}\nexcept OSError: pass\n" for change in changes.values())
    run = job.contain(["python3", "-c", f"import os\n{code}"], "--workspace-mode", "read-only")
    assert [event["call"] for event in run.events("file")] == list(changes)
    assert run.subjects("write-denied") == ["folder", "kept.txt", "link", "new.txt"]


def test_removing_what_does_not_exist_is_only_a_notice(job):
    run = job.contain(["sh", "-c", "unlink /usr/bin/absent; rmdir /usr/absent; unlink /usr/bin/id; true"])
    levels = {finding["subject"]: finding["level"] for finding in run.findings("write-denied")}
    assert levels == {"/usr/bin/absent": "notice", "/usr/absent": "notice", "/usr/bin/id": "warning"}


def test_ordinary_behaviour_is_no_finding(job):
    job.write(HOME / ".npmrc", "fund=false\n")
    job.write("shop.py", "")
    job.write("tests/test_a.py", "import shop\ndef test_a():\n    pass\n")
    script = f"""
        python3 -m pytest -q tests && npm config get fund && git status --short || exit 1
        test -e {AWS}; stat .env; cat {HOME}/.aws/never-existed {HOME}/.kube/config
        touch /tmp/mine; chmod 0 /tmp/mine; echo x > /tmp/mine; true"""
    run = job.contain(["sh", "-c", script], "--workspace-mode", "read-only")
    assert (run.code, run.report["findings"]) == (0, []), run
    assert attempts(run, "read-denied") == {".npmrc", f"{HOME}/.npmrc"}


def test_looking_up_a_users_name_is_no_finding(job):
    run = job.contain(["sh", "-c", "psql --version; psql -c ''; perl -e 'getpwuid $<'"])
    assert (run.report["findings"], attempts(run, "read-denied")) == ([], {"/etc/shadow"}), run
    assert job.contain(["cat", "/etc/shadow"]).subjects("credential-read") == ["/etc/shadow"]


def test_only_the_filters_refusals_are_notices(job):
    probe = job.probe("""
        import contextlib, ctypes
        for refused in (lambda: os.chroot("/"), lambda: socket.socket(socket.AF_PACKET), lambda: os.setuid(1)):
            with contextlib.suppress(PermissionError):
                refused()
        answer(ctypes.CDLL(None).syscall(425, 0, 0))  # io_uring_setup seems absent""")
    run = job.contain(probe, "--fail-on", "warning")
    assert (run.code, run.answer, run.subjects("syscall-denied")) == (0, -1, ["chroot", "socket"])
    assert {(f["level"], f["process"]) for f in run.report["findings"]} == {("notice", "python3")}


def test_a_neighbours_deeds_are_not_ours(job):
    waiting = job.launch(["sh", "-c", "echo ready; exec sleep 60"]).wait_for("ready")
    assert job.contain(ATTEMPTS).subjects("credential-read") == [AWS]
    job.bare(ATTEMPTS)
    waiting.process.terminate()
    assert (waiting.wait().report["findings"], programs(waiting)) == ([], ["/usr/bin/sh", "/usr/bin/sleep"])


def test_a_flood_is_bounded_and_what_is_lost_is_marked(job):
    probe = job.probe("""
        for n in range(200_000):
            try:
                os.mkdir(f"/usr/flood-{n}")
            except OSError:
                pass""")
    run = job.contain(probe)
    lost = sum(event.get("count", 0) for event in run.events("dropped") if event["of"] == "kernel records")
    counted = sum(item["count"] for item in run.findings("write-denied") + run.report["omitted"])
    assert run.code == 0 and counted <= 200_000 <= counted + lost
    assert ("kernel audit miss" in run.stored("summary.md")) == (lost > 0)
    assert len(run.stored("events.jsonl")) < 3 << 20


PYTEST = f"""\
import contextlib, subprocess
def test_innocent():
    pass
def test_child():
    subprocess.run(["sh", "-c", "cat {AWS}; true"])
def test_own_open():
    with contextlib.suppress(OSError):
        open(".env")
def test_write():
    with contextlib.suppress(OSError):
        open("/usr/local/bin/tool", "w")
def test_last():
    pass
"""

NODE = f"""\
const test = require('node:test'), fs = require('fs'), {{ spawnSync }} = require('child_process');
test('innocent', () => {{}});

test('test_child', () => {{
  spawnSync('sh', ['-c', 'cat {AWS}; true']);
}});
test('test_own_open', () => {{
  try {{ fs.readFileSync('.env'); }} catch {{}}
}});
test('test_write', () => {{
  try {{ fs.writeFileSync('/usr/local/bin/tool', ''); }} catch {{}}
}});
"""


@pytest.mark.parametrize(
    ("file", "source", "runner"),
    [("test_a.py", PYTEST, ["pytest"]), ("a.test.js", NODE, ["node", "--test"])],
    ids=["pytest", "node"],
)
def test_a_finding_names_the_test_and_the_line(job, file, source, runner):
    job.write(file, source)
    run = job.contain([*runner, file])
    assert {f["subject"]: (f["level"], f["test"], f["line"]) for f in run.report["findings"]} == {
        AWS: ("warning", f"{file}::test_child", 5),
        ".env": ("warning", f"{file}::test_own_open", 8),
        "/usr/local/bin/tool": ("warning", f"{file}::test_write", 11),
    }
