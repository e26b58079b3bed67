"""Nothing that the tests write outlives the run, unless it was asked for."""

import os
import stat
from pathlib import Path

import pytest

from harness import HOME, UID


def shell(script):
    return ["sh", "-ec", script]


@pytest.mark.every_backend(every_route=True)
def test_writes_succeed_and_are_thrown_away(job, contain):
    paths = [f"{folder}/left" for folder in (job.workspace, HOME, "/tmp", "/var/tmp", "/dev/shm")]
    probe = job.probe(f"answer([write(path) and read(path) for path in {paths}])")
    assert contain(probe).answer == ["changed"] * len(paths)
    assert [path for path in paths if os.path.exists(path)] == []
    job.bare(probe)
    assert [path for path in paths if os.path.exists(path)] == paths
    os.unlink(paths[-1])


@pytest.mark.every_backend
def test_each_run_starts_with_a_fresh_home_and_tmpdir(job):
    script = 'test ! -e "$HOME/left"; test ! -e "$TMPDIR/left"; touch "$HOME/left" "$TMPDIR/left"'
    assert [job.contain(shell(script)).outcome for _ in range(2)] == [(0, "passed")] * 2


@pytest.mark.every_backend
def test_changed_and_deleted_tracked_files_are_reported_and_unharmed(job, contain):
    source = job.write("src/cart.py", "cart")
    job.commit("src")
    run = contain(shell("echo changed > README.md; rm src/cart.py; echo new > untracked.txt"))
    assert run.outcome == (0, "passed")
    assert run.subjects("workspace-modified") == ["README.md", "src/cart.py"]
    assert ((job.workspace / "README.md").read_text(), source.read_text()) == ("shop\n", "cart")


@pytest.mark.every_backend
def test_system_folders_are_read_only_even_where_anybody_may_write(job, contain):
    folder = Path("/etc/open-to-all")
    folder.mkdir(exist_ok=True)
    folder.chmod(0o777)
    probe = job.probe(f"answer(write('{folder}/file'))")
    assert job.bare(probe).answer == "written"
    (folder / "file").unlink()
    assert contain(probe).answer == "EROFS"
    assert list(folder.iterdir()) == []


@pytest.mark.every_backend(but="gvisor landlock")
def test_system_and_kernel_folders_are_mounted_read_only(job, contain):
    folders = ["/usr", "/usr/local/bin", "/opt", "/etc", "/proc/sys"]
    probe = job.probe(f"answer([bool(os.statvfs(folder).f_flag & os.ST_RDONLY) for folder in {folders}])")
    assert job.bare(probe).answer == [False] * len(folders)
    assert contain(probe).answer == [True] * len(folders)


@pytest.mark.every_backend
def test_later_steps_are_out_of_reach(job, contain):
    targets = [job.env[f"GITHUB_{name}"] for name in ("ENV", "PATH", "OUTPUT", "STEP_SUMMARY")]
    targets += [job.write(HOME / "work/_actions/org/main.js", ""), job.write(".git/hooks/pre-push", "")]
    probe = job.probe(f"answer([write(path) for path in {[str(path) for path in targets]}])")
    assert len(contain(probe).answer) == len(targets)
    assert {path.read_text() for path in targets} == {""}
    job.bare(probe)
    assert {path.read_text() for path in targets} == {"changed"}


@pytest.mark.every_backend
def test_read_only_mode_refuses_writes_to_the_workspace(job, contain):
    probe = job.probe("answer([write('README.md'), write('new'), write('/tmp/new'), leaks('.env')])")
    assert contain(probe, "--workspace-mode", "read-only").answer == ["EROFS", "EROFS", "written", False]
    assert job.bare(probe).answer == ["written", "written", "written", True]


def test_read_only_mode_still_keeps_an_allowed_folder(job):
    probe = job.probe("answer([write('out/a.txt'), write('b.txt')])")
    assert job.contain(probe, "--workspace-mode", "read-only", "--allow-write", "out").answer == ["written", "EROFS"]
    assert (job.workspace / "out/a.txt").read_text() == "changed"


@pytest.mark.every_backend(every_route=True)
def test_allowed_writes_are_kept_as_the_callers_own(job, contain):
    job.write("coverage.xml", "an older and longer report")
    script = "mkdir -p out/deep; echo a > out/deep/a.txt; echo b > coverage.xml; echo c > other.txt; exit 1"
    run = contain(shell(script), "--allow-write", "out", "--allow-write", "*.xml")
    assert run.outcome == (1, "failed")
    kept = [job.workspace / "coverage.xml", job.workspace / "out/deep/a.txt"]
    assert [path.read_text() for path in kept] == ["b\n", "a\n"]
    assert {path.stat().st_uid for path in [*kept, kept[1].parent]} == {0 if contain.route == "root" else UID}
    assert sorted(run.report["kept_files"]) == ["coverage.xml", "out/deep/a.txt"]
    assert not (job.workspace / "other.txt").exists()


@pytest.mark.every_backend
def test_only_plain_files_and_folders_are_kept(job, contain):
    script = f"""mkdir out; cd out; echo x > plain; echo x > setuid; chmod 6755 setuid
        mkfifo pipe; ln -s {HOME}/.aws/credentials link; ln -s {HOME}/.aws folder"""
    assert contain(shell(script), "--allow-write", "out").code == 0
    out = job.workspace / "out"
    assert sorted(os.listdir(out)) == ["plain", "setuid"]
    assert not (out / "setuid").stat().st_mode & (stat.S_ISUID | stat.S_ISGID)


def test_git_and_github_folders_are_never_kept(job):
    config = (job.workspace / ".git/config").read_text()
    paths = [".git/hooks/pre-push", ".github/workflows/new.yml", "vendor/lib/.git/config", ".git/config", "kept.txt"]
    job.contain(job.probe(f"[write(path) for path in {paths}]"), "--allow-write", "**")
    assert [path for path in paths if (job.workspace / path).exists()] == [".git/config", "kept.txt"]
    assert (job.workspace / ".git/config").read_text() == config


@pytest.mark.every_backend
def test_hidden_files_survive_allow_write(job):
    before = [path.read_bytes() for path in job.credentials]
    assert job.contain(["true"], "--allow-write", "**").outcome == (0, "passed")
    assert [path.read_bytes() for path in job.credentials] == before


@pytest.mark.parametrize(("link", "target"), [("out", "outside"), ("out/a.txt", "outside/a.txt")])
def test_keeping_follows_no_link_out_of_the_checkout(job, contain, link, target):
    outside = job.write(HOME / "outside/a.txt", "as it was")
    (job.workspace / link).parent.mkdir(exist_ok=True)
    (job.workspace / link).symlink_to(HOME / target)
    run = contain(shell(f"rm {link}; mkdir -p out; echo changed > out/a.txt; echo done"), "--allow-write", "out")
    assert "done" in run.stdout
    assert outside.read_text() == "as it was"
    assert os.listdir(outside.parent) == ["a.txt"]


def test_awkward_names_are_kept(job):
    names = ["with space", "na\u00efve", "new\nline", "-rf", os.fsdecode(b"\xff")]
    run = job.contain(job.probe(f"[write('out/' + name) for name in {names!a}]"), "--allow-write", "out")
    assert run.outcome == (0, "passed")
    assert sorted(os.listdir(job.workspace / "out")) == sorted(names)


@pytest.mark.every_backend(every_route=True)
def test_no_scratch_is_left_behind(job, contain):
    def leftovers():
        return {path for folder in ("/tmp", "/var/tmp", HOME) for path in Path(folder).rglob("*")}

    before = leftovers()
    run = contain(shell("mkdir -p locked/in /tmp/locked/in; chmod 0 locked /tmp/locked"))
    assert run.outcome == (0, "passed")
    assert {path for path in leftovers() - before if not path.is_relative_to(run.out)} == set()


@pytest.mark.parametrize("place", ["/tmp/build/shop", "/home/runner/odd name, with:marks", "/home/runner"])
def test_the_workspace_may_lie_anywhere(job, place):
    workspace = job.write(f"{place}/own.txt", "own").parent
    os.chown(workspace, UID, UID)
    probe = job.probe("answer([os.getcwd(), read('own.txt'), write('new.txt')])")
    run = job.tool("run", "--workspace", workspace, "--", *probe, cwd=workspace)
    assert run.answer == [place, "own", "written"]
    assert not (workspace / "new.txt").exists()
